/* The NVMe-oF poll group that shares a reactor's core, and that stands still while the reactor sleeps. */
#pragma once

#include <stdint.h>

#include "env/env.h"

struct neighbour {
	uint64_t thread_id; /* 0 if there is none */
	uint64_t busy_ticks;
	uint64_t busy_at_ns;
};

/* On a fiber of the application thread. */
void neighbours_find(void);

/* On its core: for how long it has been seen to do nothing. */
uint64_t neighbour_quiet_ns(struct neighbour *neighbour, uint64_t now_ns);
