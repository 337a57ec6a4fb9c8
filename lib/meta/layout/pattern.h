/* Chooses the targets for a segment's stripes. Nothing here keeps state. */
#pragma once

#include "proto/cluster.h"

struct candidate {
	uint32_t shard;
	uint32_t incarnation;
	uint64_t bytes_per_sec; /* 0 if it has not been measured */
	uint64_t free_bytes;
	uint64_t total_bytes;

	double weight; /* these two are worked out here */
	double next_turn;
};

/* Both need at least one candidate. They fill `slots` with indexes of candidates, and return the width. */

/* In proportion to their speed, and to their free space where that is short. */
unsigned pattern_weighted(struct candidate *candidates, unsigned count, uint64_t seed, uint64_t stripes,
			  uint32_t stripe_bytes, unsigned slots[BB_PATTERN_MAX]);

/* Round the `width` that rank highest for `seed`, going on from the file's stripe number `first_stripe`. */
unsigned pattern_fixed(struct candidate *candidates, unsigned count, uint64_t seed, unsigned width,
		       uint64_t first_stripe, unsigned slots[BB_PATTERN_MAX]);
