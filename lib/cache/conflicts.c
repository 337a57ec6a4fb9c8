/*
 * Conflicts. One is a failure like any other: nothing is stored of it, and each new try finds it again, until
 * either side has made way.
 *
 * A node that only lacks a free name needs no help, since it goes wherever it is renamed to. One whose home
 * has become another's must give that up. It does so when a user removes or renames it, or orders a refresh.
 */
#include "cache/model.h"
#include "legacy.h"

bool
node_is_whole(const struct node *node)
{
	bool is_data = false;

	return node->fetch_limit == 0 || (bbfs_run_end(g_target.store->fs, node->ino, 0, node->fetch_limit,
						       &is_data) == node->fetch_limit &&
					  is_data);
}

static bool
may_disown_home(const struct node *node)
{
	return node->home != NULL && node->home->twin == NULL && node->spot_count == 0 &&
	       (node->gone || (!S_ISDIR(node->type) && node_is_whole(node)));
}

bool
conflict_note(struct node *node, int status)
{
	bool has_own_data = S_ISREG(node->type) && (node->flags & NODE_REWRITTEN);

	/* Nothing is left to destroy, and the cache can make its file again, or has removed it too. */
	if (status == -BB_STAGE_EMISSING && (node->gone || has_own_data) && may_disown_home(node)) {
		node->failure = status;
		node->settling = true;
		return true;
	}
	/* What was clean can no longer be fetched again, so it must not be evicted. */
	if (has_lost_home(status) && !has_lost_home(node->failure) && has_own_data) {
		slices_note_stored(node, true);
	}
	return false;
}

bool
conflict_may_settle(const struct node *node)
{
	return node->settling && bb_stage_is_conflict(node->failure) && may_disown_home(node);
}

/* One that is not gone is from now on a new file, all of which has yet to drain. */
int
node_disown_home(struct node *node)
{
	int rc = bbfs_begin(g_target.store->fs, NODE_RECORD_BYTES + BBFS_CALL_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	spot_leave(&node->home);
	node_clear_grave(node);
	node_set_intent(node, NULL);
	node->version = (struct version){0};
	node->failure = node->setback = 0;
	node->settling = false;
	if (!node->gone) {
		node->flags = NODE_DIRTY | NODE_REWRITTEN;
		node->fetch_limit = node->backed_bytes = 0;
		node->changed = true;
		slices_note_stored(node, true);
		node_save(node);
	}
	bbfs_end(g_target.store->fs);
	node_schedule(node);
	return 0;
}

/* Another's version must not be left under a name that nobody sees. */
int
conflict_settle(struct node *node)
{
	if (is_aside(node->home)) {
		duty_add(node, DUTY_RETURN);
		return 0;
	}
	return node_disown_home(node);
}

static bool
lies_below(const struct node *node, const struct node *directory)
{
	while (node != directory && node->home != NULL) {
		node = node->home->directory;
	}
	return node == directory;
}

/* After `rm -r`, the directories above it wait to be removed too, and now cannot be. */
int
conflict_forgo_removal(struct node *node)
{
	int rc = 0;

	while (rc == 0 && node->gone && node->home != NULL && node->home->twin == NULL &&
	       node->next == NULL && node->duty == NULL && node->spot_count == 0) {
		struct node *directory = node->home->directory;

		node->settling = true;
		rc = conflict_settle(node);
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

	cache_requeue(&cache->failed);
	for (node = TAILQ_FIRST(&cache->work); node != NULL && rc == 0; node = next) {
		next = TAILQ_NEXT(node, queue_link);
		if (bb_stage_is_conflict(node->failure) && lies_below(node, directory)) {
			rc = conflict_forgo_removal(node);
			next = next != NULL && next->queue != &cache->work ? TAILQ_FIRST(&cache->work) : next;
		}
	}
	return rc;
}
