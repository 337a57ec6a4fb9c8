#include "staging/side.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "proto/stage.h"
#include "util/util.h"

/* ---- By path ---- */

static int
open_backing(const struct side *side, const char *path, int flags, mode_t mode)
{
	path = backing_below(side->backing, path);
	return path != NULL ? backing_open(side->backing, path, flags, mode) : -BB_STAGE_EOUTSIDE;
}

static int
open_parent(const struct side *side, const char *path, const char **name)
{
	*name = "";
	path = backing_below(side->backing, path);
	return path != NULL ? backing_open_parent(side->backing, path, name) : -BB_STAGE_EOUTSIDE;
}

/* Closes `fd` unless it is a failure, and returns `status`. */
static int
done_with(int fd, int status)
{
	if (fd >= 0) {
		close(fd);
	}
	return status;
}

int
side_open(const struct side *side, const char *path, int flags, mode_t mode, struct handle *handle,
	  struct stat *st)
{
	int rc;

	handle->side = side;
	if (!side->is_backing) {
		rc = ns_open(side->ns, NS_PATH(path), flags, mode, &handle->file, st);
	} else if ((rc = handle->fd = open_backing(side, path, flags, mode)) >= 0 &&
		   (rc = handle_stat(handle, "", st)) != 0) {
		close(handle->fd);
	}
	handle->side = rc == 0 ? side : NULL;
	return rc;
}

int
side_stat(const struct side *side, const char *path, bool follow, struct stat *st)
{
	struct handle handle;

	if (!side->is_backing) {
		return ns_stat(side->ns, &(struct ns_at){.path = path, .nofollow = !follow}, st);
	}
	return side_open(side, path, O_PATH | (follow ? 0 : O_NOFOLLOW), 0, &handle, st)
		       ?: handle_close(&handle);
}

mode_t
side_withheld_bits(const struct side *side, const char *path)
{
	int fd = side->is_backing ? open_backing(side, path, O_PATH | O_NOFOLLOW, 0) : -1;
	struct stat st;
	mode_t withheld = 0;

	if (fd >= 0 && fstat(fd, &st) == 0) {
		withheld = st.st_mode & ~backing_plain_mode(fd, "", st.st_mode);
	}
	return (mode_t)done_with(fd, (int)withheld);
}

int
side_mkdir(const struct side *side, const char *path, mode_t mode)
{
	if (!side->is_backing) {
		return ns_mkdir(side->ns, NS_ENTRY(path), mode);
	}
	const char *name;
	int parent = open_parent(side, path, &name);

	/* EINVAL: it is the backing directory itself. */
	if (parent < 0) {
		return parent == -EINVAL ? -EEXIST : parent;
	}
	return done_with(parent, bb_status(mkdirat(parent, name, mode)));
}

int
side_readlink(const struct side *side, const char *path, char *target, size_t size)
{
	if (!side->is_backing) {
		return (int)ns_readlink(side->ns, NS_ENTRY(path), target, size);
	}
	const char *name;
	int parent = open_parent(side, path, &name);
	ssize_t length = parent < 0 ? 0 : readlinkat(parent, name, target, size);

	return parent < 0 ? parent : done_with(parent, bb_status(length) ?: (int)length);
}

int
side_symlink(const struct side *side, const char *target, const char *path, const struct timespec times[2])
{
	if (!side->is_backing) {
		return ns_symlink(side->ns, target, NS_ENTRY(path))
			       ?: ns_set_times(side->ns, NS_ENTRY(path), times);
	}
	const char *name;
	int parent = open_parent(side, path, &name);
	int rc = parent < 0 ? parent : bb_status(symlinkat(target, parent, name));

	if (rc == 0) {
		utimensat(parent, name, times, AT_SYMLINK_NOFOLLOW); /* not every file system keeps them */
	}
	return done_with(parent, rc);
}

