#include "bdev/fairshare/vbdev.h"

#include "spdk/string.h"
#include "spdk/thread.h"

#include "bdev/fairshare/service.h"
#include "util/util.h"

#define PICKS_PER_POLL 64
/* An unmap is charged as one operation for each of these. */
#define UNMAP_PIECE_BYTES (16 * BB_MIB)

/*
 * A base bdev, claimed for as long as something stands on it. It is an io_device, with a queue for each
 * thread.
 */
struct base {
	struct spdk_bdev *bdev;
	struct spdk_bdev_desc *desc;
	struct fairshare_device *device;
	LIST_HEAD(, vbdev) vbdevs;
	struct vbdev *last; /* whose removal ends with the base's */
	bool removed;
	LIST_ENTRY(base) link;
};

struct base_channel {
	struct fairshare_queue *queue;
	struct spdk_io_channel *device;
	struct spdk_poller *poller;
};

struct vbdev {
	struct tenant tenant;
	struct vbdev_fairshare_options options;
	struct base *base;
	uint64_t offset_blocks;
	LIST_ENTRY(vbdev) link;
};

struct vbdev_channel {
	struct tenant_channel tenant;
	struct spdk_io_channel *base;
	struct spdk_io_channel *device;
};

struct vbdev_io {
	struct tenant_io tenant;
	struct spdk_bdev_io_wait_entry retry;
};

static LIST_HEAD(, base) bases;

static int
init_module(void)
{
	return 0;
}

static int
context_size(void)
{
	return sizeof(struct vbdev_io);
}

static struct spdk_bdev_module module = {
	.name = "fairshare_vbdev", .module_init = init_module, .get_ctx_size = context_size};
SPDK_BDEV_MODULE_REGISTER(fairshare_vbdev, &module)

/* ---- I/O ---- */

static int
fairshare_requests(void *context)
{
	struct base_channel *channel = context;
	uint64_t now_ns = fairshare_service_poll_ns();
	struct fairshare_request *picked;
	int count = 0;

	fairshare_queue_poll(channel->queue, now_ns);
	for (; count < PICKS_PER_POLL && (picked = fairshare_pick(channel->queue, now_ns)) != NULL; count++) {
		tenant_io_start(picked);
	}
	return count > 0 ? SPDK_POLLER_BUSY : SPDK_POLLER_IDLE;
}

static void
on_base_done(struct spdk_bdev_io *base_io, bool success, void *io)
{
	tenant_io_end(io, success);
	spdk_bdev_io_complete_base_io_status(spdk_bdev_io_from_ctx(io), base_io);
	spdk_bdev_free_io(base_io);
}

static int
call_base(const struct vbdev *vbdev, struct spdk_io_channel *channel, struct spdk_bdev_io *bdev_io)
{
	struct spdk_bdev_desc *desc = vbdev->base->desc;
	uint64_t offset = vbdev->offset_blocks + bdev_io->u.bdev.offset_blocks;
	uint64_t count = bdev_io->u.bdev.num_blocks;
	void *io = bdev_io->driver_ctx;

	switch (bdev_io->type) {
	case SPDK_BDEV_IO_TYPE_READ:
		return spdk_bdev_readv_blocks(desc, channel, bdev_io->u.bdev.iovs, bdev_io->u.bdev.iovcnt,
					      offset, count, on_base_done, io);
	case SPDK_BDEV_IO_TYPE_WRITE: {
		/* What the host's command said beside its blocks is the base's to honour. */
		struct spdk_bdev_ext_io_opts options = {.size = sizeof(options),
							.nvme_cdw12 = bdev_io->u.bdev.nvme_cdw12,
							.nvme_cdw13 = bdev_io->u.bdev.nvme_cdw13};

		return spdk_bdev_writev_blocks_ext(desc, channel, bdev_io->u.bdev.iovs,
						   bdev_io->u.bdev.iovcnt, offset, count, on_base_done, io,
						   &options);
	}
	case SPDK_BDEV_IO_TYPE_WRITE_ZEROES:
		return spdk_bdev_write_zeroes_blocks(desc, channel, offset, count, on_base_done, io);
	case SPDK_BDEV_IO_TYPE_UNMAP:
		return spdk_bdev_unmap_blocks(desc, channel, offset, count, on_base_done, io);
	case SPDK_BDEV_IO_TYPE_FLUSH:
		return spdk_bdev_flush_blocks(desc, channel, offset, count, on_base_done, io);
	default:
		return -ENOTSUP;
	}
}

