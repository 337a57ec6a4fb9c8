/* Undoing a cache, once that has been ordered and stored. It goes on after a restart. */
#include <stdlib.h>

#include "cache/model.h"
#include "legacy.h"

#define RELEASES_AT_ONCE 1024

/*
 * Leaves no home aside, and gives every file a record, by which a restart knows that it is stale if it is
 * still open when its name goes. Returns -EINPROGRESS if it has added a duty.
 */
static int
return_some(struct cache *cache)
{
	for (int count = 0; count < RELEASES_AT_ONCE; count++) {
		struct node *node = TAILQ_NEXT(cache->closing_cursor ?: cache->top, cache_link);

		if (node == NULL) {
			cache->record.closing = CLOSING_EMPTYING;

			int rc = cache_save(cache);

			cache->record.closing = rc == 0 ? CLOSING_EMPTYING : CLOSING_RETURNING;
			return rc;
		}
		if (node->home == NULL && node_would_be_stale(node) && node_save(node) == -EAGAIN) {
			return -EAGAIN;
		}
		cache->closing_cursor = node;
		if (is_aside(node->home) || is_aside(node->next)) {
			duty_add(node, DUTY_RETURN);
			return -EINPROGRESS;
		}
	}
	return -EAGAIN;
}

/* The spots go first, since they point to other nodes. */
static int
release_some(struct cache *cache)
{
	struct node *node;

	for (int count = 0; count < RELEASES_AT_ONCE; count++) {
		node = TAILQ_FIRST(&cache->nodes);
		if (node == cache->top && (node = TAILQ_NEXT(node, cache_link)) == NULL) {
			return 0;
		}
		int rc = node_clear_grave(node);

		if (rc != 0) {
			return rc;
		}
		spot_leave(&node->home);
		spot_leave(&node->next);
		if (node->spot_count == 0) {
			node_release(node);
		} else {
			TAILQ_REMOVE(&cache->nodes, node, cache_link);
			TAILQ_INSERT_TAIL(&cache->nodes, node, cache_link);
		}
	}
	return -EAGAIN;
}

void
closing_go_on(struct cache *cache)
{
	uint64_t top = cache->top->ino;
	int rc = cache->record.closing == CLOSING_RETURNING ? return_some(cache) : 0;

	if (rc == -EINPROGRESS) {
		return;
	}
	rc = rc
		     ?: cache->claim_count > 0 ? -EAGAIN
		: cache->emptied	       ? 0
					       : bbfs_clear(g_target.store->fs, top);
	cache->emptied = rc == 0;
	rc = rc ?: release_some(cache) ?: cache_erase(cache);
	if (rc != 0) {
		caches_await_log();
		return;
	}
	bbfs_bar(g_target.store->fs, top, false);
	bbfs_anchor(g_target.store->fs, top, false);
	node_release(cache->top);
	wait_queue_wake_all(&cache->awaiting_rest, 0);
	TAILQ_REMOVE(&g_caches.all, cache, link);
	g_caches.count--;
	if (!cache->read_only) {
		exclusion_announce();
	}
	free(cache);
}
