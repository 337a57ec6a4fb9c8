/* What the store keeps of a cache and its nodes, in private attributes. doc/format.md has the fields. */
#pragma once

#include "cache/state/node.h"

#define CACHE_ATTRIBUTE BBFS_MIRROR_ATTRIBUTE
#define NODE_ATTRIBUTE "cache.node"

/* What saving a node or a cache logs, at most. */
#define NODE_RECORD_BYTES 1024
#define CACHE_RECORD_BYTES (sizeof(struct cache_record) + BB_PATH_MAX + 2 * BBFS_CALL_BYTES)

struct node_record {
	uint64_t ino;
	uint32_t type;
	uint32_t flags;
	uint64_t fetch_limit;
	uint64_t backed_bytes;
	uint64_t directories[2]; /* of its location and of its next one; 0 for none */
	char names[2][BBFS_NAME_MAX + 1];
	bool has_version; /* one that release 0.1.0 wrote ends before it */
	struct version version;
	bool has_pending;
	struct pending_write pending;
};

/* The attribute, on the cache's top, that has the record of a removed node. */
struct tombstone_name {
	char text[24];
};

struct tombstone_name tombstone_name(int tombstone);

int node_save(struct node *node);
int cache_save(struct cache *cache);
int cache_erase(const struct cache *cache);

/*
 * A record that is not understood is logged, and gives -EIO. The first two give -ENODATA if there is none.
 */
int node_record_load(struct caches *caches, uint64_t ino, const char *attribute, struct node_record *record);
int cache_record_load(struct caches *caches, uint64_t ino, struct cache_record *record);
int cache_load_options(struct cache *cache);
