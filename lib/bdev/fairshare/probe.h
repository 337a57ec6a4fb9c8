/*
 * A first measurement of a bdev's speed, so that floors are checked against a real capacity before any job
 * has run. It only reads, and takes about 50 ms.
 */
#pragma once

#include "fairshare/control.h"
#include "spdk/bdev.h"

/* `cost_ns` is for fairshare_device_seed, or NULL if the bdev could not be read. */
typedef void (*fairshare_probe_done_fn)(void *context, const double *cost_ns);

/* On the thread that opened `desc`. Returns 0, and calls `done` later, or -ENOMEM. */
int fairshare_probe(struct spdk_bdev_desc *desc, fairshare_probe_done_fn done, void *context);
