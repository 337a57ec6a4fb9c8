/*
 * What a store offers for mirroring another file system: files that have a size before they have data, blocks
 * that come and go with no change to the file, and directories that must be filled before they are used. The
 * rules of bbfs.h hold here too.
 */
#pragma once

#include "bbfs/shard.h"

/* The private attribute that marks the top of a mirror. Its value is the marker's own. */
#define BBFS_MIRROR_ATTRIBUTE "cache"

/* bbfs_evict() works in such units. */
#define BBFS_EVICT_UNIT (128 * 1024)

/*
 * Sets the permissions, owner, group and times, with no check of rights. A file's size grows to attr->size.
 */
int bbfs_mirror_attr(struct bbfs *fs, uint64_t ino, const struct bbfs_attr *attr);

/* As bbfs_write() within the file's size, but it leaves the times and the mode alone. */
void bbfs_fill(struct bbfs *fs, struct bbfs_io *io);

/* Makes a hole of whole units, at most BBFS_IO_MAX, that no change is under way in. The times stay. */
int bbfs_evict(struct bbfs *fs, uint64_t ino, uint64_t offset, uint64_t length);

/* How far the data, or the hole, at `offset` goes, up to `end`. It takes time in proportion to that. */
uint64_t bbfs_run_end(struct bbfs *fs, uint64_t ino, uint64_t offset, uint64_t end, bool *is_data);

bool bbfs_has_entries(struct bbfs *fs, uint64_t directory);

/* The directory that holds one of an inode's names, and that name; or 0. */
uint64_t bbfs_name_of(struct bbfs *fs, uint64_t ino, char name[BBFS_NAME_MAX + 1]);

/*
 * These two are not kept on the devices. A walk that looks up a name in a barred directory gives -EREMOTE,
 * with that directory in `parent`. An anchored one never counts as empty.
 */
void bbfs_bar(struct bbfs *fs, uint64_t directory, bool barred);
void bbfs_anchor(struct bbfs *fs, uint64_t directory, bool anchored);
