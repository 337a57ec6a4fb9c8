/* What the two halves of the pump share. */
#pragma once

#include "pump/pump.h"

struct pump {
	struct env *env;
	struct backing_pool *pool;
	struct backing_port *port; /* NULL until the first call, and again once it has stopped */
	struct poller poller;
	bool is_stopping;
	unsigned fiber_count;
	/*
	 * Of those, the ones that wait for the backing file system, or only for other fibers of the pump.
	 * Whatever wakes one takes it off this count, so that it does not look hung between then and its next
	 * poll.
	 */
	unsigned blocked_count;
	struct condition fibers_changed; /* signalled only while it stops */
	SLIST_HEAD(, runner) idle_runners;
	SLIST_HEAD(, pump_buffers) buffer_sets;
};

/* On one of the pump's fibers: waits, as one of `blocked_count`, until the wait is no longer pending. */
ssize_t pump_await(struct pump_wait *wait);
void pump_end_wait(struct pump_wait *wait, ssize_t result);

/* Wakes the copies that wait for a buffer, so that they see `is_stopping`. */
void pump_wake_copies(struct pump *pump);
void pump_free_buffers(struct pump *pump);
