#include "proto/cluster.h"

_Static_assert(sizeof(struct bb_member) == 32 && sizeof(struct bb_stripe) == 32, "results are fixed");
_Static_assert(offsetof(struct bb_segment, pattern) == 32, "results are fixed");

/* FNV-1a, then SplitMix64's finaliser. Stored layouts depend on it. */
static uint64_t
hash(const char *name, size_t length, uint64_t salt)
{
	uint64_t x = UINT64_C(0xcbf29ce484222325);

	for (size_t i = 0; i < length; i++) {
		x = (x ^ (unsigned char)name[i]) * UINT64_C(0x100000001b3);
	}
	x += salt * UINT64_C(0x9e3779b97f4a7c15);
	x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
	x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
	return x ^ (x >> 31);
}

uint32_t
bb_shard_of_name(const char *name, size_t length)
{
	return (uint32_t)hash(name, length, 0) ?: 1;
}

uint64_t
bb_shard_rank(const char *name, size_t length, uint32_t shard)
{
	return hash(name, length, shard);
}