static int
link_or_rename(const struct side *side, enum bb_op op, const char *from, const char *to)
{
	if (!side->is_backing) {
		return ns_link_or_rename(side->ns, op, NS_ENTRY(from), NS_ENTRY(to));
	}
	const char *old_name, *new_name = "";
	int old_parent = open_parent(side, from, &old_name);
	int new_parent = old_parent < 0 ? old_parent : open_parent(side, to, &new_name);
	int rc = new_parent;

	if (new_parent >= 0) {
		rc = bb_status(op == BB_OP_RENAME ? renameat(old_parent, old_name, new_parent, new_name)
						  : linkat(old_parent, old_name, new_parent, new_name, 0));
	}
	return done_with(old_parent, done_with(new_parent, rc));
}

int
side_link(const struct side *side, const char *from, const char *to)
{
	return link_or_rename(side, BB_OP_LINK, from, to);
}

int
side_rename(const struct side *side, const char *from, const char *to)
{
	return link_or_rename(side, BB_OP_RENAME, from, to);
}

int
side_unlink(const struct side *side, const char *path)
{
	if (!side->is_backing) {
		return ns_unlink(side->ns, NS_ENTRY(path), NULL);
	}
	const char *name;
	int parent = open_parent(side, path, &name);

	return parent < 0 ? parent : done_with(parent, bb_status(unlinkat(parent, name, 0)));
}

/* ---- By handle ---- */

int
handle_close(struct handle *handle)
{
	const struct side *side = handle->side;

	if (side == NULL) {
		return 0;
	}
	handle->side = NULL;
	return side->is_backing ? bb_status(close(handle->fd)) : ns_close(side->ns, &handle->file);
}

/* A copy has no ACL, so the mode that it is given must not grant what its source's ACL withholds. */
int
handle_stat(const struct handle *handle, const char *name, struct stat *st)
{
	if (!handle->side->is_backing) {
		return ns_stat(handle->side->ns, &(struct ns_at){&handle->file, name, .nofollow = true}, st);
	}
	int rc = backing_stat(handle->fd, name, st);

	if (rc == 0) {
		st->st_mode = backing_plain_mode(handle->fd, name, st->st_mode);
	}
	return rc;
}

int
handle_chmod(const struct handle *handle, mode_t mode)
{
	return handle->side->is_backing ? bb_status(fchmod(handle->fd, mode))
					: ns_chmod(handle->side->ns, NS_FILE(&handle->file), mode);
}

int
handle_set_times(const struct handle *handle, const struct timespec times[2])
{
	return handle->side->is_backing ? bb_status(futimens(handle->fd, times))
					: ns_set_times(handle->side->ns, NS_FILE(&handle->file), times);
}

int
handle_truncate(const struct handle *handle, uint64_t size)
{
	return handle->side->is_backing ? bb_status(ftruncate(handle->fd, (off_t)size))
					: ns_truncate(handle->side->ns, NS_FILE(&handle->file), size);
}

off_t
handle_seek(const struct handle *handle, uint64_t offset, int whence)
{
	if (!handle->side->is_backing) {
		return ns_seek(handle->side->ns, &handle->file, offset, whence);
	}
	off_t found = lseek(handle->fd, (off_t)offset, whence);

	return found < 0 ? -errno : found;
}

ssize_t
handle_list(const struct handle *directory, uint64_t cookie, void *buffer, size_t size)
{
	if (!directory->side->is_backing) {
		return ns_readdir(directory->side->ns, &directory->file, &cookie, buffer, size);
	}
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

ssize_t
handle_read(const struct handle *handle, void *bytes, size_t size, uint64_t offset)
{
	return handle->side->is_backing ? transfer(BACKING_READ, handle, (struct iovec){bytes, size}, offset)
					: ns_read(handle->side->ns, &handle->file, bytes, size, offset);
}

int
handle_write(const struct handle *handle, const void *bytes, size_t size, uint64_t offset)
{
	if (!handle->side->is_backing) {
		return ns_write(handle->side->ns, &handle->file, bytes, size, offset);
	}
	ssize_t written = transfer(BACKING_WRITE, handle, (struct iovec){(void *)bytes, size}, offset);

	return written < 0 ? (int)written : 0;
}

int
handle_sync(const struct handle *handle)
{
	return handle->side->is_backing ? (int)transfer(BACKING_FSYNC, handle, (struct iovec){0}, 0) : 0;
}
