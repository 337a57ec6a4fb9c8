/*
 * A node is what a cache knows of one inode of the store: where its backing file is, and how the two differ.
 */
#pragma once

#include "cache/backing/private_name.h"
#include "cache/backing/version.h"
#include "cache/state/context.h"

/* These are stored. */
enum node_flag {
	NODE_UNLISTED = 1 << 0,	  /* a directory whose names have not been fetched */
	NODE_DIRTY = 1 << 1,	  /* its attributes may differ from its backing file's */
	NODE_DATA_DIRTY = 1 << 2, /* its data and size too */
	NODE_GROUP_SET = 1 << 3,  /* a user has set its group; else its backing file's stays */
	/* 1 << 4 is retired: release 0.1.0 has set it in records. */
	NODE_LINKED = 1 << 5,	/* its backing file has other names, which must keep their data and time */
	NODE_MODE_SET = 1 << 6, /* a user has set its mode, which is otherwise left to its backing file */
	NODE_DRAFT = 1 << 7,	/* its backing file was made under a temporary name, and has had no other */
	NODE_FLAGS_END = 1 << 8,
};

struct range {
	uint64_t start, end;
};

static inline bool
range_overlaps(uint64_t start, uint64_t end, struct range range)
{
	return start < range.end && range.start < end;
}

/*
 * A user's read or change that the store is carrying out. Its range is neither evicted nor fetched meanwhile.
 */
struct cache_io {
	LIST_ENTRY(cache_io) link;
	struct node *node;
	uint64_t start, end;
	enum {
		CACHE_IO_READ,
		CACHE_IO_WRITE,
		CACHE_IO_TRUNCATE,
		CACHE_IO_EXTEND
	} kind;
};

struct node {
	uint64_t ino;
	UT_hash_handle hh;
	struct caches *caches;
	struct cache *cache; /* NULL if the cache has let go of a file that is still open */
	TAILQ_ENTRY(node) cache_link;

	/* Its record. */
	uint32_t type;
	uint32_t flags;
	struct location *location;	/* of its backing file; NULL if it has none, and for a cache's top */
	struct location *next_location; /* to which that is being moved, or where it is being made */
	uint64_t fetch_limit;  /* below this, a hole in the store is data that only the backing file has */
	uint64_t backed_bytes; /* what the backing file has beyond this is stale */
	struct version version;
	struct pending_write *pending;

	int tombstone;	      /* which one has its record once it is removed, or -1 */
	bool is_removed;      /* it has no name in the store */
	bool is_abandoned;    /* it is removed, and those who have it open get ESTALE */
	bool is_unsaved;      /* its record must be written before its next change */
	bool is_changed;      /* since its last write-back began */
	bool may_move;	      /* all that it had at its last rename is written back */
	bool is_truncating;   /* its other reads and writes wait meanwhile */
	bool is_unsearchable; /* a directory whose owner may be unable to search its backing one */
	bool is_in_doubt;     /* its backing file may be at `next_location` already */
	bool writes_in_place; /* it could not take a temporary name, so its next write-back does without */
	bool is_resolving;    /* a user has removed or renamed it since its conflict was found */
	bool has_vanished;    /* a directory that the last refresh did not find */
	uint8_t fetches_without_room;
	uint64_t listed_by; /* the serial of the last task whose listing had its backing file */
	int failure;
	int deferred_failure;	 /* of a write-back: it is told once the backing file has its own name back */
	unsigned location_count; /* in this directory */
	uint64_t truncated_to;	 /* the least size that it has had since its last write-back began */
	uint64_t last_read_slice;

	struct node_list *queue; /* its cache's, or another node's `dependents`, or NULL */
	TAILQ_ENTRY(node) queue_link;
	struct node_list dependents;	/* the nodes that wait for this one to get out of their way */
	struct cache_task *task;	/* outward, if any */
	struct cache_task_list fetches; /* inward */
	LIST_HEAD(, cache_io) ios;
	LIST_HEAD(, slice) slices;
	struct slice_list dirty_slices;
};

struct node *node_find(struct caches *caches, uint64_t ino);

/* With a `cache` of NULL, it is one of the stale nodes. */
struct node *node_add(struct caches *caches, struct cache *cache, uint64_t ino, uint32_t mode);

/* Whether its file is still open, and cannot be read or written truly once the cache lets go of it. */
bool node_would_be_stale(const struct node *node);

/* It has no task and no I/O. If it would be stale, it stays among the stale nodes. */
void node_release(struct node *node);

/* Whether its users get ESTALE. */
static inline bool
node_is_stale(const struct node *node)
{
	return node->cache == NULL || node->is_abandoned || node->cache->record.closing;
}

static inline struct name_owner
node_name_owner(const struct node *node)
{
	return (struct name_owner){node->caches->store_tag, node->ino};
}

/* Whether it is a directory, below the top, whose mode in the store does not let its owner search it. */
bool node_denies_search(const struct node *node);

bool node_is_being_changed(const struct node *node);

/* Whether the store has all its data. */
bool node_is_whole(const struct node *node);

/* The path on the backing file system that the node's failure, if any, is about. For a message. */
void node_describe(const struct node *node, char path[BB_PATH_MAX]);

/* It is copied. NULL is none. */
void node_set_pending(struct node *node, const struct pending_write *pending);

/* Takes from its mode what `allowed` lacks of BACKING_OTHERS, and gives it the group. */
int node_restrict(const struct node *node, mode_t allowed, uint32_t gid);

/* Adds flags, and saves it if that, or anything else, has made its record out of date. */
int node_mark_dirty(struct node *node, uint32_t flags);

/*
 * A name has come or gone in this directory, on either side, so the two differ in their times and perhaps
 * modes.
 */
void node_note_entries_changed(struct node *directory);

/* Inside the change of the store that has taken its name. If it has a location, a tombstone must be free. */
void node_mark_removed(struct node *node);
int node_clear_tombstone(struct node *node);
bool cache_has_free_tombstone(const struct cache *cache);
