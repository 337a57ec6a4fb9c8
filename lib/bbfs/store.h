/*
 * The inside of a store, for lib/bbfs alone.
 *
 *   store.c  makes, polls and frees the whole
 *   calls/   checks a request, is admitted to the log, and emits records
 *   disk/    commits batches of records, and keeps the labels
 *   memory/  applies records, whether new or replayed, and tracks free space
 *
 * Each calls only those after it, and env.c. The mount, in disk/mount.c and the steps that it runs, uses them
 * all.
 */
#pragma once

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "bbfs/disk/format.h"
#include "bbfs/memory/bitset.h"
#include "bbfs/memory/radix.h"
#include "bbfs/shard.h"
#include "util/crc32c.h"
#include "util/pool.h"
#include "util/util.h"

#define BLOCK ((uint64_t)BBFS_BLOCK_SIZE)
#define IO_BLOCKS_MAX (BBFS_IO_MAX / BLOCK + 1)
#define SMALL_CHUNK_BLOCKS 2
#define CHANGE_BUCKETS 256
#define STEPS_PER_POLL 16 /* of each kind of upkeep */

/* Something that the log must keep. It begins each of the structures below. */
struct item {
	TAILQ_ENTRY(item) link;
	uint64_t position : 56; /* of the oldest batch that it needs */
	uint64_t type : 8;	/* of its record; 0 until it has one */
};

struct inode {
	struct item item;
	struct inode_record state;
	struct radix contents; /* entries by cookie, or chunks by index */
	LIST_HEAD(, entry) names;
	struct xattr *xattrs;
	uint64_t blocks;
	uint32_t holds;
	uint16_t tree; /* the account of its top-level directory, or 0 if that has no quota */
	bool pinned : 1;
	bool barred : 1;
	bool anchored : 1;
	uint8_t contents_type; /* replay may meet the contents before the mode */
};

struct entry {
	struct item item;
	struct entry *next_hashed;
	LIST_ENTRY(entry) alias;
	struct inode *parent;
	struct inode *inode;
	uint64_t cookie;
	uint32_t hash;
	uint8_t name_size;
	char name[]; /* with a NUL */
};

struct chunk {
	struct item item;
	uint64_t ino;
	uint64_t index;
	union {
		uint64_t base;
		uint64_t *addresses; /* if scattered */
	};
	uint32_t present;
	bool scattered;
	bool small;
	uint32_t crcs[];
};

struct xattr {
	struct item item;
	struct xattr *next;
	struct xattr_record record;
};

struct request_id {
	struct item item;
	LIST_ENTRY(request_id) hashed;
	struct request_id_record record;
};

/* What a user, or a top-level directory with a quota, has and may have. It lasts as long as the mount. */
struct account {
	uint32_t id;  /* a uid, or what inode.tree holds */
	uint64_t top; /* the directory, while it has the quota */
	uint64_t limit_bytes;
	uint64_t used_blocks;
	uint64_t promised_blocks; /* to writes in flight */
	uint64_t abroad_blocks;	  /* a user's, in other stores */
};

/* Consecutive blocks of one device. */
struct run {
	STAILQ_ENTRY(run) link;
	uint64_t address;
	uint64_t count;
	uint64_t sequence; /* of the batch that retired it */
};
STAILQ_HEAD(run_list, run);

/* Device I/Os that complete as one. */
struct group {
	uint32_t pending;
	int status;
	uint32_t retries; /* left, for those that fail, but never for a flush */
	const struct bbfs_device *failed;
	void *origin;
	void (*done)(struct bbfs *fs, struct group *group);
};

struct member {
	struct bbfs_device *device;
	uint64_t blocks;
	uint64_t ring_start; /* the position of its part of the ring */
	uint64_t ring_blocks;
	uint64_t busy_blocks;	/* in flight */
	struct transfer *flush; /* in flight; those that wait for it follow */
	int flush_status;	/* of the first that failed */
	uint64_t free_blocks;
	uint64_t cursor;
	struct bitset used;
	struct bitset broken; /* a bit for each word of `used` that is not wholly free */
};

