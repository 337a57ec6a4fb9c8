#include "bbfs/memory/bitset.h"

#include "bbfs/store.h"

/* Every level ends in a word that is never full, so a search needs no bound until it is over. */
void
bbfs_bitset_init(struct bitset *set, uint64_t size)
{
	uint64_t words = size;

	*set = (struct bitset){.size = size};
	do {
		words = words / 64 + 1;
		set->levels[set->level_count++] = bbfs_must(calloc(words, sizeof(uint64_t)));
	} while (words > 1);
}

void
bbfs_bitset_destroy(struct bitset *set)
{
	for (uint32_t level = 0; level < set->level_count; level++) {
		free(set->levels[level]);
	}
}

void
bbfs_bitset_store(struct bitset *set, uint64_t index, uint64_t word)
{
	for (uint32_t level = 0;; level++, index /= 64) {
		bool was_full = set->levels[level][index] == UINT64_MAX;

		set->levels[level][index] = word;
		if (was_full == (word == UINT64_MAX)) {
			return;
		}
		word = set->levels[level + 1][index / 64] ^ UINT64_C(1) << index % 64;
	}
}

uint64_t
bbfs_bitset_next_clear(const struct bitset *set, uint64_t from)
{
	uint32_t level = 0;
	uint64_t clear;

	if (from >= set->size) {
		return BITSET_NONE;
	}
	while ((clear = ~set->levels[level][from / 64] >> from % 64) == 0) {
		from = from / 64 + 1;
		level++;
	}
	from += __builtin_ctzll(clear);
	while (level-- > 0) {
		from = from * 64 + __builtin_ctzll(~set->levels[level][from]);
	}
	return from < set->size ? from : BITSET_NONE;
}

uint64_t
bbfs_bitset_clear_run(const struct bitset *set, uint64_t from, uint64_t limit)
{
	uint64_t end = bb_min(from + limit, set->size);
	uint64_t at = from;

	while (at < end) {
		uint64_t word = bitset_word(set, at / 64) >> at % 64;

		if (word != 0) {
			at += __builtin_ctzll(word);
			break;
		}
		at += 64 - at % 64;
	}
	return bb_min(at, end) - from;
}
