/*
 * Version 0.1.0 kept a setting in etcd whole, as the JSON list of the calls that give it, and all the token
 * bucket rules as one setting. Such a line becomes fields of the same time, so every target makes the same of
 * it.
 */
#pragma once

#include "cluster/ledger.h"

/* The lines of entries that came from etcd, in today's form. The caller frees them. */
char *upgrade_lines(const struct ledger *theirs);

/* If they have the old entry of all the rules, empties it, and returns it for etcd. Otherwise NULL. */
const struct ledger_entry *upgrade_retire_rules(struct ledger *theirs);
