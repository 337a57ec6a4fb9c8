/* The system's clocks, for what has no injected one. */
#pragma once

#include <time.h>

#include "util/util.h"

static inline uint64_t
bb_clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * BB_NS_PER_SEC + (uint64_t)now.tv_nsec;
}