/* bbfs_waiter, as the store sees it. */
struct __attribute__((may_alias)) waiter {
	void (*done)(struct bbfs_waiter *waiter, int status);
	STAILQ_ENTRY(waiter) link;
	uint64_t sequence;
	int status;
};
STAILQ_HEAD(waiter_list, waiter);

typedef void (*step_fn)(struct bbfs *fs, int status);

/* Positions count blocks along the members' parts of the ring, laid end to end. */
struct log {
	uint64_t ring_blocks;
	uint64_t slack_blocks;
	uint64_t live_bytes; /* at least what it takes to log every item again */
	uint64_t live_bytes_max;
	TAILQ_HEAD(, item) items; /* oldest first */

	char *open; /* the batch that is gathering */
	uint64_t open_bytes;
	uint64_t head; /* its position */
	uint64_t sequence;
	bool open_has_unflushed;
	unsigned begun; /* how many bbfs_begin() have yet to end */

	char *sealed; /* the batch in flight; there is never a second */
	bool committing;
	bool sealed_has_unflushed;
	uint64_t sealed_tail;
	struct group group;
	step_fn then;

	uint64_t durable_sequence;
	uint64_t settled_sequence; /* replay will never check the data of this batch, or an earlier one */
	uint64_t durable_tail;	   /* replay could start here */
	uint64_t tail;		   /* replay does start here */
	struct waiter_list waiters;
};

struct labeller {
	struct label *block;
	bool busy;
	uint32_t step;
	struct group group;
	step_fn then;
	uint64_t durable_sequence; /* as member 0 has it */
	uint64_t quiet_sequence;
	uint64_t quiet_since_ns;
};

struct space {
	uint64_t capacity_blocks; /* for files; less than there are, so that a full store can still change */
	uint64_t mapped_blocks;
	uint64_t promised_blocks; /* to writes in flight */
	uint64_t free_blocks;
	uint32_t next_member;
	struct run_list retired; /* unmapped, but a reader or a replay may still need them */
	struct run *last_retired;
};

struct names {
	struct entry ***pages; /* of buckets */
	uint64_t count;
	uint64_t bucket_count;
	uint8_t key[16];
};

struct request_ids {
	struct request_id *slots;
	LIST_HEAD(request_id_list, request_id) *buckets;
	uint64_t serials[REQUEST_ID_RINGS];
};

/* Holds that the store has taken on inodes with no name, and will give up when it can. */
struct holds {
	struct inode **inodes;
	size_t count;
	size_t capacity;
};

TAILQ_HEAD(op_list, op);

/* The changes in flight to the files whose numbers fall here, in order of arrival. */
struct change_bucket {
	struct op_list ops;
	uint32_t exclusive_count;
};

struct bbfs {
	bool awake;  /* bbfs_poll() may have work */
	bool loaded; /* replay is over */
	bool formatted;
	int failure;   /* once a commit has failed, nothing more is written */
	bool has_hung; /* a device has: see BBFS_DEVICE_HUNG */
	struct bb_error why_failed;
	struct bbfs_env env;
	struct label identity;
	uint64_t change_count;
	uint64_t io_count;
	uint64_t lost_commits;
	uint64_t complaints_second; /* in which `complaints` lines about files have been logged */
	unsigned complaints;
	void (*gone)(void *context, uint64_t ino);
	void *gone_context;

	struct member members[MEMBERS_MAX];
	uint32_t member_count;
	uint64_t unflushed_members;
	bool needs_flush;

	struct log log;
	struct labeller labeller;
	struct space space;

	struct forest forest;
	struct radix inodes;
	uint64_t inode_count;
	uint64_t next_ino;
	struct names names;
	struct request_ids request_ids;
	struct radix users, trees; /* of accounts, by id */
	struct bb_pool account_pool;
	struct holds doomed;
	struct holds orphans;
	uint64_t orphan_grace_ns;
	uint64_t orphans_expire_ns;

