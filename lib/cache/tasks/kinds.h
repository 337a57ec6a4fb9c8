/*
 * The code of each kind of task. It runs on the task's fiber, and returns the task's status. `file` is the
 * node as it was when the task began. Users' calls go on during every wait, and may change the node itself.
 *
 * When the target stops, the pump gives -ESHUTDOWN in place of making a call. The task then ends as after any
 * other failure, and the stored records let the next start go on from there. A descriptor that it had open
 * stays open, since closing it might hang.
 */
#pragma once

#include "cache/backing/file.h"
#include "cache/state/task.h"

typedef int cache_task_fn(struct cache_task *task, struct backing_file *file);

/* naming.c */
cache_task_fn run_place_task, run_remove_task, run_grant_search_task, run_restore_name_task;

/* write_back.c */
cache_task_fn run_write_back_task, run_check_task;

/* fetch.c, list.c and refresh.c */
cache_task_fn run_fetch_task, run_list_task, run_refresh_task;

/* Makes one of the calls of backing/ on a thread, as the cache's owner. */
static inline int
call_backing(const struct cache_task *task, int (*call)(void *argument), void *argument)
{
	const struct backing_user owner = cache_user(&task->cache->record);

	return pump_call(task->cache->caches->pump, &owner, call, argument);
}
