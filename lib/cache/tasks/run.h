/*
 * Starting and ending tasks. Each runs on a fiber of the pump, once nothing that it could disturb is under
 * way.
 */
#pragma once

#include "cache/state/task.h"

#define TASKS_MAX 48 /* running on one target, in each direction */

/* Starts those that may run. */
void cache_start_tasks(struct cache *cache);

/* Frees it, and wakes whatever waits for it. From outside, only for one that is not running. */
void cache_task_end(struct cache_task *task, int status);

/* With no task running: the scheduler may forget the cache's job until the next one starts. */
void cache_leave_job(struct cache *cache);
