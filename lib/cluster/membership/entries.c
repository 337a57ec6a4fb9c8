/* Each entry that is news takes effect here, and goes on to the other links, to etcd and to the store. */
#include <sodium.h>

#include "cluster/fields.h"
#include "cluster/membership/membership.h"
#include "cluster/settings.h"
#include "cluster/start_values.h"
#include "legacy.h"
#include "options.h"
#include "proto/cluster.h"
#include "util/clock.h"

#define LATEST_MAX 64
#define EXPIRY_PERIOD_NS (60 * BB_NS_PER_SEC)
/*
 * A root whose store is new takes a directory for gone until its home is back, and may do so for this long.
 */
#define GONE_DIRECTORY_DAYS 7

static struct {
	struct ledger ledger;
	/* What the store had as a lone target's, until it is known to be the founder. */
	struct ledger from_alone;
	char *latest[LATEST_MAX]; /* keys, in a ring */
	unsigned latest_count;
	uint64_t expiry_due_ns;
} entries;

/* What a merge has brought, on its way to the other links. */
struct news {
	const struct link *from;
	bool etcd_lacks_it;
	struct bb_text onward;
	struct bb_text back; /* for `from` too */
};

static bool
is_alone(void)
{
	return g_options.cluster == NULL;
}

static uint64_t
wall_clock_ns(void)
{
	return bb_clock_ns(CLOCK_REALTIME);
}

/* ---- What entries say of members. Their values are JSON strings that need no escapes. ---- */

static void
take_address(struct peer *peer, const char *value)
{
	struct bb_host_port parts;
	union bb_address address;

	/* Only numbers are written there, and a name's look-up could block. */
	if (strspn(value, "0123456789abcdef.:[]") == strlen(value) &&
	    bb_host_port_parse(value, strlen(value), &parts, NULL) == 0 &&
	    strpbrk(parts.host, ".:") != NULL && bb_address_resolve(&parts, &address, NULL) == 0) {
		peers_set_address(peer, &address);
	}
}

static void
take_state(struct peer *peer, const char *value)
{
	peers_set_state(peer,
			strcmp(value, cluster_state_names[CLUSTER_DRAINING]) == 0 ? CLUSTER_DRAINING
										  : CLUSTER_ACTIVE,
			0);
}

static void
take_heir(struct peer *peer, const char *value)
{
	const struct peer *successor = peers_need(value);

	if (successor != NULL) {
		peers_set_state(peer, CLUSTER_RETIRED, successor->member.shard);
	}
	/* A directory's quota may have been set while its tree was on its way here. */
	LEDGER_EACH(entry, &entries.ledger)
	{
		if (successor == peers_self() && after_prefix(entry->key, KEY_DIRECTORY_QUOTA) != NULL) {
			settings_apply(entry);
		}
	}
}

/* The cluster file, which may have been edited since, overrules the addresses that the store has kept. */
static void
take_member(const struct ledger_entry *entry, bool from_store)
{
	static const struct {
		const char *prefix;
		void (*take)(struct peer *peer, const char *value);
	} kinds[] = {{KEY_ADDRESS, take_address}, {KEY_STATE, take_state}, {KEY_HEIR, take_heir}};
	char value[128];

	for (size_t i = 0; i < BB_COUNT_OF(kinds); i++) {
		const char *name = after_prefix(entry->key, kinds[i].prefix);
		struct peer *peer = name != NULL ? peers_need(name) : NULL;

		if (peer == NULL || (from_store && peer->listed && kinds[i].take == take_address)) {
			continue;
		}
		if (sscanf(entry->value, "\"%127[^\"]", value) == 1) {
			kinds[i].take(peer, value);
		} else {
			log_line("cannot apply %s: " UNREADABLE_ENTRY, entry->key);
		}
	}
}

/* ---- Sources of entries ---- */

static void
recall(void *unused, const struct ledger_entry *entry)
{
	(void)unused;
	take_member(entry, true);
	pages_note(entry, false);
}

/* Its page is written again, without it unless it is adopted. */
static void
set_aside(void *unused, const struct ledger_entry *entry)
{
	(void)unused;
	pages_note(entry, true);
}

/* No other copy can have fields that this store wrote and lost, so it can be one writer for all its life. */
void
entries_load_alone(char *lines)
{
	entries.ledger.writer = cluster_member_at(g_target.cluster, 0)->stats.incarnation;
	ledger_merge_lines(&entries.ledger, lines, wall_clock_ns(), recall, NULL);
}

