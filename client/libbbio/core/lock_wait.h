/*
 * Waiting for a file lock. A target never makes a caller wait, so the caller asks again and again, at first
 * soon and then less often. The sleep between two tries is the caller's own: the preload must let signals in
 * and hold nothing meanwhile, and bbmount has one thread for all who wait.
 */
#pragma once

#include "bbio.h"

/* One caller's wait for one lock. Starts zeroed. */
struct lock_wait {
	uint64_t pause_ns; /* between the last try and the next */
	uint64_t retry_ns; /* when the next is due, on CLOCK_MONOTONIC */
};

/* One try, as by bbio_setlk(). After -EAGAIN, `wait` says when to make the next; sooner does no harm. */
int lock_wait_try(struct bbio *client, const struct bbio_file *file, const struct bbio_lock *lock,
		  struct lock_wait *wait);
