#include "cache/conflicts.h"

#include "cache/backing/errors.h"
#include "cache/state/location.h"
#include "cache/state/queue.h"
#include "cache/state/records.h"
#include "cache/state/slices.h"
#include "cache/state/task.h"

#define RETRY_NS (5 * BB_NS_PER_SEC)

static bool
may_disown(const struct node *node)
{
	return node->location != NULL && node->location->twin == NULL && node->location_count == 0 &&
	       (node->is_removed || (!S_ISDIR(node->type) && node_is_whole(node)));
}

void
node_fail(struct node *node, int status)
{
	struct cache *cache = node->cache;
	bool has_own_data = S_ISREG(node->type) && (node->flags & NODE_DATA_DIRTY);
	char path[BB_PATH_MAX];
	int before = node->failure;

	node->failure = status;
	node->deferred_failure = 0;
	node->may_move = false;

	/*
	 * Someone has removed the backing file, so there is nothing of theirs to destroy. It is no conflict
	 * if the cache has removed the file too, or can make it again from the store.
	 */
	if (status == -BB_STAGE_EMISSING && (node->is_removed || has_own_data) && may_disown(node)) {
		node->is_resolving = true;
		node_schedule(node);
		return;
	}
	/*
	 * The file's clean data can no longer be fetched again, so it is made dirty, which keeps it from
	 * eviction.
	 */
	if (is_backing_file_lost(status) && !is_backing_file_lost(before) && has_own_data) {
		slices_note_stored(node, true);
	}
	if (status != before) {
		node_describe(node, path);
		env_log(node->caches->env, "cannot drain %s: %s; it is kept, and will be tried again", path,
			cache_strerror(status));
	}
	/*
	 * The cache rests after each round of tries, but a stream of new failures does not put the next round
	 * off.
	 */
	if (TAILQ_EMPTY(&cache->failed) || before != 0) {
		cache->retry_ns = node->caches->env->now_ns + RETRY_NS;
	}
	node_enqueue(node, &cache->failed);
}

bool
conflict_may_resolve(const struct node *node)
{
	return node->is_resolving && bb_stage_is_conflict(node->failure) && may_disown(node);
}

int
node_disown_backing_file(struct node *node)
{
	int rc = bbfs_begin(node->caches->fs, NODE_RECORD_BYTES + BBFS_CALL_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	location_leave(&node->location);
	node_clear_tombstone(node);
	node_set_pending(node, NULL);
	node->version = (struct version){0};
	node->failure = node->deferred_failure = 0;
	node->is_resolving = false;
	if (!node->is_removed) {
		node->flags = NODE_DIRTY | NODE_DATA_DIRTY;
		node->fetch_limit = node->backed_bytes = 0;
		node->is_changed = true;
		slices_note_stored(node, true);
		node_save(node);
	}
	bbfs_end(node->caches->fs);
	node_schedule(node);
	return 0;
}

/* Another's version must not be left under a temporary name, where nobody would look for it. */
int
conflict_resolve(struct node *node)
{
	if (location_is_temporary(node->location)) {
		cache_task_add(node, TASK_RESTORE_NAME);
		return 0;
	}
	return node_disown_backing_file(node);
}

static bool
lies_below(const struct node *node, const struct node *directory)
{
	while (node != directory && node->location != NULL) {
		node = node->location->directory;
	}
	return node == directory;
}

/* After `rm -r`, the directories above it wait to be removed too, and now cannot be. */
int
conflict_forgo_removal(struct node *node)
{
	int rc = 0;

	while (rc == 0 && node->is_removed && node->location != NULL && node->location->twin == NULL &&
	       node->next_location == NULL && node->task == NULL && node->location_count == 0) {
		struct node *directory = node->location->directory;

		node->is_resolving = true;
		rc = conflict_resolve(node);
		node = directory;
	}
	return rc;
}

int
conflicts_forgo_removals(struct node *directory)
{
	struct cache *cache = directory->cache;
	struct node *node, *next;
	int rc = 0;

	node_queue_retry(&cache->failed);
	for (node = TAILQ_FIRST(&cache->work); node != NULL && rc == 0; node = next) {
		next = TAILQ_NEXT(node, queue_link);
		if (bb_stage_is_conflict(node->failure) && lies_below(node, directory)) {
			rc = conflict_forgo_removal(node);
			next = next != NULL && next->queue != &cache->work ? TAILQ_FIRST(&cache->work) : next;
		}
	}
	return rc;
}
