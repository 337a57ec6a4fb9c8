#include "cluster/settings/start_values.h"

#include <stdio.h>

#include "cluster/entries/keys.h"

void
start_values_note(struct start_values *values, const char *name, const char *words)
{
	char key[KEY_BYTES_MAX];

	snprintf(key, sizeof(key), KEY_SETTING "%s", name);
	ledger_put_fields(&values->given, key, words != NULL ? words : FIELDS_DELETED, 0);
}

bool
start_values_have(const struct start_values *values, const char *key)
{
	return ledger_find(&values->given, key) != NULL;
}

void
fields_add_entry(struct fields *fields, const struct ledger_entry *entry)
{
	if (entry != NULL) {
		fields_read(fields, entry->value, 0, 0);
	}
}

char *
start_values_beneath(const struct start_values *values, const struct ledger_entry *entry)
{
	struct fields fields = {0};

	fields_add_entry(&fields, ledger_find(&values->given, entry->key));
	fields_add_entry(&fields, entry);
	return fields_object(&fields);
}

/* A rule's position is not the operator's word, and the same order of rules can have other numbers. */
static bool
is_position(const struct field *field)
{
	static const char name[] = "\"position\":";

	return strncmp(field->word, name, strlen(name)) == 0;
}

void
start_values_tell_overruled(const struct start_values *values, struct env *env,
			    const struct ledger_entry *entry)
{
	const struct ledger_entry *start = ledger_find(&values->given, entry->key);
	const char *name = after_prefix(entry->key, KEY_SETTING);
	struct fields own = {0}, kept = {0};

	fields_add_entry(&own, start);
	fields_add_entry(&kept, entry);
	if (start != NULL && kept.count == 1 && fields_deletion(&kept) != NULL) {
		env_log(env,
			"%s was deleted by RPC, which overrules --json; "
			"set it again with bbctl, or take it out of the file",
			name);
		return;
	}
	FIELDS_EACH(field, &own) {
		const struct field *winner = fields_find(&kept, field);

		if (winner != NULL && !field_equals(winner, field) && !is_position(field)) {
			env_log(env,
				"%s: %.*s was set by RPC, and overrules %.*s from --policy or --json; "
				"change it with bbctl",
				name, (int)winner->size, winner->word, (int)field->size, field->word);
		}
	}
}
