/*
 * The planner's loop. It runs in the poll after each caches_wake(), and on a timer for as long as there is
 * any node. Every write to a cache wakes it, and it never waits, so it is a posted task and no fiber.
 */
#pragma once

#include "cache/state/context.h"

void planner_init(struct caches *caches);

/*
 * On a fiber, once `is_stopping` is set: waits until nothing of the planner's is posted or is waiting for the
 * log.
 */
void planner_stop(struct caches *caches);
