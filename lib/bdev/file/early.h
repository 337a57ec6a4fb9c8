/*
 * A file bdev's write cache, of one small write. A write that finds the device idle is copied here and is
 * complete at once, so that what its user writes next, such as a log's record of it, travels beside it. That
 * makes a lone durable write two waits for the disk instead of three.
 *
 * Until it has landed, flushes and I/O on its blocks wait. If it cannot be written, every later flush fails,
 * and its blocks read as they were, which the store's checksums find.
 * The channel that took it has it until early_end(); the rest is for any thread.
 */
#pragma once

#include <liburing.h>
#include <stdatomic.h>

#include "bdev/file/bdev_file.h"

#define EARLY_BLOCKS_MAX 16

struct early_write {
	_Alignas(BDEV_FILE_BLOCK_BYTES) char bytes[EARLY_BLOCKS_MAX * BDEV_FILE_BLOCK_BYTES];
	_Atomic uint64_t place; /* its first block and their count, or 0 once it has landed */
	_Atomic int loss;	/* why one was lost, as a negative errno */
	unsigned attempts;
};

/* `vector` has at least `count` blocks. */
void early_take(struct early_write *early, struct iovec *vector, int length, uint64_t first, uint64_t count);
void early_prepare(struct early_write *early, struct io_uring_sqe *sqe, int fd);

/* Given the result of what was prepared. Returns false if it is to be prepared again. */
bool early_end(struct early_write *early, int result);

bool early_overlaps(const struct early_write *early, uint64_t first, uint64_t count);
