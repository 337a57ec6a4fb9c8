/*
 * The inside of the caches. All of it is on the store's reactor, but for the `run` of a duty's job.
 *
 * Every inode in a cache has a node. The store has the tree as users see it. Each node also has a *home*: the
 * spot, a directory and a name, where it lies on the backing file system now. A call changes only the store.
 * Draining then works the two trees together, node by node: it makes what has no home, moves what is not
 * where its name says, and removes what is gone. So a file that is renamed twice moves once, and one that is
 * gone before its turn is never written.
 *
 * A hole in the store below a file's `fetch_limit` is data that is only on the backing file system. So the
 * store's own map says what is present, and eviction is the making of a hole.
 *
 * A directory whose mode does not let its owner search it would keep all below it from draining. So its home
 * is left *ajar*, with that permission, and is *shut* only when the cache has nothing else to do. It is
 * opened again for whatever changes below it later.
 *
 * Others may change the backing file system at any time, so a node also has the *version* of its home that
 * the cache has seen or made. Nothing is read from, written to, moved, replaced or removed unless it is that
 * version. Otherwise the node has a *conflict*: it fails, and both sides stay as they are until a user
 * settles it. The cache's own writes change a version too, and must not hide another's. So a file is moved
 * *aside*, to a name that nobody else uses, for as long as it is written. Only a short append, which can
 * overwrite nothing, and a change of attributes are made under the file's own name. The name aside is not
 * hidden, since the file keeps it for good if the store is lost meanwhile.
 *
 * What survives a crash is a record on each inode, and one on the cache's top for each that is gone:
 *   - It says that a file is dirty before the first change is logged. After a crash, all that such a file has
 *     in the store is drained again.
 *   - It names the spot that a node is about to take, before the backing file system is touched. After a
 *     crash that step is made again, before any other.
 *   - It has the *intent* of a drain, before that touches the file. After a crash, a home that differs from
 *     its version by no more than that is the cache's own work.
 *
 *     names.c, data.c   the calls of users
 *     control.c         making a cache, its status, and orders; closing.c undoes it
 *     exclusion.c       one writable cache for a backing directory, in all the cluster
 *     nodes.c           nodes and spots
 *     records.c         what is stored of them; load.c finds them again
 *     version.c         whether a backing file is the one that the cache has seen
 *     conflicts.c       what becomes of a node when it is not
 *     space.c           which MiB are dirty and which clean; eviction, and waiting for room
 *     plan.c            what to do for a node next
 *     duties/           the work itself, and which of it may run together
 */
#pragma once

#include <assert.h>
#include <errno.h>
#include <sys/stat.h>

#include "backing/backing.h"
#include "bbfs/mirror.h"
#include "cache/cache.h"
#include "fairshare/control.h"
#include "meta/ops/ops.h"
#include "proto/stage.h"
#include "store/store.h"
#include "util/hash.h"
#include "util/util.h"

#define SLICE_BYTES BB_MIB /* what is fetched, and evicted, as one */
#define GRAVES_MAX 1024	   /* removals that one cache may have yet to drain */
#define CACHE_GROUPS_MAX 1024
#define DRAIN_SLICES_MAX 64
#define DUTIES_PER_CACHE 16 /* in each direction */

#define CACHE_ATTRIBUTE BBFS_MIRROR_ATTRIBUTE
#define NODE_ATTRIBUTE "cache.node"

#define APPEND_BYTES_MAX (256 * BB_KIB) /* that is drained without moving the file aside */
#define APPEND_PIECES_MAX (APPEND_BYTES_MAX / BBFS_BLOCK_SIZE + 1)

TAILQ_HEAD(node_list, node);
TAILQ_HEAD(slice_list, slice);
TAILQ_HEAD(duty_list, duty);

/* A name on the backing file system that a node has, or is about to take. */
struct spot {
	UT_hash_handle hh;
	struct node *owner;
	struct node *directory;
	/*
	 * Has the same key: one is a file's next spot, and the other the home of the file that it replaces.
	 */
	struct spot *twin;
	uint64_t directory_ino; /* this and the name are the key */
	char name[];
};

enum node_flag {
	NODE_UNLISTED = 1 << 0,	 /* a directory whose names have not been fetched */
	NODE_DIRTY = 1 << 1,	 /* its attributes may differ from its home's */
	NODE_REWRITTEN = 1 << 2, /* its data and size too */
	NODE_REGROUPED = 1 << 3, /* its group too, which is otherwise the backing file system's choice */
	/* 1 << 4 is retired: release 0.1.0 has set it in records. */
	NODE_LINKED = 1 << 5,  /* its home has other names, which must keep their data and time */
	NODE_REMODED = 1 << 6, /* a user has set its mode, which is otherwise left to its home */
	NODE_DRAFT = 1 << 7,   /* its home was made aside, and has had no other name */
	NODE_FLAGS_END = 1 << 8,
};

