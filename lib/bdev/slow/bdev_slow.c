/* An I/O goes to the base at once, and completes when the base has answered and its booked time has come. */
#include "bdev/slow/bdev_slow.h"

#include "spdk/bdev_module.h"
#include "spdk/thread.h"

#include "bdev/common/disk.h"
#include "bdev/slow/timing.h"
#include "util/clock.h"
#include "util/util.h"

struct slow_disk {
	struct disk common;
	struct spdk_bdev *base;
	struct spdk_bdev_desc *base_desc;
	struct slow_timing timing;
};

struct slow_io {
	STAILQ_ENTRY(slow_io) link;
	uint64_t due_ns;
	unsigned awaited; /* of the base's answer and the due time */
	bool failed;
};

struct slow_channel {
	struct spdk_io_channel *base;
	struct spdk_poller *poller;
	STAILQ_HEAD(, slow_io) booked; /* in order of due time, since the device serves in order */
};

static int
context_size(void)
{
	return sizeof(struct slow_io);
}

static struct spdk_bdev_module slow_module = {
	.name = "bb_slow",
	.module_init = disk_init_module,
	.get_ctx_size = context_size,
};

SPDK_BDEV_MODULE_REGISTER(bb_slow, &slow_module)

/* Not SPDK's ticks, whose rate may be an estimate. */
static uint64_t
now_ns(void)
{
	return bb_clock_ns(CLOCK_MONOTONIC);
}

static void
arrive(struct slow_io *slow)
{
	if (--slow->awaited == 0) {
		spdk_bdev_io_complete(spdk_bdev_io_from_ctx(slow), slow->failed
									   ? SPDK_BDEV_IO_STATUS_FAILED
									   : SPDK_BDEV_IO_STATUS_SUCCESS);
	}
}

static void
base_done(struct spdk_bdev_io *base_io, bool success, void *context)
{
	struct slow_io *slow = context;

	spdk_bdev_free_io(base_io);
	slow->failed = !success;
	arrive(slow);
}

static int
poll_channel(void *context)
{
	struct slow_channel *channel = context;
	uint64_t now = STAILQ_EMPTY(&channel->booked) ? 0 : now_ns();
	int rc = SPDK_POLLER_IDLE;

	while (!STAILQ_EMPTY(&channel->booked) && STAILQ_FIRST(&channel->booked)->due_ns <= now) {
		struct slow_io *slow = STAILQ_FIRST(&channel->booked);

		STAILQ_REMOVE_HEAD(&channel->booked, link);
		arrive(slow);
		rc = SPDK_POLLER_BUSY;
	}
	return rc;
}

static int
forward(struct spdk_bdev_desc *desc, struct spdk_io_channel *ch, struct spdk_bdev_io *io)
{
	uint64_t offset = io->u.bdev.offset_blocks;
	uint64_t count = io->u.bdev.num_blocks;
	void *slow = io->driver_ctx;

	switch (io->type) {
	case SPDK_BDEV_IO_TYPE_READ:
		return spdk_bdev_readv_blocks(desc, ch, io->u.bdev.iovs, io->u.bdev.iovcnt, offset, count,
					      base_done, slow);
	case SPDK_BDEV_IO_TYPE_WRITE:
		return spdk_bdev_writev_blocks(desc, ch, io->u.bdev.iovs, io->u.bdev.iovcnt, offset, count,
					       base_done, slow);
	case SPDK_BDEV_IO_TYPE_WRITE_ZEROES:
		return spdk_bdev_write_zeroes_blocks(desc, ch, offset, count, base_done, slow);
	case SPDK_BDEV_IO_TYPE_UNMAP:
		return spdk_bdev_unmap_blocks(desc, ch, offset, count, base_done, slow);
	case SPDK_BDEV_IO_TYPE_FLUSH:
		return spdk_bdev_flush_blocks(desc, ch, offset, count, base_done, slow);
	case SPDK_BDEV_IO_TYPE_RESET:
		return spdk_bdev_reset(desc, ch, base_done, slow);
	default:
		return -ENOTSUP;
	}
}

static const struct charge {
	bool supported;
	enum slow_work work;
} charges[SPDK_BDEV_NUM_IO_TYPES] = {
	[SPDK_BDEV_IO_TYPE_READ] = {true, SLOW_READ},	       [SPDK_BDEV_IO_TYPE_WRITE] = {true, SLOW_WRITE},
	[SPDK_BDEV_IO_TYPE_WRITE_ZEROES] = {true, SLOW_WRITE}, [SPDK_BDEV_IO_TYPE_UNMAP] = {true, SLOW_UNMAP},
	[SPDK_BDEV_IO_TYPE_FLUSH] = {true, SLOW_FLUSH},	       [SPDK_BDEV_IO_TYPE_RESET] = {true, SLOW_RESET},
};

static void
start(struct spdk_io_channel *ch, struct spdk_bdev_io *io, bool has_buffer)
{
	struct slow_channel *channel = spdk_io_channel_get_ctx(ch);
	struct slow_disk *disk = io->bdev->ctxt;
	struct slow_io *slow = (struct slow_io *)io->driver_ctx;
	/* Read before the base is called, which may spend a while copying. */
	uint64_t now = now_ns();
	int rc = has_buffer ? 0 : -EIO;

	*slow = (struct slow_io){.awaited = 1};
	if (rc == 0 &&
	    (io->type != SPDK_BDEV_IO_TYPE_FLUSH || spdk_bdev_io_type_supported(disk->base, io->type))) {
		slow->awaited++;
		rc = forward(disk->base_desc, channel->base, io);
	}
	if (rc != 0) {
		spdk_bdev_io_complete(io,
				      rc == -ENOMEM ? SPDK_BDEV_IO_STATUS_NOMEM : SPDK_BDEV_IO_STATUS_FAILED);
		return;
	}
	slow->due_ns = slow_timing_book(&disk->timing, now, charges[io->type].work,
					io->u.bdev.num_blocks * io->bdev->blocklen);
	STAILQ_INSERT_TAIL(&channel->booked, slow, link);
}

