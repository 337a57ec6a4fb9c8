/* Finding the caches in a store that has just been mounted. */
#include <stdlib.h>

#include "cache/model.h"
#include "legacy.h"
#include "store/private.h"

struct cache *
cache_add(uint64_t top, const struct cache_record *record)
{
	struct cache *cache = cache_must(calloc(1, sizeof(*cache)));

	cache->record = *record;
	memcpy(cache->real_path, record->path, sizeof(cache->real_path));
	TAILQ_INIT(&cache->nodes);
	TAILQ_INIT(&cache->work);
	TAILQ_INIT(&cache->failed);
	TAILQ_INIT(&cache->lingering);
	TAILQ_INIT(&cache->ajar);
	TAILQ_INIT(&cache->waiting_duties);
	TAILQ_INIT(&cache->clean_slices);
	TAILQ_INIT(&cache->short_of_space);
	TAILQ_INIT(&cache->short_of_graves);
	TAILQ_INIT(&cache->awaiting_rest);
	cache->top = node_add(cache, top, S_IFDIR);
	bbfs_anchor(g_target.store->fs, top, true);
	TAILQ_INSERT_TAIL(&g_caches.all, cache, link);
	g_caches.count++;
	g_caches.stirred = true;
	return cache;
}

static bool
add_child(void *cache, const char *name, uint64_t ino, uint32_t mode, uint64_t cookie)
{
	(void)name;
	(void)cookie;
	node_add(cache, ino, mode);
	return true;
}

static int
find_nodes(struct cache *cache)
{
	struct node_record record;
	struct node *node;

	TAILQ_FOREACH(node, &cache->nodes, cache_link) {
		if (S_ISDIR(node->type)) {
			bbfs_readdir(g_target.store->fs, node->ino, BBFS_AFTER_DOTS, add_child, cache);
		}
	}
	for (int grave = 0; grave < GRAVES_MAX; grave++) {
		int rc = node_record_load(cache->top->ino, grave_name(grave).text, &record);

		if (rc == 0) {
			node = node_add(cache, record.ino, record.type);
			node->gone = true;
			node->grave = grave;
			cache->graves[grave / 64] |= UINT64_C(1) << grave % 64;
		} else if (rc != -ENODATA) {
			return rc;
		}
	}
	return 0;
}

/*
 * Release 0.1.0 kept no version. A clean file's home has the size and the time that the store shows. Of a
 * dirty one nothing is known, so whatever its home is at the first look passes for the cache's own work.
 */
static void
infer_version(struct node *node)
{
	struct bbfs_attr attr;

	node->flags |= node->flags & NODE_DIRTY ? NODE_REMODED : 0;
	if (node->home == NULL || S_ISDIR(node->type)) {
		return;
	}
	if (S_ISREG(node->type) && !node->gone && !(node->flags & NODE_DIRTY) &&
	    bbfs_getattr(g_target.store->fs, node->ino, &attr) == 0) {
		node->version = (struct version){.is_known = true, .size = attr.size, .mtime = attr.mtime};
	} else if (node->next == NULL) {
		node_set_intent(node, &(struct intent){.append_bytes = INTENT_ANYTHING});
	}
}

static int
restore(struct node *node)
{
	struct spot **spots[2] = {&node->home, &node->next};
	const struct grave_name grave = grave_name(node->grave);
	const char *attribute = node->gone ? grave.text : NODE_ATTRIBUTE;
	uint64_t ino = node->gone ? node->cache->top->ino : node->ino;
	struct node_record record;
	int rc = node_record_load(ino, attribute, &record);

	/* It was made in the cache, and no drain has begun. */
	if (rc == -ENODATA) {
		node->flags = NODE_DIRTY | NODE_REWRITTEN;
		return 0;
	}
	if (rc != 0) {
		return rc;
	}
	node->flags = record.flags;
	node->fetch_limit = record.fetch_limit;
	node->backed_bytes = record.backed_bytes;
	node->version = record.version;
	node_set_intent(node, record.has_intent ? &record.intent : NULL);
	for (size_t i = 0; i < BB_COUNT_OF(spots) && node->cache->record.closing != CLOSING_EMPTYING; i++) {
		struct node *directory = node_find(record.directories[i]);

		if (directory == NULL && record.directories[i] != 0) {
			return private_reject(g_target.store, ino, attribute);
		}
		*spots[i] = directory != NULL ? spot_take(node, directory, record.names[i]) : NULL;
	}
	node->in_doubt = node->next != NULL;
	if (!record.has_version) {
		infer_version(node);
	}
	bbfs_bar(g_target.store->fs, node->ino, node->flags & NODE_UNLISTED);
	return 0;
}

/* The crash may have come between a truncation and its record. */
static void
restore_data(struct node *node)
{
	struct bbfs_attr attr;

	if (!S_ISREG(node->type) || bbfs_getattr(g_target.store->fs, node->ino, &attr) != 0) {
		return;
	}
	node->unsaved = attr.size < node->backed_bytes;
	node->fetch_limit = bb_min(node->fetch_limit, attr.size);
	node->backed_bytes = bb_min(node->backed_bytes, attr.size);
	slices_note_stored(node, node->flags & NODE_REWRITTEN);
}

static int
load_cache(uint64_t top, const struct cache_record *record)
{
	struct cache *cache = cache_add(top, record);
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
		if (node->next != NULL && node->home != NULL && S_ISDIR(node->type)) {
			duty_add(node, DUTY_PLACE);
		}
	}
	TAILQ_FOREACH(node, &cache->nodes, cache_link) {
		restore_data(node);
		node->changed = node->flags & NODE_DIRTY;
		/* The mode that a dirty directory, or one that is gone, had last is not known. */
		node->is_shut = S_ISDIR(node->type) && node->home != NULL &&
				(node->gone || node->changed || node_denies_search(node));
		cache->has_shut = cache->has_shut || node->is_shut;
		node_schedule(node);
	}
	/* Release 0.1.0 took no account of ACLs, nor of the directories above the backing one. */
	if (!cache->is_surveyed) {
		refresh_modes(cache);
	}
	return 0;
}

int
caches_load(void)
{
	static struct cache_record record;
	struct node_record own;
	struct bbfs_attr attr;
	struct bbfs_info info;

	bbfs_get_info(g_target.store->fs, &info);
	memcpy(&g_caches.store_tag, info.uuid, sizeof(g_caches.store_tag));
	for (uint64_t ino = 0; (ino = bbfs_next_inode(g_target.store->fs, ino)) != 0;) {
		int rc = cache_record_load(ino, &record) ?: load_cache(ino, &record);

		if (rc != 0 && rc != -ENODATA) {
			return rc;
		}
	}
	/* These were open when their cache let go of them. They would read zeros, and write to nowhere. */
	for (uint64_t ino = 0; (ino = bbfs_next_inode(g_target.store->fs, ino)) != 0;) {
		if (bbfs_getattr(g_target.store->fs, ino, &attr) == 0 && attr.nlink == 0 &&
		    node_find(ino) == NULL && S_ISREG(attr.mode) &&
		    node_record_load(ino, NODE_ATTRIBUTE, &own) != -ENODATA) {
			node_add(NULL, ino, attr.mode);
		}
	}
	return 0;
}
