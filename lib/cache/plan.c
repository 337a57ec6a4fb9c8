#include "cache/plan.h"

#include "cache/conflicts.h"
#include "cache/state/location.h"
#include "cache/state/queue.h"
#include "cache/state/records.h"
#include "cache/state/task.h"
#include "cache/tasks/write_back.h"

#define LOOKS_AT_ONCE 256

/* ---- Names ---- */

/* Where the store has a node, and so where its backing file belongs. */
struct wanted_location {
	struct node *directory;
	char name[BBFS_NAME_MAX + 1];
};

static bool
find_wanted(const struct node *node, struct wanted_location *wanted)
{
	wanted->directory = node_find(node->caches, bbfs_name_of(node->caches->fs, node->ino, wanted->name));
	return wanted->directory != NULL;
}

static bool
is_misplaced(const struct node *node)
{
	struct wanted_location wanted;

	return node->location != NULL && find_wanted(node, &wanted) &&
	       (node->location->directory != wanted.directory ||
		strcmp(node->location->name, wanted.name) != 0);
}

/*
 * A removed file needs its backing file for as long as someone has it open, and may read what is only there.
 */
static bool
needs_backing_file(const struct node *node)
{
	struct bbfs_attr attr;

	return node->fetch_limit > 0 && !node->is_abandoned &&
	       bbfs_getattr(node->caches->fs, node->ino, &attr) == 0;
}

static bool
is_in_use(const struct node *node)
{
	return !LIST_EMPTY(&node->ios) || !TAILQ_EMPTY(&node->fetches);
}

static bool
can_go(const struct node *node)
{
	return node->is_removed && node->pending == NULL && !node->is_resolving &&
	       node->location_count == 0 && !needs_backing_file(node) && !is_in_use(node);
}

static int
wait_for(struct node *node, struct node *other)
{
	node_enqueue(node, &other->dependents);
	return 0;
}

/*
 * If a removed node has its backing file there, that one keeps its location and its tombstone until the move
 * is made.
 */
static int
place(struct node *node, struct node *directory, const char *name)
{
	int rc = bbfs_begin(node->caches->fs, NODE_RECORD_BYTES + BBFS_CALL_BYTES,
			    node->is_removed ? 0 : NODE_RECORD_BYTES);

	if (rc != 0) {
		return rc;
	}
	node->next_location = location_take(node, directory, name);
	node_save(node);
	bbfs_end(node->caches->fs);
	cache_task_add(node, TASK_PLACE);
	return 0;
}

static int
place_temporarily(struct node *node, struct node *directory, const char *name)
{
	bool is_hidden = node->is_removed || node->location == NULL || (node->flags & NODE_DRAFT);

	return place(node, directory, temporary_name(node_name_owner(node), name, is_hidden).text);
}

/*
 * The location that the node wants is another's. That one is removed, or takes a temporary name. The latter
 * also undoes a cycle, as when a user has swapped the names of two files.
 */
static int
make_way(struct node *node, struct node *other)
{
	int rc = 0;

	if (other->task == NULL && other->next_location == NULL && other->pending == NULL &&
	    !other->is_resolving && other->queue != &node->cache->failed) {
		if (can_go(other)) {
			cache_task_add(other, TASK_REMOVE);
		} else {
			rc = place_temporarily(other, other->location->directory, other->location->name);
		}
	}
	return rc ?: wait_for(node, other);
}

/*
 * The node is to move into a directory that, on the backing file system, may still lie under the node itself.
 * If so, this is the directory between the two that must move out first.
 */
static struct node *
find_obstacle(const struct node *node, struct node *directory)
{
	struct node *first = NULL;

	for (struct node *at = directory; at->location != NULL; at = at->location->directory) {
		if (at == node) {
			return first;
		}
		if (first == NULL && is_misplaced(at)) {
			first = at;
		}
	}
	return NULL;
}

/*
 * A new file whose name is taken is written under a temporary one, so that only a whole file replaces the old
 * one.
 */