static void
submit_request(struct spdk_io_channel *ch, struct spdk_bdev_io *io)
{
	if (io->type == SPDK_BDEV_IO_TYPE_READ) {
		spdk_bdev_io_get_buf(io, start, io->u.bdev.num_blocks * io->bdev->blocklen);
	} else {
		start(ch, io, true);
	}
}

static bool
type_supported(void *context, enum spdk_bdev_io_type type)
{
	struct slow_disk *disk = context;

	return type == SPDK_BDEV_IO_TYPE_FLUSH || (type < SPDK_BDEV_NUM_IO_TYPES && charges[type].supported &&
						   spdk_bdev_io_type_supported(disk->base, type));
}

static int
create_channel(void *device, void *context)
{
	struct slow_disk *disk = device;
	struct slow_channel *channel = context;

	STAILQ_INIT(&channel->booked);
	channel->base = spdk_bdev_get_io_channel(disk->base_desc);
	if (channel->base == NULL) {
		return -ENOMEM;
	}
	channel->poller = spdk_poller_register_named(poll_channel, channel, 0, "bdev_slow");
	if (channel->poller == NULL) {
		spdk_put_io_channel(channel->base);
		return -ENOMEM;
	}
	return 0;
}

static void
destroy_channel(void *device, void *context)
{
	struct slow_channel *channel = context;

	(void)device;
	spdk_poller_unregister(&channel->poller);
	spdk_put_io_channel(channel->base);
}

static int
dump_info(void *context, struct spdk_json_write_ctx *w)
{
	const struct slow_disk *disk = context;

	spdk_json_write_named_object_begin(w, "bb_slow");
	spdk_json_write_named_string(w, "base_bdev_name", spdk_bdev_get_name(disk->base));
	spdk_json_write_named_uint64(w, "read_bytes_per_sec", disk->timing.read_bytes_per_sec);
	spdk_json_write_named_uint64(w, "write_bytes_per_sec", disk->timing.write_bytes_per_sec);
	spdk_json_write_named_uint64(w, "op_ns", disk->timing.op_ns);
	spdk_json_write_named_uint64(w, "flush_ns", disk->timing.flush_ns);
	return spdk_json_write_object_end(w);
}

static void
release(struct disk *common)
{
	struct slow_disk *disk = (struct slow_disk *)common;

	spdk_bdev_module_release_bdev(disk->base);
	spdk_bdev_close(disk->base_desc);
}

static const struct spdk_bdev_fn_table slow_functions = {
	.destruct = disk_destruct,
	.submit_request = submit_request,
	.io_type_supported = type_supported,
	.get_io_channel = disk_get_channel,
	.dump_info_json = dump_info,
};

static const struct disk_kind slow_kind = {
	.module = &slow_module,
	.functions = &slow_functions,
	.product_name = "bbtarget slow device",
	.channel_bytes = sizeof(struct slow_channel),
	.open_channel = create_channel,
	.close_channel = destroy_channel,
	.release = release,
};

static void
base_event(enum spdk_bdev_event_type type, struct spdk_bdev *base, void *context)
{
	struct slow_disk *disk = context;

	(void)base;
	if (type == SPDK_BDEV_EVENT_REMOVE) {
		spdk_bdev_unregister(&disk->common.bdev, NULL, NULL);
	}
}

static int
claim_base(struct slow_disk *disk, const char *base_name)
{
	int rc = spdk_bdev_open_ext(base_name, true, base_event, disk, &disk->base_desc);

	if (rc != 0) {
		return rc;
	}
	disk->base = spdk_bdev_desc_get_bdev(disk->base_desc);
	rc = spdk_bdev_module_claim_bdev(disk->base, disk->base_desc, &slow_module);
	if (rc != 0) {
		spdk_bdev_close(disk->base_desc);
	}
	return rc;
}

static void
set_speed(struct slow_disk *disk, const struct bdev_slow_speed *speed)
{
	slow_timing_set(&disk->timing, speed);
	disk->common.bdev.write_cache = spdk_bdev_has_write_cache(disk->base) || speed->flush_ns != 0;
}

int
bdev_slow_create(const char *name, const char *base_name, const struct bdev_slow_speed *speed,
		 struct bb_error *error)
{
	struct slow_disk *disk = calloc(1, sizeof(*disk));
	int rc = disk == NULL ? -ENOMEM : claim_base(disk, base_name);

	if (rc != 0) {
		free(disk);
		return bb_fail(error, rc,
			       "cannot slow down the bdev %s: %s; name one that exists and is not in use",
			       base_name, strerror(-rc));
	}
	set_speed(disk, speed);
	disk->common.bdev.blocklen = spdk_bdev_get_block_size(disk->base);
	disk->common.bdev.blockcnt = spdk_bdev_get_num_blocks(disk->base);
	disk->common.bdev.required_alignment = disk->base->required_alignment;
	return disk_register(&disk->common, &slow_kind, name, error);
}

int
bdev_slow_set_speed(const char *name, const struct bdev_slow_speed *speed)
{
	struct spdk_bdev *bdev = spdk_bdev_get_by_name(name);

	if (bdev == NULL || bdev->module != &slow_module) {
		return -ENODEV;
	}
	set_speed(bdev->ctxt, speed);
	return 0;
}
