/*
 * A bdev on a regular file or a kernel block device, through io_uring, with flushes that reach the medium.
 * SPDK's own bdev_uring has no flush, and bdev_aio blocks the reactor in one. Call on the application thread.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/error.h"

#define BDEV_FILE_BLOCK_BYTES 4096U

/*
 * Opens and locks `path` for a bdev, making it `create_bytes` long if it is missing and that is not 0.
 * Refuses one that is mounted or held by another target, and, unless `erase`, one that is no store's and in
 * which libblkid finds a signature. Needs no SPDK, so it can run before the application starts. Returns the
 * descriptor.
 */
int bdev_file_open(const char *path, uint64_t create_bytes, bool erase, bool *created,
		   struct bb_error *error);

/*
 * Removes every signature that libblkid finds, so that nothing else takes the device for its own. It blocks.
 */
int bdev_file_wipe(const char *path, struct bb_error *error);

/* Registers the bdev, which takes over `fd`; a failure may close it. It is not written by save_config. */
int bdev_file_create(const char *name, int fd, struct bb_error *error);
