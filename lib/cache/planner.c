#include "cache/planner.h"

#include "cache/closing.h"
#include "cache/plan.h"
#include "cache/space.h"
#include "cache/state/queue.h"
#include "cache/tasks/refresh.h"
#include "cache/tasks/run.h"

#define TICK_NS (10 * BB_NS_PER_MS)
#define LINGER_NS (500 * BB_NS_PER_MS)

static void
attend_closing(struct cache *cache)
{
	for (struct cache_task *task = TAILQ_FIRST(&cache->waiting_tasks), *next; task != NULL; task = next) {
		next = TAILQ_NEXT(task, link);
		if (task->kind != TASK_RESTORE_NAME) {
			cache_task_end(task, -ESTALE);
		}
	}
	refresh_go_on(cache);
	cache_start_tasks(cache);
	wait_queue_wake_all(&cache->short_of_space, 0);
	wait_queue_wake_all(&cache->short_of_tombstones, 0);
	if (cache->outward_count + cache->running[INWARD] == 0 && !cache->caches->is_log_busy) {
		cache_leave_job(cache);
		closing_go_on(cache);
	}
}

static void
attend(struct cache *cache)
{
	cache_plan(cache);
	refresh_go_on(cache);
	cache_start_tasks(cache);
	space_wake(cache);
	if (!cache_is_busy(cache)) {
		if (!cache_is_refreshing(cache)) {
			wait_queue_wake_all(&cache->awaiting_rest, 0);
		}
		wait_queue_wake_all(&cache->short_of_tombstones, 0);
	}
}

static void
attend_all(struct caches *caches)
{
	struct cache *cache, *next;

	for (cache = TAILQ_FIRST(&caches->all); cache != NULL; cache = next) {
		next = TAILQ_NEXT(cache, link);
		if (cache->record.closing) {
			attend_closing(cache);
		} else {
			attend(cache);
		}
	}
	/* They take turns at being first, for when more tasks wait than the target may run. */
	if ((cache = TAILQ_FIRST(&caches->all)) != NULL) {
		TAILQ_REMOVE(&caches->all, cache, link);
		TAILQ_INSERT_TAIL(&caches->all, cache, link);
	}
}

/*
 * The store does not tell when a removed file is closed for the last time, so such files are looked at in
 * turn.
 */
static void
check_lingering(struct caches *caches)
{
	struct bbfs_attr attr;
	struct cache *cache;

	TAILQ_FOREACH(cache, &caches->all, link) {
		node_queue_retry(&cache->lingering);
		if (cache->running[OUTWARD] + cache->running[INWARD] == 0) {
			cache_leave_job(cache);
		}
	}
	for (struct node *node = TAILQ_FIRST(&caches->stale_nodes), *next; node != NULL; node = next) {
		next = TAILQ_NEXT(node, cache_link);
		if (bbfs_getattr(caches->fs, node->ino, &attr) != 0) {
			node_release(node);
		}
	}
}

static void
on_tick(struct timer *timer)
{
	struct caches *caches = BB_CONTAINER_OF(timer, struct caches, planner.tick);
	uint64_t now_ns = caches->env->now_ns;
	struct cache *cache;

	if (caches->is_stopping) {
		return;
	}
	if (now_ns >= caches->planner.next_linger_ns) {
		caches->planner.next_linger_ns = now_ns + LINGER_NS;
		check_lingering(caches);
	}
	TAILQ_FOREACH(cache, &caches->all, link) {
		if (now_ns >= cache->retry_ns && cache->retry_count == 0) {
			node_queue_retry(&cache->failed);
		}
	}
	space_keep_margin(caches);
	attend_all(caches);
	if (caches->nodes != NULL) {
		timer_set(caches->env, timer, now_ns + TICK_NS, on_tick);
	}
}

static void
on_woken(struct task *task)
{
	struct caches *caches = BB_CONTAINER_OF(task, struct caches, planner.run);

	ASSERT_ON(caches->env);
	caches->planner.is_posted = false;
	if (caches->is_stopping) {
		return;
	}
	attend_all(caches);
	if (caches->nodes != NULL && !timer_is_running(&caches->planner.tick)) {
		timer_set(caches->env, &caches->planner.tick, caches->env->now_ns, on_tick);
	}
}

void
planner_init(struct caches *caches)
{
	caches->planner.run.run = on_woken;
}

void
planner_stop(struct caches *caches)
{
	assert(caches->is_stopping);
	timer_cancel(caches->env, &caches->planner.tick);
	while (caches->planner.is_posted || caches->is_log_busy) {
		fiber_sleep(caches->env, BB_NS_PER_MS);
	}
}
