#include "meta/layout/pattern.h"

#include "util/random.h"
#include "util/util.h"

/*
 * A straggler keeps this much of the mean speed as its weight, since only work shows that it has recovered.
 */
#define SPEED_FLOOR (1.0 / 32)

/*
 * A slow target gets up to this much less than its due. A fifth too much on it would hold a whole burst back
 * by a fifth, while a fifth too little costs only that of its own small part.
 */
#define CAUTION 0.35

/* Speeds this close to the usual one are taken for it, since they differ by the noise of measuring. */
#define NOISE 0.1

/* Space counts once less than this part of a store is free. */
#define SPACE_IS_SHORT (1.0 / 8)

/*
 * And once it has less free than this part of what a target holds on average. Files that are growing will
 * fill their segments, which are up to a quarter of their size, and no figure shows that room as taken.
 */
#define SPACE_IS_PROMISED 0.75

/* Puts a turn after those of all that have room. */
#define AFTER_THE_OTHERS 1e6

/* In [0, 1). */
static double
phase_of(uint64_t seed, uint32_t shard)
{
	uint64_t state = bb_random(&seed) + shard;

	return (double)(bb_random(&state) >> 11) / (double)(UINT64_C(1) << 53);
}

static double
larger(double a, double b)
{
	return a > b ? a : b;
}

static double
room_factor(const struct candidate *candidate, double wanted_bytes)
{
	double ample = larger((double)candidate->total_bytes * SPACE_IS_SHORT, wanted_bytes);

	return (double)candidate->free_bytes / larger(ample, (double)candidate->free_bytes);
}

/* The mean of those that are not below the mean, which stragglers do not drag down. */
static double
usual_speed(const struct candidate *candidates, unsigned count, double mean)
{
	double sum = 0;
	unsigned counted = 0;

	for (unsigned i = 0; i < count; i++) {
		if ((double)candidates[i].bytes_per_sec >= mean) {
			sum += (double)candidates[i].bytes_per_sec;
			counted++;
		}
	}
	return counted > 0 ? sum / counted : mean;
}

static void
weigh(struct candidate *candidates, unsigned count, double segment_bytes)
{
	double speed_sum = 0, free_sum = 0, total_sum = 0;
	unsigned measured = 0;

	for (unsigned i = 0; i < count; i++) {
		speed_sum += (double)candidates[i].bytes_per_sec;
		free_sum += (double)candidates[i].free_bytes;
		total_sum += (double)candidates[i].total_bytes;
		measured += candidates[i].bytes_per_sec != 0;
	}
	double mean = measured > 0 ? speed_sum / measured : 1;
	double usual = usual_speed(candidates, count, mean);
	double wanted_bytes = larger(2 * segment_bytes, SPACE_IS_PROMISED * (total_sum - free_sum) / count);

	for (unsigned i = 0; i < count; i++) {
		struct candidate *candidate = &candidates[i];
		double speed = candidate->bytes_per_sec != 0 ? (double)candidate->bytes_per_sec : mean;

		speed = larger(speed - usual, usual - speed) < NOISE * usual ? usual : speed;
		candidate->weight =
			larger(speed / mean * (1 - CAUTION * larger(1 - speed / mean, 0)), SPEED_FLOOR);
		/*
		 * When all are full the figures are of no use: a removal may be about to empty any of them.
		 */
		if (free_sum >= (double)count * BB_STRIPE_BYTES_DEFAULT) {
			candidate->weight *= room_factor(candidate, wanted_bytes);
		}
	}
}

static unsigned
earliest(const struct candidate *candidates, unsigned count)
{
	unsigned best = 0;

	for (unsigned i = 1; i < count; i++) {
		best = candidates[i].next_turn < candidates[best].next_turn ? i : best;
	}
	return best;
}

/*
 * Stride scheduling. A pattern that repeats ends at the length at which its slots come out most evenly, or
 * one target would get a slot too many in every round.
 */
unsigned
pattern_weighted(struct candidate *candidates, unsigned count, uint64_t seed, uint64_t stripes,
		 uint32_t stripe_bytes, unsigned slots[BB_PATTERN_MAX])
{
	unsigned most = bb_min(stripes, BB_PATTERN_MAX), best = most;
	uint64_t slot_bytes = stripes / most * stripe_bytes;
	double longest = 0, best_rate = 0;

	weigh(candidates, count, (double)stripes * stripe_bytes);
	for (unsigned i = 0; i < count; i++) {
		double weight = candidates[i].weight;

		candidates[i].next_turn =
			weight > 0 ? phase_of(seed, candidates[i].shard) / weight : __builtin_inf();
		candidates[i].next_turn += candidates[i].free_bytes < slot_bytes ? AFTER_THE_OTHERS : 0;
	}
	for (unsigned width = 1; width <= most; width++) {
		unsigned chosen = slots[width - 1] = earliest(candidates, count), turns = 0;

		candidates[chosen].next_turn += 1 / candidates[chosen].weight;
		for (unsigned slot = 0; slot < width; slot++) {
			turns += slots[slot] == chosen;
		}
		candidates[chosen].next_turn +=
			turns == candidates[chosen].free_bytes / slot_bytes ? AFTER_THE_OTHERS : 0;
		longest = larger(longest, turns / candidates[chosen].weight);
		if (stripes > most && width > most / 2 && width / longest >= best_rate) {
			best_rate = width / longest;
			best = width;
		}
	}
	return best;
}

unsigned
pattern_fixed(struct candidate *candidates, unsigned count, uint64_t seed, unsigned width,
	      uint64_t first_stripe, unsigned slots[BB_PATTERN_MAX])
{
	width = bb_max(bb_min(bb_min(width, count), BB_PATTERN_MAX), 1);
	for (unsigned i = 0; i < count; i++) {
		candidates[i].next_turn = phase_of(seed, candidates[i].shard);
	}
	for (unsigned rank = 0; rank < width; rank++) {
		unsigned chosen = earliest(candidates, count);

		slots[(rank + width - first_stripe % width) % width] = chosen;
		candidates[chosen].next_turn = 1;
	}
	return width;
}
