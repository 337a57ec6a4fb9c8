#include "storage/store.h"

#include <sodium.h>

#include "spdk/env.h"
#include "spdk/string.h"

#include "log.h"
#include "serve/reactor.h"
#include "storage/devices.h"
#include "storage/loan.h"
#include "util/util.h"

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
	bool keeps_orphans;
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
	int cause = 0;

	if (!success) {
		spdk_bdev_io_get_aio_status(bdev_io, &cause);
	}
	spdk_bdev_free_io(bdev_io);
	submission->reactor->device_ios--;
	submission->reactor->stirred = true;
	submission->status = success ? 0 : cause < 0 ? cause : -EIO;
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

	submission->device_index = store_device_index(device);
	submission->reactor =
		io->origin != NULL && io->length >= HAND_BACK_BYTES ? io->origin : reactor_of_store();
	reactor_hand_over(reactor_of_store(), submission->reactor, &submission->task, begin);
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
		.env = {.alloc_buffer = alloc_buffer, .free_buffer = free_buffer, .log = log_for_store},
		.devices = store.list,
		.device_count = g_options.device_count,
		.erase = g_options.format,
		.orphan_grace_ns = STORE_GRACE_NS,
	};
	struct bb_error error;

	for (unsigned i = 0; i < g_options.device_count; i++) {
		store.devices[i] =
			(struct bbfs_device){g_devices[i].spec, g_devices[i].size_bytes,
					     g_devices[i].needs_flush, submit, g_devices[i].memory};
		store.list[i] = &store.devices[i];
	}
	store.done = done;

	int rc = sodium_init() < 0 ? bb_fail(&error, -EIO, "cannot start libsodium")
				   : devices_hand_to_store(&error) ?: bbfs_mount(&options, on_mounted, NULL, &error);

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

int
store_poll(void)
{
	loans_poll();
	return store.fs != NULL ? bbfs_poll(store.fs) : 0;
}

int
store_hold(const struct bb_file *file)
{
	return bbfs_hold(store.fs, file->ino);
}

void
store_release(const struct bb_file *file)
{
	if (!store.keeps_orphans) {
		bbfs_release(store.fs, file->ino);
	}
}

void
store_keep_orphans(step_done_fn done)
{
	store.keeps_orphans = true;
	done(0, NULL);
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

void
store_draw_secret(void)
{
	randombytes_buf(store.info.secret, sizeof(store.info.secret));
}

unsigned
store_device_index(const struct bbfs_device *device)
{
	return (unsigned)(device - store.devices);
}
