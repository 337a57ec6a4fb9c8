/* Whether a backing file is still the one that the cache has seen. On any thread. */
#pragma once

#include <sys/stat.h>

#include "bbfs/bbfs.h"
#include "util/util.h"

/* The longest append that is written back while the file keeps its own name. */
#define APPEND_BYTES_MAX (256 * BB_KIB)
#define APPEND_PIECES_MAX (APPEND_BYTES_MAX / BBFS_BLOCK_SIZE + 1)

/* A backing file as it was at one moment. Of a directory, only `ino` counts. */
struct version {
	bool is_known; /* if not, any file passes for it */
	uint64_t ino;  /* 0 if it is not known */
	uint64_t size;
	struct bbfs_time mtime;
	struct bbfs_time ctime; /* 0 if it is not known */
	uint32_t inode_crc;	/* of its mode, owner, group and number of names */
};

/*
 * What a write-back is about to do to a backing file. It is stored first. After a crash, a file that differs
 * from its version by no more than this is the cache's own work, and no conflict.
 */
struct pending_write {
	uint64_t append_bytes;	/* or PENDING_ANYTHING */
	struct bbfs_time mtime; /* that it sets */
	uint8_t crc_count;
	uint32_t crcs[APPEND_PIECES_MAX]; /* of what it appends to each block of the file */
};

#define PENDING_ANYTHING UINT64_MAX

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

/* Sets the checksums, for `append_bytes` that go at `offset`. */
void pending_write_describe(struct pending_write *pending, uint64_t offset, const char *bytes);

/* Whether this write, whole or in part, is all that has been done to the open file. It may block. */
bool pending_write_explains(const struct pending_write *pending, const struct version *version, int fd,
			    const struct stat *st);

/* Whether its file system seems to keep times in whole seconds. */
static inline bool
has_coarse_times(const struct stat *st)
{
	return st->st_mtim.tv_nsec == 0 && st->st_ctim.tv_nsec == 0;
}
