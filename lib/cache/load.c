#include "cache/load.h"

#include "cache/state/location.h"
#include "cache/state/queue.h"
#include "cache/state/records.h"
#include "cache/tasks/pieces.h"
#include "cache/tasks/refresh.h"
#include "store/private.h"

struct cache *
cache_add(struct caches *caches, uint64_t top, const struct cache_record *record)
{
	struct cache *cache = env_must_alloc(caches->env, sizeof(*cache));

	cache->caches = caches;
	cache->record = *record;
	cache->pieces[OUTWARD].pieces_max = cache->pieces[INWARD].pieces_max = PIECES_PER_CACHE;
	memcpy(cache->real_path, record->path, sizeof(cache->real_path));
	TAILQ_INIT(&cache->nodes);
	TAILQ_INIT(&cache->work);
	TAILQ_INIT(&cache->failed);
	TAILQ_INIT(&cache->lingering);
	TAILQ_INIT(&cache->kept_searchable);
	TAILQ_INIT(&cache->waiting_tasks);
	TAILQ_INIT(&cache->clean_slices);
	TAILQ_INIT(&cache->short_of_space);
	TAILQ_INIT(&cache->short_of_tombstones);
	TAILQ_INIT(&cache->awaiting_rest);
	cache->top = node_add(caches, cache, top, S_IFDIR);
	bbfs_anchor(caches->fs, top, true);
	TAILQ_INSERT_TAIL(&caches->all, cache, link);
	caches->count++;
	caches_wake(caches);
	return cache;
}

static bool
add_child(void *argument, const char *name, uint64_t ino, uint32_t mode, uint64_t cookie)
{
	struct cache *cache = argument;

	(void)name;
	(void)cookie;
	node_add(cache->caches, cache, ino, mode);
	return true;
}

static int
find_nodes(struct cache *cache)
{
	struct node_record record;
	struct node *node;

	TAILQ_FOREACH(node, &cache->nodes, cache_link) {
		if (S_ISDIR(node->type)) {
			bbfs_readdir(cache->caches->fs, node->ino, BBFS_AFTER_DOTS, add_child, cache);
		}
	}
	for (int tombstone = 0; tombstone < TOMBSTONES_MAX; tombstone++) {
		int rc = node_record_load(cache->caches, cache->top->ino, tombstone_name(tombstone).text,
					  &record);

		if (rc == 0) {
			node = node_add(cache->caches, cache, record.ino, record.type);
			node->is_removed = true;
			node->tombstone = tombstone;
			cache->tombstones[tombstone / 64] |= UINT64_C(1) << tombstone % 64;
		} else if (rc != -ENODATA) {
			return rc;
		}
	}
	return 0;
}

/*
 * Release 0.1.0 kept no version. A clean file's backing file has the size and the time that the store shows.
 * Of a dirty one nothing is known, so whatever is there at the first look passes for the cache's own work.
 */
static void
infer_version(struct node *node)
{
	struct bbfs_attr attr;

	node->flags |= node->flags & NODE_DIRTY ? NODE_MODE_SET : 0;
	if (node->location == NULL || S_ISDIR(node->type)) {
		return;
	}
	if (S_ISREG(node->type) && !node->is_removed && !(node->flags & NODE_DIRTY) &&
	    bbfs_getattr(node->caches->fs, node->ino, &attr) == 0) {
		node->version = (struct version){.is_known = true, .size = attr.size, .mtime = attr.mtime};
	} else if (node->next_location == NULL) {
		node_set_pending(node, &(struct pending_write){.append_bytes = PENDING_ANYTHING});
	}
}

