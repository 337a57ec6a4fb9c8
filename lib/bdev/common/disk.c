#include "bdev/common/disk.h"

#include "spdk/thread.h"

int
disk_init_module(void)
{
	return 0;
}

struct spdk_io_channel *
disk_get_channel(void *disk)
{
	return spdk_get_io_channel(disk);
}

static void
free_disk(void *device)
{
	struct disk *disk = device;

	free(disk->bdev.name);
	free(disk);
}

static void
channels_gone(void *device)
{
	struct disk *disk = device;

	disk->kind->release(disk);
	spdk_bdev_destruct_done(&disk->bdev, 0);
	free_disk(disk);
}

static void
unregister_device(void *disk)
{
	spdk_io_device_unregister(disk, channels_gone);
}

/*
 * By a message: the bdev layer still uses the bdev when this returns, and a base is closed where it was
 * opened.
 */
int
disk_destruct(void *disk)
{
	spdk_thread_send_msg(spdk_thread_get_app_thread(), unregister_device, disk);
	return 1;
}

int
disk_register(struct disk *disk, const struct disk_kind *kind, const char *name, struct bb_error *error)
{
	disk->kind = kind;
	disk->bdev.name = strdup(name);
	disk->bdev.product_name = (char *)kind->product_name;
	disk->bdev.ctxt = disk;
	disk->bdev.module = kind->module;
	disk->bdev.fn_table = kind->functions;
	spdk_io_device_register(disk, kind->open_channel, kind->close_channel, kind->channel_bytes, name);

	int rc = disk->bdev.name != NULL ? spdk_bdev_register(&disk->bdev) : -ENOMEM;

	if (rc == 0) {
		return 0;
	}
	kind->release(disk);
	spdk_io_device_unregister(disk, free_disk);
	return bb_fail(error, rc, "cannot register the bdev %s: %s", name, strerror(-rc));
}
