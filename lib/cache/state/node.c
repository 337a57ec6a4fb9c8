#include "cache/state/node.h"

#include <stdio.h>
#include <stdlib.h>

#include "cache/backing/errors.h"
#include "cache/state/location.h"
#include "cache/state/queue.h"
#include "cache/state/records.h"
#include "cache/state/slices.h"

struct node *
node_find(struct caches *caches, uint64_t ino)
{
	struct node *node;

	HASH_FIND(hh, caches->nodes, &ino, sizeof(ino), node);
	return node;
}

struct node *
node_add(struct caches *caches, struct cache *cache, uint64_t ino, uint32_t mode)
{
	struct node *node = env_must_alloc(caches->env, sizeof(*node));

	*node = (struct node){
		.ino = ino, .caches = caches, .cache = cache, .type = mode & S_IFMT, .tombstone = -1};
	TAILQ_INIT(&node->dependents);
	TAILQ_INIT(&node->fetches);
	TAILQ_INIT(&node->dirty_slices);
	HASH_ADD(hh, caches->nodes, ino, sizeof(node->ino), node);
	TAILQ_INSERT_TAIL(cache != NULL ? &cache->nodes : &caches->stale_nodes, node, cache_link);
	return node;
}

/* A file that its user has removed, and that is all in the store, needs no cache. */
bool
node_would_be_stale(const struct node *node)
{
	struct bbfs_attr attr;

	return S_ISREG(node->type) && (!node->is_removed || node->is_abandoned || node->fetch_limit > 0) &&
	       bbfs_getattr(node->caches->fs, node->ino, &attr) == 0;
}

void
node_release(struct node *node)
{
	struct caches *caches = node->caches;

	assert(node->task == NULL && TAILQ_EMPTY(&node->fetches) && LIST_EMPTY(&node->ios));
	TAILQ_REMOVE(node->cache != NULL ? &node->cache->nodes : &caches->stale_nodes, node, cache_link);
	node_queue_retry(&node->dependents);
	node_enqueue(node, NULL);
	location_leave(&node->location);
	location_leave(&node->next_location);
	slices_forget(node);
	node_set_pending(node, NULL);
	node->cache = NULL;
	if (node_would_be_stale(node)) {
		TAILQ_INSERT_TAIL(&caches->stale_nodes, node, cache_link);
	} else {
		HASH_DEL(caches->nodes, node);
		free(node);
	}
}

bool
node_denies_search(const struct node *node)
{
	struct bbfs_attr attr;

	return S_ISDIR(node->type) && node != node->cache->top &&
	       bbfs_getattr(node->caches->fs, node->ino, &attr) == 0 && !(attr.mode & S_IXUSR);
}

bool
node_is_being_changed(const struct node *node)
{
	const struct cache_io *io;

	LIST_FOREACH(io, &node->ios, link) {
		if (io->kind != CACHE_IO_READ) {
			return true;
		}
	}
	return false;
}

bool
node_is_whole(const struct node *node)
{
	bool is_data = false;

	return node->fetch_limit == 0 || (bbfs_run_end(node->caches->fs, node->ino, 0, node->fetch_limit,
						       &is_data) == node->fetch_limit &&
					  is_data);
}

void
node_describe(const struct node *node, char path[BB_PATH_MAX])
{
	const char *top = node->cache->record.path;
	char whole[BBFS_PATH_MAX];
	bool is_about_backing_file = is_backing_file_lost(node->failure) && node->location != NULL &&
				     !location_is_temporary(node->location);

	if (!is_about_backing_file && bbfs_path_of(node->caches->fs, node->ino, whole) == 0 &&
	    bbfs_path_of(node->caches->fs, node->cache->top->ino, path) == 0) {
		const char *below = whole + strlen(path);

		if (snprintf(path, BB_PATH_MAX, "%s%s", top, below) > 0) {
			return;
		}
	}
	if (location_path(node->location, top, path) != 0) {
		memcpy(path, top, BB_PATH_MAX);
	}
}

void
node_set_pending(struct node *node, const struct pending_write *pending)
{
	free(node->pending);
	node->pending = NULL;
	if (pending != NULL) {
		node->pending = env_must_alloc(node->caches->env, sizeof(*pending));
		*node->pending = *pending;
	}
}

int
node_restrict(const struct node *node, mode_t allowed, uint32_t gid)
{
	struct bbfs_attr attr;

	if (bbfs_getattr(node->caches->fs, node->ino, &attr) != 0 ||
	    ((attr.mode & BACKING_OTHERS & ~allowed) == 0 && attr.gid == gid)) {
		return 0;
	}
	attr.mode &= ~(BACKING_OTHERS & ~allowed) & ~(attr.gid != gid && !S_ISDIR(attr.mode) ? S_ISGID : 0);
	attr.gid = gid;
	return bbfs_mirror_attr(node->caches->fs, node->ino, &attr);
}

/*
 * A node with no location needs no record, since a restart takes one that has no record for new and dirty.
 */
int
node_mark_dirty(struct node *node, uint32_t flags)
{
	uint32_t before = node->flags;

	node->flags = before | flags;
	node->is_unsaved = node->is_unsaved || node->flags != before;
	return node->is_unsaved && (node->location != NULL || node->next_location != NULL) ? node_save(node)
											   : 0;
}

void
node_note_entries_changed(struct node *directory)
{
	if (directory != directory->cache->top && !directory->is_removed) {
		node_mark_dirty(directory, NODE_DIRTY);
		directory->is_changed = true;
		if (directory->task == NULL && directory->queue == NULL) {
			node_schedule(directory);
		}
	}
}

/* ---- Tombstones ---- */

static int
find_free_tombstone(const struct cache *cache)
{
	for (int word = 0; word < TOMBSTONES_MAX / 64; word++) {
		if (cache->tombstones[word] != UINT64_MAX) {
			return word * 64 + __builtin_ctzll(~cache->tombstones[word]);
		}
	}
	return -1;
}

bool
cache_has_free_tombstone(const struct cache *cache)
{
	return find_free_tombstone(cache) >= 0;
}

void
node_mark_removed(struct node *node)
{
	node->is_removed = true;
	if (node->fetch_limit == 0 && !node->is_abandoned) {
		/* After a restart, an open file with a record and no name is stale. */
		bbfs_set_private(node->caches->fs, node->ino, NODE_ATTRIBUTE, NULL, 0);
	}
	if ((node->location != NULL || node->next_location != NULL) &&
	    (node->tombstone = find_free_tombstone(node->cache)) >= 0) {
		node->cache->tombstones[node->tombstone / 64] |= UINT64_C(1) << node->tombstone % 64;
		node_save(node);
	}
	slices_forget(node);
	node_schedule(node);
}

int
node_clear_tombstone(struct node *node)
{
	struct cache *cache = node->cache;

	if (node->tombstone < 0) {
		return 0;
	}
	int rc = bbfs_set_private(node->caches->fs, cache->top->ino, tombstone_name(node->tombstone).text,
				  NULL, 0);

	if (rc == 0) {
		cache->tombstones[node->tombstone / 64] &= ~(UINT64_C(1) << node->tombstone % 64);
		node->tombstone = -1;
		if (!TAILQ_EMPTY(&cache->short_of_tombstones)) {
			wait_queue_wake(TAILQ_FIRST(&cache->short_of_tombstones), 0);
		}
	}
	return rc;
}
