/*
 * Each channel has a ring. A request only fills a submission entry; the channel's poller sends all that have
 * gathered in one system call, and reads completions from shared memory.
 */
#include "bdev/file/bdev_file.h"

#include <liburing.h>
#include <sched.h>
#include <stdatomic.h>

#include "spdk/bdev_module.h"
#include "spdk/log.h"
#include "spdk/thread.h"
#include "spdk/util.h"

#include "bdev/common/disk.h"
#include "bdev/file/early.h"

#define RING_DEPTH 512
#define REAP_BATCH 64

struct file_disk {
	struct disk common;
	int fd;
	bool direct;
	bool block_device;
	atomic_uint busy_channels; /* a reset ends when there are none */
	struct early_write *early; /* it counts as in flight on the channel that took it */
};

struct file_channel {
	struct file_disk *disk;
	struct io_uring ring;
	struct spdk_poller *poller;
	unsigned in_flight;	     /* at most RING_DEPTH, so a submission entry is always to be had */
	unsigned flushes;	     /* among them */
	STAILQ_HEAD(, file_io) held; /* likewise: they wait for the early write */
	bool lingers; /* for one poll, so that the early write and the next go to the disk together */
	struct spdk_bdev_io *reset;
};

struct file_io {
	uint64_t done_bytes;
	STAILQ_ENTRY(file_io) link;
};

static int
context_size(void)
{
	return sizeof(struct file_io);
}

static struct spdk_bdev_module file_module = {
	.name = "bb_file",
	.module_init = disk_init_module,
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
	} else {
		io_uring_prep_fsync(sqe, disk->fd, IORING_FSYNC_DATASYNC);
	}
	io_uring_sqe_set_data(sqe, io);
}

static void
prepare_early(struct file_channel *channel)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&channel->ring);

	early_prepare(channel->disk->early, sqe, channel->disk->fd);
	io_uring_sqe_set_data(sqe, channel->disk->early);
}

static bool
write_early(struct file_channel *channel, struct spdk_bdev_io *io)
{
	struct file_disk *disk = channel->disk;

	if (io->type != SPDK_BDEV_IO_TYPE_WRITE || io->u.bdev.num_blocks > EARLY_BLOCKS_MAX ||
	    !disk->direct || channel->in_flight > 0 ||
	    !atomic_compare_exchange_strong(&disk->busy_channels, &(unsigned){0}, 1)) {
		return false;
	}
	channel->in_flight++;
	early_take(disk->early, io->u.bdev.iovs, io->u.bdev.iovcnt, io->u.bdev.offset_blocks,
		   io->u.bdev.num_blocks);
	prepare_early(channel);
	channel->lingers = true;
	spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_SUCCESS);
	return true;
}

/* A flush is of the whole file, whatever its range. */
static bool
must_wait(const struct file_disk *disk, const struct spdk_bdev_io *io)
{
	return io->type == SPDK_BDEV_IO_TYPE_FLUSH
		       ? early_overlaps(disk->early, 0, disk->common.bdev.blockcnt)
		       : early_overlaps(disk->early, io->u.bdev.offset_blocks, io->u.bdev.num_blocks);
}

static void
start(struct file_channel *channel, struct spdk_bdev_io *io)
{
	if (channel->in_flight == RING_DEPTH) {
		spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_NOMEM);
		return;
	}
	if (write_early(channel, io)) {
		return;
	}
	if (channel->in_flight++ == 0) {
		atomic_fetch_add(&channel->disk->busy_channels, 1);
	}
	channel->flushes += io->type == SPDK_BDEV_IO_TYPE_FLUSH;
	context_of(io)->done_bytes = 0;
	if (must_wait(channel->disk, io)) {
		STAILQ_INSERT_TAIL(&channel->held, context_of(io), link);
	} else {
		prepare(channel, io);
	}
}

static void
let_held_go(struct file_channel *channel)
{
	for (struct file_io *held; (held = STAILQ_FIRST(&channel->held)) != NULL &&
				   !must_wait(channel->disk, spdk_bdev_io_from_ctx(held));) {
		STAILQ_REMOVE_HEAD(&channel->held, link);
		prepare(channel, spdk_bdev_io_from_ctx(held));
	}
}

static void
count_out(struct file_channel *channel)
{
	if (--channel->in_flight == 0) {
		atomic_fetch_sub(&channel->disk->busy_channels, 1);
	}
}

