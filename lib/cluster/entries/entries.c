#include "cluster/entries/entries.h"

#include <inttypes.h>
#include <stdio.h>

#include "cluster/entries/upgrade.h"
#include "cluster/membership/etcd_sync.h"
#include "cluster/settings/apply.h"
#include "cluster/settings/start_values.h"

/* What a merge has brought, on its way to the other links. */
struct news {
	struct membership *membership;
	const struct link *from;
	bool etcd_lacks_it;
	struct bb_text onward;
	struct bb_text back; /* for `from` too */
};

static uint64_t
wall_clock_ns(struct membership *membership)
{
	return env_clock_ns(membership->env, CLOCK_REALTIME);
}

/* ---- What entries say of members. Their values are JSON strings that need no escapes ---- */

static void
take_address(struct membership *membership, struct peer *peer, const char *value)
{
	struct bb_host_port parts;
	union bb_address address;

	/* Targets write only numbers there, and a name's look-up could block. */
	if (strspn(value, "0123456789abcdef.:[]") == strlen(value) &&
	    bb_host_port_parse(value, strlen(value), &parts, NULL) == 0 &&
	    strpbrk(parts.host, ".:") != NULL && bb_address_resolve(&parts, &address, NULL) == 0) {
		view_set_address(&membership->view, peer, &address);
	}
}

static void
take_state(struct membership *membership, struct peer *peer, const char *value)
{
	bool is_draining = strcmp(value, cluster_state_names[CLUSTER_DRAINING]) == 0;

	view_set_state(&membership->view, peer, is_draining ? CLUSTER_DRAINING : CLUSTER_ACTIVE, 0);
}

static void
take_successor(struct membership *membership, struct peer *peer, const char *value)
{
	const struct peer *successor = view_need(&membership->view, value);

	if (successor != NULL) {
		view_set_state(&membership->view, peer, CLUSTER_RETIRED, successor->member.shard);
	}
	if (successor != membership->view.self) {
		return;
	}
	/* A quota that was set while its directory was on its way here found nothing to apply to. */
	LEDGER_EACH(entry, &membership->entries.ledger) {
		if (after_prefix(entry->key, KEY_DIRECTORY_QUOTA) != NULL) {
			apply_entry(membership->cluster, entry);
		}
	}
}

/* The cluster file, which may have been edited since, overrules the addresses that the store has kept. */
static void
take_member(struct membership *membership, const struct ledger_entry *entry, bool from_store)
{
	static const struct {
		const char *prefix;
		void (*take)(struct membership *membership, struct peer *peer, const char *value);
	} kinds[] = {{KEY_ADDRESS, take_address}, {KEY_STATE, take_state}, {KEY_SUCCESSOR, take_successor}};
	char value[128];

	for (size_t i = 0; i < BB_COUNT_OF(kinds) && !cluster_is_alone(membership->cluster); i++) {
		const char *name = after_prefix(entry->key, kinds[i].prefix);
		struct peer *peer = name != NULL ? view_need(&membership->view, name) : NULL;

		if (peer == NULL || (from_store && peer->listed && kinds[i].take == take_address)) {
			continue;
		}
		if (sscanf(entry->value, "\"%127[^\"]", value) == 1) {
			kinds[i].take(membership, peer, value);
		} else {
			env_log(membership->env, "cannot apply %s: " UNREADABLE_ENTRY, entry->key);
		}
	}
}

/* ---- Passing news on ---- */

/*
 * Returns the entry, which it may have replaced. The start values would bring a deleted setting back at each
 * start once its deletion had expired, so the deletion of one that they have is made to last.
 */
static const struct ledger_entry *
note(struct news *news, const struct ledger_entry *entry)
{
	struct membership *membership = news->membership;
	const struct ledger_entry *lasting = NULL;

	if (start_values_have(membership->config->start_values, entry->key)) {
		lasting = ledger_keep_deletion(&membership->entries.ledger, entry->key);
	}
	entry = lasting != NULL ? lasting : entry;

	bool amended = lasting != NULL || entry->amended;

	take_member(membership, entry, false);
	pages_note(&membership->entries.pages, entry, true);
	ledger_write_line(entry, &news->onward);
	if (amended) {
		ledger_write_line(entry, &news->back);
	}
	if (amended || news->etcd_lacks_it) {
		etcd_sync_store(membership->etcd, entry);
	}
	return entry;
}

static void
broadcast(struct membership *membership, const struct bb_text *lines, const struct link *except)
{
	struct peering *peering;

	LIST_FOREACH(peering, &membership->peerings, entry) {
		if (lines->size > 0 && peering_is_active(peering) && peering->link != except) {
			link_send(peering->link, FRAME_ENTRIES, lines->bytes, lines->size);
		}
	}
}