static void
forward(void *context)
{
	struct vbdev_io *io = context;
	struct spdk_bdev_io *bdev_io = spdk_bdev_io_from_ctx(io);
	const struct vbdev *vbdev = bdev_io->bdev->ctxt;
	struct spdk_io_channel *device = ((struct vbdev_channel *)io->tenant.channel)->device;
	int rc = call_base(vbdev, device, bdev_io);

	if (rc == -ENOMEM) {
		io->retry = (struct spdk_bdev_io_wait_entry){
			.bdev = vbdev->base->bdev, .cb_fn = forward, .cb_arg = io};
		rc = spdk_bdev_queue_io_wait(vbdev->base->bdev, device, &io->retry);
	}
	if (rc != 0) {
		tenant_io_end(&io->tenant, false);
		spdk_bdev_io_complete(bdev_io, SPDK_BDEV_IO_STATUS_FAILED);
	}
}

static void
start(struct tenant_io *io)
{
	forward(io);
}

/* The bdev layer makes compares and copies out of reads and writes, which are charged. */
static bool
supports(void *context, enum spdk_bdev_io_type type)
{
	const struct vbdev *vbdev = context;

	switch (type) {
	case SPDK_BDEV_IO_TYPE_READ:
	case SPDK_BDEV_IO_TYPE_WRITE:
	case SPDK_BDEV_IO_TYPE_WRITE_ZEROES:
	case SPDK_BDEV_IO_TYPE_UNMAP:
	case SPDK_BDEV_IO_TYPE_FLUSH:
		return spdk_bdev_io_type_supported(vbdev->base->bdev, type);
	default:
		return type == SPDK_BDEV_IO_TYPE_RESET || type == SPDK_BDEV_IO_TYPE_ABORT;
	}
}

/* ---- Channels ---- */

static void
close_base_channel(void *base, void *context)
{
	struct base_channel *channel = context;

	(void)base;
	spdk_poller_unregister(&channel->poller);
	if (channel->device != NULL) {
		spdk_put_io_channel(channel->device);
	}
	if (channel->queue != NULL) {
		fairshare_queue_destroy(channel->queue);
	}
}

static int
open_base_channel(void *device, void *context)
{
	struct base *base = device;
	struct base_channel *channel = context;

	channel->queue = fairshare_queue_create(base->device);
	channel->device = spdk_bdev_get_io_channel(base->desc);
	channel->poller = SPDK_POLLER_REGISTER(fairshare_requests, channel, 0);
	if (channel->queue == NULL || channel->device == NULL || channel->poller == NULL) {
		close_base_channel(base, channel);
		return -ENOMEM;
	}
	return 0;
}

static int
open_channel(void *vbdev, void *context)
{
	struct vbdev_channel *channel = context;

	channel->base = spdk_get_io_channel(((struct vbdev *)vbdev)->base);
	if (channel->base == NULL) {
		return -ENOMEM;
	}
	const struct base_channel *shared = spdk_io_channel_get_ctx(channel->base);

	channel->tenant.queue = shared->queue;
	channel->device = shared->device;
	return 0;
}

static void
close_channel(void *vbdev, void *channel)
{
	(void)vbdev;
	spdk_put_io_channel(((struct vbdev_channel *)channel)->base);
}

/* ---- Bases ---- */

