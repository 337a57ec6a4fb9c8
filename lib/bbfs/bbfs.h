/*
 * bbfs: a persistent namespace and its files' data, on one or more block devices.
 *
 * A store belongs to one thread and never blocks it. Devices and the clock are injected. Functions return 0
 * or the negative errno that Linux gives for the same case. A callback never runs inside the call that asked
 * for it.
 *
 * Namespace calls take effect in memory before they return, and are durable once a later bbfs_sync()
 * completes. One that returns -EAGAIN did nothing, because the log is busy: sync, then call it again.
 * doc/format.md describes what is on the devices.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#include "util/error.h"

#define BBFS_BLOCK_SIZE 4096
#define BBFS_IO_MAX (1024 * 1024)
#define BBFS_FILE_SIZE_MAX (UINT64_C(1) << 60)
#define BBFS_NAME_MAX 255
#define BBFS_PATH_MAX 4096 /* with its NUL */
#define BBFS_XATTR_MAX 16384
#define BBFS_ROOT 1 /* mode 1777. No other inode number is ever used twice */

struct bbfs;

/* ---- Devices ---- */

enum bbfs_device_op {
	BBFS_DEVICE_READ,
	BBFS_DEVICE_WRITE,
	BBFS_DEVICE_FLUSH, /* makes durable the writes that had completed when it was submitted */
};

/*
 * The status of an I/O that has been given up unanswered, and of all that are submitted to its device after
 * it. The device may yet carry it out, so the store begins no more changes, and no more I/O on files.
 */
#define BBFS_DEVICE_HUNG (-ETIME)

struct bbfs_device_io {
	enum bbfs_device_op op;
	void *buffer;
	uint64_t offset; /* offset and length are in bytes, and whole blocks */
	uint64_t length;
	void *origin; /* bbfs_io.origin for a file's data; NULL for the store's own I/O */
	void (*done)(struct bbfs_device_io *io, int status);
	uint64_t scratch[16]; /* the device's own until it calls `done` */
};

struct bbfs_device {
	const char *name;
	uint64_t size_bytes;
	bool needs_flush; /* false if a completed write is as durable as it will ever be */
	/* Always accepts. Calls io->done later, on the store's thread, never from inside this call. */
	void (*submit)(struct bbfs_device *device, struct bbfs_device_io *io);
	const char *memory; /* its bytes, if they can be read where they are; else NULL */
};

/* All but `log` may be NULL, for the wall clock, the heap and the kernel's randomness. */
struct bbfs_env {
	void *context;
	uint64_t (*now_ns)(void *context); /* since the epoch */
	/* Memory that the devices can transfer, aligned to a block. Not called for each I/O. */
	void *(*alloc_buffer)(void *context, size_t size);
	void (*free_buffer)(void *context, void *buffer);
	void (*random)(void *context, void *bytes, size_t size);
	void (*log)(void *context, const char *line);
};

/* ---- The store ---- */

enum bbfs_mount_mode {
	BBFS_READ_WRITE,
	BBFS_READ_ONLY, /* nothing is written, and changes give -EROFS */
	/* The same, past damage in the log. Directories may then form loops, or have no parent. */
	BBFS_SALVAGE,
};

struct bbfs_mount_options {
	struct bbfs_env env;
	struct bbfs_device **devices; /* in any order; they outlive the store */
	uint32_t device_count;
	bool erase; /* format whatever the devices hold */
	enum bbfs_mount_mode mode;
	/* How long files that were unlinked and open at a crash wait for bbfs_hold(). */
	uint64_t orphan_grace_ns;
};

/* `fs` is NULL, and `error` says why, unless `status` is 0. */
typedef void (*bbfs_mounted_fn)(void *argument, struct bbfs *fs, int status, const struct bb_error *error);

/*
 * Mounts the store that the devices hold, or formats them if all are blank (their first and last MiB are
 * zero). Blank devices beside a whole store join it. Anything else is refused with nothing written: foreign
 * data, a missing member, members of two stores, a newer format, a device too small. It advances by device
 * completions alone. An error that is returned at once means that `done` will not be called.
 */
int bbfs_mount(const struct bbfs_mount_options *options, bbfs_mounted_fn done, void *argument,
	       struct bb_error *error);

/* Waits for operations in flight, records a clean stop and frees the store. Keep polling until `done`. */
void bbfs_unmount(struct bbfs *fs, void (*done)(void *argument, int status), void *argument);

/*
 * Starts the commit of what has gathered, runs deferred callbacks and a little upkeep. Returns the work done.
 * Call it soon after every other call and device completion, and now and then when idle, for its timers.
 */
