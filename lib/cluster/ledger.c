#include "cluster/ledger.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "proto/cluster.h"
#include "util/util.h"

#define STAMP_DIGITS 16
#define VALUE_AT (STAMP_DIGITS + 3)
#define NS_PER_DAY (86400 * BB_NS_PER_SEC)

static uint64_t
digest_of(const struct ledger_entry *entry)
{
	return bb_shard_rank(entry->text, strlen(entry->text),
			     bb_shard_of_name(entry->key, strlen(entry->key)));
}

static void
drop(struct ledger *ledger, struct ledger_entry *entry)
{
	ledger->digest ^= digest_of(entry);
	HASH_DEL(ledger->entries, entry);
	free(entry);
}

void
ledger_clear(struct ledger *ledger)
{
	while (ledger->entries != NULL) {
		drop(ledger, ledger->entries);
	}
}

static struct ledger_entry *
find(const struct ledger *ledger, const char *key)
{
	struct ledger_entry *entry;

	HASH_FIND_STR(ledger->entries, key, entry);
	return entry;
}

static bool
add(struct ledger *ledger, struct ledger_entry *entry)
{
	HASH_ADD_KEYPTR(hh, ledger->entries, entry->key, strlen(entry->key), entry);
	return entry->hh.tbl != NULL;
}

const struct ledger_entry *
ledger_find(const struct ledger *ledger, const char *key)
{
	return find(ledger, key);
}

static bool
is_well_formed(const char *key, const char *text)
{
	return key[0] != '\0' && strpbrk(key, "\t\n") == NULL && strchr(text, '\n') == NULL &&
	       strspn(text, "0123456789abcdef") == STAMP_DIGITS && text[0] < '8' &&
	       text[STAMP_DIGITS] == ' ' && strspn(text + STAMP_DIGITS + 1, "0123456789") == 1 &&
	       text[STAMP_DIGITS + 2] == ' ';
}

static bool
has_expired(const struct ledger_entry *entry, uint64_t now_ns)
{
	return entry->days > 0 && entry->stamp + entry->days * NS_PER_DAY < now_ns;
}

const struct ledger_entry *
ledger_merge(struct ledger *ledger, const char *key, const char *text, uint64_t now_ns)
{
	struct ledger_entry *old = find(ledger, key);

	if (!is_well_formed(key, text) || (old != NULL && strcmp(text, old->text) <= 0)) {
		return NULL;
	}
	struct ledger_entry *entry = calloc(1, sizeof(*entry) + strlen(key) + strlen(text) + 2);

	if (entry == NULL) {
		return NULL;
	}
	entry->key = (char *)(entry + 1);
	entry->text = stpcpy(entry->key, key) + 1;
	memcpy(entry->text, text, strlen(text) + 1);
	entry->value = entry->text + VALUE_AT;
	entry->stamp = strtoull(text, NULL, 16);
	entry->days = (unsigned)(text[STAMP_DIGITS + 1] - '0');
	/* One that has expired still beats what it was written over. */
	if ((old == NULL && has_expired(entry, now_ns)) || !add(ledger, entry)) {
		free(entry);
		return NULL;
	}
	if (old != NULL) {
		drop(ledger, old);
	}
	ledger->digest ^= digest_of(entry);
	ledger->latest_stamp = bb_max(ledger->latest_stamp, entry->stamp);
	return entry;
}

const struct ledger_entry *
ledger_put(struct ledger *ledger, const char *key, const char *value, unsigned days, uint64_t now_ns)
{
	char *text;

	if (asprintf(&text, "%016" PRIx64 " %u %s", bb_max(now_ns, ledger->latest_stamp + 1), days, value) <
	    0) {
		return NULL;
	}
	const struct ledger_entry *entry = ledger_merge(ledger, key, text, now_ns);

	free(text);
	return entry;
}

void
ledger_merge_lines(struct ledger *ledger, char *lines, uint64_t now_ns,
		   void (*news)(void *context, const struct ledger_entry *entry), void *context)
{
	for (char *text; (text = strsep(&lines, "\n")) != NULL;) {
		const char *key = strsep(&text, "\t");
		const struct ledger_entry *entry =
			text != NULL ? ledger_merge(ledger, key, text, now_ns) : NULL;

		if (entry != NULL) {
			news(context, entry);
		}
	}
}

void
ledger_write_line(const struct ledger_entry *entry, FILE *stream)
{
	fprintf(stream, "%s\t%s\n", entry->key, entry->text);
}

void
ledger_expire(struct ledger *ledger, uint64_t now_ns)
{
	for (struct ledger_entry *entry = ledger->entries, *next; entry != NULL; entry = next) {
		next = entry->hh.next;
		if (has_expired(entry, now_ns)) {
			drop(ledger, entry);
		}
	}
}
