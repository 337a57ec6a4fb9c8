#include "cluster/ledger.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cluster/fields.h"
#include "proto/cluster.h"
#include "util/util.h"

#define STAMP_DIGITS 16
#define VALUE_AT (STAMP_DIGITS + 3)
#define NS_PER_DAY (86400 * BB_NS_PER_SEC)
#define DELETION_DAYS 1

struct seen_key {
	char text[sizeof(LEDGER_SEEN) + STAMP_DIGITS];
};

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

const struct ledger_entry *
ledger_find(const struct ledger *ledger, const char *key)
{
	return find(ledger, key);
}

static bool
is_well_formed(const char *text)
{
	return strchr(text, '\n') == NULL && strspn(text, "0123456789abcdef") == STAMP_DIGITS &&
	       text[0] < '8' && text[STAMP_DIGITS] == ' ' &&
	       strspn(text + STAMP_DIGITS + 1, "0123456789") == 1 && text[STAMP_DIGITS + 2] == ' ';
}

static bool
has_expired(const struct ledger_entry *entry, uint64_t now_ns)
{
	return entry->days > 0 && entry->stamp + entry->days * NS_PER_DAY < now_ns;
}

static char *
make_text(uint64_t stamp, unsigned days, const char *value)
{
	struct bb_text text = {0};

	bb_text_add(&text, "%016" PRIx64 " %u %s", stamp, days, value);
	return bb_text_end(&text);
}

/* A copy that passed over an entry would still claim to have seen it, so a lack of memory is fatal. */
static struct ledger_entry *
make_entry(const char *key, const char *text)
{
	struct ledger_entry *entry = calloc(1, sizeof(*entry) + strlen(key) + strlen(text) + 2);

	if (entry == NULL) {
		uthash_fatal("out of memory");
	}
	entry->key = (char *)(entry + 1);
	entry->text = stpcpy(entry->key, key) + 1;
	memcpy(entry->text, text, strlen(text) + 1);
	entry->value = entry->text + VALUE_AT;
	entry->stamp = strtoull(text, NULL, 16);
	entry->days = (unsigned)(text[STAMP_DIGITS + 1] - '0');
	return entry;
}

/* ---- Values that have fields ---- */

static struct seen_key
seen_key_of(uint64_t writer)
{
	struct seen_key key;

	snprintf(key.text, sizeof(key.text), LEDGER_SEEN "%016" PRIx64, writer);
	return key;
}

const struct ledger_entry *
ledger_own_seen(const struct ledger *ledger)
{
	return find(ledger, seen_key_of(ledger->writer).text);
}

static bool
has_seen(const struct ledger *ledger, const struct field *field)
{
	const struct ledger_entry *seen = find(ledger, seen_key_of(field->writer).text);

	return seen != NULL && seen->stamp >= field->stamp;
}

/* There are none if the entry is NULL, or has a plain value. */
static void
read_fields(const struct ledger_entry *entry, struct fields *fields)
{
	fields->count = 0;
	if (entry != NULL && fields_are_in(entry->value)) {
		fields_read(fields, entry->value, 0, 0);
	}
}

/* A lasting text's stamp is one past its newest field's, to beat an expiring text of that time. */
static char *
text_of_fields(const struct fields *fields)
{
	assert(fields->count > 0);

	const struct field *newest = &fields->at[0];
	bool expires = fields->count == 1 && field_is_deletion(newest) && newest->writer != FIELDS_UNCOUNTED;
	char *value = fields_text(fields);
	char *text = make_text(newest->stamp + !expires, expires ? DELETION_DAYS : 0, value);

	free(value);
	return text;
}

/* The text that has the fields of both, or NULL if `value` is malformed. */
static char *
join(const struct ledger *ledger, const struct ledger_entry *old, const char *value)
{
	struct fields joined, theirs;

	theirs.count = 0;
	if (!fields_read(&theirs, value, 0, 0)) {
		return NULL;
	}
	read_fields(old, &joined);
	FIELDS_EACH(field, &theirs) {
		if (fields_put(&joined, field) && !field_is_deletion(field) && has_seen(ledger, field)) {
			const struct field again = field_deletion(field->stamp + 1, field->writer);

			fields_put(&joined, &again);
		}
	}
	return text_of_fields(&joined);
}

/* ---- Merging ---- */

static const struct ledger_entry *
replace(struct ledger *ledger, struct ledger_entry *old, struct ledger_entry *entry)
{
	if (old != NULL) {
		drop(ledger, old);
	}
	HASH_ADD_KEYPTR(hh, ledger->entries, entry->key, strlen(entry->key), entry);
	ledger->digest ^= digest_of(entry);
	ledger->latest_stamp = bb_max(ledger->latest_stamp, entry->stamp);
	return entry;
}