int bbfs_poll(struct bbfs *fs);

struct bbfs_waiter {
	void (*done)(struct bbfs_waiter *waiter, int status);
	uint64_t private_[4];
};

/* Calls back once every change made so far is durable. */
void bbfs_sync(struct bbfs *fs, struct bbfs_waiter *waiter);

/* Why the store has gone read-only, with the device's name, or NULL if it has not. */
const char *bbfs_failure(const struct bbfs *fs);

/* How many changes have been made. A call that leaves this as it was needs no sync. */
uint64_t bbfs_change_count(const struct bbfs *fs);

/* How many operations on files' data have begun. */
uint64_t bbfs_io_count(const struct bbfs *fs);

struct bbfs_info {
	uint8_t uuid[16];
	uint8_t secret[16]; /* random, drawn at format, for the store's user to sign handles with */
	bool formatted;	    /* by this mount */
	uint64_t total_bytes;
	uint64_t free_bytes;
	uint64_t inodes;
	uint64_t free_inodes;  /* an estimate */
	uint64_t lost_commits; /* under BBFS_SALVAGE: at least this many could not be applied */
};

void bbfs_get_info(const struct bbfs *fs, struct bbfs_info *info);

/* ---- The namespace ---- */

struct bbfs_caller {
	uint32_t uid; /* 0 may do what root may */
	uint32_t gid;
	uint32_t group_count;
	const uint32_t *groups;
	/* If not 0, names this call, and is logged with its change for bbfs_recall(). */
	uint64_t request_id;
};

/*
 * Whether a recent change, before or after a crash, carried this request id. `result` is the inode that it
 * created or truncated, or the offset that it appended at or set aside, else 0.
 */
bool bbfs_recall(const struct bbfs *fs, uint64_t request_id, uint64_t *result);

/*
 * The same for a write, which must have had this fingerprint too. Writes are so many that 64 bits alone would
 * one day take a new one for an old one.
 */
bool bbfs_recall_write(const struct bbfs *fs, uint64_t request_id, uint32_t fingerprint,
		       uint64_t *blocks_gained);

struct bbfs_time {
	int64_t sec;
	uint32_t nsec;
};

struct bbfs_attr {
	uint64_t ino;
	uint64_t size;
	uint64_t allocated_bytes;
	uint32_t mode; /* as st_mode */
	uint32_t nlink;
	uint32_t uid;
	uint32_t gid;
	struct bbfs_time atime, mtime, ctime; /* reading does not advance atime */
};

/* Where a path leads. It is good until the next change. */
struct bbfs_place {
	uint64_t parent; /* the directory that holds the last component; 0 for an empty path */
	uint64_t ino;	 /* 0 if the last component does not exist */
	bool trailing_slash;
	char name[BBFS_NAME_MAX + 1]; /* the last component, which may be "." or ".."; "/" for the root */
	uint32_t links_followed;
	char escape[BBFS_PATH_MAX];
};

enum bbfs_follow {
	BBFS_FOLLOW,	 /* follow a symbolic link in the last component */
	BBFS_NOFOLLOW,	 /* only if a slash follows it, as lstat does */
	BBFS_CREATING,	 /* as BBFS_FOLLOW, but never before a slash: for O_CREAT */
	BBFS_ENTRY_ONLY, /* never: for calls that make or remove the entry itself */
};

/*
 * bbfs_resolve() returns this when the path leaves the namespace. `escape` is then what remains to be
 * resolved: an absolute path, from a symbolic link, or one that starts with ".." and is relative to the root.
 */
#define BBFS_ESCAPED 1

/* Walks `path` from `base`, or from the root if it starts with a slash. An empty path is `base` itself. */
int bbfs_resolve(struct bbfs *fs, const struct bbfs_caller *caller, uint64_t base, const char *path,
		 enum bbfs_follow follow, struct bbfs_place *place);

/* The path from the root, with a leading slash, of a directory or of one of a file's names. */
int bbfs_path_of(struct bbfs *fs, uint64_t ino, char path[BBFS_PATH_MAX]);

/* The inode after `ino` in a fixed order, from 0 and back to it. It finds files that have no name too. */
uint64_t bbfs_next_inode(const struct bbfs *fs, uint64_t ino);

/* Calls that take an inode number return -ESTALE if it does not exist. */
int bbfs_getattr(struct bbfs *fs, uint64_t ino, struct bbfs_attr *attr);

