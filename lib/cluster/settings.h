/*
 * Settings as entries of the ledger: those that are changed here go into it, and those that come from it take
 * effect here. A lone target has a ledger too, for its store to keep. On the store's reactor, unless it says
 * otherwise.
 */
#pragma once

#include <stdint.h>

#include "bbfs/bbfs.h"
#include "cluster/ledger.h"
#include "lifecycle.h"

/* Before SPDK starts. What its configuration then sets are this target's start values. */
void settings_prepare(bool has_config_file);

/* The configuration is over. RPC calls that change settings now wait for settings_open(). */
void settings_end_config(void);

/* Before any client is admitted: puts in force what the store has kept. */
void settings_start(step_done_fn done);
void settings_stop(step_done_fn done);

/* Once the target has joined its cluster, and so may write to its store. */
void settings_open(step_done_fn done);

/* A quota has been set in this store. `directory` is NULL for a user's. Calls back when it is durable. */
void settings_share_quota(struct cluster *cluster, const char *directory, uint32_t uid, uint64_t limit_bytes,
			  struct bbfs_waiter *waiter);

/* On the ledger's thread. Has the entry take effect, if it is a setting. */
void settings_apply(const struct ledger_entry *entry);

/* On the envoy. The root, which knows every top-level directory, lets the entry expire if that is gone. */
void settings_review_directory_quota(const char *key);