const struct ledger_entry *
ledger_merge(struct ledger *ledger, const char *key, const char *text, uint64_t now_ns)
{
	struct ledger_entry *old = find(ledger, key);

	if (key[0] == '\0' || strpbrk(key, "\t\n") != NULL || !is_well_formed(text) ||
	    (old != NULL && strcmp(text, old->text) == 0)) {
		return NULL;
	}
	char *joined = fields_are_in(text + VALUE_AT) ? join(ledger, old, text + VALUE_AT) : NULL;

	if (joined == NULL && fields_are_in(text + VALUE_AT)) {
		return NULL;
	}
	struct ledger_entry *entry = make_entry(key, joined != NULL ? joined : text);

	free(joined);
	entry->amended = strcmp(entry->text, text) != 0;
	/* One that has expired still beats what it was written over, here or at its sender. */
	if (old != NULL ? strcmp(entry->text, old->text) <= 0
			: has_expired(entry, now_ns) && !entry->amended) {
		free(entry);
		return NULL;
	}
	return replace(ledger, old, entry);
}

/* Frees `text`. */
static const struct ledger_entry *
merge_own(struct ledger *ledger, const char *key, char *text)
{
	const struct ledger_entry *entry = ledger_merge(ledger, key, text, 0);

	free(text);
	return entry;
}

static uint64_t
next_stamp(const struct ledger *ledger, uint64_t now_ns)
{
	return bb_max(now_ns, ledger->latest_stamp + 1);
}

const struct ledger_entry *
ledger_put(struct ledger *ledger, const char *key, const char *value, unsigned days, uint64_t now_ns)
{
	return merge_own(ledger, key, make_text(next_stamp(ledger, now_ns), days, value));
}

const struct ledger_entry *
ledger_put_fields(struct ledger *ledger, const char *key, const char *words, uint64_t now_ns)
{
	uint64_t stamp = next_stamp(ledger, now_ns);
	uint64_t writer = ledger->writer ?: FIELDS_UNCOUNTED;
	struct fields fields;

	read_fields(find(ledger, key), &fields);
	FIELDS_EACH(field, &fields) {
		if (field->writer == FIELDS_UNCOUNTED ||
		    !(field_is_deletion(field) || has_seen(ledger, field))) {
			writer = FIELDS_UNCOUNTED;
		}
	}
	if (!fields_read(&fields, words, stamp, writer)) {
		return NULL;
	}
	const struct ledger_entry *entry = merge_own(ledger, key, text_of_fields(&fields));

	if (writer != FIELDS_UNCOUNTED) {
		merge_own(ledger, seen_key_of(writer).text, make_text(stamp, 0, "0"));
	}
	return entry;
}

const struct ledger_entry *
ledger_keep_deletion(struct ledger *ledger, const char *key)
{
	struct fields fields;

	read_fields(find(ledger, key), &fields);
	if (fields_deletion(&fields) == NULL) {
		return NULL;
	}
	const struct field lasting = field_deletion(fields_deletion(&fields)->stamp, FIELDS_UNCOUNTED);

	return fields_put(&fields, &lasting) ? merge_own(ledger, key, text_of_fields(&fields)) : NULL;
}

void
ledger_merge_lines(struct ledger *ledger, char *lines, uint64_t now_ns,
		   void (*news)(void *context, const struct ledger_entry *entry), void *context)
{
	struct ledger seen = {0};

	for (char *text; (text = strsep(&lines, "\n")) != NULL;) {
		const char *key = strsep(&text, "\t");
		struct ledger *into = strncmp(key, LEDGER_SEEN, strlen(LEDGER_SEEN)) == 0 ? &seen : ledger;
		const struct ledger_entry *entry =
			text != NULL ? ledger_merge(into, key, text, now_ns) : NULL;

		if (entry != NULL && into == ledger && news != NULL) {
			news(context, entry);
		}
	}
	LEDGER_EACH(claim, &seen) {
		const struct ledger_entry *entry = ledger_merge(ledger, claim->key, claim->text, now_ns);

		if (entry != NULL && news != NULL) {
			news(context, entry);
		}
	}
	ledger_clear(&seen);
}

bool
ledger_line_is_sound(const char *line)
{
	const char *tab = strchr(line, '\t');
	struct fields fields;

	fields.count = 0;
	return tab != NULL && tab != line && is_well_formed(tab + 1) &&
	       (!fields_are_in(tab + 1 + VALUE_AT) || fields_read(&fields, tab + 1 + VALUE_AT, 0, 0));
}

void
ledger_write_line(const struct ledger_entry *entry, struct bb_text *lines)
{
	bb_text_add(lines, "%s\t%s\n", entry->key, entry->text);
}

char *
ledger_lines(const struct ledger *ledger)
{
	struct bb_text lines = {0};

	LEDGER_EACH(entry, ledger) {
		ledger_write_line(entry, &lines);
	}
	return bb_text_end(&lines);
}

void
ledger_forget(struct ledger *ledger, const char *key)
{
	struct ledger_entry *entry = find(ledger, key);

	if (entry != NULL) {
		drop(ledger, entry);
	}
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
