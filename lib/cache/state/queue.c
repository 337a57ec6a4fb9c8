#include "cache/state/queue.h"

static void
count(const struct node *node, int change)
{
	struct cache *cache = node->cache;

	if (node->queue != NULL && cache != NULL && node->queue != &cache->lingering &&
	    node->queue != &cache->kept_searchable) {
		cache->queued_count += change;
		cache->failed_count += node->queue == &cache->failed ? change : 0;
	}
}

void
node_enqueue(struct node *node, struct node_list *queue)
{
	count(node, -1);
	if (node->queue != NULL) {
		TAILQ_REMOVE(node->queue, node, queue_link);
	}
	node->queue = queue;
	if (queue != NULL) {
		TAILQ_INSERT_TAIL(queue, node, queue_link);
	}
	count(node, 1);
}

void
node_queue_retry(struct node_list *queue)
{
	for (struct node *node; (node = TAILQ_FIRST(queue)) != NULL;) {
		node_enqueue(node, &node->cache->work);
		caches_wake(node->caches);
	}
}

void
node_schedule(struct node *node)
{
	if (node->task == NULL && node->queue != &node->cache->work) {
		node_enqueue(node, &node->cache->work);
	}
	node_queue_retry(&node->dependents);
	caches_wake(node->caches);
}
