/*
 * What each node needs next. A node that may need something is looked at, and gets a task, or waits for the
 * node that is in its way. Such waits lead up the tree, or to a task, or to a failure, so they never form a
 * circle.
 */
#pragma once

#include "cache/state/context.h"

/* Looks at some of the nodes in the cache's work queue, and wakes the planner again if more are ready. */
void cache_plan(struct cache *cache);