/* A backing file as it was at one moment. Of a directory, only `ino` counts. */
struct version {
	bool is_known; /* if not, any file passes for it */
	uint64_t ino;  /* 0 if it is not known */
	uint64_t size;
	struct bbfs_time mtime;
	struct bbfs_time ctime; /* 0 if it is not known */
	uint32_t inode_crc;	/* of its mode, owner, group and number of names */
};

/* What a drain may have done to a file's home since its version. */
struct intent {
	uint64_t append_bytes;	/* or INTENT_ANYTHING */
	struct bbfs_time mtime; /* that it sets */
	uint8_t crc_count;
	uint32_t crcs[APPEND_PIECES_MAX]; /* of what it appends to each block of the file */
};

#define INTENT_ANYTHING UINT64_MAX

struct node {
	uint64_t ino;
	UT_hash_handle hh;
	struct cache *cache; /* NULL if the cache has let go of a file that is still open */
	TAILQ_ENTRY(node) cache_link;

	/* Its record. */
	uint32_t type;
	uint32_t flags;
	struct spot *home;
	struct spot *next;
	uint64_t fetch_limit;
	uint64_t backed_bytes; /* what its home has beyond this is stale */
	struct version version;
	struct intent *intent;

	int grave;	   /* where its record is once it is gone, or -1 */
	bool gone;	   /* it has no name in the store */
	bool abandoned;	   /* it is gone, and those who have it open get ESTALE */
	bool unsaved;	   /* its record must be written before its next change */
	bool changed;	   /* since its last drain began */
	bool may_move;	   /* all that it had at its last rename is drained */
	bool truncating;   /* its other reads and writes wait meanwhile */
	bool is_shut;	   /* a directory whose home its owner may be unable to search */
	bool in_doubt;	   /* it may have been put at its next spot already */
	bool stays_put;	   /* its home could not be moved aside, so its next drain writes it where it is */
	bool settling;	   /* a user has removed or renamed it since its conflict was found */
	bool has_vanished; /* a directory whose home the last refresh did not find */
	uint8_t fetches_without_room;
	uint64_t listed_by; /* the serial of the last listing that found its home */
	int failure;
	int setback;	     /* the failure of a drain, which is told once the file has its name back */
	unsigned spot_count; /* in this directory */
	uint64_t cut_to;     /* the least size that it has had since its last drain began */
	uint64_t last_read_slice;

	struct node_list *queue; /* its cache's, or another node's `dependents`, or NULL */
	TAILQ_ENTRY(node) queue_link;
	struct node_list dependents;
	struct duty *duty;	  /* outward, if any */
	struct duty_list fetches; /* inward */
	LIST_HEAD(, claim) claims;
	LIST_HEAD(, slice) slices;
	struct slice_list dirty_slices;
};

/* A user's read or change that is under way. */
struct claim {
	LIST_ENTRY(claim) link;
	struct node *node;
	uint64_t start, end;
	enum {
		CLAIM_READ,
		CLAIM_WRITE,
		CLAIM_TRUNCATE,
		CLAIM_EXTEND
	} kind;
};

struct range {
	uint64_t start, end;
};

enum closing {
	CLOSING_NOT,
	CLOSING_EMPTYING,
	CLOSING_RETURNING, /* before that: what is aside gets its name back */
};

/* As it is kept on the cache's top. */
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

enum direction {
	OUTWARD,
	INWARD,
	DIRECTIONS
};

/* A directory that a refresh has yet to visit. */
struct refresh_step {
	SLIST_ENTRY(refresh_step) link;
	uint64_t ino;
	enum refresh_flag {
		REFRESH_FIRST = 1 << 0,	     /* a user has named it */
		REFRESH_SHALLOW = 1 << 1,    /* not the directories in it */
		REFRESH_VANISHED = 1 << 2,   /* its home is known to be gone */
		REFRESH_MODES_ONLY = 1 << 3, /* no name comes or goes */
	} flags;
};

