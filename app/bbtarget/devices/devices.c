#include "devices/devices.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include "spdk/bdev_module.h"
#include "spdk/module/bdev/nvme.h"
#include "spdk/string.h"

#include "bbfs/bbfs.h"
#include "bdev/fairshare/tenant.h"
#include "bdev/file/bdev_file.h"
#include "bdev/ram/bdev_ram.h"
#include "devices/commands.h"
#include "store/store.h"
#include "util/units.h"
#include "util/util.h"

#define NAMESPACES_MAX 32
#define CLAIM_TRIES 100

struct device g_devices[DEVICES_MAX];

static int
init_module(void)
{
	return 0;
}

/* It holds the claims, which keep anything else from writing to the devices. */
static struct spdk_bdev_module store_module = {.name = "bbfs_store", .module_init = init_module};
SPDK_BDEV_MODULE_REGISTER(bbfs_store, &store_module)

static int
make_ram(struct device *device, struct bb_error *error)
{
	snprintf(device->bdev_name, sizeof(device->bdev_name), "bbram%td", device - g_devices);
	return bdev_ram_create(device->bdev_name, device->drive.size_bytes, error);
}

static int
make_file(struct device *device, struct bb_error *error)
{
	snprintf(device->bdev_name, sizeof(device->bdev_name), "bbfile%td", device - g_devices);
	return (bdev_ram_can_map(device->fd) ? bdev_ram_map : bdev_file_create)(device->bdev_name, device->fd,
										error);
}

static int
find_bdev(struct device *device, struct bb_error *error)
{
	snprintf(device->bdev_name, sizeof(device->bdev_name), "%s", strchr(device->drive.name, ':') + 1);
	if (spdk_bdev_get_by_name(device->bdev_name) == NULL) {
		return bb_fail(error, -ENODEV, "there is no bdev \"%s\"; make it in a file given with --json",
			       device->bdev_name);
	}
	return 0;
}

static void
on_drive_attached(void *done, size_t namespace_count, int status)
{
	completion_finish(done, status == 0 && namespace_count == 0 ? -ENODEV : status);
}

static int
attach_drive(struct device *device, struct bb_error *error)
{
	struct spdk_nvme_transport_id address = {0};
	struct spdk_bdev_nvme_ctrlr_opts bdev_options = {0};
	struct spdk_nvme_ctrlr_opts drive_options;
	struct spdk_pci_addr pci;
	struct completion attached = {.env = g_target.env};
	const char *namespaces[NAMESPACES_MAX];
	char name[32];

	spdk_pci_addr_parse(&pci, device->drive.name);
	spdk_pci_addr_fmt(address.traddr, sizeof(address.traddr), &pci);
	spdk_nvme_trid_populate_transport(&address, SPDK_NVME_TRANSPORT_PCIE);
	snprintf(name, sizeof(name), "bbnvme_%04x_%02x_%02x_%x_", pci.domain, pci.bus, pci.dev, pci.func);

	/* A configuration from save_config has attached it already. */
	for (struct spdk_bdev *bdev = spdk_bdev_first(); bdev != NULL; bdev = spdk_bdev_next(bdev)) {
		if (strncmp(spdk_bdev_get_name(bdev), name, strlen(name)) == 0) {
			snprintf(device->bdev_name, sizeof(device->bdev_name), "%s",
				 spdk_bdev_get_name(bdev));
			return 0;
		}
	}
	spdk_nvme_ctrlr_get_default_ctrlr_opts(&drive_options, sizeof(drive_options));
	spdk_bdev_nvme_get_default_ctrlr_opts(&bdev_options);

	int rc = spdk_bdev_nvme_create(&address, name, namespaces, NAMESPACES_MAX, on_drive_attached,
				       &attached, &drive_options, &bdev_options)
			 ?: completion_wait(&attached);

	if (rc != 0) {
		return bb_fail(
			error, rc,
			"cannot use an NVMe drive at %s: %s; is it bound to vfio-pci, with a namespace?",
			device->drive.name, spdk_strerror(-rc));
	}
	snprintf(device->bdev_name, sizeof(device->bdev_name), "%s", namespaces[0]);
	return 0;
}

/* [DOMAIN:]BUS:DEVICE.FUNCTION */
static bool
is_pci_address(const char *spec)
{
	struct spdk_pci_addr address;

	return spec[strspn(spec, "0123456789abcdefABCDEF:.")] == '\0' && strchr(spec, ':') != NULL &&
	       spdk_pci_addr_parse(&address, spec) == 0;
}

