#include "sim/bbfs/rig.h"

#include <stdio.h>

#include "bbfs/disk/mount.h"
#include "util/random.h"

/* ---- The environment ---- */

static uint64_t
now_ns(void *context)
{
	return ((struct rig *)context)->now_ns;
}

static void *
alloc_buffer(void *context, size_t size)
{
	((struct rig *)context)->buffer_count++;
	return aligned_alloc(BLOCK, size);
}

static void
draw(void *context, void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		((uint8_t *)bytes)[i] = bb_random(&((struct rig *)context)->random);
	}
}

static void
keep_line(void *context, const char *line)
{
	struct rig *rig = context;

	snprintf(rig->last_line, sizeof(rig->last_line), "%s", line);
}

/* ---- Disks ---- */

static void
submit(struct bbfs_device *device, struct bbfs_device_io *io)
{
	struct disk *disk = BB_CONTAINER_OF(device, struct disk, device);
	struct rig *rig = disk->rig;

	assert(rig->in_flight_count < BB_COUNT_OF(rig->in_flight));
	io->scratch[0] = disk - rig->disks;
	io->scratch[1] = disk->medium.written_blocks;
	disk->counts[io->op]++;
	rig->in_flight[rig->in_flight_count++] = io;
}

struct disk *
rig_add_disk(struct rig *rig, uint64_t size_bytes, bool has_cache)
{
	struct disk *disk = &rig->disks[rig->disk_count];

	snprintf(disk->name, sizeof(disk->name), "disk%u", rig->disk_count++);
	disk->device = (struct bbfs_device){disk->name, size_bytes, has_cache, submit, NULL};
	disk->rig = rig;
	medium_init(&disk->medium, size_bytes, has_cache, &rig->random);
	return disk;
}

void
rig_poke(struct disk *disk, uint64_t offset, const void *bytes, size_t size)
{
	memmove(disk->medium.bytes + offset, bytes, size);
	memmove(disk->medium.durable + offset, bytes, size);
}

static bool
skips_flush(struct rig *rig)
{
	return rig->skip_flush_one_in > 0 && bb_random_below(&rig->random, rig->skip_flush_one_in) == 0;
}

static void
finish(struct rig *rig, struct bbfs_device_io *io)
{
	struct disk *disk = &rig->disks[io->scratch[0]];
	bool fails = (rig->failing_ops >> io->op & 1) && bb_random_below(&rig->random, rig->fail_one_in) == 0;
	bool is_skipped = io->op == BBFS_DEVICE_FLUSH && !fails && skips_flush(rig);

	rig->failure_count += fails;
	io->done(io, is_skipped ? 0 : medium_finish(&disk->medium, io, io->scratch[1], fails));
}

/* ---- Running ---- */

struct rig *
rig_new(uint64_t seed)
{
	struct rig *rig = bbfs_must(calloc(1, sizeof(*rig)));

	rig->random = seed;
	rig->now_ns = 1700000000 * BB_NS_PER_SEC;
	return rig;
}

void
rig_free(struct rig *rig)
{
	rig_crash(rig, true);
	for (uint32_t i = 0; i < rig->disk_count; i++) {
		medium_destroy(&rig->disks[i].medium);
	}
	free(rig);
}

bool
rig_step(struct rig *rig)
{
	int work = rig->fs != NULL ? bbfs_poll(rig->fs) : 0;
	uint32_t first = bb_random_below(&rig->random, rig->in_flight_count);

	rig->now_ns += BB_NS_PER_US;
	for (uint32_t i = 0; i < rig->in_flight_count; i++) {
		struct bbfs_device_io **slot = &rig->in_flight[(first + i) % rig->in_flight_count];
		struct bbfs_device_io *io = *slot;

		if (io->buffer == NULL || io->buffer != rig->stalled_buffer) {
			*slot = rig->in_flight[--rig->in_flight_count];
			finish(rig, io);
			return true;
		}
	}
	return work > 0;
}

void
rig_settle(struct rig *rig)
{
	for (uint64_t steps = 0; rig_step(rig); steps++) {
		assert(steps < 10000000);
	}
}

static void
mounted(void *argument, struct bbfs *fs, int status, const struct bb_error *error)
{
	struct rig *rig = argument;

	rig->fs = fs;
	rig->mounting = false;
	rig->mount_status = status;
	if (status != 0) {
		rig->error = *error;
	}
}

int
rig_start_mount(struct rig *rig, uint32_t which, bool erase)
{
	struct bbfs_device *devices[RIG_DISKS_MAX];
	struct bbfs_mount_options options = {
		.env = {rig, now_ns, alloc_buffer, .random = draw, .log = keep_line},
		.devices = devices,
		.erase = erase,
		.orphan_grace_ns = BB_NS_PER_SEC,
	};
	uint32_t first = bb_random_below(&rig->random, rig->disk_count);

	for (uint32_t i = 0; i < rig->disk_count; i++) {
		uint32_t index = (first + i) % rig->disk_count;

		if (which >> index & 1) {
			devices[options.device_count++] = &rig->disks[index].device;
		}
	}
	rig->mount_status = bbfs_mount(&options, mounted, rig, &rig->error);
	rig->mounting = rig->mount_status == 0;
	return rig->mount_status;
}

int
rig_mount_some(struct rig *rig, uint32_t which, bool erase)
{
	rig_start_mount(rig, which, erase);
	while (rig->mounting) {
		bool progress = rig_step(rig);

		assert(progress);
	}
	return rig->mount_status;
}

int
rig_mount(struct rig *rig)
{
	return rig_mount_some(rig, UINT32_MAX, false);
}

static void
unmounted(void *argument, int status)
{
	struct rig *rig = argument;

	rig->fs = NULL;
	rig->mount_status = status;
}

int
rig_unmount(struct rig *rig)
{
	bbfs_unmount(rig->fs, unmounted, rig);
	rig_settle(rig);
	assert(rig->fs == NULL);
	return rig->mount_status;
}

/* A mount cannot be abandoned, so it is failed, with nothing more reaching the disks. */
static void
end_mount(struct rig *rig)
{
	while (rig->in_flight_count > 0) {
		struct bbfs_device_io *io = rig->in_flight[--rig->in_flight_count];

		io->done(io, -EIO);
	}
	assert(!rig->mounting && rig->fs == NULL);
}

void
rig_crash(struct rig *rig, bool cut_power)
{
	for (uint32_t i = 0; i < rig->in_flight_count; i++) {
		medium_abandon(&rig->disks[rig->in_flight[i]->scratch[0]].medium, rig->in_flight[i]);
	}
	for (uint32_t i = 0; i < rig->disk_count && cut_power; i++) {
		medium_cut_power(&rig->disks[i].medium);
	}
	if (rig->mounting) {
		end_mount(rig);
	} else if (rig->fs != NULL) {
		bbfs_free(rig->fs);
	}
	rig->fs = NULL;
	rig->in_flight_count = 0;
}

static uint64_t
blocks_of(const struct bbfs_io *io)
{
	return io->length > 0 ? blocks_for(io->offset % BLOCK + io->length) : 0;
}

void
rig_set_crcs(struct bbfs_io *io)
{
	for (uint64_t i = 0; i < blocks_of(io); i++) {
		io->crcs[i] = bb_crc32c(0, (char *)io->buffer + i * BLOCK, BLOCK);
	}
}

bool
rig_crcs_match(const struct bbfs_io *io)
{
	for (uint64_t i = 0; i < blocks_of(io); i++) {
		if (io->crcs[i] != bb_crc32c(0, (char *)io->buffer + i * BLOCK, BLOCK)) {
			return false;
		}
	}
	return true;
}