static void
on_base_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *context)
{
	struct base *base = context;
	struct vbdev *vbdev;

	(void)bdev;
	if (type != SPDK_BDEV_EVENT_REMOVE) {
		return;
	}
	base->removed = true;
	LIST_FOREACH(vbdev, &base->vbdevs, link) {
		if (vbdev->tenant.registered) {
			tenant_remove(&vbdev->tenant, NULL, NULL);
		}
	}
}

static int
claim_base(struct base *base, const char *name, struct bb_error *error)
{
	int rc = spdk_bdev_open_ext(name, true, on_base_event, base, &base->desc);

	if (rc == 0) {
		base->bdev = spdk_bdev_desc_get_bdev(base->desc);
		rc = spdk_bdev_module_claim_bdev(base->bdev, base->desc, &module);
		if (rc != 0) {
			spdk_bdev_close(base->desc);
		}
	}
	return rc == 0 ? 0
		       : bb_fail(error, rc, "the bdev \"%s\" is in use (%s); name one that nothing else has",
				 name, spdk_strerror(-rc));
}

static void
free_base(struct base *base)
{
	if (base->device != NULL) {
		fairshare_device_destroy(base->device);
	}
	spdk_bdev_module_release_bdev(base->bdev);
	spdk_bdev_close(base->desc);
	free(base);
}

static int
find_base(struct spdk_bdev *bdev, struct base **found, struct bb_error *error)
{
	const char *name = spdk_bdev_get_name(bdev);
	struct base *base;

	LIST_FOREACH(base, &bases, link) {
		if (base->bdev == bdev) {
			*found = base;
			return base->removed ? bb_fail(error, -ENODEV, "\"%s\" is being removed", name) : 0;
		}
	}
	base = calloc(1, sizeof(*base));

	int rc = base != NULL ? claim_base(base, name, error) : bb_fail(error, -ENOMEM, "memory is short");

	if (rc != 0) {
		free(base);
		return rc;
	}
	base->device = fairshare_device_create(fairshare_service(), name);
	if (base->device == NULL) {
		free_base(base);
		return bb_fail(error, -ENOMEM, "memory is short");
	}
	spdk_io_device_register(base, open_base_channel, close_base_channel, sizeof(struct base_channel),
				"fairshare_base");
	LIST_INSERT_HEAD(&bases, base, link);
	*found = base;
	return 0;
}

/* ---- Virtual bdevs ---- */

static void
free_vbdev(struct vbdev *vbdev)
{
	tenant_released(&vbdev->tenant);
	free(vbdev);
}

static void
on_base_unused(void *base)
{
	struct vbdev *last = ((struct base *)base)->last;

	free_base(base);
	free_vbdev(last);
}

static void
release(struct tenant *tenant)
{
	struct vbdev *vbdev = (struct vbdev *)tenant;
	struct base *base = vbdev->base;

	LIST_REMOVE(vbdev, link);
	if (!LIST_EMPTY(&base->vbdevs)) {
		free_vbdev(vbdev);
		return;
	}
	base->last = vbdev;
	LIST_REMOVE(base, link);
	spdk_io_device_unregister(base, on_base_unused);
}

static void
write_options(const struct vbdev *vbdev, const char *key, struct spdk_json_write_ctx *json)
{
	spdk_json_write_named_object_begin(json, key);
	spdk_json_write_named_string(json, "name", vbdev->options.name);
	spdk_json_write_named_string(json, "base_bdev_name", vbdev->options.base_bdev_name);
	spdk_json_write_named_string(json, "job", vbdev->options.job);
	spdk_json_write_named_uint64(json, "offset_bytes", vbdev->options.offset_bytes);
	spdk_json_write_named_uint64(json, "size_bytes", vbdev->options.size_bytes);
	spdk_json_write_object_end(json);
}

static int
dump_info(void *vbdev, struct spdk_json_write_ctx *json)
{
	write_options(vbdev, "fairshare", json);
	return 0;
}