static int
parse_device(struct device *device, const char *spec, struct bb_error *error)
{
	device->kind = DEVICE_FILE;
	device->fd = -1;
	if (strncmp(spec, "ram:", 4) == 0) {
		device->kind = DEVICE_RAM;
		device->drive.is_volatile = true;
		if (bb_parse_size(spec + 4, &device->drive.size_bytes, error) != 0) {
			return bb_fail(error, -EINVAL, "--device %s: %s", spec, error->text);
		}
		if (device->drive.size_bytes < BBFS_BLOCK_SIZE) {
			return bb_fail(error, -EINVAL, "--device %s is too small; give a unit, as in ram:4G",
				       spec);
		}
	} else if (strncmp(spec, "bdev:", 5) == 0) {
		device->kind = DEVICE_BDEV;
	} else if (is_pci_address(spec)) {
		device->kind = DEVICE_PCI;
	}
	return 0;
}

/* SPDK's NVMe bdev reports a flush as done without sending it, unless it is told otherwise. */
static void
enable_nvme_flushes(void)
{
	struct spdk_bdev_nvme_opts options;

	spdk_bdev_nvme_get_opts(&options, sizeof(options));
	options.enable_flush = true;
	spdk_bdev_nvme_set_opts(&options);
}

/* Files are compared when they are opened. */
static bool
are_one_device(const struct device *a, const struct device *b)
{
	struct spdk_pci_addr first, second;

	if (a->kind == DEVICE_PCI && b->kind == DEVICE_PCI) {
		spdk_pci_addr_parse(&first, a->drive.name);
		spdk_pci_addr_parse(&second, b->drive.name);
		return spdk_pci_addr_compare(&first, &second) == 0;
	}
	return !a->drive.is_volatile && strcmp(a->drive.name, b->drive.name) == 0;
}

int
devices_parse(struct bb_error *error)
{
	for (unsigned i = 0; i < g_options.device_count; i++) {
		int rc = parse_device(&g_devices[i], g_options.devices[i], error);

		if (rc != 0) {
			return rc;
		}
		for (unsigned other = 0; other < i; other++) {
			if (are_one_device(&g_devices[i], &g_devices[other])) {
				return bb_fail(error, -EINVAL, "--device %s is given twice",
					       g_devices[i].drive.name);
			}
		}
		if (g_devices[i].drive.is_volatile != g_devices[0].drive.is_volatile) {
			return bb_fail(error, -EINVAL,
				       "%s and %s cannot form one store, which would not outlive the RAM; "
				       "use one kind",
				       g_devices[0].drive.name, g_devices[i].drive.name);
		}
	}
	enable_nvme_flushes();
	return 0;
}

uint64_t
devices_ram_bytes(void)
{
	uint64_t total = 0;

	for (unsigned i = 0; i < g_options.device_count; i++) {
		total += g_devices[i].kind == DEVICE_RAM
				 ? bb_min(g_devices[i].drive.size_bytes, INT64_MAX / DEVICES_MAX)
				 : 0;
	}
	return total;
}

bool
devices_need_pci(void)
{
	bool any = false;

	for (unsigned i = 0; i < g_options.device_count; i++) {
		any |= g_devices[i].kind == DEVICE_PCI;
	}
	return any;
}

/* By another path, a link or a second device node. */
static int
refuse_if_open(const struct device *device, struct bb_error *error)
{
	struct stat st, old;

	for (const struct device *other = g_devices; other < device; other++) {
		if (other->fd >= 0 && stat(device->drive.name, &st) == 0 && fstat(other->fd, &old) == 0 &&
		    (S_ISBLK(st.st_mode) ? S_ISBLK(old.st_mode) && st.st_rdev == old.st_rdev
					 : st.st_dev == old.st_dev && st.st_ino == old.st_ino)) {
			return bb_fail(error, -EINVAL, "--device %s is given twice, also as %s",
				       other->drive.name, device->drive.name);
		}
	}
	return 0;
}

int
devices_open_files(struct bb_error *error)
{
	for (struct device *device = g_devices; device < g_devices + g_options.device_count; device++) {
		if (device->kind == DEVICE_FILE) {
			device->fd = refuse_if_open(device, error)
					     ?: bdev_file_open(device->drive.name, g_options.size_bytes,
							       g_options.format, &device->created, error);
			if (device->fd < 0) {
				return device->fd;
			}
		}
	}
	return 0;
}

