#include "cache/state/task.h"

#include "cache/state/queue.h"

struct cache_task *
cache_task_add(struct node *node, enum cache_task_kind kind)
{
	struct cache *cache = node->cache;
	struct cache_task *task = env_must_alloc(node->caches->env, sizeof(*task));

	*task = (struct cache_task){
		.kind = kind, .cache = cache, .node = node, .serial = ++node->caches->task_serial};
	TAILQ_INIT(&task->waiters);
	TAILQ_INIT(&task->blocked);
	TAILQ_INSERT_TAIL(&cache->waiting_tasks, task, link);
	if (cache_task_direction(task) == INWARD) {
		TAILQ_INSERT_TAIL(&node->fetches, task, fetch_link);
	} else {
		assert(node->task == NULL);
		node_enqueue(node, NULL);
		node->task = task;
		cache->outward_count++;
		task->is_retry = node->failure != 0;
		cache->retry_count += task->is_retry;
	}
	caches_wake(node->caches);
	return task;
}
