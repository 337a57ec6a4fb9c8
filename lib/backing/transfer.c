/* One transfer, which may take several system calls, and the ring of a thread that may block. */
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
	unsigned in_kernel;
	struct backing_job *left_over; /* those that the kernel did not take, to be run by plain calls */
};

struct backing_ring *
backing_ring_create(void)
{
	struct backing_ring *ring = calloc(1, sizeof(*ring));

	if (ring != NULL) {
		ring->has_uring = io_uring_queue_init(RING_DEPTH, &ring->uring, 0) == 0;
	}
	return ring;
}

void
backing_ring_destroy(struct backing_ring *ring)
{
	if (ring != NULL && ring->has_uring) {
		io_uring_queue_exit(&ring->uring);
	}
	free(ring);
}

static void
go_on(struct backing_ring *ring, struct backing_io *io)
{
	struct io_uring_sqe *sqe =
		ring->has_uring && ring->in_kernel < RING_DEPTH ? io_uring_get_sqe(&ring->uring) : NULL;

	if (sqe == NULL) {
		io->job.next = ring->left_over;
		ring->left_over = &io->job;
		return;
	}
	backing_io_prepare(io, sqe);
	ring->in_kernel++;
	io_uring_submit(&ring->uring);
}

void
backing_ring_start(struct backing_ring *ring, struct backing_io *io)
{
	io->moved_bytes = 0;
	go_on(ring, io);
}

bool
backing_ring_wait(struct backing_ring *ring)
{
	while (ring->left_over == NULL && ring->in_kernel > 0) {
		struct io_uring_cqe *cqe;

		if (io_uring_peek_cqe(&ring->uring, &cqe) != 0) {
			io_uring_submit_and_wait(&ring->uring, 1);
			continue;
		}
		struct backing_io *io = io_uring_cqe_get_data(cqe);
		ssize_t result = cqe->res;

		io_uring_cqe_seen(&ring->uring, cqe);
		ring->in_kernel--;
		if (backing_io_needs_plain_call(io, result)) {
			io->done(io, backing_io_run(io));
			return true;
		}
		if (backing_io_advance(io, &result)) {
			io->done(io, result);
			return true;
		}
		go_on(ring, io);
	}
	if (ring->left_over == NULL) {
		return false;
	}
	struct backing_io *io = BB_CONTAINER_OF(ring->left_over, struct backing_io, job);

	ring->left_over = io->job.next;
	io->done(io, backing_io_run(io));
	return true;
}
