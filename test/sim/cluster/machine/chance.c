#include "sim/cluster/machine/chance.h"

uint64_t g_chance;

uint64_t
chance_of_any_scale(uint64_t least, uint64_t most)
{
	uint64_t doublings = 63 - __builtin_clzll(most / least);
	uint64_t from = least << chance_below(doublings + 1);

	return chance_between(from, bb_min(2 * from, most));
}

unsigned
chance_weighted(const unsigned *weights, unsigned count)
{
	uint64_t total = 0;
	unsigned index = 0;

	for (unsigned i = 0; i < count; i++) {
		total += weights[i];
	}
	for (uint64_t left = chance_below(total); left >= weights[index]; index++) {
		left -= weights[index];
	}
	return index;
}

void
chance_fill(void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		((uint8_t *)bytes)[i] = (uint8_t)bb_random(&g_chance);
	}
}
