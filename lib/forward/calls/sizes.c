/* The calls on a file's data that have no offset to be ordered by. */
#include "forward/calls/walk.h"

/* As much as one write may be. */
#define RESERVE_BYTES_MAX 0x7ffff000

/* One system call, so that it is atomic beside other I/O nodes and direct access. */
static int
append(struct visit *visit, const struct iovec *parts, int count)
{
	struct descriptor *file = visit->bases[0];

	pthread_mutex_lock(&file->position);

	ssize_t size = pwritev2(file->fd, parts, count, -1, RWF_APPEND);
	off_t end = size < 0 ? -1 : lseek(file->fd, 0, size > 0 ? SEEK_CUR : SEEK_END);
	int rc = bb_status(end);

	pthread_mutex_unlock(&file->position);
	visit->request->reply.value = rc == 0 ? (uint64_t)(end - size) : 0;
	return rc ?: (uint64_t)size < visit->wire->size ? -ENOSPC : 0;
}

int
forward_append(struct visit *visit)
{
	int rc = append(visit, &(struct iovec){visit->result, visit->wire->size}, 1);

	visit->request->moved_bytes = rc == 0 ? (uint32_t)visit->wire->size : 0;
	return rc;
}

/* No call both extends a file and says from where, except a write. So this appends zeros. */
int
forward_reserve(struct visit *visit)
{
	static char zeros[2 * BB_MIB];
	struct iovec parts[RESERVE_BYTES_MAX / sizeof(zeros) + 1];
	uint64_t left = visit->wire->size;
	int count = 0;

	if (left > RESERVE_BYTES_MAX) {
		return -EINVAL;
	}
	do {
		parts[count] = (struct iovec){zeros, bb_min(left, sizeof(zeros))};
		left -= parts[count++].iov_len;
	} while (left > 0);
	return append(visit, parts, count);
}

static int
truncate_named(struct visit *visit, int fd)
{
	return bb_status(truncate(fd_path(fd).text, (off_t)visit->wire->offset));
}

int
forward_truncate(struct visit *visit)
{
	const struct bb_request *wire = visit->wire;

	if (visit->request->payload.strings[0][0] != '\0' || !(wire->file.handle & BB_HANDLE_OPEN)) {
		return walk_and(visit, truncate_named);
	}
	return wire->file.handle & BB_HANDLE_WRITE
		       ? bb_status(ftruncate(visit->bases[0]->fd, (off_t)wire->offset))
		       : -EINVAL;
}

/* The request gives only the end, so, as in the store, the file is extended and no room is reserved. */
int
forward_allocate(struct visit *visit)
{
	int fd = visit->bases[0]->fd;
	off_t size = (off_t)visit->wire->offset;
	struct stat st;

	if (size < 0 || fstat(fd, &st) != 0) {
		return size < 0 ? -EINVAL : -errno;
	}
	return size > st.st_size ? bb_status(fallocate(fd, 0, size - 1, 1)) : 0;
}

int
forward_sync(struct visit *visit)
{
	return bb_status(fsync(visit->bases[0]->fd));
}

int
forward_seek(struct visit *visit)
{
	struct descriptor *file = visit->bases[0];
	int whence = (int)visit->wire->arg.flags;

	if (whence != SEEK_DATA && whence != SEEK_HOLE) {
		return -EINVAL;
	}
	pthread_mutex_lock(&file->position);

	off_t offset = lseek(file->fd, (off_t)visit->wire->offset, whence);
	int rc = bb_status(offset);

	pthread_mutex_unlock(&file->position);
	visit->request->reply.value = rc == 0 ? (uint64_t)offset : 0;
	return rc;
}
