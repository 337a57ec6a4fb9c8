/*
 * What --json and --policy give. These values are this target's own and stay out of the ledger, whose fields
 * overrule them. They are noted on the store's reactor, and after that belong to the ledger's thread.
 */
#pragma once

#include "cluster/ledger.h"

/* As ledger_put_fields(). */
void start_values_note(const char *key, const char *words);

bool start_values_have(const char *key);

/* The entry's fields laid over the start values, as a JSON object to free. NULL if that leaves none. */
char *start_values_beneath(const struct ledger_entry *entry);

/* On a lone target, a value that differs from the last start's is a change like one made by RPC. */
void start_values_take_edits(const struct ledger *kept, bool has_config_file);

/* Logs each start value that the entry overrules. */
void start_values_tell_overruled(const struct ledger_entry *entry);
