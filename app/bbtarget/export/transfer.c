#include "export/transfer.h"

#include "spdk/env.h"
#include "spdk/nvme_spec.h"

#include "cluster/cluster.h"
#include "lifecycle.h"
#include "reactors/reactors.h"
#include "rpc/request.h"
#include "rpc/zero_copy.h"
#include "store/store.h"
#include "util/crc32c.h"
#include "util/util.h"

struct transfer {
	struct task task;
	struct export_io *io;
	struct reactor *reactor;
	uint64_t size_bytes;
	struct zero_copy *zero_copy; /* of a read from memory */
	struct buffer *bounce;	     /* of a read from a drive */
	struct bbfs_io file_io;
	uint32_t crcs[TENANT_PIECE_BYTES / BBFS_BLOCK_SIZE];
};

static struct export_channel *
channel_of(const struct export_io *io)
{
	return (struct export_channel *)io->tenant.channel;
}

static bool
is_write(const struct transfer *transfer)
{
	return transfer->io->tenant.scheduled.kind == FAIRSHARE_WRITE;
}

static void *
host_buffer(struct export_io *io)
{
	return spdk_bdev_io_from_ctx(io)->u.bdev.iovs[0].iov_base;
}

/*
 * A read from a drive that hangs ends with an error, and SPDK then gives the host's buffer to another
 * command, into whose data the drive might yet write. So a drive reads into one of the reactor's buffers.
 */
static bool
needs_bounce(const struct export_io *io)
{
	return io->tenant.scheduled.kind == FAIRSHARE_READ && !channel_of(io)->reactor->reads_in_place;
}

static void
sum_blocks(const struct transfer *transfer, uint32_t *crcs)
{
	bb_crc32c_blocks(transfer->file_io.buffer, transfer->size_bytes / BBFS_BLOCK_SIZE, crcs);
}

/* ---- The steps, last first ---- */

static int
check_blocks(const struct transfer *transfer)
{
	uint32_t found[BB_COUNT_OF(transfer->crcs)];

	if (transfer->file_io.length != transfer->size_bytes) {
		return -EIO;
	}
	sum_blocks(transfer, found);
	for (uint64_t i = 0; i < transfer->size_bytes / BBFS_BLOCK_SIZE; i++) {
		if (found[i] != transfer->crcs[i]) {
			env_log(g_target.env, "damaged data at byte %" PRIu64 " of the bdev %s",
				transfer->file_io.offset + i * BBFS_BLOCK_SIZE,
				spdk_bdev_io_from_ctx(transfer->io)->bdev->name);
			return -EIO;
		}
	}
	return 0;
}

/* Lent blocks are copied this late so that those of a batch have been fetched from memory together. */
static int
finish_transfer(struct transfer *transfer, int status)
{
	if (transfer->zero_copy != NULL) {
		memcpy(transfer->file_io.buffer, transfer->zero_copy->lent.blocks, transfer->file_io.length);
		zero_copy_end(transfer->zero_copy, transfer->reactor);
	}
	status = status ?: is_write(transfer) ? 0 : check_blocks(transfer);
	if (transfer->bounce != NULL) {
		if (status == 0) {
			memcpy(host_buffer(transfer->io), transfer->bounce->bytes, transfer->size_bytes);
		}
		transfer->bounce->io.buffer_is_lost = transfer->file_io.buffer_is_lost;
		buffer_give_back(transfer->reactor, transfer->bounce);
	}
	bb_pool_put(&channel_of(transfer->io)->transfers, transfer);
	return status;
}

static void
complete(struct export_io *io)
{
	struct spdk_bdev_io *bdev_io = spdk_bdev_io_from_ctx(io);

	if (io->transfer != NULL) {
		io->status = finish_transfer(io->transfer, io->status);
	}
	tenant_io_end(&io->tenant, io->status == 0);
	if (io->status == -ENOSPC || io->status == -EDQUOT) {
		spdk_bdev_io_complete_nvme_status(bdev_io, 0, SPDK_NVME_SCT_GENERIC,
						  SPDK_NVME_SC_CAPACITY_EXCEEDED);
	} else {
		spdk_bdev_io_complete(bdev_io, io->status == 0 ? SPDK_BDEV_IO_STATUS_SUCCESS
							       : SPDK_BDEV_IO_STATUS_FAILED);
	}
}

static void
complete_ended(void *context)
{
	struct export_channel *channel = context;
	TAILQ_HEAD(, tenant_io) batch = TAILQ_HEAD_INITIALIZER(batch);
	struct tenant_io *io, *next;

	TAILQ_CONCAT(&batch, &channel->ended, link);
	channel->reactor->stirred = true;
	TAILQ_FOREACH_SAFE(io, &batch, link, next) {
		complete((struct export_io *)io);
	}
}

