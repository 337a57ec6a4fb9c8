/*
 * The devices of the command line, each made into an open bdev. On the application thread, and starting on a
 * fiber of it.
 */
#pragma once

#include "spdk/bdev.h"

#include "lifecycle.h"
#include "options.h"

struct device {
	struct drive drive; /* its name is as on the command line */
	struct spdk_bdev_desc *desc;
	char bdev_name[256]; /* beneath any --device-speed */

	/* The rest is devices.c's own. */
	enum {
		DEVICE_RAM,
		DEVICE_FILE,
		DEVICE_BDEV,
		DEVICE_PCI
	} kind;
	char slow_name[32];
	int fd;
	bool created;
};

extern struct device g_devices[DEVICES_MAX];

/* ---- Before SPDK starts, in this order ---- */

int devices_parse(struct bb_error *error);
uint64_t devices_ram_bytes(void);
bool devices_need_pci(void);
int devices_open_files(struct bb_error *error);

/* ---- Inside SPDK ---- */

int devices_start(struct bb_error *error);
void devices_stop(void);

/* Just before the store may first write to them. Under --format it removes foreign signatures. */
int devices_hand_to_store(struct bb_error *error);

/* Meanwhile a device that is a fairshare bdev is not held to its job's limits. */
void devices_waive_caps(bool waive);

/* For a target that was started with --device-speed. */
void devices_set_speed(const struct bdev_slow_speed *speed);

/* ---- After a start that failed ---- */

void devices_remove_created_files(void);
