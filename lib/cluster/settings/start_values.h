/*
 * What --json and --policy give. These values are this target's own and stay out of the ledger, whose fields
 * overrule them. The application notes them before settings_start(), and after that they are only read.
 */
#pragma once

#include "cluster/fields.h"
#include "cluster/ledger.h"
#include "env/env.h"

/* Starts zeroed. */
struct start_values {
	struct ledger given; /* its stamps count up from 1, so any field of the real ledger's is later */
	bool has_config_file;
	bool has_policy_flag;
};

/* `name` and `words` are as for settings_share(). */
void start_values_note(struct start_values *values, const char *name, const char *words);

/* ---- Within lib/cluster ---- */

bool start_values_have(const struct start_values *values, const char *key);

/* The entry's fields laid over the start values, as a JSON object to free. NULL if that leaves none. */
char *start_values_beneath(const struct start_values *values, const struct ledger_entry *entry);

/* Logs each start value that the entry overrules. */
void start_values_tell_overruled(const struct start_values *values, struct env *env,
				 const struct ledger_entry *entry);

/* Merges in the entry's fields, unless it is NULL. */
void fields_add_entry(struct fields *fields, const struct ledger_entry *entry);
