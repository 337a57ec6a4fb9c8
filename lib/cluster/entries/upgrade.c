#include "cluster/entries/upgrade.h"

#include <inttypes.h>
#include <json-c/json.h>
#include <stdio.h>

#include "cluster/entries/keys.h"
#include "cluster/fields.h"

#define KEY_RULES KEY_SETTING "rules"
#define ANY_COUNTED_WRITER 1

/* Every version must make the same line of an old rule, so these stay, whatever positions new rules get. */
#define POSITION_FIRST (UINT64_C(1) << 48)
#define POSITION_STEP (UINT64_C(1) << 16)

/* An old value replaced the whole setting. So its line begins with a deletion, which hides earlier fields. */
static void
begin_line(struct bb_text *lines, const char *key, const char *name, const struct ledger_entry *old)
{
	bb_text_add(lines, "%s%s\t%016" PRIx64 " 0 @%016" PRIx64 "/%016" PRIx64 "\t" FIELDS_DELETED, key,
		    name, old->stamp, old->stamp + 1, old->days > 0 ? ANY_COUNTED_WRITER : FIELDS_UNCOUNTED);
}

static const char *
spell(json_object *value)
{
	return json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
}

static void
add_setting(struct bb_text *lines, const struct ledger_entry *old, json_object *params)
{
	begin_line(lines, old->key, "", old);
	json_object_object_foreach(params, name, value)
	{
		if (old->days == 0) {
			bb_text_add(lines, "\t\"%s\":%s", name, spell(value));
		}
	}
	bb_text_add(lines, "\n");
}

/* "start NAME EXPRESSION rate=N rank=default realtime=N", or "change default rate=N". */
static void
add_rule(struct bb_text *lines, const struct ledger_entry *old, const char *command, size_t index)
{
	char name[16];
	int expression_at = 0;
	const char *rate = NULL;

	for (const char *at = command; (at = strstr(at, " rate=")) != NULL; at++) {
		rate = at;
	}
	if (sscanf(command, "%*s %15s %n", name, &expression_at) != 1 || rate == NULL) {
		return;
	}
	begin_line(lines, KEY_SETTING "rule/", name, old);
	bb_text_add(lines, "\t\"rate\":%lu", strtoul(rate + strlen(" rate="), NULL, 10));
	if (rate > command + expression_at) {
		json_object *expression = json_object_new_string_len(command + expression_at,
								     (int)(rate - command) - expression_at);

		bb_text_add(lines, "\t\"expression\":%s\t\"realtime\":%s\t\"position\":%" PRIu64,
			    spell(expression), strstr(rate, "realtime=1") != NULL ? "true" : "false",
			    POSITION_FIRST + index * POSITION_STEP);
		json_object_put(expression);
	}
	bb_text_add(lines, "\n");
}

static void
add_upgraded(struct bb_text *lines, const struct ledger_entry *old, json_object *calls)
{
	for (size_t i = 0; i < json_object_array_length(calls); i++) {
		json_object *params = json_object_object_get(json_object_array_get_idx(calls, i), "params");
		json_object *rule = json_object_object_get(params, "rule");

		if (json_object_is_type(rule, json_type_string)) {
			add_rule(lines, old, json_object_get_string(rule), i);
		} else if (json_object_is_type(params, json_type_object)) {
			add_setting(lines, old, params);
		}
	}
}

char *
upgrade_lines(const struct ledger *theirs)
{
	struct bb_text lines = {0};

	LEDGER_EACH(entry, theirs) {
		bool is_old = after_prefix(entry->key, KEY_SETTING) != NULL && entry->value[0] == '[';
		json_object *calls = is_old ? json_tokener_parse(entry->value) : NULL;

		if (calls != NULL) {
			add_upgraded(&lines, entry, calls);
		} else {
			ledger_write_line(entry, &lines);
		}
		json_object_put(calls);
	}
	return bb_text_end(&lines);
}

/*
 * Each other old key is overwritten in etcd by its upgraded line. The rules get keys of their own, so their
 * old key would stay, and would bring back rules that have since been stopped.
 */
const struct ledger_entry *
upgrade_retire_rules(struct ledger *theirs)
{
	const struct ledger_entry *old = ledger_find(theirs, KEY_RULES);
	const struct ledger_entry *empty = NULL;
	struct bb_text text = {0};

	if (old != NULL && old->days == 0) {
		bb_text_add(&text, "%016" PRIx64 " 1 []", old->stamp + 1);
		empty = ledger_merge(theirs, KEY_RULES, text.bytes, 0);
	}
	free(text.bytes);
	return empty;
}