/* A thread takes few messages at each poll, so one stands for all that has ended by then. */
static void
end(struct export_io *io, int status)
{
	struct export_channel *channel = channel_of(io);

	io->status = status;
	if (TAILQ_EMPTY(&channel->ended)) {
		spdk_thread_send_msg(channel->thread, complete_ended, channel);
	}
	TAILQ_INSERT_TAIL(&channel->ended, &io->tenant, link);
}

static void
come_back(struct task *task)
{
	struct export_io *io = BB_CONTAINER_OF(task, struct transfer, task)->io;

	end(io, io->status);
}

static void
on_store_done(struct bbfs_io *file_io, int status)
{
	struct transfer *transfer = BB_CONTAINER_OF(file_io, struct transfer, file_io);

	transfer->io->status = status;
	env_hand_over(g_target.env, transfer->reactor->env, &transfer->task, come_back);
}

static void
call_store(struct task *task)
{
	struct transfer *transfer = BB_CONTAINER_OF(task, struct transfer, task);

	transfer->zero_copy =
		is_write(transfer) ? NULL : zero_copy_begin(&transfer->file_io, transfer->reactor);
	if (transfer->zero_copy != NULL) {
		on_store_done(&transfer->file_io, 0);
	} else if (is_write(transfer) && !cluster_serves(g_target.cluster, cluster_self(g_target.cluster))) {
		/* The target has been written off. */
		on_store_done(&transfer->file_io, -EIO);
	} else {
		(is_write(transfer) ? bbfs_write : bbfs_read)(g_target.store->fs, &transfer->file_io);
	}
}

static void
prepare(struct transfer *transfer, struct export_io *io)
{
	const struct spdk_bdev_io *bdev_io = spdk_bdev_io_from_ctx(io);
	struct bbfs_io *file_io = &transfer->file_io;

	io->transfer = transfer;
	transfer->io = io;
	transfer->reactor = channel_of(io)->reactor;
	transfer->size_bytes = io->tenant.scheduled.bytes;
	transfer->bounce = needs_bounce(io) ? buffer_take(transfer->reactor) : NULL;
	file_io->ino = ((const struct exported_file *)bdev_io->bdev->ctxt)->ino;
	file_io->offset = bdev_io->u.bdev.offset_blocks * BBFS_BLOCK_SIZE;
	file_io->length = transfer->size_bytes;
	file_io->buffer = transfer->bounce != NULL ? transfer->bounce->bytes : host_buffer(io);
	file_io->buffer_is_lost = false;
	file_io->crcs = transfer->crcs;
	file_io->uid = UINT32_MAX; /* a host is not root: its writes clear the set-id bits */
	file_io->request_id = 0;
	file_io->origin = transfer->reactor->env;
	file_io->done = on_store_done;
	if (is_write(transfer)) {
		sum_blocks(transfer, transfer->crcs);
	}
}

static void
start_again(void *tenant_io)
{
	transfer_start(tenant_io);
}

void
transfer_start(struct tenant_io *tenant_io)
{
	struct export_io *io = (struct export_io *)tenant_io;

	io->transfer = NULL;
	/* A flush has nothing to do, since a write is durable when it ends. */
	if (tenant_io->scheduled.kind == FAIRSHARE_META) {
		end(io, 0);
		return;
	}
	/* The reactor picks only while it has a buffer, so this one was hurried. */
	if (needs_bounce(io) && SLIST_EMPTY(&channel_of(io)->reactor->free_buffers)) {
		spdk_thread_send_msg(channel_of(io)->thread, start_again, tenant_io);
		return;
	}
	struct transfer *transfer = bb_pool_get(&channel_of(io)->transfers);

	if (transfer == NULL) {
		end(io, -ENOMEM);
		return;
	}
	prepare(transfer, io);
	if (tenant_io->picked) {
		env_hand_over(transfer->reactor->env, g_target.env, &transfer->task, call_store);
	} else {
		/* It was hurried, on the channel's own thread. */
		env_post(g_target.env, &transfer->task, call_store);
	}
}

/* ---- Channels ---- */

int
transfers_open_channel(void *file, void *context)
{
	struct export_channel *channel = context;

	(void)file;
	channel->reactor = reactor_here();
	channel->thread = spdk_get_thread();
	channel->tenant.queue = channel->reactor->queue;
	bb_pool_init(&channel->transfers, sizeof(struct transfer));
	TAILQ_INIT(&channel->ended);
	/* SPDK's dynamic scheduler must not take the thread away from that queue. */
	spdk_thread_bind(channel->thread, true);
	return 0;
}

void
transfers_close_channel(void *file, void *channel)
{
	(void)file;
	bb_pool_destroy(&((struct export_channel *)channel)->transfers);
}