	uint64_t op_count;
	TAILQ_HEAD(, bbfs_zero_copy) zero_copy_reads; /* oldest first */
	struct op_list readers;			      /* oldest first */
	struct op_list let_through;		      /* what held them up has ended */
	struct op_list short_of_space;
	struct op_list short_of_log;
	struct change_bucket change_buckets[CHANGE_BUCKETS];
	struct waiter_list deferred;
	uint32_t zero_crc;

	struct bb_pool inode_pool, small_chunk_pool, chunk_pool, address_pool, run_pool, transfer_pool;
	struct spare_block *spare_blocks;
	struct spare_slab *spare_slabs;

	struct mount *mount;
	void (*unmounted)(void *argument, int status);
	void *unmount_argument;
};

static inline uint64_t
blocks_for(uint64_t bytes)
{
	return (bytes + BLOCK - 1) / BLOCK;
}

static inline uint64_t
address_of(uint32_t member, uint64_t block)
{
	return (uint64_t)member << ADDRESS_BITS | block;
}

static inline uint64_t
address_member(uint64_t address)
{
	return address >> ADDRESS_BITS;
}

static inline uint64_t
address_block(uint64_t address)
{
	return address & ((UINT64_C(1) << ADDRESS_BITS) - 1);
}

static inline uint64_t
chunk_address(const struct chunk *chunk, unsigned slot)
{
	return chunk->scattered ? chunk->addresses[slot] : chunk->base + slot;
}

static inline bool
chunk_has(const struct chunk *chunk, unsigned slot)
{
	return chunk != NULL && (chunk->present >> slot & 1);
}

static inline bool
is_directory(const struct inode *inode)
{
	return S_ISDIR(inode->state.mode);
}

static inline bool
has_prefix(const struct xattr *xattr, const char *prefix)
{
	return xattr->record.name_size >= strlen(prefix) &&
	       memcmp(xattr->record.name_and_value, prefix, strlen(prefix)) == 0;
}

static inline bool
is_quota(const struct xattr *xattr)
{
	return has_prefix(xattr, QUOTA_PREFIX);
}

static inline bool
is_users(const struct xattr *xattr)
{
	return has_prefix(xattr, USER_PREFIX);
}

/* ---- env.c ---- */

struct bbfs_env bbfs_env_complete(struct bbfs_env env);
__attribute__((format(printf, 2, 3))) void bbfs_say(struct bbfs *fs, const char *format, ...);

/*
 * A record cannot be half applied, so running out of heap ends the process. What was acknowledged is safe.
 */
__attribute__((returns_nonnull)) void *bbfs_must(void *allocated);

/* ---- store.c ---- */

struct bbfs *bbfs_new(const struct bbfs_env *env);
void bbfs_free(struct bbfs *fs);

/* ---- disk/device.c ---- */

void bbfs_devices_init(struct bbfs *fs);
void bbfs_devices_destroy(struct bbfs *fs);
void bbfs_submit(struct bbfs *fs, struct group *group, enum bbfs_device_op op, void *buffer, uint64_t address,
		 uint64_t blocks);

/* A group for the store's own I/O. */
struct group bbfs_own_group(void (*done)(struct bbfs *fs, struct group *group));

/* The store's own I/O has failed, so it takes no more changes. `what` completes "cannot ...". */
void bbfs_fail_store(struct bbfs *fs, const char *what, const struct group *group);

/* One block of device memory, or NULL. */
void *bbfs_spare_get(struct bbfs *fs);
void bbfs_spare_put(struct bbfs *fs, void *block);

/* ---- disk/log.c ---- */

/* Lays the ring over the members. */
void bbfs_log_measure(struct bbfs *fs);
uint32_t bbfs_log_member(const struct bbfs *fs, uint64_t position);
uint64_t bbfs_log_address(const struct bbfs *fs, uint64_t position);
uint32_t bbfs_batch_crc(const struct batch *batch);

/*
 * Whether records of up to `bytes`, that add `growth` to the live bytes, may now be emitted as one change.
 */
