/*
 * Each channel has a ring. A request only fills a submission entry; the channel's poller sends all that have
 * gathered in one system call, and reads completions from shared memory.
 */
#include "bdev/file/bdev_file.h"

#include <liburing.h>
#include <stdatomic.h>

#include "spdk/bdev_module.h"
#include "spdk/log.h"
#include "spdk/thread.h"
#include "spdk/util.h"

#define RING_DEPTH 512
#define REAP_BATCH 64

struct file_disk {
	struct spdk_bdev bdev;
	int fd;
	bool direct;
	bool block_device;
	bool zeroes_ranges;
	atomic_uint busy_channels; /* a reset ends when there are none */
};

struct file_channel {
	struct file_disk *disk;
	struct io_uring ring;
	struct spdk_poller *poller;
	unsigned in_flight; /* at most RING_DEPTH, so a submission entry is always to be had */
	struct spdk_bdev_io *reset;
};

struct file_io {
	uint64_t done_bytes;
};

static int
module_init(void)
{
	return 0;
}

static int
context_size(void)
{
	return sizeof(struct file_io);
}

static struct spdk_bdev_module file_module = {
	.name = "bb_file",
	.module_init = module_init,
	.get_ctx_size = context_size,
};

SPDK_BDEV_MODULE_REGISTER(bb_file, &file_module)

static struct file_io *
context_of(struct spdk_bdev_io *io)
{
	return (struct file_io *)io->driver_ctx;
}

static uint64_t
size_of(const struct spdk_bdev_io *io)
{
	return io->u.bdev.num_blocks * BDEV_FILE_BLOCK_BYTES;
}

static uint64_t
offset_of(const struct spdk_bdev_io *io)
{
	return io->u.bdev.offset_blocks * BDEV_FILE_BLOCK_BYTES;
}

static bool
moves_data(const struct spdk_bdev_io *io)
{
	return io->type == SPDK_BDEV_IO_TYPE_READ || io->type == SPDK_BDEV_IO_TYPE_WRITE;
}

/* The vectors' total may exceed the request, and after a short transfer the rest starts inside one. */
static void
prepare_transfer(struct io_uring_sqe *sqe, int fd, struct spdk_bdev_io *io)
{
	bool reading = io->type == SPDK_BDEV_IO_TYPE_READ;
	uint64_t skip = context_of(io)->done_bytes;
	uint64_t offset = offset_of(io) + skip;
	uint64_t left = size_of(io) - skip;
	const struct iovec *iov = io->u.bdev.iovs;
	const struct iovec *end = iov + io->u.bdev.iovcnt;
	unsigned whole = 0;

	for (; skip >= iov->iov_len; iov++) {
		skip -= iov->iov_len;
	}
	for (uint64_t sum = 0; skip == 0 && iov + whole < end && whole < IOV_MAX; whole++) {
		sum += iov[whole].iov_len;
		if (sum > left) {
			break;
		}
	}
	if (whole > 1) {
		io_uring_prep_rw(reading ? IORING_OP_READV : IORING_OP_WRITEV, sqe, fd, iov, whole, offset);
	} else {
		io_uring_prep_rw(reading ? IORING_OP_READ : IORING_OP_WRITE, sqe, fd,
				 (char *)iov->iov_base + skip,
				 spdk_min(spdk_min(iov->iov_len - skip, left), 1U << 30), offset);
	}
}

static void
prepare(struct file_channel *channel, struct spdk_bdev_io *io)
{
	const struct file_disk *disk = channel->disk;
	struct io_uring_sqe *sqe = io_uring_get_sqe(&channel->ring);

	if (moves_data(io)) {
		prepare_transfer(sqe, disk->fd, io);
	} else if (io->type == SPDK_BDEV_IO_TYPE_FLUSH) {
		io_uring_prep_fsync(sqe, disk->fd, IORING_FSYNC_DATASYNC);
	} else {
		/* A file keeps its blocks even when they are unmapped, so that no later write lacks space. */
		bool discard = io->type == SPDK_BDEV_IO_TYPE_UNMAP && disk->block_device;
		int mode = FALLOC_FL_KEEP_SIZE | (discard ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE);

		/* liburing 2.3's own helper cuts the length to 32 bits. */
		io_uring_prep_rw(IORING_OP_FALLOCATE, sqe, disk->fd, NULL, mode, offset_of(io));
		sqe->addr = size_of(io);
	}
	io_uring_sqe_set_data(sqe, io);
}

static void
start(struct file_channel *channel, struct spdk_bdev_io *io)
{
	if (channel->in_flight == RING_DEPTH) {
		spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_NOMEM);
		return;
	}
	if (channel->in_flight++ == 0) {
		atomic_fetch_add(&channel->disk->busy_channels, 1);
	}
	context_of(io)->done_bytes = 0;
	prepare(channel, io);
}