static int
place_as_wanted(struct node *node)
{
	struct wanted_location wanted;

	if (!find_wanted(node, &wanted)) {
		return -ESTALE;
	}
	if (wanted.directory->location == NULL && wanted.directory != node->cache->top) {
		return wait_for(node, wanted.directory);
	}
	struct node *obstacle = S_ISDIR(node->type) ? find_obstacle(node, wanted.directory) : NULL;
	const struct location *taken = location_find(wanted.directory, wanted.name);

	if (obstacle != NULL) {
		return wait_for(node, obstacle);
	}
	if (taken == NULL) {
		return place(node, wanted.directory, wanted.name);
	}
	if (taken->twin != NULL) {
		return wait_for(node,
				taken == taken->owner->next_location ? taken->owner : taken->twin->owner);
	}
	struct node *other = taken->owner;

	if (node->location == NULL && S_ISREG(node->type)) {
		return place_temporarily(node, wanted.directory, wanted.name);
	}
	if (node->location != NULL && !S_ISDIR(node->type) && !S_ISDIR(other->type) && other->task == NULL &&
	    other->next_location == NULL && can_go(other)) {
		return place(node, wanted.directory, wanted.name);
	}
	return make_way(node, other);
}

/* The file that has taken this one's name in the store, and is to replace it in one step. */
static struct node *
find_replacement(const struct node *node)
{
	struct bbfs_place place;
	struct node *other =
		node_find(node->caches, bbfs_look_up(node->caches->fs, node->location->directory_ino,
						     node->location->name, &place));

	return other != NULL && S_ISREG(other->type) && !S_ISDIR(node->type) ? other : NULL;
}

static int
look_at_removed(struct node *node)
{
	struct node *other;

	if (node->location_count > 0) {
		return 0; /* it is looked at again when the last has left */
	}
	if (node->location != NULL && node->location->twin != NULL) {
		return wait_for(node, node->location->twin->owner);
	}
	if (node->location != NULL && (other = find_replacement(node)) != NULL) {
		return wait_for(node, other);
	}
	if (node->location != NULL && needs_backing_file(node) &&
	    (!location_is_temporary(node->location) || node->location->directory != node->cache->top)) {
		return place_temporarily(node, node->cache->top, node->location->name);
	}
	if (is_in_use(node) || (node->location != NULL && needs_backing_file(node))) {
		node_enqueue(node, &node->cache->lingering);
		return 0;
	}
	if (node->location != NULL) {
		cache_task_add(node, TASK_REMOVE);
		return 0;
	}
	int rc = node_clear_tombstone(node);

	if (rc == 0) {
		node_release(node);
	}
	return rc;
}

/* ---- Directories that their owner may not search ---- */

/*
 * Nothing below such a directory could be written back. So on the backing file system it is kept searchable,
 * and gets its true mode only when the cache has nothing else to do. For any later change below it, it is
 * made searchable again.
 */

/* Of this directory and those above it on the backing file system, the highest that is unsearchable. */
static struct node *
find_unsearchable(struct node *directory)
{
	struct node *highest = NULL;

	for (struct node *at = directory; at != NULL && at->location != NULL; at = at->location->directory) {
		highest = at->is_unsearchable ? at : highest;
	}
	return highest;
}

/*
 * The directory that must be made searchable before the node's next task, if it is to have one. It may be
 * itself.
 */
static struct node *
find_barrier(struct node *node, bool is_dirty)
{
	struct wanted_location wanted;

	if (node->is_unsearchable && !TAILQ_EMPTY(&node->dependents)) {
		return find_unsearchable(node);
	}
	bool moves = !node->is_removed && (node->location == NULL || is_misplaced(node));
	struct node *barrier = node->location != NULL && (is_dirty || moves || node->is_removed)
				       ? find_unsearchable(node->location->directory)
				       : NULL;

	return barrier == NULL && moves && find_wanted(node, &wanted) ? find_unsearchable(wanted.directory)
								      : barrier;
}

static int
await_search(struct node *node, struct node *barrier)
{
	if (barrier->task == NULL && barrier->queue != &barrier->cache->failed) {
		node_enqueue(barrier, &barrier->cache->work);
		caches_wake(node->caches);
	}
	return wait_for(node, barrier);
}

static int
grant_search(struct node *node)
{
	int rc = node_mark_dirty(node, NODE_DIRTY);

	if (rc == 0) {
		cache_task_add(node, TASK_GRANT_SEARCH);
	}
	return rc;
}

/* The directories above it move behind it in the queue, so that they lose the permission after it. */
static int
keep_searchable(struct node *node)
{
	struct node_list *queue = &node->cache->kept_searchable;

	node_enqueue(node, queue);
	for (struct node *at = node->location->directory; at->location != NULL;
	     at = at->location->directory) {
		if (at->queue == queue) {
			node_enqueue(at, queue);
		}
	}
	return 0;
}