int
entries_load(char *lines, struct bb_error *error)
{
	unsigned listed = peers_count() - 1;
	unsigned known = 0;
	unsigned both = 0;

	/* Others may have fields that this target sent and then lost in a crash, so it is a new writer. */
	randombytes_buf(&entries.ledger.writer, sizeof(entries.ledger.writer));
	if (!g_briefing.recorded) {
		ledger_merge_lines(&entries.from_alone, lines, wall_clock_ns(), set_aside, NULL);
		return 0;
	}
	ledger_merge_lines(&entries.ledger, lines, wall_clock_ns(), recall, NULL);
	LEDGER_EACH(entry, &entries.ledger)
	{
		const char *name = after_prefix(entry->key, KEY_ADDRESS);
		const struct peer *peer = name != NULL ? peers_need(name) : NULL;

		if (peer != NULL && peer != peers_self() && peer->member.state != CLUSTER_RETIRED) {
			known++;
			both += peer->listed;
		}
	}
	return listed > 0 && known > 0 && both == 0
		       ? bb_fail(error, -EINVAL,
				 "%s belongs to another cluster, none of whose other targets is in %s; pass "
				 "that cluster's file, or --format to erase it",
				 g_options.devices[0], g_options.cluster)
		       : 0;
}

/*
 * Returns the entry, which it may have replaced. The start values would bring a setting back at each start,
 * so the deletion of one that they have is made to last.
 */
static const struct ledger_entry *
note(const struct ledger_entry *entry, struct news *news)
{
	const struct ledger_entry *lasting =
		start_values_have(entry->key) ? ledger_keep_deletion(&entries.ledger, entry->key) : NULL;
	bool amended = lasting != NULL || entry->amended;

	entry = lasting != NULL ? lasting : entry;
	take_member(entry, false);
	pages_note(entry, true);
	ledger_write_line(entry, &news->onward);
	if (amended) {
		ledger_write_line(entry, &news->back);
	}
	if (amended || news->etcd_lacks_it) {
		registry_store(entry);
	}
	return entry;
}

static void
pass_on(struct news *news)
{
	if (news->onward.size > 0) {
		gossip_spread(news->onward.bytes, news->from);
	}
	if (news->back.size > 0 && news->from != NULL) {
		gossip_spread(news->back.bytes, NULL);
	}
	free(news->onward.bytes);
	free(news->back.bytes);
}

/* `seen` may be NULL. */
static void
publish(const struct ledger_entry *entry, const struct ledger_entry *seen)
{
	char **latest = &entries.latest[entries.latest_count++ % LATEST_MAX];
	struct news news = {.etcd_lacks_it = true};

	if (entry == NULL) {
		return;
	}
	free(*latest);
	*latest = strdup(entry->key);
	note(entry, &news);
	if (seen != NULL) {
		note(seen, &news);
	}
	pass_on(&news);
}

void
entries_put(const char *key, const char *value)
{
	publish(ledger_put(&entries.ledger, key, value, 0, wall_clock_ns()), NULL);
}

void
entries_put_fields(const char *key, const char *words)
{
	const struct ledger_entry *entry = ledger_put_fields(&entries.ledger, key, words, wall_clock_ns());

	publish(entry, ledger_own_seen(&entries.ledger));
	/* There is no other copy to tell of a deletion. */
	if (is_alone() && strcmp(words, FIELDS_DELETED) == 0 && !start_values_have(key)) {
		entries_forget(key);
	}
}

void
entries_forget(const char *key)
{
	assert(is_alone());
	pages_note(ledger_find(&entries.ledger, key), true);
	ledger_forget(&entries.ledger, key);
}

void
entries_apply(const char *key)
{
	const struct ledger_entry *entry = ledger_find(&entries.ledger, key);

	if (entry != NULL) {
		settings_apply(entry);
	}
}

/* Quotas too, in case the store was full when they came. */
void
entries_apply_all(bool has_config_file)
{
	if (is_alone()) {
		start_values_take_edits(&entries.ledger, has_config_file);
	}
	LEDGER_EACH(entry, &entries.ledger)
	{
		settings_apply(entry);
	}
	entries_flush();
}

