/* The calls on a file's data that have no offset to be ordered by. */
#include "forward/calls/walk.h"

/* As much as one write may be. */
#define RESERVE_BYTES_MAX 0x7ffff000

/* One system call, so that it is atomic beside other I/O nodes and direct access. */
static int
append(struct forward_call *call, const struct iovec *parts, int count)
{
	struct descriptor *file = call->bases[0];

	pthread_mutex_lock(&file->position);

	ssize_t size = pwritev2(file->fd, parts, count, -1, RWF_APPEND);
	off_t end = size < 0 ? -1 : lseek(file->fd, 0, size > 0 ? SEEK_CUR : SEEK_END);
	int rc = bb_status(end);

	pthread_mutex_unlock(&file->position);
	call->request->reply.value = rc == 0 ? (uint64_t)(end - size) : 0;
	return rc == 0 && (uint64_t)size < call->wire->size ? -ENOSPC : rc;
}

int
forward_append(struct forward_call *call)
{
	int rc = append(call, &(struct iovec){call->result, call->wire->size}, 1);

	call->request->moved_bytes = rc == 0 ? (uint32_t)call->wire->size : 0;
	return rc;
}

/* No call both extends a file and says from where, except a write. So this appends zeros. */
int
forward_reserve(struct forward_call *call)
{
	struct forward *forward = call->forward;
	struct iovec parts[RESERVE_BYTES_MAX / sizeof(forward->zeros) + 1];
	uint64_t left = call->wire->size;
	int count = 0;

	if (left > RESERVE_BYTES_MAX) {
		return -EINVAL;
	}
	do {
		parts[count] = (struct iovec){forward->zeros, bb_min(left, sizeof(forward->zeros))};
		left -= parts[count++].iov_len;
	} while (left > 0);
	return append(call, parts, count);
}

static int
truncate_named(struct forward_call *call, int fd)
{
	return bb_status(truncate(backing_fd_path(fd).text, (off_t)call->wire->offset));
}

int
forward_truncate(struct forward_call *call)
{
	const struct bb_request *wire = call->wire;

	if (call->request->payload.strings[0][0] != '\0' || !(wire->file.handle & BB_HANDLE_OPEN)) {
		return walk_and(call, truncate_named);
	}
	return wire->file.handle & BB_HANDLE_WRITE
		       ? bb_status(ftruncate(call->bases[0]->fd, (off_t)wire->offset))
		       : -EINVAL;
}

/* The request gives only the end, so, as in the store, the file is extended and no room is reserved. */
int
forward_allocate(struct forward_call *call)
{
	int fd = call->bases[0]->fd;
	off_t size = (off_t)call->wire->offset;
	struct stat st;

	if (size < 0 || fstat(fd, &st) != 0) {
		return size < 0 ? -EINVAL : -errno;
	}
	return size > st.st_size ? bb_status(fallocate(fd, 0, size - 1, 1)) : 0;
}

int
forward_sync(struct forward_call *call)
{
	return bb_status(fsync(call->bases[0]->fd));
}

int
forward_seek(struct forward_call *call)
{
	struct descriptor *file = call->bases[0];
	int whence = (int)call->wire->arg.flags;

	if (whence != SEEK_DATA && whence != SEEK_HOLE) {
		return -EINVAL;
	}
	pthread_mutex_lock(&file->position);

	off_t offset = lseek(file->fd, (off_t)call->wire->offset, whence);
	int rc = bb_status(offset);

	pthread_mutex_unlock(&file->position);
	call->request->reply.value = rc == 0 ? (uint64_t)offset : 0;
	return rc;
}
