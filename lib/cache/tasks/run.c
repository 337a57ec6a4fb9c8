#include "cache/tasks/run.h"

#include <stdio.h>
#include <stdlib.h>

#include "cache/backing/errors.h"
#include "cache/conflicts.h"
#include "cache/state/location.h"
#include "cache/state/queue.h"
#include "cache/tasks/kinds.h"
#include "cache/tasks/refresh.h"
#include "rpc/server.h"

/* ---- Which tasks may run together ---- */

/* A directory's move changes the paths below it, and a refresh compares the backing files with the nodes. */
static bool
runs_alone(const struct cache_task *task)
{
	return task->kind == TASK_REFRESH ||
	       (task->kind == TASK_PLACE && S_ISDIR(task->node->type) && task->node->location != NULL);
}

/*
 * A user may just have given a directory above the node its search permission back, in the store. A fetch
 * that did not wait for that to be written back would fail with EACCES.
 */
static bool
may_soon_be_searchable(const struct node *node)
{
	for (; node->cache->has_unsearchable && node->location != NULL; node = node->location->directory) {
		if (node->is_unsearchable && (node->task != NULL || node->queue == &node->cache->work)) {
			return true;
		}
	}
	return false;
}

/* A fetch must know the backing file's version, so it takes turns with the tasks that change that. */
static bool
is_version_in_flux(const struct cache_task *fetch)
{
	const struct node *node = fetch->node;
	const struct cache_task *outward = node->task;

	if (outward == NULL) {
		return node->pending != NULL && node->queue == &node->cache->work;
	}
	return outward->is_running ? !outward->is_writing
				   : outward->serial < fetch->serial || node->pending != NULL;
}

/* A backing file is not changed while it is being fetched. */
static bool
is_outward_hindered(const struct cache_task *task)
{
	const struct node *node = task->node;
	const struct cache_task *fetch;

	TAILQ_FOREACH(fetch, &node->fetches, fetch_link) {
		if (fetch->is_running && (task->kind != TASK_WRITE_BACK || !S_ISDIR(node->type))) {
			return true;
		}
	}
	return task->kind == TASK_WRITE_BACK && node->is_truncating;
}

/* Nor is it fetched while it moves, or where a user is writing. */
static bool
is_inward_hindered(const struct cache_task *task)
{
	const struct node *node = task->node;
	const struct cache_io *io;

	if (task->kind == TASK_REFRESH) {
		return false;
	}
	if (task->kind == TASK_FETCH && is_version_in_flux(task)) {
		return true;
	}
	LIST_FOREACH(io, &node->ios, link) {
		if (io->kind != CACHE_IO_READ && range_overlaps(io->start, io->end, task->range)) {
			return true;
		}
	}
	return (node->next_location != NULL && node->queue != &task->cache->failed) ||
	       may_soon_be_searchable(node);
}

static bool
is_hindered(const struct cache_task *task)
{
	return cache_task_direction(task) == OUTWARD ? is_outward_hindered(task) : is_inward_hindered(task);
}

static void
set_running(struct cache_task *task, bool is_running)
{
	struct cache *cache = task->cache;
	int change = is_running ? 1 : -1;

	assert(task->is_running != is_running);
	task->is_running = is_running;
	cache->running[cache_task_direction(task)] += change;
	cache->caches->running[cache_task_direction(task)] += change;
	cache->is_monopolised = is_running && runs_alone(task);
}

/* ---- The cache's job ---- */

/*
 * The job's id may have passed to another user since the cache was made. The work then counts to its owner's
 * own.
 */
