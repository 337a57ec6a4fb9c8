/* Every choice of a run comes from here, and so from its seed. */
#pragma once

#include "util/random.h"
#include "util/util.h"

extern uint64_t g_chance; /* the generator's state */

static inline uint64_t
chance_below(uint64_t bound)
{
	return bb_random_below(&g_chance, bound);
}

/* Both ends are included. */
static inline uint64_t
chance_between(uint64_t least, uint64_t most)
{
	return least + chance_below(most - least + 1);
}

static inline bool
chance_one_in(uint64_t count)
{
	return chance_below(count) == 0;
}

/* Each order of magnitude is as likely as any other. `least` is not 0. */
uint64_t chance_of_any_scale(uint64_t least, uint64_t most);

/* An index, with a chance in proportion to its weight. Not all weights are 0. */
unsigned chance_weighted(const unsigned *weights, unsigned count);

void chance_fill(void *bytes, size_t size);