/* `mask` is of R_OK, W_OK and X_OK. */
int bbfs_access(struct bbfs *fs, const struct bbfs_caller *caller, uint64_t ino, int mask);

/* Makes a file, a directory or, with `link_target`, a symbolic link, by the type in `mode`. */
int bbfs_create(struct bbfs *fs, const struct bbfs_caller *caller, const struct bbfs_place *place,
		uint32_t mode, const char *link_target, uint64_t *ino);

/* O_TMPFILE: makes a file with no name, already held once. bbfs_link() can name it if it is `linkable`. */
int bbfs_create_unnamed(struct bbfs *fs, const struct bbfs_caller *caller, uint64_t directory, uint32_t mode,
			bool linkable, uint64_t *ino);

int bbfs_link(struct bbfs *fs, const struct bbfs_caller *caller, uint64_t ino,
	      const struct bbfs_place *place);

/* unlink, or rmdir if `directory`. */
int bbfs_remove(struct bbfs *fs, const struct bbfs_caller *caller, const struct bbfs_place *place,
		bool directory);

/* `flags` are RENAME_NOREPLACE or RENAME_EXCHANGE. */
int bbfs_rename(struct bbfs *fs, const struct bbfs_caller *caller, const struct bbfs_place *from,
		const struct bbfs_place *to, uint32_t flags);

/* Returns the target's length. It is not NUL-terminated. */
int bbfs_readlink(struct bbfs *fs, uint64_t ino, char target[BBFS_PATH_MAX]);

enum {
	BBFS_SET_MODE = 1 << 0,
	BBFS_SET_UID = 1 << 1,
	BBFS_SET_GID = 1 << 2,
	BBFS_SET_ATIME = 1 << 3,
	BBFS_SET_MTIME = 1 << 4,
	BBFS_SET_ATIME_NOW = 1 << 5,
	BBFS_SET_MTIME_NOW = 1 << 6,
	BBFS_SET_CHOWN = 1 << 7, /* a chown, even one that names neither owner nor group */
};

int bbfs_setattr(struct bbfs *fs, const struct bbfs_caller *caller, uint64_t ino, uint32_t which,
		 const struct bbfs_attr *attr);

/* Returns false to stop before this entry. `cookie` resumes after it. */
typedef bool (*bbfs_entry_fn)(void *argument, const char *name, uint64_t ino, uint32_t mode, uint64_t cookie);

#define BBFS_AFTER_DOTS 2 /* the cookie that resumes a listing after "." and ".." */

/* Lists from `cookie` (0 for the start), "." and ".." first. Cookies only grow, and survive a restart. */
int bbfs_readdir(struct bbfs *fs, uint64_t directory, uint64_t cookie, bbfs_entry_fn each, void *argument);

/* User extended attributes. Get and list return the length, and copy only if `size` is not 0. */
int bbfs_getxattr(struct bbfs *fs, const struct bbfs_caller *caller, uint64_t ino, const char *name,
		  void *value, size_t size);
int bbfs_listxattr(struct bbfs *fs, uint64_t ino, char *names, size_t size);
int bbfs_setxattr(struct bbfs *fs, const struct bbfs_caller *caller, uint64_t ino, const char *name,
		  const void *value, size_t size, int flags);
int bbfs_removexattr(struct bbfs *fs, const struct bbfs_caller *caller, uint64_t ino, const char *name);

/*
 * Private attributes, which any inode may have and no caller can name or list. They go with the inode, and
 * changing one leaves its times alone. A name has at most 200 bytes, and a value BBFS_XATTR_MAX. Get returns
 * the length or -ENODATA, and copies only if `size` is not 0. A NULL `value` removes the attribute, if any.
 */
int bbfs_get_private(struct bbfs *fs, uint64_t ino, const char *name, void *value, size_t size);
int bbfs_set_private(struct bbfs *fs, uint64_t ino, const char *name, const void *value, size_t size);

/* An inode outlives its last name while it is held. */
int bbfs_hold(struct bbfs *fs, uint64_t ino);
void bbfs_release(struct bbfs *fs, uint64_t ino);

/*
 * While a file is pinned, truncating it, or removing, moving or replacing any of its names, gives -EBUSY. So
 * does pinning it again. A pin is not kept on the devices.
 */
int bbfs_pin(struct bbfs *fs, uint64_t ino);
void bbfs_unpin(struct bbfs *fs, uint64_t ino);

/* ---- Quotas ---- */

#define BBFS_QUOTAS_MAX 4096 /* for users, and as many for directories */

