/* One transfer, which may take several system calls, and the syncs of several files. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "backing/internal.h"
#include "util/util.h"

#define RING_DEPTH 64

void
backing_io_prepare(struct backing_io *io, struct io_uring_sqe *sqe)
{
	if (io->op == BACKING_READ) {
		io_uring_prep_readv(sqe, io->fd, io->parts, io->part_count, io->offset + io->moved_bytes);
	} else if (io->op == BACKING_WRITE) {
		io_uring_prep_writev(sqe, io->fd, io->parts, io->part_count, io->offset + io->moved_bytes);
	} else {
		io_uring_prep_fsync(sqe, io->fd, io->op == BACKING_FDATASYNC ? IORING_FSYNC_DATASYNC : 0);
	}
	io_uring_sqe_set_data(sqe, io);
}

bool
backing_io_advance(struct backing_io *io, ssize_t *result)
{
	if (*result == -EINTR) {
		return false;
	}
	if (*result < 0 || (io->op != BACKING_READ && io->op != BACKING_WRITE)) {
		return true;
	}
	size_t left = (size_t)*result;
	bool stuck = left == 0;

	io->moved_bytes += left;
	while (io->part_count > 0 && left >= io->parts->iov_len) {
		left -= io->parts->iov_len;
		io->parts++;
		io->part_count--;
	}
	if (io->part_count > 0) {
		io->parts->iov_base = (char *)io->parts->iov_base + left;
		io->parts->iov_len -= left;
	}
	*result = stuck && io->part_count > 0 && io->op == BACKING_WRITE ? -EIO : (ssize_t)io->moved_bytes;
	return stuck || io->part_count == 0;
}

static ssize_t
call_once(const struct backing_io *io)
{
	off_t offset = (off_t)(io->offset + io->moved_bytes);

	switch (io->op) {
	case BACKING_READ:
		return preadv(io->fd, io->parts, (int)io->part_count, offset);
	case BACKING_WRITE:
		return pwritev(io->fd, io->parts, (int)io->part_count, offset);
	case BACKING_FSYNC:
		return fsync(io->fd);
	default:
		return fdatasync(io->fd);
	}
}

ssize_t
backing_io_run(struct backing_io *io)
{
	ssize_t result;

	do {
		result = call_once(io);
		result = result < 0 ? -errno : result;
	} while (!backing_io_advance(io, &result));
	return result;
}

struct backing_ring {
	struct io_uring uring;
	bool has_uring;
};

void
backing_ring_destroy(struct backing_ring *ring)
{
	if (ring != NULL && ring->has_uring) {
		io_uring_queue_exit(&ring->uring);
	}
	free(ring);
}

/* Returns how many of the first files it has synced. */
static unsigned
sync_in_ring(struct io_uring *uring, const int *fds, int *statuses, unsigned count)
{
	unsigned started = 0;

	for (struct io_uring_sqe *sqe; started < count && (sqe = io_uring_get_sqe(uring)) != NULL;
	     started++) {
		io_uring_prep_fsync(sqe, fds[started], 0);
		io_uring_sqe_set_data64(sqe, started);
	}
	for (unsigned left = started; left > 0;) {
		struct io_uring_cqe *cqe;

		if (io_uring_peek_cqe(uring, &cqe) != 0) {
			io_uring_submit_and_wait(uring, left);
			continue;
		}
		statuses[io_uring_cqe_get_data64(cqe)] = cqe->res;
		io_uring_cqe_seen(uring, cqe);
		left--;
	}
	return started;
}

void
backing_sync_files(struct backing_ring **ring, const int *fds, int *statuses, unsigned count)
{
	unsigned synced = 0;

	if (count > 1 && *ring == NULL && (*ring = malloc(sizeof(**ring))) != NULL) {
		(*ring)->has_uring = io_uring_queue_init(RING_DEPTH, &(*ring)->uring, 0) == 0;
	}
	while (count - synced > 1 && *ring != NULL && (*ring)->has_uring) {
		synced += sync_in_ring(&(*ring)->uring, fds + synced, statuses + synced, count - synced);
	}
	for (unsigned i = 0; i < count; i++) {
		if (i >= synced || statuses[i] == -EINTR) {
			statuses[i] =
				(int)backing_io_run(&(struct backing_io){.op = BACKING_FSYNC, .fd = fds[i]});
		}
	}
}
