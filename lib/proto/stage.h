/*
 * What the wire protocol adds for staging and caches. doc/staging.md explains both.
 *
 * A STAGE request carries a task: a bb_stage_task, and as its data a list of steps. The target answers within
 * a moment. If the task has ended, the payload is a bb_outcome for each step; if not, there is none,
 * `value` is the bytes moved so far, and the client sends the same request again. Every step can be repeated,
 * so a target that does not know the task, as after a restart, simply starts it.
 */
#pragma once

#include "proto/proto.h"

#define BB_STEPS_MAX 64
#define BB_STEPS_BYTES_MAX (32 * 1024)

/* A name that starts like this is a copy that is not yet whole. */
#define BB_DRAFT_PREFIX ".bbstage-"

/* A step's status is a negative errno, or one of these. */
enum {
	BB_STAGE_ENOBACKING = 1100, /* the target has no --backing */
	BB_STAGE_EOUTSIDE,	    /* the path is not under it */
	BB_STAGE_EOTHERUSER,	    /* the target is not root, and runs as someone else */
	BB_STAGE_ECHANGED,	    /* the source changed while it was copied */
	BB_STAGE_EMISMATCH,	    /* the copy does not have the source's checksum */
	BB_STAGE_ESPECIAL,	    /* neither a file, a directory nor a symbolic link */
	BB_STAGE_ENOUSER,	    /* the target does not know the user */
	/* A cache's conflicts. */
	BB_STAGE_EUNSEEN,  /* the backing file is not the version that the cache has seen */
	BB_STAGE_EMISSING, /* it is no longer there */
	BB_STAGE_ETAKEN,   /* the name that the cache needs is that of a file which it has not seen */
	BB_STAGE_EFILLED,  /* a directory that is to be removed has names that it has not seen */
};

enum bb_stage_task_flag {
	BB_STAGE_TASK_AS_OTHER = 1 << 0, /* for `uid`, not for the session's user */
	BB_STAGE_TASK_FORCE = 1 << 1,	 /* copy even what has the source's size and time */
	BB_STAGE_TASK_REREAD = 1 << 2,	 /* verify from the backing storage, not from its cache */
};

struct bb_stage_task {
	uint64_t id; /* unique in its session */
	uint64_t timeout_ns;
	uint32_t flags;
	uint32_t uid;
	uint32_t job_size;
	uint32_t stripe_count; /* these and `targets` are for new files, as in a client's settings */
	uint32_t stripe_bytes;
	uint32_t reserved;
	char job_id[BB_LABEL_MAX];
	char account[BB_LABEL_MAX];
	char targets[BB_PATH_MAX / 2];
};

/* A path on the backing side is absolute. One in the buffer is from the namespace's root. */
enum bb_side {
	BB_SIDE_BACKING,
	BB_SIDE_BUFFER,
};

/* A step has two paths. The first is on `side`, and the second, where it is used, on the other. */
enum bb_step_kind {
	BB_STEP_DESCRIBE = 1, /* gives a bb_listed, following a link */
	BB_STEP_LIST,  /* from the cookie in `offset`; gives bb_listed records, and the next in `value` */
	BB_STEP_ENTER, /* makes a directory with `mode`, that its owner can fill */
	BB_STEP_LEAVE, /* gives it `mode` and `times`, and syncs it */
	BB_STEP_COPY,  /* a whole file */
	BB_STEP_SYMLINK,
	BB_STEP_LINK,	 /* both paths are on `side`, and the second becomes a name of the first */
	BB_STEP_BEGIN,	 /* a file in parts of `part_bytes`; gives a bb_draft */
	BB_STEP_PART,	 /* the one at `offset` */
	BB_STEP_PUBLISH, /* after all of them */
	BB_STEP_DISCARD, /* or this */
	BB_STEP_CACHE,	 /* makes the second path a cache of the first; after -EADDRINUSE, gives the rival */
	BB_STEP_ORDER,	 /* gives the cache at the first path the order in `mode`; gives a bb_cache_status */
	BB_STEP_KINDS,
};

enum bb_step_flag {
	BB_STEP_FOLLOW = 1 << 0,    /* the user named this path, so a symbolic link there is followed */
	BB_STEP_FRESH = 1 << 1,	    /* the destination's directory is new, so nothing is there to keep */
	BB_STEP_PARENTS = 1 << 2,   /* ENTER: with all that is missing above it */
	BB_STEP_SYNC_ONLY = 1 << 3, /* LEAVE */
	BB_STEP_READ_ONLY = 1 << 4, /* CACHE */
};

struct bb_draft {
	uint64_t version; /* of the source */
	uint64_t ino;
	uint64_t size;
};

