/*
 * Settings as entries of the ledger: those that are changed here go into it, and those that come from it take
 * effect here. On the store's reactor, unless it says otherwise.
 */
#pragma once

#include <stdint.h>

#include "cluster/ledger.h"

/* From now on, the scheduler's settings that RPC changes are the cluster's. Those before were this target's.
 */
void settings_start(void);
void settings_stop(void);

/* A quota has been set in this store. `directory` is NULL for a user's. It does nothing on a lone target. */
void settings_share_quota(const char *directory, uint32_t uid, uint64_t limit_bytes);

/* On the envoy. Has the entry take effect, if it is a setting. */
void settings_apply(const struct ledger_entry *entry);
