/* Gets a file or block device for this target alone, and refuses one that holds something else. */
#include "bdev/file/bdev_file.h"

#include <blkid/blkid.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bbfs/disk/format.h"
#include "util/units.h"
#include "util/util.h"

/* The kernel keeps a killed target's hold on its device until its last I/O has ended. */
#define BUSY_TRIES 100
#define BUSY_PAUSE_US 10000

static int
open_locked(const char *path, int flags)
{
	int fd = open(path, O_RDWR | O_CLOEXEC | flags, 0600);
	int rc;

	if (fd < 0) {
		return -errno;
	}
	if (flock(fd, LOCK_EX | LOCK_NB) == 0) {
		return fd;
	}
	rc = errno == EWOULDBLOCK ? -EBUSY : -errno;
	close(fd);
	return rc;
}

static int
sync_parent(const char *path)
{
	char copy[PATH_MAX];
	int fd;
	int rc;

	snprintf(copy, sizeof(copy), "%s", path);
	fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0) {
		/* A directory may be writable without being readable. */
		return errno == EACCES ? 0 : -errno;
	}
	rc = fsync(fd) == 0 ? 0 : -errno;
	close(fd);
	return rc;
}

static int
create_file(const char *path, uint64_t size_bytes, struct bb_error *error)
{
	int fd = open_locked(path, O_CREAT | O_EXCL);
	int rc;

	if (fd < 0) {
		return bb_fail(error, fd,
			       "cannot create %s: %s; name a file in a directory that you can write to", path,
			       strerror(-fd));
	}
	rc = -posix_fallocate(fd, 0, (off_t)size_bytes);
	if (rc == 0) {
		rc = fsync(fd) == 0 ? sync_parent(path) : -errno;
	}
	if (rc == 0) {
		return fd;
	}
	unlink(path);
	close(fd);
	return bb_fail(error, rc, "cannot allocate %s for %s: %s; free some space or give a smaller --size",
		       bb_format_size(size_bytes).text, path, strerror(-rc));
}

/* An image that is mounted through a loop device is neither locked nor busy. */
static bool
backs_loop_device(const struct stat *st)
{
	glob_t loops;
	bool found = false;

	if (glob("/sys/block/loop*/loop/backing_file", GLOB_NOSORT, NULL, &loops) != 0) {
		return false;
	}
	for (size_t i = 0; i < loops.gl_pathc && !found; i++) {
		FILE *file = fopen(loops.gl_pathv[i], "re");
		char path[PATH_MAX];
		struct stat backing;

		if (file == NULL) {
			continue;
		}
		if (fgets(path, sizeof(path), file) != NULL) {
			path[strcspn(path, "\n")] = '\0';
			found = stat(path, &backing) == 0 && backing.st_dev == st->st_dev &&
				backing.st_ino == st->st_ino;
		}
		fclose(file);
	}
	globfree(&loops);
	return found;
}

static int
open_existing(const char *path, const struct stat *st, struct bb_error *error)
{
	/* On a block device, O_EXCL fails if it, or a partition of it, is mounted or otherwise claimed. */
	int flags = S_ISBLK(st->st_mode) ? O_EXCL : 0;
	int fd;

	if (!S_ISREG(st->st_mode) && !S_ISBLK(st->st_mode)) {
		return bb_fail(error, -EINVAL, "%s is not a regular file or a block device; name one that is",
			       path);
	}
	if (backs_loop_device(st)) {
		return bb_fail(error, -EBUSY, "%s is in use by a loop device; unmount and detach that first",
			       path);
	}
	fd = open_locked(path, flags);
	for (int i = 0; fd == -EBUSY && i < BUSY_TRIES; i++) {
		usleep(BUSY_PAUSE_US);
		fd = open_locked(path, flags);
	}
	if (fd == -EBUSY) {
		return bb_fail(
			error, fd,
			"%s is in use: it is %sheld by another target; release it or name another device",
			path, S_ISBLK(st->st_mode) ? "mounted or " : "");
	}
	if (fd < 0) {
		return bb_fail(error, fd, "cannot open %s: %s; the target must be able to read and write it",
			       path, strerror(-fd));
	}
	return fd;
}

