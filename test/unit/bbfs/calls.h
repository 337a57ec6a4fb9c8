/* The store's calls by path, each run to its end, on the rig of the current test. */
#pragma once

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "sim/bbfs/rig.h"
#include "unit/unit.h"

#define ASSERT_HAS(text, part) \
	CU_assertImplementation(strstr((text), (part)) != NULL, __LINE__, (text), __FILE__, "", CU_TRUE)

extern struct rig *rig;
extern struct bbfs_caller caller; /* root, at the start of a test */

/* A new rig with blank disks of these sizes in MiB; the second mounts them too. */
#define BLANK(...) start_rig((const uint64_t[]){__VA_ARGS__, 0})
#define MOUNTED(...) (BLANK(__VA_ARGS__), ASSERT_EQ(rig_mount(rig), 0))
void start_rig(const uint64_t *sizes_mib);

void become(uint32_t uid, uint32_t gid);
int sync_store(void);
void crash_and_mount(void);
struct bbfs_info info(void);

/* These do not follow a last symbolic link. The first gives 0, and the second zeros, for what is not there.
 */
uint64_t ino_of(const char *path);
struct bbfs_attr attr_of(const char *path);

int make(const char *path, uint32_t mode);
uint64_t make_file(const char *path);
int make_symlink(const char *path, const char *target);
int make_link(const char *from, const char *to);
int unlink_at(const char *path);
int rmdir_at(const char *path);
int move(const char *from, const char *to, uint32_t flags);
int set(const char *path, uint32_t which, struct bbfs_attr attr);

struct request {
	struct bbfs_io io;
	bool done;
	int status;
	uint32_t crcs[BBFS_IO_MAX / BBFS_BLOCK_SIZE + 1];
	uint8_t buffer[];
};

/* Starts a call with a buffer full of `byte`. await() frees the request and gives its status. */
struct request *begin(void (*call)(struct bbfs *, struct bbfs_io *), uint64_t ino, uint64_t offset,
		      uint64_t length, int byte);
int await(struct request *request);

int fill(uint64_t ino, uint64_t offset, uint64_t length, int byte);
int resize(uint64_t ino, uint64_t size);

/* 1 if the range is there and holds only `byte`, else 0 or an errno; -EBADMSG if it fails its CRCs. */
int holds(uint64_t ino, uint64_t offset, uint64_t length, int byte);

/* Extends a file until not one more block fits, and returns its size. */
uint64_t fill_store(uint64_t ino, int byte);

/* Where a block full of `byte` is on the disk. */
uint64_t find_block(const struct disk *disk, int byte);