struct cache {
	TAILQ_ENTRY(cache) link;
	struct cache_record record;
	char real_path[BB_PATH_MAX]; /* `record.path` without symbolic links, once that has been found */
	bool read_only;
	bool is_surveyed; /* its modes are known to allow no more than the backing file system does */
	struct node *top;
	struct node_list nodes;
	uint64_t graves[GRAVES_MAX / 64]; /* those in use */

	struct node_list work;	    /* to be looked at */
	struct node_list failed;    /* to be tried again in a while */
	struct node_list lingering; /* to be looked at again soon; nobody waits for these */
	struct node_list ajar;	    /* directories to be shut, each before those above it */
	uint64_t queued_count;	    /* in any queue but the last two */
	uint64_t failed_count;
	uint64_t retry_ns;
	unsigned retry_count; /* duties of nodes that have failed before */

	struct duty_list waiting_duties;
	unsigned outward_count; /* waiting or running */
	unsigned running[DIRECTIONS];
	unsigned lanes[DIRECTIONS];
	bool is_monopolised;	   /* by a duty that runs alone */
	bool has_shut;		   /* any directory, ever */
	struct fairshare_job *job; /* while duties run */

	struct slice_list clean_slices; /* least recently used first */
	struct request_list short_of_space, short_of_graves, awaiting_rest;
	unsigned claim_count, change_count; /* its claims, and those of them that are no reads */
	bool emptied;			    /* of a cache that is closing */
	struct node *closing_cursor;	    /* the last that CLOSING_RETURNING has dealt with */

	SLIST_HEAD(, refresh_step) refresh_steps;
	struct duty *refresh_duty;
	bool wants_survey;
	bool is_surveying;	 /* the refresh that is under way has begun at the top */
	bool is_refresh_ordered; /* since the target started */
	int refresh_status;
	char refresh_path[BB_PATH_MAX]; /* at which it failed */

	uint64_t dirty_bytes, drained_bytes, fetched_bytes, evicted_bytes;
};

struct cache_state {
	TAILQ_HEAD(, cache) all;
	unsigned count;
	struct node *nodes;
	struct node_list stale_nodes;
	struct request_list deferred; /* for a moment, or until a truncation ends */
	struct backing_port *port;
	bool stirred; /* the planner may have work */
	bool log_busy;
	bool stopping;
	uint32_t store_tag;   /* from the store's uuid */
	unsigned store_calls; /* whose callbacks are still to come */
};

extern struct cache_state g_caches;

enum duty_kind {
	DUTY_PLACE,
	DUTY_REMOVE,
	DUTY_REOPEN,
	DUTY_RETURN,
	DUTY_CHECK,
	DUTY_DRAIN,
	DUTY_LIST,
	DUTY_REFRESH,
	DUTY_FETCH,
	DUTY_KINDS
};

/* One piece of work on the backing file system, for one node. */
struct duty {
	struct backing_job job;
	struct bbfs_waiter waiter;
	void (*after_sync)(struct duty *duty);
	enum duty_kind kind;
	struct cache *cache;
	struct node *node;
	TAILQ_ENTRY(duty) link; /* among those that wait to run, and then those that want a lane */
	TAILQ_ENTRY(duty) fetch_link;
	uint64_t serial; /* in the order in which they were added */
	bool running;
	bool is_retry;
	int status;
	struct request_list needers;	/* they share its failure */
	struct request_list bystanders; /* it is only in their way */

	/* What its jobs may use. */
	struct bbfs_attr attr;
	uint32_t flags; /* the node's */
	uint64_t backed_bytes;
	struct version version;	 /* the node's, which a job that changes the home brings up to date */
	struct version replaced; /* of the home that is at its next spot, if `replaces` */
	struct intent intent;
	uint64_t node_ino;
	uint64_t victim_ino; /* the node whose home it removes or replaces */
	uint32_t victim_type;
	bool replaces;
	bool discards; /* see home_return() */
	bool in_doubt;
	bool precedes_drain; /* a move aside */
	bool shuts;	     /* a drain that gives a directory its very mode */
	int fd;
	char path[BB_PATH_MAX];	    /* of the node's home, or empty */
	char new_path[BB_PATH_MAX]; /* of its next spot */
	size_t top_length;	    /* of the part of both that is the cache's own directory */
	char *text;		    /* a link's target, a listing, or a short append */
	size_t text_bytes, text_done;

	/* What a drain or a listing has found its home to grant, if `has_rights`. */
	bool has_rights;
	mode_t home_mode;
	uint32_t home_gid;
	struct backing_survey *survey; /* of the cache's top */

