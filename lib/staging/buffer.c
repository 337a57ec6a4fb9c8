/* The burst buffer as a side, through lib/namespace. What it has acknowledged is checked and durable. */
#include <fcntl.h>

#include "staging/mover.h"

static int
side_stat(struct mover *mover, const char *path, bool follow, struct stat *st)
{
	return ns_stat(mover->ns, &(struct ns_at){.path = path, .nofollow = !follow}, st);
}

static int
side_mkdir(struct mover *mover, const char *path, mode_t mode)
{
	return ns_mkdir(mover->ns, NS_ENTRY(path), mode);
}

static int
side_readlink(struct mover *mover, const char *path, char *target, size_t size)
{
	return (int)ns_readlink(mover->ns, NS_ENTRY(path), target, size);
}

static int
side_symlink(struct mover *mover, const char *target, const char *path, const struct timespec times[2])
{
	return ns_symlink(mover->ns, target, NS_ENTRY(path))
		       ?: ns_set_times(mover->ns, NS_ENTRY(path), times);
}

static int
side_link(struct mover *mover, const char *from, const char *to)
{
	return ns_link(mover->ns, NS_ENTRY(from), NS_ENTRY(to));
}

static int
side_rename(struct mover *mover, const char *from, const char *to)
{
	return ns_rename(mover->ns, NS_ENTRY(from), NS_ENTRY(to));
}

static int
side_unlink(struct mover *mover, const char *path)
{
	return ns_unlink(mover->ns, NS_ENTRY(path), NULL);
}

static int
side_open(struct mover *mover, const char *path, int flags, mode_t mode, struct handle *handle,
	  struct stat *st)
{
	int rc = ns_open(mover->ns, NS_PATH(path), flags, mode, &handle->file, st);

	handle->is_open = rc == 0;
	return rc;
}

static int
side_close(struct mover *mover, struct handle *handle)
{
	bool was_open = handle->is_open;

	handle->is_open = false;
	return was_open ? ns_close(mover->ns, &handle->file) : 0;
}

static int
side_fstat(struct mover *mover, const struct handle *handle, struct stat *st)
{
	return ns_stat(mover->ns, NS_FILE(&handle->file), st);
}

static int
side_chmod(struct mover *mover, const struct handle *handle, mode_t mode)
{
	return ns_chmod(mover->ns, NS_FILE(&handle->file), mode);
}

static int
side_utimens(struct mover *mover, const struct handle *handle, const struct timespec times[2])
{
	return ns_set_times(mover->ns, NS_FILE(&handle->file), times);
}

static int
side_truncate(struct mover *mover, const struct handle *handle, uint64_t size)
{
	return ns_truncate(mover->ns, NS_FILE(&handle->file), size);
}

static off_t
side_seek(struct mover *mover, const struct handle *handle, uint64_t offset, int whence)
{
	return ns_seek(mover->ns, &handle->file, offset, whence);
}

static ssize_t
side_list(struct mover *mover, const struct handle *directory, uint64_t cookie, void *buffer, size_t size)
{
	return ns_readdir(mover->ns, &directory->file, &cookie, buffer, size);
}

static int
side_stat_in(struct mover *mover, const struct handle *directory, const char *name, struct stat *st)
{
	return ns_stat(mover->ns, &(struct ns_at){.base = &directory->file, .path = name, .nofollow = true},
		       st);
}

static ssize_t
side_read(struct mover *mover, const struct handle *handle, void *bytes, size_t size, uint64_t offset)
{
	return ns_read(mover->ns, &handle->file, bytes, size, offset);
}

static int
side_write(struct mover *mover, const struct handle *handle, const void *bytes, size_t size, uint64_t offset)
{
	return ns_write(mover->ns, &handle->file, bytes, size, offset);
}

static int
side_sync(struct mover *mover, const struct handle *handle)
{
	(void)mover;
	(void)handle;
	return 0;
}

const struct side buffer_side = {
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
