/*
 * Settings, quotas and members' states as entries of the ledger. Those that are changed here go into it and
 * on to the other members, and those that come from it take effect here. A lone target has a ledger too, for
 * its store to keep. On the store's reactor.
 */
#pragma once

#include "cluster/cluster.h"

/* On a fiber, before any client is admitted: puts in force what the store has kept. */
int settings_start(struct cluster *cluster);

/*
 * Once the target has joined its cluster, and so may write to its store. Changes may be shared from then on.
 */
void settings_open(struct cluster *cluster);

/* On a fiber. */
void settings_stop(struct cluster *cluster);

/*
 * A setting of the scheduler's has just been changed here. `words` are the fields that were set, as members
 * of a JSON object with tabs between them, or NULL if it was deleted. `done`, unless it is NULL, is called
 * when the change is durable on this target, or cannot be. Call this before the reactor polls again: an entry
 * from another target could otherwise undo the change.
 */
void settings_share(struct cluster *cluster, const char *name, const char *words,
		    void (*done)(void *context, int status), void *context);

/*
 * On a fiber, just after a quota has been set in this store. `directory` is NULL for a user's. Returns once
 * it is durable here.
 */
int cluster_share_quota(struct cluster *cluster, const char *directory, uint32_t uid, uint64_t limit_bytes);
