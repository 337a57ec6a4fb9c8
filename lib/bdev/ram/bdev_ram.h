/*
 * A bdev in ordinary memory. SPDK's malloc bdev can be made only by RPC, and takes its memory from the pool
 * that -s sizes. Call on the application thread.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/error.h"

struct spdk_bdev;

/* Touches all of its memory, so that no I/O meets a page fault. It is not written by save_config. */
int bdev_ram_create(const char *name, uint64_t size_bytes, struct bb_error *error);

/*
 * Whether a file is in tmpfs with no holes, so that mapping it can meet neither a disk nor a lack of space.
 */
bool bdev_ram_can_map(int fd);

/* The same bdev on such a file. It then owns `fd`. */
int bdev_ram_map(const char *name, int fd, struct bb_error *error);

/* Its bytes, or NULL for another kind of bdev. */
char *bdev_ram_memory(const struct spdk_bdev *bdev);