static void
write_config(struct spdk_bdev *bdev, struct spdk_json_write_ctx *json)
{
	spdk_json_write_object_begin(json);
	spdk_json_write_named_string(json, "method", "bdev_fairshare_create");
	write_options(bdev->ctxt, "params", json);
	spdk_json_write_object_end(json);
}

static const struct spdk_bdev_fn_table functions = {
	.destruct = tenant_destruct,
	.submit_request = tenant_submit,
	.io_type_supported = supports,
	.get_io_channel = tenant_get_channel,
	.dump_info_json = dump_info,
	.write_config_json = write_config,
};

const struct tenant_backend vbdev_fairshare_backend = {
	.module = &module,
	.functions = &functions,
	.product_name = "fairshare",
	.channel_bytes = sizeof(struct vbdev_channel),
	.open_channel = open_channel,
	.close_channel = close_channel,
	.start = start,
	.picks_on_arrival = true,
	.release = release,
};

static int
check_base(const struct spdk_bdev *base, const struct vbdev_fairshare_options *options,
	   struct bb_error *error)
{
	const char *name = options->base_bdev_name;

	if (base == NULL) {
		return bb_fail(error, -ENODEV, "there is no bdev \"%s\"; bdev_get_bdevs lists them", name);
	}
	if (spdk_bdev_get_md_size(base) != 0 || spdk_bdev_is_zoned(base)) {
		return bb_fail(error, -EINVAL, "\"%s\" has zones or metadata; name a bdev of plain blocks",
			       name);
	}
	uint64_t bytes = base->blockcnt * base->blocklen;

	if (options->offset_bytes % base->blocklen != 0 || options->size_bytes % base->blocklen != 0 ||
	    options->offset_bytes >= bytes || options->size_bytes > bytes - options->offset_bytes) {
		return bb_fail(error, -EINVAL,
			       "\"%s\" has %" PRIu64 " bytes in blocks of %u; give an offset and a size of "
			       "whole blocks within it",
			       name, bytes, base->blocklen);
	}
	return 0;
}

static void
describe(struct vbdev *vbdev, const struct spdk_bdev *base)
{
	struct spdk_bdev *bdev = &vbdev->tenant.bdev;
	struct spdk_uuid base_uuid = base->uuid;

	vbdev->tenant.backend = &vbdev_fairshare_backend;
	memcpy(vbdev->tenant.name, vbdev->options.name, sizeof(vbdev->tenant.name));
	memcpy(vbdev->tenant.job_id, vbdev->options.job, sizeof(vbdev->tenant.job_id));
	vbdev->offset_blocks = vbdev->options.offset_bytes / base->blocklen;
	bdev->blocklen = base->blocklen;
	bdev->phys_blocklen = base->phys_blocklen;
	bdev->blockcnt = vbdev->options.size_bytes / base->blocklen ?: base->blockcnt - vbdev->offset_blocks;
	bdev->write_cache = base->write_cache;
	bdev->numa = base->numa;
	bdev->max_unmap = UNMAP_PIECE_BYTES / base->blocklen;
	bdev->max_unmap_segments = 1;
	/* The same after a restart, or a host would take it for another disk. */
	spdk_uuid_generate_sha1(&bdev->uuid, &base_uuid, vbdev->options.name, strlen(vbdev->options.name));
}

int
vbdev_fairshare_create(const struct vbdev_fairshare_options *options, struct bb_error *error)
{
	struct spdk_bdev *base = spdk_bdev_get_by_name(options->base_bdev_name);
	struct vbdev *vbdev = calloc(1, sizeof(*vbdev));
	int rc = vbdev == NULL ? bb_fail(error, -ENOMEM, "memory is short")
			       : check_base(base, options, error) ?: find_base(base, &vbdev->base, error);

	if (rc != 0) {
		free(vbdev);
		return rc;
	}
	vbdev->options = *options;
	LIST_INSERT_HEAD(&vbdev->base->vbdevs, vbdev, link);
	describe(vbdev, base);
	return tenant_register(&vbdev->tenant, error);
}
