/*
 * What stands behind a store's drive: a medium, and its faults. Each command takes a time that is drawn by *
 * chance, so they finish in any order.
 */
#pragma once

#include "sim/cluster/machine/loop.h"
#include "sim/medium/medium.h"
#include "store/drive.h"

struct disk {
	char name[16];
	struct medium medium;
	uint64_t latency_ns; /* the most that a command usually takes */
	bool is_mapped;	     /* the target may read its blocks where they lie */

	uint64_t stalled_until_ns; /* nothing finishes before then */
	uint32_t failing_ops;	   /* a bit for each bbfs_device_op */
	unsigned fail_one_in;
	unsigned failure_count;
	bool ignores_flushes; /* it reports them as done */

	LIST_HEAD(, command) commands;
};

/* Is told of each command. */
extern void (*g_command_submitted)(void);

void disk_init(struct disk *disk, const char *name, uint64_t size_bytes, bool has_cache);

static inline bool
disk_has_cache(const struct disk *disk)
{
	return disk->medium.durable != disk->medium.bytes;
}

void disk_submit(struct disk *disk, struct drive_command *asked);

/* Its user has died, and with `cuts_power` its node too. */
void disk_abandon(struct disk *disk, bool cuts_power);
