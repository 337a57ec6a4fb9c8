/* A small seeded generator (SplitMix64), for draws that must be fast and repeatable, never for secrets. */
#pragma once

#include <stdint.h>

static inline uint64_t
bb_random(uint64_t *state)
{
	uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);

	z = (z ^ (z >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
	z = (z ^ (z >> 27)) * UINT64_C(0x94d049bb133111eb);
	return z ^ (z >> 31);
}

/* From 0 to bound - 1. */
static inline uint64_t
bb_random_below(uint64_t *state, uint64_t bound)
{
	return (uint64_t)(((unsigned __int128)bb_random(state) * bound) >> 64);
}
