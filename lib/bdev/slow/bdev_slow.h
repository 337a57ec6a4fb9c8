/*
 * A bdev that imitates a slower device on top of a real one: each I/O completes no sooner than
 * max(now, busy until) + op + bytes / rate, over all threads together. Call on the application thread.
 */
#pragma once

#include <stdint.h>

#include "util/error.h"

struct bdev_slow_speed {
	uint64_t read_bytes_per_sec;
	uint64_t write_bytes_per_sec;
	uint64_t op_ns;
	uint64_t flush_ns;
};

/* RATE[,write=RATE][,op=TIME][,flush=TIME]. Needs no SPDK. */
int bdev_slow_parse_speed(const char *text, struct bdev_slow_speed *speed, struct bb_error *error);

/*
 * Claims `base_name`, and goes away when that does. It has a write cache if the base has one or `flush_ns`
 * is set. It is not written by save_config.
 */
int bdev_slow_create(const char *name, const char *base_name, const struct bdev_slow_speed *speed,
		     struct bb_error *error);

int bdev_slow_set_speed(const char *name, const struct bdev_slow_speed *speed);