struct bb_step {
	uint16_t length; /* a multiple of BB_RECORD_ALIGN */
	uint8_t kind;
	uint8_t side;
	uint16_t flags;
	uint16_t mode;
	uint64_t offset;
	uint64_t part_bytes;
	struct bb_draft draft;
	struct bb_times times;
	char paths[];
};

/* The step's payload, if it gives one, follows it. */
struct bb_outcome {
	uint16_t length; /* a multiple of BB_RECORD_ALIGN */
	uint8_t side;	 /* on which it failed */
	uint8_t skipped; /* it was there already; of a LIST, that this is the end */
	int32_t status;
	uint64_t value;
};

struct bb_listed {
	uint32_t length; /* a multiple of BB_RECORD_ALIGN */
	int32_t status;
	struct bb_attr attr;
	char name[];
};

/* ---- Caches are run through extended attributes that are not stored ---- */

/* Set: makes an empty directory a cache of this backing path. Get: that path, on a cache's top only. */
#define BB_CACHE_XATTR "bbtarget.cache"

/* Set: the same, for a cache that cannot be written. */
#define BB_CACHE_XATTR_READ_ONLY "bbtarget.cache.read-only"

/*
 * Get, on a directory that has just been refused with -EADDRINUSE: the writable cache that is in the way, as
 * text that starts with its path in the buffer.
 */
#define BB_CACHE_XATTR_RIVAL "bbtarget.cache.rival"
#define BB_CACHE_RIVAL_MAX (2 * BB_PATH_MAX + 256)

/* Get, anywhere in a cache: a bb_cache_status. The second waits a moment for the cache to settle. */
#define BB_CACHE_XATTR_STATUS "bbtarget.cache.status"
#define BB_CACHE_XATTR_SETTLED "bbtarget.cache.settled"

/* Set: one byte, an enum bb_cache_order from BB_CACHE_RETRY on. */
#define BB_CACHE_XATTR_ORDER "bbtarget.cache.order"

enum bb_cache_order {
	BB_CACHE_LOOK,
	BB_CACHE_AWAIT,
	BB_CACHE_RETRY,	  /* what has failed, now */
	BB_CACHE_UNDO,	  /* -EBUSY unless all is drained */
	BB_CACHE_DISCARD, /* the same, drained or not */
	BB_CACHE_REFRESH, /* takes in the backing file system's changes at and below the path */
};

enum bb_cache_flag {
	BB_CACHE_TOP = 1 << 0,	/* the path is the cache's own directory */
	BB_CACHE_BUSY = 1 << 1, /* it has something to drain that has not failed */
	BB_CACHE_CLOSING = 1 << 2,
	BB_CACHE_REFRESHING = 1 << 3,
	BB_CACHE_READ_ONLY = 1 << 4,
};

#define BB_CACHE_STATUS_MAX (48 * 1024)

struct bb_cache_status {
	uint32_t flags;
	uint32_t uid;
	uint64_t dirty_bytes;
	uint64_t drained_bytes; /* these three are since the target started */
	uint64_t fetched_bytes;
	uint64_t evicted_bytes;
	uint64_t pending; /* files and directories */
	uint64_t failed;
	uint64_t conflicts;	/* among those that have failed */
	int32_t refresh_status; /* of the last refresh; -ECANCELED if none has begun since the target started
				 */
	uint32_t reserved;
	/*
	 * Strings: the backing path, and the one at which the last refresh failed. Then for some of the
	 * failures, a backing path, its cause, and for a conflict the path in the buffer of the cache's side,
	 * if it has one.
	 */
	char text[];
};

/*
 * ---- CACHES, between targets ----
 *
 * Its data tells of the writable caches of the shard in `arg.uid`: a byte with BB_CACHES_FORMAT, and for each
 * cache two strings, its backing path and its text as a rival. Its string is a backing path of which that
 * shard is about to make another, or empty. The reply's payload is the text of a cache that is in the way, if
 * any.
 */
#define BB_CACHES_FORMAT 1
#define BB_CACHES_BYTES_MAX (16 * 1024)

static inline bool
bb_stage_is_conflict(int status)
{
	return -status >= BB_STAGE_EUNSEEN && -status <= BB_STAGE_EFILLED;
}

/* The step at the start of `bytes`, which are aligned, or NULL if it is malformed. */
const struct bb_step *bb_step_at(const void *bytes, size_t available);

/* A step's second path. */
const char *bb_step_other_path(const struct bb_step *step);

/* strerror(), for a step's status on this side. */
const char *bb_stage_strerror(int status, enum bb_side side);
