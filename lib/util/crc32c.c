#include "util/crc32c.h"

#include <isa-l/crc.h>
#include <string.h>

#include "util/util.h"

uint32_t
bb_crc32c(uint32_t crc, const void *data, size_t size)
{
	unsigned char *next = (unsigned char *)data;

	crc = ~crc;
	while (size > 0) {
		size_t step = bb_min(size, BB_GIB); /* ISA-L counts in an int */

		crc = crc32_iscsi(next, (int)step, crc);
		next += step;
		size -= step;
	}
	return ~crc;
}

#ifdef __x86_64__

#define ABREAST 4

__attribute__((target("sse4.2"))) size_t
bb_crc32c_blocks_abreast(const void *blocks, size_t count, uint32_t *crcs)
{
	size_t taken = 0;

	for (; taken + ABREAST <= count; taken += ABREAST) {
		const char *first = (const char *)blocks + taken * BB_CRC_BLOCK_BYTES;
		uint64_t sums[ABREAST] = {UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX};

		for (size_t at = 0; at < BB_CRC_BLOCK_BYTES; at += sizeof(uint64_t)) {
#pragma GCC unroll 4
			for (size_t i = 0; i < ABREAST; i++) {
				uint64_t word;

				memcpy(&word, first + i * BB_CRC_BLOCK_BYTES + at, sizeof(word));
				sums[i] = __builtin_ia32_crc32di(sums[i], word);
			}
		}
		for (size_t i = 0; i < ABREAST; i++) {
			crcs[taken + i] = ~(uint32_t)sums[i];
		}
	}
	return taken;
}

/*
 * With AVX-512's carry-less multiplication, ISA-L goes straight through a block, and nothing is faster.
 * Without it, it reads a block at three places at once, which the prefetcher cannot follow. It does follow
 * four blocks.
 */
static size_t
take_abreast(const void *blocks, size_t count, uint32_t *crcs)
{
	bool multiplies = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("vpclmulqdq");

	return !multiplies && __builtin_cpu_supports("sse4.2") ? bb_crc32c_blocks_abreast(blocks, count, crcs)
							       : 0;
}

#else
#define take_abreast(blocks, count, crcs) 0
#endif

void
bb_crc32c_blocks(const void *blocks, size_t count, uint32_t *crcs)
{
	for (size_t i = take_abreast(blocks, count, crcs); i < count; i++) {
		crcs[i] = bb_crc32c(0, (const char *)blocks + i * BB_CRC_BLOCK_BYTES, BB_CRC_BLOCK_BYTES);
	}
}
