/* The time that an imitated device takes, on the caller's clock. Any thread; no lock, and no SPDK. */
#pragma once

#include <stdatomic.h>

#include "bdev/slow/bdev_slow.h"

enum slow_work {
	SLOW_READ,
	SLOW_WRITE,
	SLOW_FLUSH,
	SLOW_UNMAP, /* changes only the device's map, so it costs one small write whatever its length */
	SLOW_RESET,
};

struct slow_timing {
	_Atomic uint64_t read_bytes_per_sec;
	_Atomic uint64_t write_bytes_per_sec;
	_Atomic uint64_t op_ns;
	_Atomic uint64_t flush_ns;
	_Atomic uint64_t busy_until_ns;
};

/* Work that is already booked keeps its time. */
void slow_timing_set(struct slow_timing *timing, const struct bdev_slow_speed *speed);

/*
 * Books the device and returns when the work ends. Booking at submission lets the device run through its
 * queue however late the completions are collected.
 */
uint64_t slow_timing_book(struct slow_timing *timing, uint64_t now_ns, enum slow_work work, uint64_t bytes);