	/* A refresh. */
	enum refresh_flag refresh_flags;
	uint64_t cookie; /* among the directory's entries in the store */
	bool comes_again;
	struct node *emptied; /* the directory that it is to drop next */

	/* Its data. */
	struct range ranges[DRAIN_SLICES_MAX];
	unsigned range_count, range_index;
	uint64_t cursor;
	uint64_t written_end; /* a range may have become a hole, so this tells how long the home is */
	unsigned lanes;
	bool is_hungry;
	bool takes_all;	     /* of the dirty data */
	bool is_bulk;	     /* a drain whose lanes write to the home */
	bool is_writing;     /* and which has found that to be the node's version */
	bool is_unaccounted; /* it has changed the home, and `version` does not show how */
	bool is_open_to_write;
	uint64_t kept_size; /* to which it cuts a home that is not whole */
	uint64_t home_size; /* as the drain has found or made it */
	void (*after_data)(struct duty *duty);

	/* A drain's previous ranges, which are synced while these are written. */
	struct backing_io sync;
	struct range synced_ranges[DRAIN_SLICES_MAX];
	unsigned synced_count;
	uint64_t synced_end;
	bool awaits_sync;
};

static inline bool
overlap(uint64_t start, uint64_t end, struct range range)
{
	return start < range.end && range.start < end;
}

static inline struct backing_user
cache_user(const struct cache_record *record)
{
	return (struct backing_user){record->uid, record->gid, record->group_count, record->groups};
}

static inline uint64_t
caches_now_ns(void)
{
	return g_target.env->now_ns;
}

/* ---- nodes.c ---- */

/* As in the store, a change cannot be half noted, so running out of heap ends the process. */
__attribute__((returns_nonnull)) void *cache_must(void *allocated);

struct node *node_find(uint64_t ino);
struct node *node_add(struct cache *cache, uint64_t ino, uint32_t mode);

/* Whether its file is still open, and cannot be read or written truly once the cache lets go of it. */
bool node_would_be_stale(const struct node *node);

/* It has no duty and no claim. If it would be stale, it stays among the stale nodes. */
void node_release(struct node *node);

/* Whether it is a directory, below the top, whose mode in the store does not let its owner search it. */
bool node_denies_search(const struct node *node);

bool node_is_being_changed(const struct node *node);

/* It is copied. NULL is none. */
void node_set_intent(struct node *node, const struct intent *intent);

/* Takes from its mode what `allowed` lacks of BACKING_OTHERS, and gives it the group. */
int node_restrict(const struct node *node, mode_t allowed, uint32_t gid);

/* Adds flags, and saves it if that, or anything else, has made its record out of date. */
int node_soil(struct node *node, uint32_t flags);

/*
 * A name has come or gone, in the store or in its home, so the two differ in their times and perhaps their *
 * modes.
 */
void node_note_entries_changed(struct node *directory);

/* Inside one change of the store: it has lost its name, and needs a grave if it has a spot. */
void node_bury(struct node *node);
int node_clear_grave(struct node *node);
bool cache_has_free_grave(const struct cache *cache);

/* Takes it out of the queue that it is in, and puts it at the end of this one, if any. */
void node_enqueue(struct node *node, struct node_list *queue);

/* Has it, and those that wait for it, looked at. */
void node_schedule(struct node *node);

struct spot *spot_find(const struct node *directory, const char *name);
struct spot *spot_take(struct node *owner, struct node *directory, const char *name);
void spot_leave(struct spot **spot);

/* `prefix`, then the path of the spot from the cache's top. NULL is the top itself. */
int spot_path(const struct spot *spot, const char *prefix, char path[BB_PATH_MAX]);

struct private_name {
	char text[BBFS_NAME_MAX + 1];
};

/*
 * A name that no other node of any store uses, with as much of `name` in it as fits. Only what nobody would
 * miss may be hidden: a file that its user has removed, or a new one that is not yet whole. On any thread.
 */
struct private_name name_aside(uint64_t ino, const char *name, bool is_hidden);

/* Whether it is such a name of this node. On any thread. */
bool name_is_aside(uint64_t ino, const char *name);

static inline bool
is_aside(const struct spot *spot)
{
	return spot != NULL && name_is_aside(spot->owner->ino, spot->name);
}

/* A hidden name of the node's own, for the moment before its home is removed. */
struct private_name name_to_remove(uint64_t ino);

/* The name that a node had before it took this spot aside. */
struct private_name name_to_return_to(const struct spot *spot);

/* ---- records.c ---- */

