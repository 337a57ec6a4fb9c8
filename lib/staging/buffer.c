/*
 * The burst buffer as a side, through the mover's client. What it has acknowledged is checked and durable.
 */
#include "staging/mover.h"

#define ENTRY(text) (&(const struct bbio_at){.path = (text), .nofollow = true})

static int
side_stat(struct mover *mover, const char *path, bool follow, struct stat *st)
{
	return bbio_stat(mover->client, &(struct bbio_at){.path = path, .nofollow = !follow}, st);
}

static int
side_mkdir(struct mover *mover, const char *path, mode_t mode)
{
	return bbio_mkdir(mover->client, ENTRY(path), mode);
}

static int
side_readlink(struct mover *mover, const char *path, char *target, size_t size)
{
	return (int)bbio_readlink(mover->client, ENTRY(path), target, size);
}

static int
side_symlink(struct mover *mover, const char *target, const char *path, const struct timespec times[2])
{
	return bbio_symlink(mover->client, target, ENTRY(path))
		       ?: bbio_utimens(mover->client, ENTRY(path), times);
}

static int
side_link(struct mover *mover, const char *from, const char *to)
{
	return bbio_link(mover->client, ENTRY(from), ENTRY(to));
}

static int
side_rename(struct mover *mover, const char *from, const char *to)
{
	return bbio_rename(mover->client, ENTRY(from), ENTRY(to), 0);
}

static int
side_unlink(struct mover *mover, const char *path)
{
	return bbio_unlink(mover->client, ENTRY(path));
}

static int
side_open(struct mover *mover, const char *path, int flags, mode_t mode, struct handle *handle,
	  struct stat *st)
{
	const struct bbio_at at = {.path = path, .nofollow = flags & O_NOFOLLOW};
	int rc = bbio_open(mover->client, &at, flags, mode, &handle->file, st);

	handle->is_open = rc == 0;
	return rc;
}

static int
side_close(struct mover *mover, struct handle *handle)
{
	bool was_open = handle->is_open;

	handle->is_open = false;
	return was_open ? bbio_close(mover->client, &handle->file) : 0;
}

static int
side_fstat(struct mover *mover, const struct handle *handle, struct stat *st)
{
	return bbio_stat(mover->client, BBIO_FILE(&handle->file), st);
}

static int
side_chmod(struct mover *mover, const struct handle *handle, mode_t mode)
{
	return bbio_chmod(mover->client, BBIO_FILE(&handle->file), mode);
}

static int
side_utimens(struct mover *mover, const struct handle *handle, const struct timespec times[2])
{
	return bbio_utimens(mover->client, BBIO_FILE(&handle->file), times);
}

static int
side_truncate(struct mover *mover, const struct handle *handle, uint64_t size)
{
	return bbio_truncate(mover->client, BBIO_FILE(&handle->file), (off_t)size);
}

static off_t
side_seek(struct mover *mover, const struct handle *handle, uint64_t offset, int whence)
{
	return bbio_seek(mover->client, &handle->file, (off_t)offset, whence);
}

static ssize_t
side_list(struct mover *mover, const struct handle *directory, uint64_t cookie, void *buffer, size_t size)
{
	return bbio_readdir(mover->client, &directory->file, &cookie, buffer, size);
}

static int
side_stat_in(struct mover *mover, const struct handle *directory, const char *name, struct stat *st)
{
	return bbio_stat(mover->client,
			 &(struct bbio_at){.base = &directory->file, .path = name, .nofollow = true}, st);
}

/* A write that is cut short is tried again, to learn why. */
static ssize_t
move(struct mover *mover, const struct handle *handle, const struct transfer *transfer)
{
	size_t done = 0;

	while (done < transfer->part.iov_len) {
		char *bytes = (char *)transfer->part.iov_base + done;
		size_t size = transfer->part.iov_len - done;
		off_t offset = (off_t)(transfer->io.offset + done);
		ssize_t moved = transfer->io.op == BACKING_READ
					? bbio_pread(mover->client, &handle->file, bytes, size, offset)
					: bbio_pwrite(mover->client, &handle->file, bytes, size, offset);

		if (moved <= 0) {
			return moved < 0 ? moved : (ssize_t)done;
		}
		done += (size_t)moved;
	}
	return (ssize_t)done;
}

static void
side_start(struct mover *mover, const struct handle *handle, struct transfer *transfer)
{
	transfer->result = move(mover, handle, transfer);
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
	.list = side_list,
	.stat_in = side_stat_in,
	.start = side_start,
};
