/*
 * A bdev in ordinary memory. SPDK's malloc bdev can be made only by RPC, and takes its memory from the pool
 * that -s sizes. Call on the application thread.
 */
#pragma once

#include <stdint.h>

#include "util/error.h"

/* Touches all of its memory, so that no I/O meets a page fault. It is not written by save_config. */
int bdev_ram_create(const char *name, uint64_t size_bytes, struct bb_error *error);