static int
join_job(struct cache *cache)
{
	const struct cache_record *record = &cache->record;
	struct fairshare *fairshare = cache->caches->server->fairshare;
	uint64_t now_ns = cache->caches->env->now_ns;
	struct fairshare_claim claim = {.id = record->job_id,
					.user = record->labels[FAIRSHARE_USER],
					.group = record->labels[FAIRSHARE_GROUP],
					.account = record->labels[FAIRSHARE_ACCOUNT],
					.uid = record->uid,
					.gid = record->gid,
					.size = record->job_size};
	char own_id[FAIRSHARE_NAME_MAX + 1];
	struct bb_error error;

	if (cache->job != NULL || fairshare_job_join(fairshare, &claim, now_ns, &cache->job, &error) == 0) {
		return 0;
	}
	snprintf(own_id, sizeof(own_id), "user-%.120s", claim.user);
	claim.id = own_id;
	claim.size = 1;
	return fairshare_job_join(fairshare, &claim, now_ns, &cache->job, &error);
}

void
cache_leave_job(struct cache *cache)
{
	if (cache->job != NULL) {
		fairshare_job_leave(cache->caches->server->fairshare, cache->job, cache->caches->env->now_ns);
		cache->job = NULL;
	}
}

/* ---- Ending ---- */

static void
end_outward(struct cache_task *task, int status)
{
	struct cache *cache = task->cache;
	struct node *node = task->node;
	bool is_moot = cache->record.closing || cache->caches->is_stopping ||
		       (node->is_removed && task->kind == TASK_WRITE_BACK);
	/*
	 * A node that has failed keeps its failure until its new try is over, which may take several tasks.
	 * One whose user has resolved a conflict keeps it for conflict_may_resolve() to see.
	 */
	bool try_goes_on = task->precedes_write_back || task->kind == TASK_CHECK ||
			   node->deferred_failure != 0 || node->is_resolving;

	node->task = NULL;
	cache->outward_count--;
	cache->retry_count -= task->is_retry;
	if (status != 0 && !is_moot) {
		node_fail(node, status);
		return;
	}
	if (!try_goes_on) {
		node->failure = 0;
	}
	node_schedule(node);
}

/* What those get who have waited for a fetch. */
static int
status_for_users(int status)
{
	switch (-status) {
	case 0:
	case EACCES:
	case ESTALE:
	case ENOSPC:
	case EDQUOT:
		return status;
	case ENOENT:
		return -ESTALE;
	default:
		return -EIO;
	}
}

static void
end_inward(struct cache_task *task, int status)
{
	char path[BB_PATH_MAX];

	TAILQ_REMOVE(&task->node->fetches, task, fetch_link);
	if (task == task->cache->refresh_task) {
		task->cache->refresh_task = NULL;
	}
	if (status != 0 && status != -EACCES && !TAILQ_EMPTY(&task->waiters) &&
	    !task->cache->record.closing) {
		node_describe(task->node, path);
		env_log(task->cache->caches->env, "cannot fetch %s: %s", path, cache_strerror(status));
	}
	wait_queue_wake_all(&task->waiters, status_for_users(status));
	wait_queue_wake_all(&task->blocked, 0);
}

void
cache_task_end(struct cache_task *task, int status)
{
	struct cache *cache = task->cache;

	if (task->is_running) {
		set_running(task, false);
	} else {
		TAILQ_REMOVE(&cache->waiting_tasks, task, link);
	}
	if (cache_task_direction(task) == OUTWARD) {
		end_outward(task, status);
	} else {
		end_inward(task, status);
	}
	caches_wake(cache->caches);
	free(task);
}

/* ---- Running ---- */

/*
 * The cache's directory, relative to the backing one. The target may have been started again with another
 * --backing, or as another user.
 */
static int
find_top(const struct cache *cache, const char **top)
{
	const struct backing *backing = cache->caches->backing;

	if (backing == NULL) {
		return -BB_STAGE_ENOBACKING;
	}
	*top = backing_below(backing, cache->real_path) ?: backing_below(backing, cache->record.path);
	if (*top == NULL) {
		return -BB_STAGE_EOUTSIDE;
	}
	return backing_may_act_for(cache->record.uid) ? 0 : -BB_STAGE_EOTHERUSER;
}