/* What saving a node logs, at most. */
#define NODE_RECORD_BYTES 1024
#define CACHE_RECORD_BYTES (sizeof(struct cache_record) + BB_PATH_MAX + 2 * BBFS_CALL_BYTES)

struct node_record {
	uint64_t ino;
	uint32_t type;
	uint32_t flags;
	uint64_t fetch_limit;
	uint64_t backed_bytes;
	uint64_t directories[2]; /* of its home and of its next spot; 0 for none */
	char names[2][BBFS_NAME_MAX + 1];
	bool has_version; /* one that release 0.1.0 wrote ends before it */
	struct version version;
	bool has_intent;
	struct intent intent;
};

struct grave_name {
	char text[24];
};

struct grave_name grave_name(int grave);

int node_save(struct node *node);
int cache_save(struct cache *cache);
int cache_erase(const struct cache *cache);

/*
 * A record that is not understood is logged, and gives -EIO. The first two give -ENODATA if there is none.
 */
int node_record_load(uint64_t ino, const char *attribute, struct node_record *record);
int cache_record_load(uint64_t ino, struct cache_record *record);
int cache_load_options(struct cache *cache);

/* ---- version.c, on any thread ---- */

static inline struct bbfs_time
time_to_store(struct timespec time)
{
	return (struct bbfs_time){time.tv_sec, (uint32_t)time.tv_nsec};
}

struct version version_of(const struct stat *st);

/* Whether it is the version's file, whatever has been written to it. */
bool version_is_file(const struct version *version, uint32_t type, const struct stat *st);

/* Whether it is that very version. */
bool version_is(const struct version *version, uint32_t type, const struct stat *st);

/* The same, after a change of the cache's own that has set its ctime, such as a rename. */
bool version_is_but_for_ctime(const struct version *version, uint32_t type, const struct stat *st);

/* Sets the intent's checksums, for `append_bytes` that go at `offset`. */
void intent_describe(struct intent *intent, uint64_t offset, const char *bytes);

/* Whether the drain with this intent, whole or in part, is all that has been done to the open file. */
bool intent_explains(const struct intent *intent, const struct version *version, int fd,
		     const struct stat *st);

/* Whether its file system seems to keep times in whole seconds. */
static inline bool
has_coarse_times(const struct stat *st)
{
	return st->st_mtim.tv_nsec == 0 && st->st_ctim.tv_nsec == 0;
}

/* ---- conflicts.c ---- */

/* Whether the failure means that the node's home, and not the name that it wants, is another's now. */
static inline bool
has_lost_home(int status)
{
	return status == -BB_STAGE_EUNSEEN || status == -BB_STAGE_EMISSING;
}

/* Whether the store has all its data. */
bool node_is_whole(const struct node *node);

/*
 * A duty has failed. Returns true if that is no conflict after all, and the node is to be looked at again.
 */
bool conflict_note(struct node *node, int status);

/* Whether a user has had it give up its home, and it can. Then conflict_settle() has it do so. */
bool conflict_may_settle(const struct node *node);
int conflict_settle(struct node *node);
int node_disown_home(struct node *node);

/* Gives up the removal of one that is gone, or all the removals that have conflicts below a directory. */
int conflict_forgo_removal(struct node *node);
int conflicts_forgo_removals(struct node *directory);

/* ---- exclusion.c ---- */

/*
 * Finds the backing directory of a cache that is to be made at `top`, and makes sure that no other is in the
 * way. Returns -REQUEST_EWAITING meanwhile. After 0, the directory is held for the cache until
 * exclusion_end().
 */
int exclusion_begin(struct call *call, uint64_t top, const struct cache_record *record, bool read_only,
		    const struct backing_survey **found);
void exclusion_end(uint64_t top);

/* What BB_CACHE_XATTR_RIVAL gives this user, or NULL. */
const char *exclusion_rival(uint64_t top, uint32_t uid);

/* A writable cache has come or gone. */
void exclusion_announce(void);

/* Returns whether any cache is being made. */
bool exclusion_poll(uint64_t now_ns);

/* ---- load.c ---- */

struct cache *cache_add(uint64_t top, const struct cache_record *record);

/* -EIO if a record is not understood. The caches are then half loaded, and must not run. */
int caches_load(void);

/* ---- space.c ---- */

void slices_note_written(struct node *node, uint64_t start, uint64_t end);
void slices_note_present(struct node *node, uint64_t start, uint64_t end, bool awaited);
void slices_note_read(struct node *node, uint64_t start, uint64_t end);
void slices_forget(struct node *node);