int bbfs_log_admit(struct bbfs *fs, uint64_t bytes, uint64_t growth);

/* Returns room for a record, with its header set. Fill it in and pass it to bbfs_log_emit(). */
void *bbfs_log_draft(struct bbfs *fs, enum record_type type, uint64_t size);
void bbfs_log_emit(struct bbfs *fs, const struct record *record);
void bbfs_log_commit(struct bbfs *fs, step_fn then);
int bbfs_log_poll(struct bbfs *fs);

/* Whether the label should take the tail forward. */
bool bbfs_log_wants_label(const struct bbfs *fs);

/* Calls the waiter from the next poll. */
void bbfs_defer(struct bbfs *fs, struct bbfs_waiter *waiter, int status);

/* ---- disk/label.c ---- */

uint32_t bbfs_label_crc(const struct label *label);
void bbfs_label_write(struct bbfs *fs, uint32_t member, bool forming, step_fn then);

/* Keeps member 0's label current; at once if `hurry`. */
int bbfs_label_poll(struct bbfs *fs, bool hurry);

/* ---- disk/record.c ---- */

void bbfs_emit_inode(struct bbfs *fs, const struct inode_record *state);
void bbfs_emit_drop(struct bbfs *fs, enum record_type type, uint64_t ino, uint64_t key);
void bbfs_emit_entry(struct bbfs *fs, uint64_t parent, uint64_t cookie, uint64_t ino, const char *name);
void bbfs_emit_xattr(struct bbfs *fs, enum record_type type, uint64_t ino, const char *name,
		     const void *value, size_t size);
void bbfs_emit_request_id(struct bbfs *fs, uint64_t request_id, uint64_t result);
void bbfs_emit_write_request_id(struct bbfs *fs, const struct bbfs_io *io, uint32_t blocks_gained);

/* The blocks of one chunk that `mask` names, by their place in it. */
struct mapping {
	uint32_t mask;
	uint64_t addresses[CHUNK_BLOCKS];
	uint32_t crcs[CHUNK_BLOCKS];
};

void bbfs_emit_blocks(struct bbfs *fs, uint64_t ino, uint64_t chunk, const struct mapping *mapping);

/* Logs an item as it stands, which makes it the newest. */
void bbfs_emit_again(struct bbfs *fs, struct item *item);

/* Whether a record read from a device, with `room` bytes left in its batch, is safe to apply. */
bool bbfs_record_is_sound(const struct bbfs *fs, const struct record *record, uint64_t room);

/* ---- memory/state.c ---- */

#define ENTRY_BYTES(name_size) record_room(sizeof(struct entry_record) + (name_size))
#define XATTR_BYTES(name_size, size) record_room(sizeof(struct xattr_record) + (name_size) + (size))
#define CHUNK_BYTES (sizeof(struct blocks_record) + sizeof(uint32_t)) /* with its padding */
#define CHUNK_BYTES_PER_BLOCK (sizeof(uint64_t) + sizeof(uint32_t))

/* Returns false if the record contradicts the state, which only a damaged log can cause. */
bool bbfs_apply(struct bbfs *fs, const struct record *record);
struct inode *bbfs_inode(const struct bbfs *fs, uint64_t ino);
struct xattr *bbfs_xattr(struct inode *inode, const char *name, size_t name_size);
uint64_t bbfs_item_bytes(const struct item *item);

/* Its blocks here and elsewhere. */
uint64_t bbfs_charged_blocks(const struct inode *inode);

/* Notes that the open batch holds all of the item. */
void bbfs_item_renew(struct bbfs *fs, struct item *item, enum record_type type);
void bbfs_item_forget(struct bbfs *fs, struct item *item);

/* ---- memory/accounts.c ---- */

struct quota_name {
	char text[sizeof(QUOTA_PREFIX) + 10];
};

struct quota_name bbfs_quota_name(bool of_directory, uint32_t uid);

/* After replay. */
void bbfs_accounts_load(struct bbfs *fs);
struct account *bbfs_user_account(struct bbfs *fs, uint32_t uid);