int
devices_hand_to_store(struct bb_error *error)
{
	bool all_created = true;
	int rc = 0;

	for (unsigned i = 0; i < g_options.device_count; i++) {
		all_created &= g_devices[i].created;
	}
	for (struct device *device = g_devices; device < g_devices + g_options.device_count; device++) {
		/* Once it may have joined older devices, their store cannot do without it. */
		device->created &= all_created;
		if (rc == 0 && g_options.format && device->kind == DEVICE_FILE) {
			rc = bdev_file_wipe(device->drive.name, error);
		}
	}
	return rc;
}

void
devices_remove_created_files(void)
{
	for (unsigned i = 0; i < g_options.device_count; i++) {
		if (g_devices[i].created) {
			unlink(g_devices[i].drive.name);
		}
	}
}

static bool
is_of_module(const struct device *device, const char *module)
{
	return strcmp(spdk_bdev_get_module_name(spdk_bdev_get_by_name(device->bdev_name)), module) == 0;
}

/* A bdev that stands on others, as raid and lvol do, does not pass on that they have write caches. */
static bool
may_hide_a_cache(const struct device *device)
{
	return device->kind == DEVICE_BDEV && !is_of_module(device, "nvme") && !is_of_module(device, "aio") &&
	       !is_of_module(device, "malloc");
}

static bool
is_in_memory(const struct device *device)
{
	struct statfs place;
	struct stat st;

	return device->drive.is_volatile || is_of_module(device, "malloc") ||
	       (device->kind == DEVICE_FILE && fstat(device->fd, &st) == 0 && S_ISREG(st.st_mode) &&
		fstatfs(device->fd, &place) == 0 && place.f_type == TMPFS_MAGIC);
}

static void
warn_of_risks(const struct device *device, struct spdk_bdev *bdev)
{
	if (is_of_module(device, "aio")) {
		env_log(g_target.env,
			"%s stalls the reactor at each flush; give its path to --device to avoid that",
			device->drive.name);
	}
	if (may_hide_a_cache(device) && !spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_FLUSH)) {
		env_log(g_target.env,
			"%s cannot be flushed, so a power cut loses data unless the drives under it have no "
			"volatile cache",
			device->drive.name);
	}
	if (is_in_memory(device) != is_in_memory(g_devices)) {
		env_log(g_target.env,
			"only one of %s and %s is in memory, and a reboot will lose the whole store",
			g_devices->drive.name, device->drive.name);
	}
}

/* Whether a completed write, or else a flush, really is durable on it, and its blocks are of use. */
static int
check_bdev(struct device *device, struct bb_error *error)
{
	struct spdk_bdev *bdev = spdk_bdev_get_by_name(device->bdev_name);
	struct spdk_bdev_nvme_opts nvme;

	spdk_bdev_nvme_get_opts(&nvme, sizeof(nvme));
	if (is_of_module(device, "uring")) {
		return bb_fail(error, -EINVAL,
			       "%s is SPDK's uring bdev, which never flushes; give its path to --device",
			       device->drive.name);
	}
	if (spdk_bdev_has_write_cache(bdev) && !spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_FLUSH)) {
		return bb_fail(error, -EINVAL,
			       "%s has a write cache that cannot be flushed; use another device",
			       device->drive.name);
	}
	if (!nvme.enable_flush &&
	    (may_hide_a_cache(device) || (is_of_module(device, "nvme") && spdk_bdev_has_write_cache(bdev)))) {
		return bb_fail(error, -EINVAL,
			       "%s would never be flushed; set enable_flush in bdev_nvme_set_options",
			       device->drive.name);
	}
	if (BBFS_BLOCK_SIZE % spdk_bdev_get_block_size(bdev) != 0) {
		return bb_fail(error, -EINVAL, "%s has blocks of %u bytes; format it with 512 or 4096",
			       device->drive.name, spdk_bdev_get_block_size(bdev));
	}
	warn_of_risks(device, bdev);
	return 0;
}

static void
on_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *context)
{
	const struct device *device = context;
	struct bb_error error;

	(void)bdev;
	if (type == SPDK_BDEV_EVENT_REMOVE) {
		lifecycle_fail(bb_fail(&error, -ENODEV, "%s has been removed; stopping", device->drive.name),
			       &error);
	}
}

