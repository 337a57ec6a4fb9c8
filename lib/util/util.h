/* Small helpers that every part uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BB_KIB (UINT64_C(1) << 10)
#define BB_MIB (UINT64_C(1) << 20)
#define BB_GIB (UINT64_C(1) << 30)

#define BB_NS_PER_US UINT64_C(1000)
#define BB_NS_PER_MS UINT64_C(1000000)
#define BB_NS_PER_SEC UINT64_C(1000000000)

#define BB_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define BB_CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

static inline uint64_t
bb_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t
bb_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static inline uint64_t
bb_round_down(uint64_t value, uint64_t unit)
{
	return value / unit * unit;
}

static inline uint64_t
bb_round_up(uint64_t value, uint64_t unit)
{
	return bb_round_down(value + unit - 1, unit);
}
