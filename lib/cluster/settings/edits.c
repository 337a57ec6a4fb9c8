/*
 * The ledger's "start/KEY" has the words that KEY was given at the last start, to compare this start's with.
 */
#include "cluster/settings/edits.h"

#include <stdio.h>

#include "cluster/entries/entries.h"
#include "cluster/settings/start_values.h"

/* Whether `fields` has that name with that value. */
static bool
has_field(const struct fields *fields, const struct field *field)
{
	const struct field *namesake = fields_find(fields, field);

	return namesake != NULL && field_equals(namesake, field);
}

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
take_edit(struct membership *membership, const char *key, const struct fields *now,
	  const struct fields *before, const struct fields *kept)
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
		entries_put_fields(membership, key, words.bytes);
	}
	free(words.bytes);
}

/* Puts in `records` the start/ entry that the key needs, unless the ledger has it. */
static void
compare_with_last_start(struct membership *membership, const struct ledger_entry *entry,
			struct ledger *records)
{
	const struct ledger *kept = &membership->entries.ledger;
	struct fields now = {0}, before = {0}, set = {0};
	char key[KEY_BYTES_MAX];

	snprintf(key, sizeof(key), KEY_START "%s", entry->key);

	const struct ledger_entry *record = ledger_find(kept, key);

	/* Whoever starts a lone target with --policy gets that policy, as if the flag were new each time. */
	if (membership->config->start_values->has_policy_flag &&
	    strcmp(entry->key, KEY_SETTING "policy") == 0) {
		record = NULL;
	}
	fields_add_entry(&now, entry);
	fields_add_entry(&before, record);
	fields_add_entry(&set, ledger_find(kept, entry->key));

	char *words = words_of(&now);

	if (record == NULL || strcmp(record->value, words) != 0) {
		ledger_put(records, key, words, 0, 0);
		take_edit(membership, entry->key, &now, &before, &set);
	}
	free(words);
}

void
edits_take(struct membership *membership)
{
	const struct start_values *values = membership->config->start_values;
	struct ledger records = {0}, dropped = {0};

	LEDGER_EACH(entry, &membership->entries.ledger) {
		const char *key = after_prefix(entry->key, KEY_START);

		if (key != NULL && !start_values_have(values, key)) {
			ledger_put(&dropped, entry->key, "", 0, 0);
		}
	}
	/* A job, limit or rule that has been taken out of the file is deleted. Without a file, all stays. */
	LEDGER_EACH(record, &dropped) {
		const char *key = after_prefix(record->key, KEY_START);
		const char *name = after_prefix(key, KEY_SETTING);

		if (values->has_config_file && name != NULL && strchr(name, '/') != NULL) {
			entries_put_fields(membership, key, FIELDS_DELETED);
		}
	}
	LEDGER_EACH(entry, &values->given) {
		compare_with_last_start(membership, entry, &records);
	}
	/* The edits reach the store first, so that a crash in between has the next start find them again. */
	entries_flush(membership);
	LEDGER_EACH(record, &dropped) {
		entries_forget(membership, record->key);
	}
	LEDGER_EACH(record, &records) {
		entries_put(membership, record->key, record->value);
	}
	ledger_clear(&records);
	ledger_clear(&dropped);
}