static void
look_for_signatures(blkid_probe probe)
{
	blkid_probe_enable_superblocks(probe, 1);
	blkid_probe_set_superblocks_flags(probe, BLKID_SUBLKS_TYPE | BLKID_SUBLKS_MAGIC);
	blkid_probe_enable_partitions(probe, 1);
	blkid_probe_set_partitions_flags(probe, BLKID_PARTS_MAGIC);
}

int
bdev_file_wipe(const char *path, struct bb_error *error)
{
	int fd = open(path, O_RDWR | O_CLOEXEC);
	blkid_probe probe = blkid_new_probe();
	int rc = fd >= 0 && probe != NULL ? blkid_probe_set_device(probe, fd, 0, 0) : -1;

	if (rc == 0) {
		look_for_signatures(probe);
	}
	while (rc == 0) {
		rc = blkid_do_probe(probe) ?: blkid_do_wipe(probe, 0);
	}
	blkid_free_probe(probe);
	if (fd >= 0) {
		close(fd);
	}
	return rc > 0 ? 0 : bb_fail(error, -EIO, "cannot erase the signatures on %s; check the device", path);
}

/* Anything else on such a device is its users' data, which may look like any signature. */
static bool
starts_with_label(int fd)
{
	char magic[sizeof(LABEL_MAGIC)];

	return pread(fd, magic, sizeof(magic), 0) == sizeof(magic) &&
	       memcmp(magic, LABEL_MAGIC, sizeof(magic)) == 0;
}

static int
refuse_signature(const char *path, int fd, struct bb_error *error)
{
	blkid_probe probe = blkid_new_probe();
	const char *kind = "unknown";
	int rc = -1;

	if (probe != NULL && blkid_probe_set_device(probe, fd, 0, 0) == 0) {
		look_for_signatures(probe);
		rc = blkid_do_fullprobe(probe);
	}
	if (rc == 0) {
		if (blkid_probe_lookup_value(probe, "TYPE", &kind, NULL) != 0) {
			blkid_probe_lookup_value(probe, "PTTYPE", &kind, NULL);
		}
		rc = bb_fail(error, -EEXIST, "%s holds data that is not bbfs (%s); pass --format to erase it",
			     path, kind);
	} else if (rc < 0) {
		rc = bb_fail(error, -EIO, "cannot read %s to see what it holds; check the device", path);
	} else {
		rc = 0;
	}
	blkid_free_probe(probe);
	return rc;
}

static int
check_contents(const char *path, int fd, bool erase, struct bb_error *error)
{
	if (lseek(fd, 0, SEEK_END) < (off_t)BDEV_FILE_BLOCK_BYTES) {
		return bb_fail(error, -EINVAL,
			       "%s is too small to be a device; remove it and give --size, or name another",
			       path);
	}
	return erase || starts_with_label(fd) ? 0 : refuse_signature(path, fd, error);
}

int
bdev_file_open(const char *path, uint64_t create_bytes, bool erase, bool *created, struct bb_error *error)
{
	struct stat st;
	int fd;
	int rc = stat(path, &st) == 0 ? 0 : -errno;

	*created = false;
	if (rc == -ENOENT && create_bytes != 0) {
		fd = create_file(path, create_bytes, error);
		*created = fd >= 0;
		return fd;
	}
	if (rc == -ENOENT) {
		return bb_fail(error, rc, "%s does not exist; give --size to create it", path);
	}
	if (rc != 0) {
		return bb_fail(error, rc, "cannot reach %s: %s; check the path", path, strerror(-rc));
	}
	fd = open_existing(path, &st, error);
	if (fd < 0) {
		return fd;
	}
	rc = check_contents(path, fd, erase, error);
	if (rc != 0) {
		close(fd);
		return rc;
	}
	return fd;
}
