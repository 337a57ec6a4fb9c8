/*
 * The life of a bdev that is its own io_device, as the file, RAM and slow bdevs are. On the application
 * thread.
 */
#pragma once

#include "spdk/bdev_module.h"

#include "util/error.h"

struct disk;

struct disk_kind {
	struct spdk_bdev_module *module;
	const struct spdk_bdev_fn_table *functions;
	const char *product_name;
	size_t channel_bytes;
	spdk_io_channel_create_cb open_channel; /* given the disk and the channel */
	spdk_io_channel_destroy_cb close_channel;
	void (*release)(struct disk *disk); /* its channels have gone */
};

/* A module's own structure, from malloc, starts with this. It is the bdev's `ctxt`. */
struct disk {
	struct spdk_bdev bdev; /* the module sets its geometry */
	const struct disk_kind *kind;
};

/* If this fails, the disk is released and freed. */
int disk_register(struct disk *disk, const struct disk_kind *kind, const char *name, struct bb_error *error);

/* For a module's tables. */
int disk_init_module(void);
int disk_destruct(void *disk);
struct spdk_io_channel *disk_get_channel(void *disk);
