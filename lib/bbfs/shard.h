/*
 * What a store offers for being one shard of a cluster: objects that hold other shards' stripes, files whose
 * blocks are elsewhere, walks that stop at the root, and moving a namespace to another store. The rules of
 * bbfs.h hold here too.
 */
#pragma once

#include "bbfs/bbfs.h"

/* ---- Several calls as one change ---- */

/* The most that one call logs, apart from the value of an attribute or the target of a link. */
#define BBFS_CALL_BYTES 1024

/*
 * If this returns 0, the calls up to bbfs_end() never find the log busy or full, and a crash keeps all of
 * them or none. They may log `bytes` (32 KiB at most), of which `growth` stay. Do not poll in between.
 */
int bbfs_begin(struct bbfs *fs, uint64_t bytes, uint64_t growth);
void bbfs_end(struct bbfs *fs);

/* Logs a request id for bbfs_recall(), for a call whose changes were made without it. */
int bbfs_note(struct bbfs *fs, uint64_t request_id, uint64_t result);

/* ---- Names ---- */

/*
 * Sees each name that a walk looks up in the root; `ino` is 0 if it is missing. Returns true to stop there.
 */
typedef bool (*bbfs_gate_fn)(void *argument, const char *name, uint64_t ino, bool last);

/* The gate stopped the walk. `escape` is what remains, from that name on, with a leading slash. */
#define BBFS_STOPPED 2

int bbfs_resolve_gated(struct bbfs *fs, const struct bbfs_caller *caller, uint64_t base, const char *path,
		       enum bbfs_follow follow, bbfs_gate_fn gate, void *argument, struct bbfs_place *place);

/* Where one name in a directory leads, with no check of rights. Returns place->ino. */
uint64_t bbfs_look_up(struct bbfs *fs, uint64_t directory, const char *name, struct bbfs_place *place);

/* What bbfs_rename() would say if the log had room. */
int bbfs_may_rename(struct bbfs *fs, const struct bbfs_caller *caller, const struct bbfs_place *from,
		    const struct bbfs_place *to, uint32_t flags);

/* Makes an empty directory in the root, with the number, mode, owner and times that another store gave it. */
int bbfs_plant(struct bbfs *fs, const char *name, const struct bbfs_attr *attr);

/* `gone` is called just before a file that has private attributes is freed. It may only look. */
void bbfs_watch(struct bbfs *fs, void (*gone)(void *context, uint64_t ino), void *context);

/* ---- Objects: files in a directory that no path reaches, and that count against no quota ---- */

#define BBFS_OBJECT_UID UINT32_MAX /* their owner, whom no user is */
#define BBFS_OBJECTS 2		   /* that directory, which the first object makes */

/* 0 if there is none. */
uint64_t bbfs_find_object(struct bbfs *fs, const char *name);
int bbfs_make_object(struct bbfs *fs, const char *name, uint64_t *ino);
int bbfs_remove_object(struct bbfs *fs, const char *name);

/* ---- Files with blocks elsewhere, which count in allocated_bytes and against quotas ---- */

uint64_t bbfs_blocks_elsewhere(struct bbfs *fs, uint64_t ino);
int bbfs_set_blocks_elsewhere(struct bbfs *fs, uint64_t ino, uint64_t blocks);

/* Notes a write that `uid` made elsewhere, up to `end`: the size, the times and the set-id bits follow. */
int bbfs_wrote_elsewhere(struct bbfs *fs, uint64_t ino, uint64_t end, uint64_t blocks_gained, uint32_t uid);

/* Whether the file's owner, or its top-level directory, has more than its quota. */
bool bbfs_is_over_quota(struct bbfs *fs, uint64_t ino);

/* What a user's files in other stores take of the user's quota. It is not kept on the devices. */
void bbfs_set_user_abroad(struct bbfs *fs, uint32_t uid, uint64_t bytes);

/* How many blocks a finished bbfs_write() added to its file. */
uint64_t bbfs_blocks_gained(const struct bbfs_io *io);

/* No block that the file has here, or that the changes under way may give it, reaches beyond this. */
uint64_t bbfs_data_end(struct bbfs *fs, uint64_t ino);

unsigned bbfs_changes_under_way(struct bbfs *fs, uint64_t ino);
bool bbfs_is_pinned(struct bbfs *fs, uint64_t ino);

/* Frees the file's blocks from `offset` on, which starts one, and keeps its size. -EBUSY while it changes. */
int bbfs_shed(struct bbfs *fs, uint64_t ino, uint64_t offset);

/* What `along` may log. */
#define BBFS_ALONG_BYTES (12 * 1024)

/*
 * As bbfs_truncate(). `along` is called just before the size changes, and its calls are part of that change.
 * If it returns an errno, having changed nothing, the truncation fails with that.
 */
void bbfs_truncate_along(struct bbfs *fs, struct bbfs_io *io, int (*along)(struct bbfs_io *io));

/*
 * The same, but it goes ahead if the block that the new end falls in cannot be read or fails its CRC. That
 * block then fails its CRC until it is overwritten or cut off, whatever the device returns later.
 */
void bbfs_truncate_by_force(struct bbfs *fs, struct bbfs_io *io, int (*along)(struct bbfs_io *io));

/* ---- Moving the namespace: names, inode numbers, attributes and recent request ids, but no data ---- */

#define BBFS_PARCEL_MAX (BBFS_XATTR_MAX + 512)

struct bbfs_export {
	bool with_root; /* the root's own mode, owner, times and extended attributes too */
	bool (*takes)(uint64_t ino, void *argument); /* chooses among the root's entries */
	void *argument;
	uint64_t private_[6]; /* zero at first */
};

/*
 * Fills `buffer`, which is aligned and has room for BBFS_PARCEL_MAX, with the next parcels. Returns their
 * size, and 0 at the end. Nothing may change the namespace from the first call to the last.
 */
size_t bbfs_export(struct bbfs *fs, struct bbfs_export *export, void *buffer, size_t room);

/*
 * Applies parcels from `*done` on, and advances it. Applying one again is harmless. A top-level entry gets
 * the empty private attribute `mark` as it arrives, and if its inode is here already, that one is used. A
 * file with no name stays for the orphans' grace. -EINVAL if a parcel makes no sense here.
 */
int bbfs_import(struct bbfs *fs, const void *parcels, size_t size, size_t *done, const char *mark);

/*
 * Removes all that lies under a directory, and its extended attributes. Returns -EAGAIN also when it has done
 * enough for one call.
 */
int bbfs_clear(struct bbfs *fs, uint64_t directory);
