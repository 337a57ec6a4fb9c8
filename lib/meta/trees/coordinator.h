/* The background worker of the top-level directories, whose job is bbtarget-names. On the store's reactor. */
#pragma once

#include "meta/trees/intents.h"

#define TREES_CALL_TIMEOUT_NS (2 * BB_NS_PER_SEC)

/* ---- coordinator.c ---- */

int coordinator_start(struct trees *trees, struct bb_error *error);

/* ---- announce.c ---- */

/* Starts the announcement over if the root has gone down, or has another store. */
void announce_check_root(struct trees *trees);

/* On the worker's fiber. Returns 0 once the root has heard of all the trees. */
int announce_trees(struct trees *trees);