/* The directory's account that an inode is charged to; the one that it is the top of. NULL for none. */
struct account *bbfs_tree_account(const struct bbfs *fs, const struct inode *inode);
struct account *bbfs_own_tree(const struct bbfs *fs, const struct inode *directory);

/* In blocks. UINT64_MAX if there is no account or no limit. */
uint64_t bbfs_account_room(const struct account *account);
void bbfs_charge(struct bbfs *fs, const struct inode *inode, int64_t blocks);
void bbfs_set_tree(struct bbfs *fs, struct inode *inode, uint16_t tree);

/* An id for one more directory, or 0. There must be one before a directory gets its first limit. */
uint16_t bbfs_free_tree(const struct bbfs *fs);
void bbfs_limit_tree(struct bbfs *fs, struct inode *top, uint64_t limit_bytes);

/* ---- memory/chunks.c ---- */

void bbfs_decode_blocks(const struct blocks_record *record, struct mapping *mapping);
void bbfs_chunks_map(struct bbfs *fs, struct inode *inode, const struct blocks_record *record);
void bbfs_chunks_truncate(struct bbfs *fs, struct inode *inode, uint64_t first_block);
void bbfs_chunks_drop(struct bbfs *fs, struct inode *inode, uint64_t index);

/* Frees a little of what truncations have left. Returns false if there is nothing. */
bool bbfs_chunks_reap(struct bbfs *fs);

/* ---- memory/names.c ---- */

void bbfs_names_init(struct bbfs *fs);
void bbfs_names_destroy(struct names *names);
struct entry *bbfs_names_find(const struct names *names, const struct inode *parent, const char *name,
			      size_t size);
void bbfs_names_add(struct names *names, struct entry *entry);
void bbfs_names_remove(struct names *names, struct entry *entry);

/* ---- memory/request_ids.c ---- */

void bbfs_request_ids_init(struct bbfs *fs);
void bbfs_request_ids_set(struct bbfs *fs, const struct request_id_record *record);
struct request_id *bbfs_request_id_slot(const struct bbfs *fs, enum request_id_ring ring, uint64_t serial);

/* What logging them all again can take. */
uint64_t bbfs_request_ids_bytes(const struct bbfs *fs);

/* For a new request id: the spent one's, if there is one and it is recent, or else the next. */
uint64_t bbfs_request_id_serial(const struct bbfs *fs, enum request_id_ring ring, uint64_t spent_request_id);

/* ---- memory/space.c ---- */

void bbfs_space_init(struct bbfs *fs);

/* Marks blocks that replay found in use. Returns false if any already was. */
bool bbfs_space_claim(struct bbfs *fs, uint64_t address, uint64_t count);

/* There must be `count` free blocks. */
void bbfs_space_allocate(struct bbfs *fs, uint64_t count, struct run_list *runs);
void bbfs_space_free(struct bbfs *fs, const struct run *run);
void bbfs_space_retire(struct bbfs *fs, uint64_t address, uint64_t count);

/* Frees some of the runs that batches up to `sequence` retired, and returns how many. */
int bbfs_space_recycle(struct bbfs *fs, uint64_t sequence);

/* ---- calls/ ---- */

void bbfs_holds_push(struct holds *holds, struct inode *inode);
void bbfs_inode_release(struct bbfs *fs, struct inode *inode);

/* Gives up some of the store's own holds, and returns how many. */
int bbfs_holds_poll(struct bbfs *fs);

/* The open batch when the oldest read in flight began, or UINT64_MAX. */
uint64_t bbfs_oldest_read(const struct bbfs *fs);

/* Resumes the changes that were short of space or of log. */
int bbfs_writes_poll(struct bbfs *fs);

/* Sets to now the times whose bits are in `which`. */
void bbfs_touch(struct bbfs *fs, struct inode_record *state, unsigned which);

#define CHANGED (1U << CTIME)
#define MODIFIED (1U << MTIME | CHANGED)
#define BORN (1U << ATIME | MODIFIED)