/*
 * A write that needs more blocks than its file's owner, or its top-level directory, has left gets -EDQUOT. A
 * limit of 0 clears the quota. These return -E2BIG if there are too many. Giving a directory a quota, or
 * clearing it, visits all that lies under it.
 */
int bbfs_set_user_quota(struct bbfs *fs, uint32_t uid, uint64_t limit_bytes);
int bbfs_set_directory_quota(struct bbfs *fs, const char *name, uint64_t limit_bytes);

struct bbfs_quota {
	const char *directory; /* its name in the root, or NULL for a user */
	uint32_t uid;
	uint64_t used_bytes;
	uint64_t limit_bytes;
};

typedef void (*bbfs_quota_fn)(void *argument, const struct bbfs_quota *quota);

/* Visits the users who have data or a quota, and the directories that have a quota. */
void bbfs_each_quota(struct bbfs *fs, bbfs_quota_fn each, void *argument);

/* The bytes that quotas let a file gain, or UINT64_MAX. */
uint64_t bbfs_quota_room(struct bbfs *fs, uint64_t ino);

/* ---- Data ---- */

/*
 * One operation on a regular file. The caller has checked access, and owns this until `done`. It keeps the
 * inode alive. A change is durable when `done` reports success.
 *
 * `buffer` is device memory that stands for whole blocks of the file: the byte at `offset` is at
 * buffer[offset % BBFS_BLOCK_SIZE]. `crcs` has one CRC32C for each of those blocks. The caller computes and
 * checks them, so that this work can be done on other threads.
 */
struct bbfs_io {
	uint64_t ino;
	uint64_t offset;
	uint64_t length;
	void *buffer;
	uint32_t *crcs;
	uint32_t uid;		   /* a change by anyone but root clears the set-id bits */
	uint32_t fingerprint;	   /* for a write: see bbfs_recall_write() */
	uint64_t request_id;	   /* as in bbfs_caller */
	uint64_t spent_request_id; /* for a write: that of an earlier one which may now be forgotten, or 0 */
	bool buffer_is_lost;	   /* a read sets it if a device that has hung may yet write to `buffer` */
	void *origin;
	void *along_context; /* the caller's own, for the `along` of bbfs_truncate_along() */
	void (*done)(struct bbfs_io *io, int status);
	uint64_t private_[56];
};

/*
 * Shortens `length` at the end of the file, fills the blocks, and sets `crcs` to what they must check
 * against.
 */
void bbfs_read(struct bbfs *fs, struct bbfs_io *io);

/*
 * A zero-copy read: blocks that are read where they lie. No change to their file touches them until it ends.
 */
struct bbfs_zero_copy {
	const char *blocks;
	const struct bbfs_device *device;
	/* The rest is the store's own. */
	uint64_t sequence;
	TAILQ_ENTRY(bbfs_zero_copy) link;
};

/*
 * As bbfs_read(), but at once and into no buffer, if the blocks lie in a row in a device's memory. Otherwise
 * it returns false.
 */
bool bbfs_zero_copy_begin(struct bbfs *fs, struct bbfs_io *io, struct bbfs_zero_copy *zero_copy);
void bbfs_zero_copy_end(struct bbfs *fs, struct bbfs_zero_copy *zero_copy);

/*
 * No block that was freed since the oldest zero-copy read began can be reused. True if writes wait for one.
 */
bool bbfs_zero_copy_stalls_writes(const struct bbfs *fs);

/*
 * All or nothing. `crcs` is given for the blocks that the range covers whole; the rest are completed here.
 */
void bbfs_write(struct bbfs *fs, struct bbfs_io *io);

/*
 * Writes at the end of the file, and sets `offset` to where that was. The data starts at buffer[0], and
 * `buffer` and `crcs` have room for one more block than it fills. `crcs` need not be set.
 */
void bbfs_append(struct bbfs *fs, struct bbfs_io *io);

/* Sets the size to `offset`. `buffer` has room for one block. */
void bbfs_truncate(struct bbfs *fs, struct bbfs_io *io);

/* Raises the size to `offset`, unless the changes that are under way leave it larger. */
void bbfs_extend(struct bbfs *fs, struct bbfs_io *io);

/*
 * Sets aside `length` bytes at the end for an append that takes several writes. Later appends go after them.
 */
int bbfs_reserve_append(struct bbfs *fs, uint64_t ino, uint64_t length, uint64_t request_id,
			uint64_t *offset);

/* SEEK_DATA or SEEK_HOLE from `offset`. */
int bbfs_seek(struct bbfs *fs, uint64_t ino, uint64_t offset, int whence, uint64_t *found);
