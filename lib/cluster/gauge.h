/*
 * How fast this target takes data, for placement. The scheduler's calibration is precise, but it needs a long
 * saturation: it would miss a straggler in short bursts, and never see one recover that is given little.
 */
#pragma once

#include "fairshare/cluster.h"

/* All zero at first. */
struct gauge {
	struct fairshare_service before;
	double bytes_per_sec;
};

/* Takes in what has been served since the last call, and returns bytes a second. */
uint64_t gauge_read(struct gauge *gauge, struct fairshare_service service);
