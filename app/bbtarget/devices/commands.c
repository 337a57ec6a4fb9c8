#include "devices/commands.h"

#include "bdev/fairshare/tenant.h"
#include "lifecycle.h"
#include "reactors/reactors.h"
#include "spdk/bdev.h"

_Static_assert(sizeof(struct spdk_bdev_io_wait_entry) <= sizeof(((struct drive_command *)NULL)->scratch),
	       "a command has room to wait for SPDK's memory");

static struct device *
device_of(struct drive *drive)
{
	return BB_CONTAINER_OF(drive, struct device, drive);
}

static void
end_command(struct drive_command *command, int status)
{
	core_of(command->env)->drive_commands--;
	core_of(command->env)->reactor.stirred = true;
	drive_command_done(command, status);
}

static void
on_bdev_done(struct spdk_bdev_io *bdev_io, bool success, void *command)
{
	int status = 0;

	if (!success) {
		spdk_bdev_io_get_aio_status(bdev_io, &status);
		status = status < 0 ? status : -EIO;
	}
	spdk_bdev_free_io(bdev_io);
	end_command(command, status);
}

static void submit_again(void *command);

static int
submit_to_bdev(struct drive_command *command)
{
	struct spdk_bdev_desc *desc = device_of(command->drive)->desc;
	struct spdk_io_channel *channel = core_of(command->env)->channels[command->drive->index];
	struct spdk_bdev_io_wait_entry *retry = (void *)command->scratch;
	int rc;

	if (command->op == BBFS_DEVICE_FLUSH) {
		rc = spdk_bdev_flush(desc, channel, 0, command->drive->size_bytes, on_bdev_done, command);
	} else {
		rc = (command->op == BBFS_DEVICE_READ ? spdk_bdev_read : spdk_bdev_write)(
			desc, channel, command->buffer, command->offset, command->length, on_bdev_done,
			command);
	}
	if (rc != -ENOMEM) {
		return rc;
	}
	*retry = (struct spdk_bdev_io_wait_entry){
		.bdev = spdk_bdev_desc_get_bdev(desc), .cb_fn = submit_again, .cb_arg = command};
	return spdk_bdev_queue_io_wait(retry->bdev, channel, retry);
}

static void
submit_again(void *command)
{
	if (submit_to_bdev(command) != 0) {
		end_command(command, -EIO);
	}
}

static int
submit(struct drive_command *command)
{
	int rc = submit_to_bdev(command);

	core_of(command->env)->drive_commands += rc == 0;
	return rc;
}

/* ---- Timeouts ---- */

static void
restart_timeout(void *drive)
{
	drive_restart_timeout(drive);
}

/* If the device is a fairshare bdev, its job's cap may be what holds a command. */
static void
check_throttled(struct drive *drive)
{
	struct tenant *tenant = tenant_find(device_of(drive)->bdev_name);

	if (tenant != NULL) {
		tenant_check_held(tenant, restart_timeout, drive);
	}
}

void
commands_init(struct device *device)
{
	device->drive.submit = submit;
	device->drive.check_throttled = check_throttled;
}

static void
give_up_start(struct drive_wait *wait)
{
	(void)wait;
	lifecycle_abort();
}

void
commands_watch_start(struct device *device)
{
	static struct drive_wait wait = {.give_up = give_up_start};
	static struct device *watched;

	if (watched != NULL) {
		drive_wait_end(&watched->drive, &wait);
	}
	watched = device;
	if (device != NULL) {
		drive_wait_begin(&device->drive, &wait);
	}
}