static void
finish(struct file_channel *channel, struct spdk_bdev_io *io, int rc)
{
	if (io->type == SPDK_BDEV_IO_TYPE_FLUSH) {
		channel->flushes--;
		rc = rc ?: channel->disk->early->loss;
	}
	count_out(channel);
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
		void *owner = io_uring_cqe_get_data(cqe);
		int result = cqe->res;

		io_uring_cqe_seen(&channel->ring, cqe);
		if (owner != channel && owner != channel->disk->early) {
			advance(channel, owner, result);
		} else if (owner == channel || early_end(owner, result)) {
			count_out(channel);
		} else {
			prepare_early(channel);
		}
	}
	return count;
}

/* Entries that the kernel does not take now stay in the ring, and go with the next poll. */
static void
submit_gathered(struct file_channel *channel)
{
	/* The kernel rings a disk's doorbell once for a batch only if that has three entries or more. */
	if (io_uring_sq_ready(&channel->ring) == 2 && channel->in_flight < RING_DEPTH) {
		struct io_uring_sqe *sqe = io_uring_get_sqe(&channel->ring);

		io_uring_prep_nop(sqe);
		io_uring_sqe_set_data(sqe, channel);
		channel->in_flight++;
	}
	io_uring_submit(&channel->ring);
}

static int
poll_channel(void *context)
{
	struct file_channel *channel = context;
	unsigned work = reap(channel);

	let_held_go(channel);
	if (channel->lingers) {
		channel->lingers = false;
		work++;
	} else if (io_uring_sq_ready(&channel->ring) > 0) {
		submit_gathered(channel);
		work++;
	} else if (work == 0 && channel->flushes > 0) {
		/*
		 * The kernel's thread for a flush has this core too, and may otherwise wait a whole time
		 * slice.
		 */
		sched_yield();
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
	(void)context;
	return type == SPDK_BDEV_IO_TYPE_READ || type == SPDK_BDEV_IO_TYPE_WRITE ||
	       type == SPDK_BDEV_IO_TYPE_FLUSH || type == SPDK_BDEV_IO_TYPE_RESET;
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
	STAILQ_INIT(&channel->held);
	if (rc != 0) {
		SPDK_ERRLOG("%s: cannot make an io_uring: %s\n", channel->disk->common.bdev.name,
			    strerror(-rc));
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
	/* Only an early write can be left, by a user that did not flush. The store always does. */
	while (channel->in_flight > 0) {
		io_uring_submit_and_wait(&channel->ring, 1);
		reap(channel);
	}
	io_uring_queue_exit(&channel->ring);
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

static const struct spdk_bdev_fn_table file_functions = {
	.destruct = disk_destruct,
	.submit_request = submit_request,
	.io_type_supported = type_supported,
	.get_io_channel = disk_get_channel,
	.dump_info_json = dump_info,
};

static void
release(struct disk *disk)
{
	close(((struct file_disk *)disk)->fd);
	free(((struct file_disk *)disk)->early);
}

static const struct disk_kind file_kind = {
	.module = &file_module,
	.functions = &file_functions,
	.product_name = "bbtarget file",
	.channel_bytes = sizeof(struct file_channel),
	.open_channel = create_channel,
	.close_channel = destroy_channel,
	.release = release,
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
learn_abilities(struct file_disk *disk)
{
	struct stat st;

	disk->block_device = fstat(disk->fd, &st) == 0 && S_ISBLK(st.st_mode);
	disk->direct = fcntl(disk->fd, F_SETFL, fcntl(disk->fd, F_GETFL) | O_DIRECT) == 0;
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
	if (disk == NULL ||
	    (disk->early = aligned_alloc(BDEV_FILE_BLOCK_BYTES, sizeof(*disk->early))) == NULL) {
		free(disk);
		return bb_fail(error, -ENOMEM, "no memory for the device %s", name);
	}
	memset(disk->early, 0, sizeof(*disk->early));
	disk->fd = fd;
	learn_abilities(disk);
	disk->common.bdev.write_cache = 1;
	disk->common.bdev.blocklen = BDEV_FILE_BLOCK_BYTES;
	disk->common.bdev.blockcnt = (uint64_t)size_bytes / BDEV_FILE_BLOCK_BYTES;
	disk->common.bdev.required_alignment = disk->direct ? spdk_u32log2(BDEV_FILE_BLOCK_BYTES) : 0;
	return disk_register(&disk->common, &file_kind, name, error);
}