static void
revoke_next_search(struct cache *cache)
{
	struct node *node = TAILQ_FIRST(&cache->kept_searchable);

	if (node == NULL || cache_is_busy(cache) || cache->queued_count > 0) {
		return;
	}
	struct node *above = find_unsearchable(node->location->directory);

	if (above != NULL) {
		await_search(node, above);
	} else {
		node->is_unsearchable = cache->has_unsearchable = true;
		cache_task_add(node, TASK_WRITE_BACK)->revokes_search = true;
	}
}

/* ---- Data and attributes ---- */

/* A file whose path has no room for a longer name is written under its own. */
static int
write_back(struct node *node)
{
	char path[BB_PATH_MAX];

	if (write_back_needs_temporary_name(node)) {
		node->writes_in_place = location_path(node->location, node->cache->real_path, path) != 0 ||
					strlen(path) + BBFS_NAME_MAX >= sizeof(path);
	}
	if (!write_back_needs_temporary_name(node)) {
		cache_task_add(node, TASK_WRITE_BACK);
		return 0;
	}
	int rc = place_temporarily(node, node->location->directory, node->location->name);

	if (rc == 0) {
		node->may_move = false;
		node->task->precedes_write_back = true;
	}
	return rc;
}

/*
 * The node's write-back has failed. Its backing file gets the name back that it had, if it had one, and only
 * then is the failure told.
 */
static int
undo_temporary_name(struct node *node)
{
	if (!location_is_temporary(node->location) || (node->flags & NODE_DRAFT) || node->pending != NULL) {
		return node->deferred_failure;
	}
	const struct private_name name = location_former_name(node->location);

	return location_find(node->location->directory, name.text) == NULL
		       ? place(node, node->location->directory, name.text)
		       : node->deferred_failure;
}

/* ---- One node ---- */

static int
look_at(struct node *node)
{
	bool is_dirty = node->is_changed || !TAILQ_EMPTY(&node->dirty_slices);

	if (node == node->cache->top) {
		return 0;
	}
	if (node->next_location != NULL) {
		cache_task_add(node, TASK_PLACE);
		return 0;
	}
	struct node *barrier = node->cache->has_unsearchable ? find_barrier(node, is_dirty) : NULL;

	if (barrier != NULL) {
		return barrier == node ? grant_search(node) : await_search(node, barrier);
	}
	if (node->deferred_failure != 0 && !node->is_removed) {
		return undo_temporary_name(node);
	}
	if (node->pending != NULL && node->location != NULL) {
		cache_task_add(node, TASK_CHECK);
		return 0;
	}
	if (conflict_may_resolve(node)) {
		return conflict_resolve(node);
	}
	node->is_resolving = false;
	if (node->is_removed) {
		return look_at_removed(node);
	}
	if (node->location == NULL ||
	    ((!is_dirty || node->may_move || !S_ISREG(node->type)) && is_misplaced(node))) {
		return place_as_wanted(node);
	}
	if (is_dirty) {
		return write_back(node);
	}
	if ((node->flags & NODE_DIRTY) && !node->is_unsearchable && node_denies_search(node)) {
		return keep_searchable(node);
	}
	if ((node->flags & NODE_DIRTY) && !node_is_being_changed(node)) {
		node->flags &= ~(NODE_DIRTY | NODE_DATA_DIRTY | NODE_GROUP_SET | NODE_MODE_SET);
		node->is_unsaved = true;
	}
	return node->is_unsaved ? node_save(node) : 0;
}

void
cache_plan(struct cache *cache)
{
	struct caches *caches = cache->caches;
	struct node *node;

	for (int count = 0;
	     !caches->is_log_busy && cache->refresh_task == NULL && cache->outward_count < TASKS_PER_CACHE &&
	     (node = TAILQ_FIRST(&cache->work)) != NULL;
	     count++) {
		if (count == LOOKS_AT_ONCE) {
			caches_wake(caches);
			break;
		}
		node_enqueue(node, NULL);

		int rc = look_at(node);

		if (rc == -EAGAIN) {
			node_enqueue(node, &cache->work);
			caches_await_log(caches);
		} else if (rc != 0) {
			node_fail(node, rc);
		}
	}
	revoke_next_search(cache);
}
