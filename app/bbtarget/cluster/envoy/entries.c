/* Each entry that is news takes effect here, and goes on to the other links, to etcd and to the store. */
#include "cluster/envoy/envoy.h"
#include "cluster/settings.h"
#include "options.h"
#include "proto/cluster.h"
#include "util/clock.h"

#define LATEST_MAX 64
#define EXPIRY_PERIOD_NS (60 * BB_NS_PER_SEC)

static struct {
	struct ledger ledger;
	bool dirty_pages[RECORD_PAGES];
	bool any_dirty;
	char *latest[LATEST_MAX]; /* keys, in a ring */
	unsigned latest_count;
	uint64_t expiry_due_ns;
} entries;

/* A string that grows. */
struct lines {
	FILE *stream;
	char *text;
	size_t size;
};

static void
add_line(struct lines *lines, const struct ledger_entry *entry)
{
	lines->stream = lines->stream != NULL ? lines->stream : open_memstream(&lines->text, &lines->size);
	if (lines->stream != NULL && entry != NULL) {
		ledger_write_line(entry, lines->stream);
	}
}

static char *
end_lines(struct lines *lines)
{
	return lines->stream != NULL && fclose(lines->stream) == 0 ? lines->text : must_alloc(1);
}

static uint64_t
wall_clock_ns(void)
{
	return bb_clock_ns(CLOCK_REALTIME);
}

/* The store keeps all but the scheduler's settings, which a lone target does not keep either. */
static int
page_of(const struct ledger_entry *entry)
{
	return after_prefix(entry->key, KEY_SETTING) == NULL
		       ? (int)(bb_shard_of_name(entry->key, strlen(entry->key)) % RECORD_PAGES)
		       : -1;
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
	const struct peer *heir = peers_need(value);

	if (heir != NULL) {
		peers_set_state(peer, CLUSTER_RETIRED, heir->member.shard);
	}
	/* A directory's quota may have been set while its tree was on its way here. */
	LEDGER_EACH(entry, &entries.ledger)
	{
		if (heir == peers_self() && after_prefix(entry->key, KEY_DIRECTORY_QUOTA) != NULL) {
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

		if (peer != NULL && sscanf(entry->value, "\"%127[^\"]", value) == 1 &&
		    !(from_store && peer->listed && kinds[i].take == take_address)) {
			kinds[i].take(peer, value);
		}
	}
}

/* ---- Sources of entries ---- */

static void
recall(void *unused, const struct ledger_entry *entry)
{
	(void)unused;
	take_member(entry, true);
}

int
entries_load(char *lines, struct bb_error *error)
{
	unsigned listed = peers_count() - 1;
	unsigned known = 0;
	unsigned both = 0;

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

static void
note(const struct ledger_entry *entry, struct lines *onward)
{
	take_member(entry, false);
	add_line(onward, entry);
	if (page_of(entry) >= 0) {
		entries.dirty_pages[page_of(entry)] = entries.any_dirty = true;
	}
}

static void
pass_on(struct lines *onward, const struct link *from)
{
	char *text = end_lines(onward);

	if (text[0] != '\0') {
		gossip_spread(text, from);
	}
	free(text);
}

void
entries_put(const char *key, const char *value, unsigned days)
{
	const struct ledger_entry *entry = ledger_put(&entries.ledger, key, value, days, wall_clock_ns());
	char **latest = &entries.latest[entries.latest_count++ % LATEST_MAX];
	struct lines onward = {0};

	free(*latest);
	*latest = strdup(key);
	if (entry != NULL) {
		note(entry, &onward);
		pass_on(&onward, NULL);
		registry_store(entry);
	}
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
		entries_put(key, value, 0);
	}
}

int
entries_check_own_store(struct bb_error *error)
{
	return stores_check_own(&entries.ledger, wall_clock_ns(), error);
}

static void
take_from_etcd(void *onward, const struct ledger_entry *entry)
{
	note(entry, onward);
	settings_apply(entry);
}

/* The hub stands in for a target that cannot reach etcd. */
static void
take_from_peer(void *onward, const struct ledger_entry *entry)
{
	take_from_etcd(onward, entry);
	if (gossip_hub() == NULL) {
		registry_store(entry);
	}
}

void
entries_take(char *lines, const struct link *from)
{
	struct lines onward = {0};

	ledger_merge_lines(&entries.ledger, lines, wall_clock_ns(),
			   from != NULL ? take_from_peer : take_from_etcd, &onward);
	pass_on(&onward, from);
}

static void
ignore(void *unused, const struct ledger_entry *entry)
{
	(void)unused;
	(void)entry;
}

void
entries_reconcile(char *lines)
{
	char *copy = must_alloc(strlen(lines) + 1);
	struct ledger theirs = {0};

	ledger_merge_lines(&theirs, memcpy(copy, lines, strlen(lines) + 1), wall_clock_ns(), ignore, NULL);
	entries_take(lines, NULL);
	LEDGER_EACH(entry, &entries.ledger)
	{
		const struct ledger_entry *there = ledger_find(&theirs, entry->key);

		if (there == NULL || strcmp(there->text, entry->text) != 0) {
			registry_store(entry);
		}
	}
	ledger_clear(&theirs);
	free(copy);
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
	struct lines lines = {0};

	LEDGER_EACH(entry, &entries.ledger)
	{
		add_line(&lines, entry);
	}
	return end_lines(&lines);
}

char *
entries_latest(void)
{
	struct lines lines = {0};

	for (unsigned i = 0; i < LATEST_MAX; i++) {
		add_line(&lines,
			 entries.latest[i] != NULL ? ledger_find(&entries.ledger, entries.latest[i]) : NULL);
	}
	return end_lines(&lines);
}

void
entries_tick(void)
{
	if (envoy_now_ns() >= entries.expiry_due_ns) {
		entries.expiry_due_ns = envoy_now_ns() + EXPIRY_PERIOD_NS;
		ledger_expire(&entries.ledger, wall_clock_ns());
	}
}

void
entries_flush(void)
{
	if (!entries.any_dirty || !identity_is_admitted()) {
		return;
	}
	struct lines pages[RECORD_PAGES] = {0};

	LEDGER_EACH(entry, &entries.ledger)
	{
		if (page_of(entry) >= 0 && entries.dirty_pages[page_of(entry)]) {
			add_line(&pages[page_of(entry)], entry);
		}
	}
	for (unsigned page = 0; page < RECORD_PAGES; page++) {
		if (entries.dirty_pages[page]) {
			char *text = end_lines(&pages[page]);

			record_write_page(page, text);
			free(text);
		}
		entries.dirty_pages[page] = false;
	}
	entries.any_dirty = false;
}