static void
finish(struct file_channel *channel, struct spdk_bdev_io *io, int rc)
{
	if (--channel->in_flight == 0) {
		atomic_fetch_sub(&channel->disk->busy_channels, 1);
	}
	if (rc == 0) {
		spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_SUCCESS);
	} else {
		spdk_bdev_io_complete_aio_status(io, rc);
	}
}

static void
advance(struct file_channel *channel, struct spdk_bdev_io *io, int result)
{
	if (result == -EAGAIN || result == -EINTR) {
		prepare(channel, io);
	} else if (result == -EOPNOTSUPP && io->type == SPDK_BDEV_IO_TYPE_UNMAP) {
		finish(channel, io, 0); /* It is only advice. */
	} else if (result < 0 || !moves_data(io)) {
		finish(channel, io, result);
	} else if (result == 0) {
		finish(channel, io, -EIO); /* The file has been cut short behind our back. */
	} else {
		context_of(io)->done_bytes += (unsigned)result;
		if (context_of(io)->done_bytes < size_of(io)) {
			prepare(channel, io);
		} else {
			finish(channel, io, 0);
		}
	}
}

static unsigned
reap(struct file_channel *channel)
{
	unsigned count = spdk_min(io_uring_cq_ready(&channel->ring), REAP_BATCH);
	struct io_uring_cqe *cqe;

	for (unsigned i = 0; i < count && io_uring_peek_cqe(&channel->ring, &cqe) == 0; i++) {
		struct spdk_bdev_io *io = io_uring_cqe_get_data(cqe);
		int result = cqe->res;

		io_uring_cqe_seen(&channel->ring, cqe);
		advance(channel, io, result);
	}
	return count;
}

static int
poll_channel(void *context)
{
	struct file_channel *channel = context;
	unsigned work = reap(channel);

	/* Entries that the kernel does not take now stay in the ring, and go with the next poll. */
	if (io_uring_sq_ready(&channel->ring) > 0) {
		io_uring_submit(&channel->ring);
		work++;
	}
	if (channel->reset != NULL && atomic_load(&channel->disk->busy_channels) == 0) {
		struct spdk_bdev_io *reset = channel->reset;

		channel->reset = NULL;
		spdk_bdev_io_complete(reset, SPDK_BDEV_IO_STATUS_SUCCESS);
		work++;
	}
	return work > 0 ? SPDK_POLLER_BUSY : SPDK_POLLER_IDLE;
}

static void
buffer_ready(struct spdk_io_channel *ch, struct spdk_bdev_io *io, bool success)
{
	if (success) {
		start(spdk_io_channel_get_ctx(ch), io);
	} else {
		spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_FAILED);
	}
}

static bool
type_supported(void *context, enum spdk_bdev_io_type type)
{
	const struct file_disk *disk = context;

	switch (type) {
	case SPDK_BDEV_IO_TYPE_READ:
	case SPDK_BDEV_IO_TYPE_WRITE:
	case SPDK_BDEV_IO_TYPE_FLUSH:
	case SPDK_BDEV_IO_TYPE_RESET:
		return true;
	case SPDK_BDEV_IO_TYPE_UNMAP:
	case SPDK_BDEV_IO_TYPE_WRITE_ZEROES:
		return disk->zeroes_ranges;
	default:
		return false;
	}
}

static void
submit_request(struct spdk_io_channel *ch, struct spdk_bdev_io *io)
{
	struct file_channel *channel = spdk_io_channel_get_ctx(ch);

	if (!type_supported(channel->disk, io->type)) {
		spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_FAILED);
	} else if (io->type == SPDK_BDEV_IO_TYPE_RESET) {
		channel->reset = io; /* The bdev layer sends one at a time, and nothing else meanwhile. */
	} else if (io->type != SPDK_BDEV_IO_TYPE_FLUSH && size_of(io) == 0) {
		spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_SUCCESS);
	} else if (moves_data(io)) {
		/* This also swaps a buffer that O_DIRECT would refuse for an aligned one. */
		spdk_bdev_io_get_buf(io, buffer_ready, size_of(io));
	} else {
		start(channel, io);
	}
}

static int
create_channel(void *device, void *context)
{
	struct file_channel *channel = context;
	int rc = io_uring_queue_init(RING_DEPTH, &channel->ring, 0);

	channel->disk = device;
	if (rc != 0) {
		SPDK_ERRLOG("%s: cannot make an io_uring: %s\n", channel->disk->bdev.name, strerror(-rc));
		return rc;
	}
	channel->poller = spdk_poller_register_named(poll_channel, channel, 0, "bdev_file");
	if (channel->poller == NULL) {
		io_uring_queue_exit(&channel->ring);
		return -ENOMEM;
	}
	return 0;
}