static int
restore(struct node *node)
{
	struct location **locations[2] = {&node->location, &node->next_location};
	const struct tombstone_name tombstone = tombstone_name(node->tombstone);
	const char *attribute = node->is_removed ? tombstone.text : NODE_ATTRIBUTE;
	uint64_t ino = node->is_removed ? node->cache->top->ino : node->ino;
	struct node_record record;
	int rc = node_record_load(node->caches, ino, attribute, &record);

	/* It was made in the cache, and no write-back has begun. */
	if (rc == -ENODATA) {
		node->flags = NODE_DIRTY | NODE_DATA_DIRTY;
		return 0;
	}
	if (rc != 0) {
		return rc;
	}
	node->flags = record.flags;
	node->fetch_limit = record.fetch_limit;
	node->backed_bytes = record.backed_bytes;
	node->version = record.version;
	node_set_pending(node, record.has_pending ? &record.pending : NULL);
	for (size_t i = 0; i < BB_COUNT_OF(locations) && node->cache->record.closing != CLOSING_EMPTYING;
	     i++) {
		struct node *directory = node_find(node->caches, record.directories[i]);

		if (directory == NULL && record.directories[i] != 0) {
			return private_reject(node->caches->store, ino, attribute);
		}
		*locations[i] = directory != NULL ? location_take(node, directory, record.names[i]) : NULL;
	}
	node->is_in_doubt = node->next_location != NULL;
	if (!record.has_version) {
		infer_version(node);
	}
	bbfs_bar(node->caches->fs, node->ino, node->flags & NODE_UNLISTED);
	return 0;
}

/* The crash may have come between a truncation and its record. */
static void
restore_data(struct node *node)
{
	struct bbfs_attr attr;

	if (!S_ISREG(node->type) || bbfs_getattr(node->caches->fs, node->ino, &attr) != 0) {
		return;
	}
	node->is_unsaved = attr.size < node->backed_bytes;
	node->fetch_limit = bb_min(node->fetch_limit, attr.size);
	node->backed_bytes = bb_min(node->backed_bytes, attr.size);
	slices_note_stored(node, node->flags & NODE_DATA_DIRTY);
}

static int
load_cache(struct caches *caches, uint64_t top, const struct cache_record *record)
{
	struct cache *cache = cache_add(caches, top, record);
	struct node *node;
	int rc = cache_load_options(cache) ?: find_nodes(cache);

	TAILQ_FOREACH(node, &cache->nodes, cache_link) {
		rc = rc ?: restore(node);
	}
	if (rc != 0) {
		return rc;
	}
	/* Until a directory's move has been made again, no path through it is known. */
	TAILQ_FOREACH(node, &cache->nodes, cache_link) {
		if (node->next_location != NULL && node->location != NULL && S_ISDIR(node->type)) {
			cache_task_add(node, TASK_PLACE);
		}
	}
	TAILQ_FOREACH(node, &cache->nodes, cache_link) {
		restore_data(node);
		node->is_changed = node->flags & NODE_DIRTY;
		/* The mode that a dirty directory, or one that is removed, had last is not known. */
		node->is_unsearchable = S_ISDIR(node->type) && node->location != NULL &&
					(node->is_removed || node->is_changed || node_denies_search(node));
		cache->has_unsearchable = cache->has_unsearchable || node->is_unsearchable;
		node_schedule(node);
	}
	/* Release 0.1.0 took no account of ACLs, nor of the directories above the backing one. */
	if (!cache->is_surveyed) {
		refresh_modes(cache);
	}
	return 0;
}

int
caches_load(struct caches *caches)
{
	struct cache_record record;
	struct node_record own;
	struct bbfs_attr attr;
	struct bbfs_info info;

	bbfs_get_info(caches->fs, &info);
	memcpy(&caches->store_tag, info.uuid, sizeof(caches->store_tag));
	for (uint64_t ino = 0; (ino = bbfs_next_inode(caches->fs, ino)) != 0;) {
		int rc = cache_record_load(caches, ino, &record) ?: load_cache(caches, ino, &record);

		if (rc != 0 && rc != -ENODATA) {
			return rc;
		}
	}
	/* These were open when their cache let go of them. They would read zeros, and write to nowhere. */
	for (uint64_t ino = 0; (ino = bbfs_next_inode(caches->fs, ino)) != 0;) {
		if (bbfs_getattr(caches->fs, ino, &attr) == 0 && attr.nlink == 0 &&
		    node_find(caches, ino) == NULL && S_ISREG(attr.mode) &&
		    node_record_load(caches, ino, NODE_ATTRIBUTE, &own) != -ENODATA) {
			node_add(caches, NULL, ino, attr.mode);
		}
	}
	return 0;
}