static void
pass_on(struct news *news)
{
	broadcast(news->membership, &news->onward, news->from);
	if (news->from != NULL) {
		broadcast(news->membership, &news->back, NULL);
	}
	free(news->onward.bytes);
	free(news->back.bytes);
}

/* ---- Other copies' lines ---- */

static void
take_entry(void *context, const struct ledger_entry *entry)
{
	struct news *news = context;

	apply_entry(news->membership->cluster, note(news, entry));
}

static void
take_lines(struct membership *membership, char *lines, const struct link *from, bool etcd_lacks_them)
{
	struct news news = {.membership = membership, .from = from, .etcd_lacks_it = etcd_lacks_them};

	ASSERT_ON(membership->env);
	ledger_merge_lines(&membership->entries.ledger, lines, wall_clock_ns(membership), take_entry, &news);
	pass_on(&news);
}

/* The target that wrote them may be cut off from etcd, so the aggregator gives them to etcd too. */
void
entries_take(struct membership *membership, char *lines, const struct link *from)
{
	take_lines(membership, lines, from, membership->aggregator == NULL);
}

static void
give_etcd_the_rest(struct membership *membership, const struct ledger *in_etcd)
{
	LEDGER_EACH(entry, &membership->entries.ledger) {
		const struct ledger_entry *there = ledger_find(in_etcd, entry->key);

		if (there == NULL || strcmp(there->text, entry->text) != 0) {
			etcd_sync_store(membership->etcd, entry);
		}
	}
}

void
entries_take_from_etcd(struct membership *membership, char *lines, bool all)
{
	struct ledger theirs = {0};

	ledger_merge_lines(&theirs, lines, 0, NULL, NULL);

	char *upgraded = upgrade_lines(&theirs);

	take_lines(membership, upgraded, NULL, false);
	free(upgraded);
	if (all) {
		give_etcd_the_rest(membership, &theirs);
	}
	/* Last, so that etcd has the rules in today's form before it loses them in the old. */
	const struct ledger_entry *no_rules = upgrade_retire_rules(&theirs);

	if (no_rules != NULL) {
		etcd_sync_store(membership->etcd, no_rules);
	}
	ledger_clear(&theirs);
}

/* ---- Changes that are made here ---- */

/* `entry` is NULL if it was malformed. `seen` may be NULL. */
static void
publish(struct membership *membership, const struct ledger_entry *entry, const struct ledger_entry *seen)
{
	struct entries *entries = &membership->entries;
	struct news news = {.membership = membership, .etcd_lacks_it = true};

	ASSERT_ON(membership->env);
	if (entry == NULL) {
		return;
	}
	char **latest = &entries->latest[entries->latest_count++ % ENTRIES_LATEST_MAX];

	free(*latest);
	*latest = strdup(entry->key);
	note(&news, entry);
	if (seen != NULL) {
		note(&news, seen);
	}
	pass_on(&news);
}

void
entries_put(struct membership *membership, const char *key, const char *value)
{
	struct ledger *ledger = &membership->entries.ledger;

	publish(membership, ledger_put(ledger, key, value, 0, wall_clock_ns(membership)), NULL);
}

void
entries_put_fields(struct membership *membership, const char *key, const char *words)
{
	struct ledger *ledger = &membership->entries.ledger;
	const struct ledger_entry *entry = ledger_put_fields(ledger, key, words, wall_clock_ns(membership));

	publish(membership, entry, ledger_own_seen(ledger));
	/* There is no other copy to tell of a deletion. */
	if (cluster_is_alone(membership->cluster) && strcmp(words, FIELDS_DELETED) == 0 &&
	    !start_values_have(membership->config->start_values, key)) {
		entries_forget(membership, key);
	}
}

void
entries_forget(struct membership *membership, const char *key)
{
	struct entries *entries = &membership->entries;

	assert(cluster_is_alone(membership->cluster));
	pages_note(&entries->pages, ledger_find(&entries->ledger, key), true);
	ledger_forget(&entries->ledger, key);
}

/* The stamp grows by only one, so that any later change still wins. */
void
entries_let_expire(struct membership *membership, const char *key, unsigned days)
{
	const struct ledger_entry *entry = ledger_find(&membership->entries.ledger, key);
	struct bb_text line = {0};

	if (entry != NULL && entry->days == 0) {
		bb_text_add(&line, "%s\t%016" PRIx64 " %u %s", key, entry->stamp + 1, days, entry->value);
		take_lines(membership, line.bytes, NULL, true);
		free(line.bytes);
	}
}

char *
entries_latest(const struct entries *entries)
{
	struct bb_text lines = {0};

	for (unsigned i = 0; i < ENTRIES_LATEST_MAX; i++) {
		const char *key = entries->latest[i];
		const struct ledger_entry *entry = key != NULL ? ledger_find(&entries->ledger, key) : NULL;

		if (entry != NULL) {
			ledger_write_line(entry, &lines);
		}
	}
	return bb_text_end(&lines);
}

