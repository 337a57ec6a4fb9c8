/* A target's caches, and each one of them. All of it belongs to the store's reactor. */
#pragma once

#include <assert.h>
#include <errno.h>
#include <string.h>

#include "bbfs/mirror.h"
#include "cache/cache.h"
#include "env/worker.h"
#include "fairshare/control.h"
#include "pump/pump.h"
#include "rpc/request.h"
#include "store/commit.h"
#include "util/hash.h"
#include "util/util.h"

#define TOMBSTONES_MAX 1024 /* removals that one cache may have yet to write back */
#define CACHE_GROUPS_MAX 1024

TAILQ_HEAD(node_list, node);
TAILQ_HEAD(slice_list, slice);
TAILQ_HEAD(cache_task_list, cache_task);

/* Towards the backing file system, and from it. Each has its own bounds, so neither can starve the other. */
enum direction {
	OUTWARD,
	INWARD,
	DIRECTIONS
};

enum closing {
	CLOSING_NOT,
	CLOSING_EMPTYING,
	CLOSING_RESTORING, /* before that: files with temporary names get their own back */
};

/* As it is kept on the cache's top directory. */
struct cache_record {
	uint32_t closing; /* an enum closing */
	uint32_t uid;
	uint32_t gid;
	uint32_t group_count;
	uint32_t job_size;
	char job_id[FAIRSHARE_NAME_MAX + 1];
	char labels[FAIRSHARE_LEVELS][FAIRSHARE_NAME_MAX + 1];
	char path[BB_PATH_MAX];
	uint32_t groups[CACHE_GROUPS_MAX]; /* only `group_count` are kept */
};

struct cache {
	struct caches *caches;
	TAILQ_ENTRY(cache) link;
	struct cache_record record;
	char real_path[BB_PATH_MAX]; /* `record.path` without symbolic links, once that has been found */
	bool read_only;
	bool is_surveyed; /* its modes are known to allow no more than the backing file system does */
	struct node *top;
	struct node_list nodes;
	uint64_t tombstones[TOMBSTONES_MAX / 64]; /* those in use */

	/* The planner's queues. */
	struct node_list work;		  /* to be looked at */
	struct node_list failed;	  /* to be tried again in a while */
	struct node_list lingering;	  /* removed and still in use: looked at again soon; nobody waits */
	struct node_list kept_searchable; /* directories yet to get their modes, deepest first */
	uint64_t queued_count;		  /* in any queue but the last two */
	uint64_t failed_count;
	uint64_t retry_ns;
	unsigned retry_count;  /* tasks of nodes that have failed before */
	bool has_unsearchable; /* any directory, ever */

	/* Its tasks. */
	struct cache_task_list waiting_tasks; /* oldest first */
	unsigned outward_count;		      /* waiting or running */
	unsigned running[DIRECTIONS];
	struct pump_limit pieces[DIRECTIONS];
	bool is_monopolised;	   /* by a task that runs alone */
	struct fairshare_job *job; /* while tasks run */

	/* Its users. */
	struct slice_list clean_slices; /* least recently used first */
	struct request_list short_of_space, short_of_tombstones, awaiting_rest;
	unsigned io_count, change_count; /* its `struct cache_io`, and those of them that are no reads */

	/* While it is closing. */
	struct node *closing_cursor; /* the last that CLOSING_RESTORING has dealt with */
	bool is_emptied;

	/* A refresh. */
	SLIST_HEAD(, refresh_step) refresh_steps;
	struct cache_task *refresh_task;
	bool wants_survey;
	bool is_surveying;	 /* the refresh that is under way has begun at the top */
	bool is_refresh_ordered; /* since the target started */
	int refresh_status;
	char refresh_path[BB_PATH_MAX]; /* at which it failed */

	uint64_t dirty_bytes, drained_bytes, fetched_bytes, evicted_bytes;
};

struct caches {
	struct env *env;
	struct server *server;
	struct store *store;
	struct cluster *cluster;
	struct meta *meta;
	const struct backing *backing; /* NULL if the target has none */
	struct bbfs *fs;	       /* from the start on */
	uint32_t store_tag;	       /* from the store's uuid */
	bool is_stopping;
	bool has_hung; /* the stop has left calls behind on the backing file system */

	TAILQ_HEAD(, cache) all;
	unsigned count;
	struct node *nodes;	      /* by inode number */
	struct node_list stale_nodes; /* files that were open when their cache let go of them */
	struct location *locations;   /* by directory and name */
	struct slice *slices;	      /* by node and index */
	struct bb_pool slice_pool, io_pool;
	struct request_list deferred; /* for a moment, or until a truncation ends */

	struct {
		struct task run; /* its function is set once, by planner_init() */
		bool is_posted;
		struct timer tick; /* runs while there is any node */
		uint64_t next_linger_ns;
	} planner;
	struct commit log_wait;
	bool is_log_busy; /* `log_wait` is under way */

	/* NULL on a target that has no cache and can make none. */
	struct pump *pump;
	struct pump_buffers *buffers[DIRECTIONS];
	LIST_HEAD(, store_transfer) queued_transfers; /* in the scheduler */
	unsigned running[DIRECTIONS];		      /* tasks */
	uint64_t task_serial;

	struct exclusion *exclusion;
};

/* Has the planner run in the next poll. It costs nothing more if that is due already. */
static inline void
caches_wake(struct caches *caches)
{
	if (!caches->planner.is_posted && !caches->is_stopping) {
		caches->planner.is_posted = true;
		env_post(caches->env, &caches->planner.run, caches->planner.run.run);
	}
}

/* For code that cannot wait, after the store has said -EAGAIN: the planner rests until the log has room. */
void caches_await_log(struct caches *caches);

/* Whether it has something to write back that has not failed. */
static inline bool
cache_is_busy(const struct cache *cache)
{
	return cache->outward_count > 0 || !TAILQ_EMPTY(&cache->work);
}

static inline bool
cache_is_refreshing(const struct cache *cache)
{
	return cache->refresh_task != NULL || !SLIST_EMPTY(&cache->refresh_steps);
}

static inline struct backing_user
cache_user(const struct cache_record *record)
{
	return (struct backing_user){record->uid, record->gid, record->group_count, record->groups};
}