void
entries_put_own_address(void)
{
	char key[sizeof(KEY_ADDRESS) + CLUSTER_NAME_MAX];
	char value[sizeof(struct bb_address_text)];

	snprintf(key, sizeof(key), KEY_ADDRESS "%s", peers_self()->member.name);
	snprintf(value, sizeof(value), "\"%s\"", bb_address_format(&peers_self()->member.address).text);

	const struct ledger_entry *entry = ledger_find(&entries.ledger, key);

	if (entry == NULL || strcmp(entry->value, value) != 0) {
		entries_put(key, value);
	}
}

int
entries_check_own_store(struct bb_error *error)
{
	return stores_check_own(&entries.ledger, wall_clock_ns(), error);
}

static void
take_entry(void *news, const struct ledger_entry *entry)
{
	settings_apply(note(entry, news));
}

static void
take_lines(char *lines, const struct link *from, bool etcd_lacks_them)
{
	struct news news = {.from = from, .etcd_lacks_it = etcd_lacks_them};

	ledger_merge_lines(&entries.ledger, lines, wall_clock_ns(), take_entry, &news);
	pass_on(&news);
}

/* The value stays and the stamp grows by only one, so that any later change still wins. */
void
entries_let_expire(const char *key)
{
	const struct ledger_entry *entry = ledger_find(&entries.ledger, key);
	struct bb_text line = {0};

	if (entry != NULL && entry->days == 0) {
		bb_text_add(&line, "%s\t%016" PRIx64 " %d %s", key, entry->stamp + 1, GONE_DIRECTORY_DAYS,
			    entry->value);
		take_lines(line.bytes, NULL, true);
		free(line.bytes);
	}
}

/* The hub stands in for a target that cannot reach etcd. */
void
entries_take(char *lines, const struct link *from)
{
	take_lines(lines, from, gossip_hub() == NULL);
}

static void
store_missing(const struct ledger *in_etcd)
{
	LEDGER_EACH(entry, &entries.ledger)
	{
		const struct ledger_entry *there = ledger_find(in_etcd, entry->key);

		if (there == NULL || strcmp(there->text, entry->text) != 0) {
			registry_store(entry);
		}
	}
}

void
entries_take_from_etcd(char *lines, bool all)
{
	struct ledger theirs = {0};

	ledger_merge_lines(&theirs, lines, 0, NULL, NULL);

	char *upgraded = upgrade_lines(&theirs);

	take_lines(upgraded, NULL, false);
	free(upgraded);
	if (all) {
		store_missing(&theirs);
	}
	upgrade_retire_rules(&theirs);
	ledger_clear(&theirs);
}

/* A lone target's settings become the cluster's only if it founds the cluster. */
static void
adopt_from_alone(void)
{
	struct bb_text lines = {0};

	LEDGER_EACH(entry, &entries.from_alone)
	{
		if (g_briefing.identity.founder == cluster_self(g_target.cluster) &&
		    after_prefix(entry->key, KEY_START) == NULL) {
			ledger_write_line(entry, &lines);
		}
	}
	take_lines(bb_text_end(&lines), NULL, true);
	free(lines.bytes);
	ledger_clear(&entries.from_alone);
}

/* ---- Copies of them ---- */

uint64_t
entries_digest(void)
{
	return entries.ledger.digest;
}

char *
entries_all(void)
{
	return ledger_lines(&entries.ledger);
}

char *
entries_latest(void)
{
	struct bb_text lines = {0};

	for (unsigned i = 0; i < LATEST_MAX; i++) {
		const struct ledger_entry *entry =
			entries.latest[i] != NULL ? ledger_find(&entries.ledger, entries.latest[i]) : NULL;

		if (entry != NULL) {
			ledger_write_line(entry, &lines);
		}
	}
	return bb_text_end(&lines);
}

void
entries_tick(void)
{
	if (envoy_now_ns() < entries.expiry_due_ns) {
		return;
	}
	entries.expiry_due_ns = envoy_now_ns() + EXPIRY_PERIOD_NS;
	ledger_expire(&entries.ledger, wall_clock_ns());
	LEDGER_EACH(entry, &entries.ledger)
	{
		if (entry->days == 0 && after_prefix(entry->key, KEY_DIRECTORY_QUOTA) != NULL) {
			settings_review_directory_quota(entry->key);
		}
	}
}

void
entries_flush(void)
{
	if (!is_alone() && !identity_is_admitted()) {
		return;
	}
	if (entries.from_alone.entries != NULL) {
		adopt_from_alone();
	}
	pages_flush(&entries.ledger);
}
