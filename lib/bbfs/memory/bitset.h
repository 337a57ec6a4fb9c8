/* A set of bits, all clear at first, that finds the next clear one in a few steps whatever its size. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define BITSET_LEVELS 7
#define BITSET_NONE UINT64_MAX

struct bitset {
	uint64_t size;
	uint32_t level_count;
	uint64_t *levels[BITSET_LEVELS]; /* a bit is set if its word in the level below is full */
};

void bbfs_bitset_init(struct bitset *set, uint64_t size);
void bbfs_bitset_destroy(struct bitset *set);

/* Replaces bits 64 * index to 64 * index + 63. */
void bbfs_bitset_store(struct bitset *set, uint64_t index, uint64_t word);

/* The first clear bit at or after `from`, or BITSET_NONE. */
uint64_t bbfs_bitset_next_clear(const struct bitset *set, uint64_t from);

/* How many bits are clear in a row at `from`, up to `limit`. */
uint64_t bbfs_bitset_clear_run(const struct bitset *set, uint64_t from, uint64_t limit);

static inline uint64_t
bitset_word(const struct bitset *set, uint64_t index)
{
	return set->levels[0][index];
}