static int
slow_down(struct device *device, struct bb_error *error)
{
	if (!g_options.slowed) {
		return 0;
	}
	snprintf(device->slow_name, sizeof(device->slow_name), "bbslow%td", device - g_devices);
	return bdev_slow_create(device->slow_name, device->bdev_name, &g_options.speed, error);
}

static void
on_examined(void *done)
{
	completion_finish(done, 0);
}

/* SPDK's modules examine each new bdev by reading it, and it cannot be claimed until they have let go. */
static int
await_examination(struct device *device, struct bb_error *error)
{
	struct completion done = {.env = g_target.env};

	commands_watch_start(device);

	int rc = spdk_bdev_wait_for_examine(on_examined, &done) ?: completion_wait(&done);

	commands_watch_start(NULL);
	return rc == 0 ? 0 : bb_fail(error, -ENOMEM, "no memory to set up the devices");
}

/* A module that has finished examining a bdev may close it only some messages later. */
static int
claim(struct device *device)
{
	const char *name = g_options.slowed ? device->slow_name : device->bdev_name;

	for (unsigned tries = 0;; tries++) {
		int rc = spdk_bdev_open_ext(name, true, on_event, device, &device->desc)
				 ?: spdk_bdev_module_claim_bdev_desc(device->desc,
								     SPDK_BDEV_CLAIM_READ_MANY_WRITE_ONE,
								     NULL, &store_module);

		if (rc != -EPERM || device->desc == NULL || tries == CLAIM_TRIES) {
			return rc;
		}
		spdk_bdev_close(device->desc);
		device->desc = NULL;
		fiber_yield(g_target.env);
	}
}

static int
open_bdev(struct device *device, struct bb_error *error)
{
	int rc = claim(device);

	if (rc != 0) {
		return bb_fail(error, rc, "%s is in use by something else in this target: %s",
			       device->drive.name, spdk_strerror(-rc));
	}
	struct spdk_bdev *bdev = spdk_bdev_desc_get_bdev(device->desc);

	device->drive.size_bytes = bb_round_down(
		spdk_bdev_get_num_blocks(bdev) * spdk_bdev_get_block_size(bdev), BBFS_BLOCK_SIZE);
	device->drive.needs_flush =
		spdk_bdev_has_write_cache(bdev) ||
		(may_hide_a_cache(device) && spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_FLUSH));
	device->drive.memory = bdev_ram_memory(bdev);
	return 0;
}

/* Sets `bdev_name`. */
static int
make_bdev(struct device *device, struct bb_error *error)
{
	switch (device->kind) {
	case DEVICE_RAM:
		return make_ram(device, error);
	case DEVICE_FILE:
		return make_file(device, error);
	case DEVICE_BDEV:
		return find_bdev(device, error);
	default:
		return attach_drive(device, error);
	}
}

/* Each stage runs on every device before the next begins. */
int
devices_start(struct bb_error *error)
{
	int (*const stages[])(struct device *, struct bb_error *) = {make_bdev, check_bdev, slow_down,
								     open_bdev};
	int rc = 0;

	for (size_t stage = 0; stage < BB_COUNT_OF(stages); stage++) {
		for (unsigned i = 0; i < g_options.device_count && rc == 0; i++) {
			rc = stages[stage](&g_devices[i], error) ?: await_examination(&g_devices[i], error);
		}
	}
	return rc;
}

void
devices_stop(void)
{
	for (unsigned i = 0; i < g_options.device_count; i++) {
		if (g_devices[i].desc != NULL) {
			spdk_bdev_close(g_devices[i].desc);
			g_devices[i].desc = NULL;
		}
	}
}

void
devices_waive_caps(bool waive)
{
	for (unsigned i = 0; i < g_options.device_count; i++) {
		struct tenant *tenant = tenant_find(g_devices[i].bdev_name);

		if (tenant != NULL) {
			tenant_exempt(tenant, waive);
		}
	}
}

void
devices_set_speed(const struct bdev_slow_speed *speed)
{
	g_options.speed = *speed;
	for (unsigned i = 0; i < g_options.device_count; i++) {
		if (g_devices[i].desc != NULL) {
			bdev_slow_set_speed(g_devices[i].slow_name, speed);
		}
	}
}