static void
destroy_channel(void *device, void *context)
{
	struct file_channel *channel = context;

	(void)device;
	spdk_poller_unregister(&channel->poller);
	io_uring_queue_exit(&channel->ring);
}

static struct spdk_io_channel *
get_channel(void *context)
{
	return spdk_get_io_channel(context);
}

static int
dump_info(void *context, struct spdk_json_write_ctx *w)
{
	const struct file_disk *disk = context;

	spdk_json_write_named_object_begin(w, "bb_file");
	spdk_json_write_named_bool(w, "direct", disk->direct);
	spdk_json_write_named_bool(w, "block_device", disk->block_device);
	return spdk_json_write_object_end(w);
}

static void
free_disk(void *device)
{
	struct file_disk *disk = device;

	free(disk->bdev.name);
	free(disk);
}

static void
channels_gone(void *device)
{
	struct file_disk *disk = device;

	close(disk->fd);
	spdk_bdev_destruct_done(&disk->bdev, 0);
	free_disk(disk);
}

static void
unregister_device(void *context)
{
	spdk_io_device_unregister(context, channels_gone);
}

static int
destruct(void *context)
{
	/* By a message, since the bdev layer still uses the bdev when this returns. */
	spdk_thread_send_msg(spdk_thread_get_app_thread(), unregister_device, context);
	return 1;
}

static const struct spdk_bdev_fn_table file_functions = {
	.destruct = destruct,
	.submit_request = submit_request,
	.io_type_supported = type_supported,
	.get_io_channel = get_channel,
	.dump_info_json = dump_info,
};

static int
check_io_uring(const char *name, struct bb_error *error)
{
	struct io_uring ring;
	int rc = io_uring_queue_init(RING_DEPTH, &ring, 0);

	if (rc == 0) {
		/* This came with Linux 5.6, as did the newest of the operations used here. */
		rc = (ring.features & IORING_FEAT_RW_CUR_POS) != 0 ? 0 : -ENOSYS;
		io_uring_queue_exit(&ring);
	}
	if (rc != 0) {
		return bb_fail(error, rc,
			       "%s needs io_uring, which is not available (%s); use Linux 5.6 or later, and "
			       "allow it in "
			       "kernel.io_uring_disabled and in any seccomp profile",
			       name, strerror(-rc));
	}
	return 0;
}

static void
learn_abilities(struct file_disk *disk, off_t size_bytes)
{
	struct stat st;

	disk->block_device = fstat(disk->fd, &st) == 0 && S_ISBLK(st.st_mode);
	disk->direct = fcntl(disk->fd, F_SETFL, fcntl(disk->fd, F_GETFL) | O_DIRECT) == 0;
	/* A file is tried past its end, where there is nothing to lose. */
	disk->zeroes_ranges =
		disk->block_device ||
		fallocate(disk->fd, FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE, size_bytes, 1) == 0;
}

int
bdev_file_create(const char *name, int fd, struct bb_error *error)
{
	off_t size_bytes = lseek(fd, 0, SEEK_END);
	struct file_disk *disk;
	int rc = check_io_uring(name, error);

	if (rc != 0) {
		return rc;
	}
	if (size_bytes < (off_t)BDEV_FILE_BLOCK_BYTES) {
		return bb_fail(error, -EINVAL, "%s is too small to be a device; give a larger one", name);
	}
	disk = calloc(1, sizeof(*disk));
	if (disk == NULL) {
		return bb_fail(error, -ENOMEM, "no memory for the device %s", name);
	}
	disk->fd = fd;
	learn_abilities(disk, size_bytes);
	disk->bdev.name = strdup(name);
	disk->bdev.product_name = "bbtarget file";
	disk->bdev.ctxt = disk;
	disk->bdev.module = &file_module;
	disk->bdev.fn_table = &file_functions;
	disk->bdev.write_cache = 1;
	disk->bdev.blocklen = BDEV_FILE_BLOCK_BYTES;
	disk->bdev.blockcnt = (uint64_t)size_bytes / BDEV_FILE_BLOCK_BYTES;
	disk->bdev.required_alignment = disk->direct ? spdk_u32log2(BDEV_FILE_BLOCK_BYTES) : 0;

	spdk_io_device_register(disk, create_channel, destroy_channel, sizeof(struct file_channel), name);
	rc = disk->bdev.name == NULL ? -ENOMEM : spdk_bdev_register(&disk->bdev);
	if (rc != 0) {
		spdk_io_device_unregister(disk, free_disk);
		return bb_fail(error, rc, "cannot register the bdev %s: %s", name, strerror(-rc));
	}
	return 0;
}
