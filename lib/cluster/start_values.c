#include "cluster/start_values.h"

#include "cluster/fields.h"
#include "cluster/membership/membership.h"
#include "legacy.h"
#include "options.h"

/* Its stamps count up from 1, so any field of the ledger's is later. */
static struct ledger given;

void
start_values_note(const char *key, const char *words)
{
	ledger_put_fields(&given, key, words, 0);
}

bool
start_values_have(const char *key)
{
	return ledger_find(&given, key) != NULL;
}

/* `entry` may be NULL. */
static void
add_fields(struct fields *fields, const struct ledger_entry *entry)
{
	if (entry != NULL) {
		fields_read(fields, entry->value, 0, 0);
	}
}

char *
start_values_beneath(const struct ledger_entry *entry)
{
	struct fields fields = {0};

	add_fields(&fields, ledger_find(&given, entry->key));
	add_fields(&fields, entry);
	return fields_object(&fields);
}

/* Whether `fields` has that name with that value. */
static bool
has_field(const struct fields *fields, const struct field *field)
{
	const struct field *namesake = fields_find(fields, field);

	return namesake != NULL && field_equals(namesake, field);
}

/* A rule's position is not the operator's word, and the same order of rules can have other numbers. */
static bool
is_position(const struct field *field)
{
	static const char name[] = "\"position\":";

	return strncmp(field->word, name, strlen(name)) == 0;
}

void
start_values_tell_overruled(const struct ledger_entry *entry)
{
	const struct ledger_entry *start = ledger_find(&given, entry->key);
	const char *name = after_prefix(entry->key, KEY_SETTING);
	struct fields own = {0}, kept = {0};

	add_fields(&own, start);
	add_fields(&kept, entry);
	if (start != NULL && kept.count == 1 && fields_deletion(&kept) != NULL) {
		log_line("%s was deleted by RPC, which overrules --json; "
			 "set it again with bbctl, or take it out of the file",
			 name);
		return;
	}
	FIELDS_EACH(field, &own) {
		const struct field *winner = fields_find(&kept, field);

		if (winner != NULL && !field_equals(winner, field) && !is_position(field)) {
			log_line("%s: %.*s was set by RPC, and overrules %.*s from --policy or --json; "
				 "change it with bbctl",
				 name, (int)winner->size, winner->word, (int)field->size, field->word);
		}
	}
}

/* ---- Edits. The ledger's "start/KEY" has the words that KEY was given at the last start. ---- */

static void
add_word(struct bb_text *words, const struct field *field, size_t size, const char *suffix)
{
	if (!field_is_deletion(field)) {
		bb_text_add(words, "%s%.*s%s", words->size > 0 ? "\t" : "", (int)size, field->word, suffix);
	}
}

static char *
words_of(const struct fields *fields)
{
	struct bb_text words = {0};

	FIELDS_EACH(field, fields) {
		add_word(&words, field, field->size, "");
	}
	return bb_text_end(&words);
}

/* Overwrites the kept fields that were edited. An edit of a deleted setting brings all of it back. */
static void
take_edit(const char *key, const struct fields *now, const struct fields *before, const struct fields *kept)
{
	struct bb_text words = {0};
	bool edited = false;

	FIELDS_EACH(field, now) {
		edited |= !field_is_deletion(field) && !has_field(before, field);
	}
	FIELDS_EACH(field, now) {
		if (fields_find(kept, field) != NULL ? !has_field(before, field)
						     : edited && fields_deletion(kept) != NULL) {
			add_word(&words, field, field->size, "");
		}
	}
	FIELDS_EACH(field, before) {
		if (fields_find(now, field) == NULL && fields_find(kept, field) != NULL) {
			add_word(&words, field, field_name_size(field), ":null");
		}
	}
	if (words.size > 0) {
		entries_put_fields(key, words.bytes);
	}
	free(words.bytes);
}

/* Puts in `records` the start/ entry that the key needs, unless the ledger has it. */
static void
compare_with_last_start(const struct ledger *kept, const struct ledger_entry *entry, struct ledger *records)
{
	struct fields now = {0}, before = {0}, set = {0};
	char key[KEY_BYTES_MAX];

	snprintf(key, sizeof(key), KEY_START "%s", entry->key);

	const struct ledger_entry *record = ledger_find(kept, key);

	/* Whoever starts a lone target with --policy gets that policy, as if the flag were new each time. */
	if (g_options.policy != NULL && strcmp(entry->key, KEY_SETTING "policy") == 0) {
		record = NULL;
	}
	add_fields(&now, entry);
	add_fields(&before, record);
	add_fields(&set, ledger_find(kept, entry->key));

	char *words = words_of(&now);

	if (record == NULL || strcmp(record->value, words) != 0) {
		ledger_put(records, key, words, 0, 0);
		take_edit(entry->key, &now, &before, &set);
	}
	free(words);
}

void
start_values_take_edits(const struct ledger *kept, bool has_config_file)
{
	struct ledger records = {0}, dropped = {0};

	LEDGER_EACH(entry, kept)
	{
		const char *key = after_prefix(entry->key, KEY_START);

		if (key != NULL && !start_values_have(key)) {
			ledger_put(&dropped, entry->key, "", 0, 0);
		}
	}
	/* A job, limit or rule that has been taken out of the file is deleted. Without a file, all stays. */
	LEDGER_EACH(record, &dropped)
	{
		const char *key = after_prefix(record->key, KEY_START);
		const char *name = after_prefix(key, KEY_SETTING);

		if (has_config_file && name != NULL && strchr(name, '/') != NULL) {
			entries_put_fields(key, FIELDS_DELETED);
		}
	}
	LEDGER_EACH(entry, &given)
	{
		compare_with_last_start(kept, entry, &records);
	}
	/* The edits reach the store first, so that a crash in between has the next start find them again. */
	entries_flush();
	LEDGER_EACH(record, &dropped)
	{
		entries_forget(record->key);
	}
	LEDGER_EACH(record, &records)
	{
		entries_put(record->key, record->value);
	}
	ledger_clear(&records);
	ledger_clear(&dropped);
}
