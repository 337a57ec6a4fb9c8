#include "storage/store.h"

#include <sodium.h>

#include "spdk/env.h"
#include "spdk/string.h"

#include "log.h"
#include "serve/reactor.h"
#include "storage/devices.h"
#include "util/util.h"

/* As long as a client waits for its target by default. */
#define ORPHAN_GRACE_NS (60 * BB_NS_PER_SEC)

/* A transfer this large is submitted by the reactor that has its data in cache, and bears its cost. */
#define HAND_BACK_BYTES (32 * BB_KIB)

/* What bbfs_device_io.scratch holds. */
struct submission {
	struct task task;
	struct reactor *reactor;
	struct spdk_bdev_io_wait_entry retry;
	unsigned device_index;
	int status;
} __attribute__((may_alias));

_Static_assert(sizeof(struct submission) <= sizeof(((struct bbfs_device_io *)NULL)->scratch), "it must fit");

static struct {
	struct bbfs *fs;
	struct bbfs_info info;
	struct bbfs_device devices[DEVICES_MAX];
	struct bbfs_device *list[DEVICES_MAX];
	step_done_fn done;
} store;

static struct bbfs_device_io *
io_of(struct submission *submission)
{
	return BB_CONTAINER_OF(submission, struct bbfs_device_io, scratch);
}

static void
deliver(struct task *task)
{
	struct submission *submission = BB_CONTAINER_OF(task, struct submission, task);

	io_of(submission)->done(io_of(submission), submission->status);
}

static void
on_bdev_done(struct spdk_bdev_io *bdev_io, bool success, void *context)
{
	struct submission *submission = context;

	spdk_bdev_free_io(bdev_io);
	submission->reactor->device_ios--;
	submission->reactor->stirred = true;
	submission->status = success ? 0 : -EIO;
	reactor_hand_over(submission->reactor, reactor_of_store(), &submission->task, deliver);
}

static void
submit_to_bdev(void *context)
{
	struct submission *submission = context;
	struct bbfs_device_io *io = io_of(submission);
	const struct device *device = &g_devices[submission->device_index];
	struct spdk_io_channel *channel = submission->reactor->channels[submission->device_index];
	int rc;

	if (io->op == BBFS_DEVICE_FLUSH) {
		rc = spdk_bdev_flush(device->desc, channel, 0, device->size_bytes, on_bdev_done, submission);
	} else {
		rc = (io->op == BBFS_DEVICE_READ ? spdk_bdev_read : spdk_bdev_write)(
			device->desc, channel, io->buffer, io->offset, io->length, on_bdev_done, submission);
	}
	if (rc == -ENOMEM) {
		submission->retry =
			(struct spdk_bdev_io_wait_entry){.bdev = spdk_bdev_desc_get_bdev(device->desc),
							 .cb_fn = submit_to_bdev,
							 .cb_arg = submission};
		rc = spdk_bdev_queue_io_wait(submission->retry.bdev, channel, &submission->retry);
	}
	if (rc != 0) {
		submission->reactor->device_ios--;
		submission->status = -EIO;
		reactor_post(reactor_of_store(), &submission->task, deliver);
	}
}

static void
begin(struct task *task)
{
	struct submission *submission = BB_CONTAINER_OF(task, struct submission, task);

	submission->reactor->device_ios++;
	submit_to_bdev(submission);
}

static void
submit(struct bbfs_device *device, struct bbfs_device_io *io)
{
	struct submission *submission = (struct submission *)io->scratch;

	submission->device_index = (unsigned)(device - store.devices);
	submission->reactor =
		io->origin != NULL && io->length >= HAND_BACK_BYTES ? io->origin : reactor_of_store();
	reactor_hand_over(reactor_of_store(), submission->reactor, &submission->task, begin);
}

static uint64_t
wall_clock_ns(void *context)
{
	struct timespec now;

	(void)context;
	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * BB_NS_PER_SEC + (uint64_t)now.tv_nsec;
}

static void *
alloc_buffer(void *context, size_t size)
{
	(void)context;
	return spdk_dma_malloc(size, BBFS_BLOCK_SIZE, NULL);
}

static void
free_buffer(void *context, void *buffer)
{
	(void)context;
	spdk_dma_free(buffer);
}

static void
draw_random(void *context, void *bytes, size_t size)
{
	(void)context;
	randombytes_buf(bytes, size);
}

static void
log_for_store(void *context, const char *line)
{
	(void)context;
	log_line("%s", line);
}

static void
on_mounted(void *unused, struct bbfs *fs, int status, const struct bb_error *error)
{
	(void)unused;
	store.fs = fs;
	if (status == 0) {
		bbfs_get_info(fs, &store.info);
	}
	store.done(status, error);
}

void
store_mount(step_done_fn done)
{
	const struct bbfs_mount_options options = {
		.env = {NULL, wall_clock_ns, alloc_buffer, free_buffer, draw_random, log_for_store},
		.devices = store.list,
		.device_count = g_options.device_count,
		.erase = g_options.format,
		.orphan_grace_ns = ORPHAN_GRACE_NS,
	};
	struct bb_error error;

	for (unsigned i = 0; i < g_options.device_count; i++) {
		store.devices[i] = (struct bbfs_device){g_devices[i].spec, g_devices[i].size_bytes,
							g_devices[i].needs_flush, submit};
		store.list[i] = &store.devices[i];
	}
	store.done = done;

	int rc = sodium_init() < 0 ? bb_fail(&error, -EIO, "cannot start libsodium")
				   : bbfs_mount(&options, on_mounted, NULL, &error);

	if (rc != 0) {
		done(rc, &error);
	}
}

static void
on_unmounted(void *unused, int status)
{
	struct bb_error error;

	(void)unused;
	store.fs = NULL;
	store.done(bb_fail(&error, status,
			   "the store did not close cleanly, and will recover at the next start: %s",
			   spdk_strerror(-status)),
		   &error);
}

void
store_unmount(step_done_fn done)
{
	store.done = done;
	if (store.fs != NULL) {
		bbfs_unmount(store.fs, on_unmounted, NULL);
	} else {
		done(0, NULL);
	}
}

struct bbfs *
store_fs(void)
{
	return store.fs;
}

const uint8_t *
store_secret(void)
{
	return store.info.secret;
}
