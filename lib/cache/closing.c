#include "cache/closing.h"

#include <stdlib.h>

#include "cache/exclusion.h"
#include "cache/state/location.h"
#include "cache/state/records.h"
#include "cache/state/task.h"

#define RELEASES_AT_ONCE 1024

/*
 * Leaves no backing file with a temporary name. It also gives every file a record, by which a restart knows
 * that it is stale if it is still open when its name goes. Returns -EINPROGRESS if it has added a task.
 */
static int
restore_some(struct cache *cache)
{
	for (int count = 0; count < RELEASES_AT_ONCE; count++) {
		struct node *node = TAILQ_NEXT(cache->closing_cursor ?: cache->top, cache_link);

		if (node == NULL) {
			cache->record.closing = CLOSING_EMPTYING;

			int rc = cache_save(cache);

			cache->record.closing = rc == 0 ? CLOSING_EMPTYING : CLOSING_RESTORING;
			return rc;
		}
		if (node->location == NULL && node_would_be_stale(node) && node_save(node) == -EAGAIN) {
			return -EAGAIN;
		}
		cache->closing_cursor = node;
		if (location_is_temporary(node->location) || location_is_temporary(node->next_location)) {
			cache_task_add(node, TASK_RESTORE_NAME);
			return -EINPROGRESS;
		}
	}
	return -EAGAIN;
}

/* A directory's node is released after those in it, since their locations point to it. */
static int
release_some(struct cache *cache)
{
	struct node *node;

	for (int count = 0; count < RELEASES_AT_ONCE; count++) {
		node = TAILQ_FIRST(&cache->nodes);
		if (node == cache->top && (node = TAILQ_NEXT(node, cache_link)) == NULL) {
			return 0;
		}
		int rc = node_clear_tombstone(node);

		if (rc != 0) {
			return rc;
		}
		location_leave(&node->location);
		location_leave(&node->next_location);
		if (node->location_count == 0) {
			node_release(node);
		} else {
			TAILQ_REMOVE(&cache->nodes, node, cache_link);
			TAILQ_INSERT_TAIL(&cache->nodes, node, cache_link);
		}
	}
	return -EAGAIN;
}

/*
 * Removes all the names from the store, once no user's I/O is under way, and then the nodes and the records.
 */
static int
empty_some(struct cache *cache)
{
	if (cache->io_count > 0) {
		return -EAGAIN;
	}
	int rc = cache->is_emptied ? 0 : bbfs_clear(cache->caches->fs, cache->top->ino);

	cache->is_emptied = rc == 0;
	rc = rc ?: release_some(cache);
	return rc ?: cache_erase(cache);
}

void
closing_go_on(struct cache *cache)
{
	struct caches *caches = cache->caches;
	uint64_t top = cache->top->ino;
	int rc = cache->record.closing == CLOSING_RESTORING ? restore_some(cache) : 0;

	if (rc == -EINPROGRESS) {
		return;
	}
	rc = rc ?: empty_some(cache);
	if (rc != 0) {
		caches_await_log(caches);
		return;
	}
	bbfs_bar(caches->fs, top, false);
	bbfs_anchor(caches->fs, top, false);
	node_release(cache->top);
	wait_queue_wake_all(&cache->awaiting_rest, 0);
	TAILQ_REMOVE(&caches->all, cache, link);
	caches->count--;
	if (!cache->read_only) {
		exclusion_announce(caches->exclusion);
	}
	free(cache);
}
