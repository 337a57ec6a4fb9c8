/*
 * A store on simulated devices, with a virtual clock. A device finishes its I/Os in a seeded random order and
 * keeps writes in a cache until a flush; a power cut keeps any subset of their sectors.
 */
#pragma once

#include "bbfs/bbfs.h"
#include "sim/medium/medium.h"
#include "util/util.h"

#define RIG_DISKS_MAX 4
#define RIG_BLOCK ((uint64_t)BBFS_BLOCK_SIZE)

struct disk {
	struct bbfs_device device;
	struct rig *rig;
	char name[16];
	struct medium medium;
	uint64_t counts[3]; /* of I/Os, by bbfs_device_op */
};

struct rig {
	uint64_t random;
	uint64_t now_ns;
	struct disk disks[RIG_DISKS_MAX];
	uint32_t disk_count;
	struct bbfs_device_io *in_flight[16384];
	uint32_t in_flight_count;

	uint32_t failing_ops; /* a bit for each bbfs_device_op */
	uint32_t fail_one_in;
	uint64_t failure_count;
	uint32_t skip_flush_one_in; /* reported as done, and not done; 0 for none */
	void *stalled_buffer;	    /* I/O on this buffer does not finish */

	struct bbfs *fs;
	bool mounting;
	int mount_status;
	struct bb_error error;
	char last_line[BBFS_PATH_MAX + 256];
	uint64_t buffer_count; /* ever allocated */
};

struct rig *rig_new(uint64_t seed);
void rig_free(struct rig *rig);
struct disk *rig_add_disk(struct rig *rig, uint64_t size_bytes, bool has_cache);

/* Changes a disk behind the store's back. */
void rig_poke(struct disk *disk, uint64_t offset, const void *bytes, size_t size);

/* Polls the store and finishes one I/O. Returns false if there was nothing to do. */
bool rig_step(struct rig *rig);
void rig_settle(struct rig *rig);

/* These mount the disks that `which` has a bit for, in a random order. Orphans wait for a second. */
int rig_start_mount(struct rig *rig, uint32_t which, bool erase);
int rig_mount_some(struct rig *rig, uint32_t which, bool erase);
int rig_mount(struct rig *rig);
int rig_unmount(struct rig *rig);

/* Ends the store where it stands. The caches survive unless the power is cut too. */
void rig_crash(struct rig *rig, bool cut_power);

/* Sets every CRC of a buffer, as the store's user does before a write. */
void rig_set_crcs(struct bbfs_io *io);
bool rig_crcs_match(const struct bbfs_io *io);