/* ---- The store's copy ---- */

static void
recall(void *context, const struct ledger_entry *entry)
{
	struct membership *membership = context;

	take_member(membership, entry, true);
	pages_note(&membership->entries.pages, entry, false);
}

/* Its page will be written again: without it, unless it has been adopted by then. */
static void
set_aside(void *pages, const struct ledger_entry *entry)
{
	pages_note(pages, entry, true);
}

/* Whether the ledger knows other members, and the cluster file lists others, but none is in both. */
static bool
shares_no_member_with_file(struct membership *membership)
{
	bool knows_others = false;

	LEDGER_EACH(entry, &membership->entries.ledger) {
		const char *name = after_prefix(entry->key, KEY_ADDRESS);
		const struct peer *peer = name != NULL ? view_need(&membership->view, name) : NULL;

		if (peer == NULL || peer == membership->view.self || peer->member.state == CLUSTER_RETIRED) {
			continue;
		}
		if (peer->listed) {
			return false;
		}
		knows_others = true;
	}
	return knows_others && membership->config->seed_count > 1;
}

int
entries_load(struct membership *membership, char *lines, struct bb_error *error)
{
	struct entries *entries = &membership->entries;
	uint64_t now_ns = wall_clock_ns(membership);
	bool is_alone = cluster_is_alone(membership->cluster);

	/*
	 * A member may have sent fields to the others and then lost them in a crash, so each start is a new
	 * writer. No other copy has a lone target's fields, so its store is one writer for all its life.
	 */
	entries->ledger.writer =
		is_alone ? membership->view.self->member.stats.incarnation : env_random64(membership->env);
	entries->pages.cluster = membership->cluster;
	if (!is_alone && !membership->cluster->was_member) {
		ledger_merge_lines(&entries->from_alone, lines, now_ns, set_aside, &entries->pages);
		return 0;
	}
	ledger_merge_lines(&entries->ledger, lines, now_ns, recall, membership);
	if (!is_alone && shares_no_member_with_file(membership)) {
		return bb_fail(error, -EINVAL,
			       "%s belongs to another cluster, none of whose other targets is in %s; pass "
			       "that cluster's file, or --format to erase it",
			       store_name(membership->cluster->store), membership->config->source);
	}
	return 0;
}

/* A lone target's settings become the cluster's only if it founds the cluster. */
static void
adopt_from_alone(struct membership *membership)
{
	struct bb_text lines = {0};

	LEDGER_EACH(entry, &membership->entries.from_alone) {
		if (membership_is_founder(membership) && after_prefix(entry->key, KEY_START) == NULL) {
			ledger_write_line(entry, &lines);
		}
	}
	take_lines(membership, bb_text_end(&lines), NULL, true);
	free(lines.bytes);
	ledger_clear(&membership->entries.from_alone);
}

/* Until it is admitted, the target may be on another cluster's device, so it writes nothing there. */
void
entries_flush(struct membership *membership)
{
	view_flush(&membership->view);
	if (!cluster_is_alone(membership->cluster) && !membership_is_admitted(membership)) {
		return;
	}
	if (membership->entries.from_alone.entries != NULL) {
		adopt_from_alone(membership);
	}
	pages_flush(&membership->entries.pages, &membership->entries.ledger);
}

void
entries_destroy(struct entries *entries)
{
	ledger_clear(&entries->ledger);
	ledger_clear(&entries->from_alone);
	pages_destroy(&entries->pages);
	for (unsigned i = 0; i < ENTRIES_LATEST_MAX; i++) {
		free(entries->latest[i]);
	}
}

/* ---- Calls from the store's reactor ---- */

struct ledger_call {
	struct task task;
	struct membership *membership;
	int (*run)(struct membership *membership, void *argument);
	void *argument;
	struct completion returned;
};

static void
run_call(struct task *task)
{
	struct ledger_call *call = BB_CONTAINER_OF(task, struct ledger_call, task);
	int rc = call->run(call->membership, call->argument);

	entries_flush(call->membership);
	completion_finish(&call->returned, rc);
}

int
entries_peek(struct cluster *cluster, int (*run)(struct membership *membership, void *argument),
	     void *argument)
{
	struct ledger_call call = {.membership = cluster->membership,
				   .run = run,
				   .argument = argument,
				   .returned.env = cluster->env};

	ASSERT_ON(cluster->env);
	assert(cluster->ledger_env != NULL);
	env_post(cluster->ledger_env, &call.task, run_call);
	return completion_wait(&call.returned);
}

int
entries_call(struct cluster *cluster, int (*run)(struct membership *membership, void *argument),
	     void *argument)
{
	int rc = entries_peek(cluster, run, argument);

	inbox_drain(&cluster->inbox);
	return rc;
}