/* All that the file has in the store is dirty, or is present. */
void slices_note_stored(struct node *node, bool is_dirty);

/* From its first dirty byte to its last; empty if it has none. False if that is over `bytes_max`. */
bool slices_find_dirty(const struct node *node, uint64_t bytes_max, struct range *range);

/* Gives a duty the next dirty ranges. Each is clean once it is synced, and dirty again if it cannot be. */
void slices_begin_drain(struct duty *duty);
void slices_end_drain(struct node *node, struct range range, bool is_synced);

/* Evicts until `bytes` fit, for this file's quotas too unless it is 0. -EAGAIN: they may, in a moment. */
int space_make(uint64_t ino, uint64_t bytes);

/* 0 if the bytes fit now, -REQUEST_EWAITING if draining will make room, or why they never will. */
int space_await(struct request *request, struct node *node, uint64_t bytes);

/* A write has been refused. Returns that status, or -REQUEST_EWAITING if it is to be tried again. */
int space_retry(struct request *request, struct node *node, int status);

void space_wake(struct cache *cache);
void space_keep_margin(void);

/* ---- duties/duty.c ---- */

struct duty *duty_add(struct node *node, enum duty_kind kind);

/* Releases everything. */
void duty_end(struct duty *duty, int status);

/* Calls back when all that is logged is durable, or ends the duty if it cannot be. */
void duty_sync(struct duty *duty, void (*then)(struct duty *duty));

/* `run` on a thread, as the cache's owner; then `done`. */
void duty_submit(struct duty *duty, int (*run)(struct backing_job *job),
		 void (*done)(struct backing_job *job, int status));

static inline struct duty *
duty_of(struct backing_job *job)
{
	return BB_CONTAINER_OF(job, struct duty, job);
}

/* Opens the port, if this is its first use. */
int duties_open_port(void);

/* Starts those that may run. Returns how many. */
int duties_start(struct cache *cache);
void duties_stop(void);

/* With no duty running. */
void cache_leave_job(struct cache *cache);

/* It cannot be drained now, and is tried again in a while. */
void node_fail(struct node *node, int status);

/* ---- plan.c ---- */

/* Whether it has something to drain that has not failed. */
bool cache_is_busy(const struct cache *cache);

/* Has the nodes of one of its queues looked at again. */
void cache_requeue(struct node_list *queue);

/* The store has said -EAGAIN: the planner rests until it may say otherwise. */
void caches_await_log(void);

/* ---- The rest of duties/ ---- */

void duty_place(struct duty *duty);
void duty_remove(struct duty *duty);
void duty_reopen(struct duty *duty);
void duty_return(struct duty *duty);
void duty_check(struct duty *duty);
void duty_drain(struct duty *duty);
void duty_list(struct duty *duty);
void duty_refresh(struct duty *duty);
void duty_fetch(struct duty *duty);

/* Whether its next drain writes more than a short append, and its home is not yet aside for that. */
bool drain_needs_aside(const struct node *node);

void refresh_add(struct node *directory, enum refresh_flag flags);

/* Has every mode narrowed to what its home grants. Until then, only the cache's owner gets in. */
void refresh_modes(struct cache *cache);

/* Gives the next directory its duty, unless one has it. */
void refresh_go_on(struct cache *cache);

static inline bool
cache_is_refreshing(const struct cache *cache)
{
	return cache->refresh_duty != NULL || !SLIST_EMPTY(&cache->refresh_steps);
}

/*
 * Moves the duty's ranges through `fd`: a drain's data, or a fetch's holes. Then calls back, with `status`.
 */
void lanes_move(struct duty *duty, void (*then)(struct duty *duty));
void lanes_stop(void);

/* ---- names.c, data.c, control.c, closing.c ---- */

static inline bool
may_change(const struct cache *cache, const struct call *call)
{
	return call->caller.uid == cache->record.uid || call->caller.uid == 0;
}

static inline bool
is_stale(const struct node *node)
{
	return node->cache == NULL || node->abandoned || node->cache->record.closing;
}

int data_serve(struct call *call, op_handler *handler);
int data_truncate(struct call *call, op_handler *handler, struct node *node);

bool control_is_meant(const struct call *call);
int control_serve(struct call *call, uint64_t ino);

/* Does a little towards a closing cache's end, while it has no duty. It may free it. */
void closing_go_on(struct cache *cache);

/* The path on the backing file system that the node's failure, if any, is about. For a message. */
void node_describe(const struct node *node, char path[BB_PATH_MAX]);
const char *cache_strerror(int status);
