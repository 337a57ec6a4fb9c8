/* The backing directory as a side. Paths are absolute, and no call follows a link out of it. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "staging/mover.h"

static int
find(const struct mover *mover, const char **path)
{
	*path = backing_below(mover->shared->backing, *path);
	return *path != NULL ? 0 : -BB_STAGE_EOUTSIDE;
}

static int
open_parent(const struct mover *mover, const char *path, const char **name)
{
	*name = "";
	return find(mover, &path) ?: backing_open_parent(mover->shared->backing, path, name);
}

/* Closes a directory from open_parent(), if it is one, and returns `status`. */
static int
done_with(int directory, int status)
{
	if (directory >= 0) {
		close(directory);
	}
	return status;
}

static int
side_close(struct mover *mover, struct handle *handle)
{
	bool was_open = handle->is_open;

	(void)mover;
	handle->is_open = false;
	return was_open ? bb_status(close(handle->fd)) : 0;
}

/* A copy has no ACL, so the mode that it is given must not grant what its source's ACL withholds. */
static int
side_stat_in(struct mover *mover, const struct handle *directory, const char *name, struct stat *st)
{
	int rc = backing_stat(directory->fd, name, st);

	(void)mover;
	if (rc == 0) {
		st->st_mode = backing_plain_mode(directory->fd, name, st->st_mode);
	}
	return rc;
}

static int
side_fstat(struct mover *mover, const struct handle *handle, struct stat *st)
{
	return side_stat_in(mover, handle, "", st);
}

static int
side_open(struct mover *mover, const char *path, int flags, mode_t mode, struct handle *handle,
	  struct stat *st)
{
	handle->fd = find(mover, &path) ?: backing_open(mover->shared->backing, path, flags, mode);
	handle->is_open = handle->fd >= 0;

	int rc = handle->is_open ? side_fstat(mover, handle, st) : handle->fd;

	if (rc != 0) {
		side_close(mover, handle);
	}
	return rc;
}

static int
side_stat(struct mover *mover, const char *path, bool follow, struct stat *st)
{
	struct handle handle;

	return side_open(mover, path, O_PATH | (follow ? 0 : O_NOFOLLOW), 0, &handle, st)
		       ?: side_close(mover, &handle);
}

mode_t
backing_side_withholds(const struct mover *mover, const char *path)
{
	int fd = find(mover, &path) ?: backing_open(mover->shared->backing, path, O_PATH | O_NOFOLLOW, 0);
	struct stat st;
	mode_t withheld = 0;

	if (fd >= 0 && fstat(fd, &st) == 0) {
		withheld = st.st_mode & ~backing_plain_mode(fd, "", st.st_mode);
	}
	return (mode_t)done_with(fd, (int)withheld);
}

static int
side_mkdir(struct mover *mover, const char *path, mode_t mode)
{
	const char *name;
	int parent = open_parent(mover, path, &name);

	if (parent < 0) {
		return parent == -EINVAL ? -EEXIST : parent;
	}
	return done_with(parent, bb_status(mkdirat(parent, name, mode)));
}

static int
side_readlink(struct mover *mover, const char *path, char *target, size_t size)
{
	const char *name;
	int parent = open_parent(mover, path, &name);
	ssize_t length = parent < 0 ? 0 : readlinkat(parent, name, target, size);

	return parent < 0 ? parent : done_with(parent, bb_status(length) ?: (int)length);
}

static int
side_symlink(struct mover *mover, const char *target, const char *path, const struct timespec times[2])
{
	const char *name;
	int parent = open_parent(mover, path, &name);
	int rc = parent < 0 ? parent : bb_status(symlinkat(target, parent, name));

	if (rc == 0) {
		utimensat(parent, name, times, AT_SYMLINK_NOFOLLOW); /* not every file system keeps them */
	}
	return done_with(parent, rc);
}

static int
join(struct mover *mover, const char *from, const char *to, bool moves)
{
	const char *old_name, *new_name = "";
	int old_parent = open_parent(mover, from, &old_name);
	int new_parent = old_parent < 0 ? old_parent : open_parent(mover, to, &new_name);
	int rc = new_parent;

	if (new_parent >= 0) {
		rc = bb_status(moves ? renameat(old_parent, old_name, new_parent, new_name)
				     : linkat(old_parent, old_name, new_parent, new_name, 0));
	}
	return done_with(old_parent, done_with(new_parent, rc));
}

static int
side_link(struct mover *mover, const char *from, const char *to)
{
	return join(mover, from, to, false);
}

static int
side_rename(struct mover *mover, const char *from, const char *to)
{
	return join(mover, from, to, true);
}

static int
side_unlink(struct mover *mover, const char *path)
{
	const char *name;
	int parent = open_parent(mover, path, &name);

	return parent < 0 ? parent : done_with(parent, bb_status(unlinkat(parent, name, 0)));
}

static int
side_chmod(struct mover *mover, const struct handle *handle, mode_t mode)
{
	(void)mover;
	return bb_status(fchmod(handle->fd, mode));
}

static int
side_utimens(struct mover *mover, const struct handle *handle, const struct timespec times[2])
{
	(void)mover;
	return bb_status(futimens(handle->fd, times));
}

static int
side_truncate(struct mover *mover, const struct handle *handle, uint64_t size)
{
	(void)mover;
	return bb_status(ftruncate(handle->fd, (off_t)size));
}

static off_t
side_seek(struct mover *mover, const struct handle *handle, uint64_t offset, int whence)
{
	off_t found = lseek(handle->fd, (off_t)offset, whence);

	(void)mover;
	return found < 0 ? -errno : found;
}

static ssize_t
side_list(struct mover *mover, const struct handle *directory, uint64_t cookie, void *buffer, size_t size)
{
	(void)mover;
	if (lseek(directory->fd, (off_t)cookie, SEEK_SET) == -1) {
		return -errno;
	}
	ssize_t bytes = getdents64(directory->fd, buffer, size);

	return bytes < 0 ? -errno : bytes;
}

static ssize_t
transfer(enum backing_op op, const struct handle *handle, struct iovec bytes, uint64_t offset)
{
	return backing_io_run(&(struct backing_io){
		.op = op, .fd = handle->fd, .parts = &bytes, .part_count = 1, .offset = offset});
}

static ssize_t
side_read(struct mover *mover, const struct handle *handle, void *bytes, size_t size, uint64_t offset)
{
	(void)mover;
	return transfer(BACKING_READ, handle, (struct iovec){bytes, size}, offset);
}

static int
side_write(struct mover *mover, const struct handle *handle, const void *bytes, size_t size, uint64_t offset)
{
	ssize_t written = transfer(BACKING_WRITE, handle, (struct iovec){(void *)bytes, size}, offset);

	(void)mover;
	return written < 0 ? (int)written : 0;
}

static int
side_sync(struct mover *mover, const struct handle *handle)
{
	(void)mover;
	return (int)transfer(BACKING_FSYNC, handle, (struct iovec){0}, 0);
}

const struct side backing_side = {
	.is_backing = true,
	.stat = side_stat,
	.mkdir = side_mkdir,
	.readlink = side_readlink,
	.symlink = side_symlink,
	.link = side_link,
	.rename = side_rename,
	.unlink = side_unlink,
	.open = side_open,
	.close = side_close,
	.fstat = side_fstat,
	.chmod = side_chmod,
	.utimens = side_utimens,
	.truncate = side_truncate,
	.seek = side_seek,
	.read = side_read,
	.write = side_write,
	.sync = side_sync,
	.list = side_list,
	.stat_in = side_stat_in,
};
