/*
 * A file of the store as a bdev. Its I/O waits in the queue of the reactor on whose core it is submitted,
 * among the requests of file jobs, and moves between the caller's buffer and the devices with no copy.
 *
 * On the application thread, while the store is mounted.
 */
#pragma once

#include "bbfs/bbfs.h"
#include "bdev/fairshare/tenant.h"
#include "lifecycle.h"

struct bdev_bbfs_options {
	char name[FAIRSHARE_NAME_MAX + 1];
	char path[BBFS_PATH_MAX];
	char job[FAIRSHARE_NAME_MAX + 1];
	uint64_t size_bytes; /* 0 for the size that the file has */
	bool must_be_own;    /* a file that is there already must be root's, or the target's own user's */
};

extern const struct tenant_backend bdev_bbfs_backend;

/* On a fiber. Makes the file, or extends it, as needed. */
int bdev_bbfs_create(const struct bdev_bbfs_options *options, struct bb_error *error);

/* On a fiber. Removes them all. */
void bdev_bbfs_stop(void);

unsigned bdev_bbfs_count(void);