static int
describe_file(const struct cache_task *task, struct backing_file *file)
{
	const struct node *node = task->node;
	const char *top;
	int rc = find_top(task->cache, &top);

	if (rc != 0) {
		return rc;
	}
	*file = (struct backing_file){.backing = node->caches->backing,
				      .owner = node_name_owner(node),
				      .backed_bytes = node->backed_bytes,
				      .version = node->version,
				      .is_in_doubt = node->is_in_doubt,
				      .fd = -1,
				      .top_length = strlen(top)};
	bbfs_getattr(node->caches->fs, node->ino, &file->attr);
	file->attr.mode = node->type | (file->attr.mode & ALLPERMS);
	if (node->location != NULL || node == task->cache->top) {
		rc = location_path(node->location, top, file->path);
	} else if (task->kind != TASK_PLACE && task->kind != TASK_RESTORE_NAME &&
		   task->kind != TASK_REFRESH) {
		rc = -ESTALE;
	}
	if (rc == 0 && node->next_location != NULL) {
		rc = location_path(node->next_location, top, file->new_path);
	}
	return rc;
}

/* It takes its old place among those that wait. */
static void
put_back(struct cache_task *task)
{
	struct cache_task *later;

	set_running(task, false);
	caches_wake(task->cache->caches);
	TAILQ_FOREACH(later, &task->cache->waiting_tasks, link) {
		if (later->serial > task->serial) {
			TAILQ_INSERT_BEFORE(later, task, link);
			return;
		}
	}
	TAILQ_INSERT_TAIL(&task->cache->waiting_tasks, task, link);
}

static void
run(void *argument)
{
	static cache_task_fn *const kinds[TASK_KINDS] = {
		[TASK_PLACE] = run_place_task,
		[TASK_REMOVE] = run_remove_task,
		[TASK_GRANT_SEARCH] = run_grant_search_task,
		[TASK_RESTORE_NAME] = run_restore_name_task,
		[TASK_CHECK] = run_check_task,
		[TASK_WRITE_BACK] = run_write_back_task,
		[TASK_LIST] = run_list_task,
		[TASK_REFRESH] = run_refresh_task,
		[TASK_FETCH] = run_fetch_task,
	};
	struct cache_task *task = argument;
	struct backing_file file;

	/*
	 * The fiber begins one poll after the task was chosen. A user may have begun to truncate the file in
	 * between, or the write-back beside which a fetch was to run may have ended.
	 */
	if (is_hindered(task)) {
		put_back(task);
		return;
	}
	int rc = describe_file(task, &file);

	rc = rc ?: join_job(task->cache);
	rc = rc ?: kinds[task->kind](task, &file);
	if (task->kind == TASK_REFRESH) {
		refresh_note_result(task, rc);
		rc = 0;
	}
	cache_task_end(task, rc);
}

/*
 * No later task passes one that runs alone, or that one might never start. Without memory for a fiber, a task
 * waits for the planner's next tick.
 */
void
cache_start_tasks(struct cache *cache)
{
	struct caches *caches = cache->caches;

	for (struct cache_task *task = TAILQ_FIRST(&cache->waiting_tasks), *next; task != NULL; task = next) {
		enum direction direction = cache_task_direction(task);

		next = TAILQ_NEXT(task, link);
		if (cache->is_monopolised ||
		    (runs_alone(task) && cache->running[OUTWARD] + cache->running[INWARD] > 0)) {
			break;
		}
		if (cache->running[direction] < TASKS_PER_CACHE && caches->running[direction] < TASKS_MAX &&
		    !is_hindered(task) && pump_start_fiber(caches->pump, run, task) == 0) {
			TAILQ_REMOVE(&cache->waiting_tasks, task, link);
			set_running(task, true);
		} else if (runs_alone(task)) {
			break;
		}
	}
}
