#include "bdev/slow/timing.h"

#include "util/util.h"

#define UNMAP_BYTES 4096
/* Far beyond any wait, and small enough that the clock cannot wrap. */
#define LONGEST_NS (UINT64_C(1) << 61)

void
slow_timing_set(struct slow_timing *timing, const struct bdev_slow_speed *speed)
{
	timing->read_bytes_per_sec = speed->read_bytes_per_sec;
	timing->write_bytes_per_sec = speed->write_bytes_per_sec;
	timing->op_ns = speed->op_ns;
	timing->flush_ns = speed->flush_ns;
}

static uint64_t
transfer_ns(uint64_t bytes, uint64_t bytes_per_sec)
{
	unsigned __int128 ns = ((unsigned __int128)bytes * BB_NS_PER_SEC + bytes_per_sec / 2) / bytes_per_sec;

	return ns < LONGEST_NS ? (uint64_t)ns : LONGEST_NS;
}

static uint64_t
work_ns(const struct slow_timing *timing, enum slow_work work, uint64_t bytes)
{
	switch (work) {
	case SLOW_READ:
		return transfer_ns(bytes, timing->read_bytes_per_sec);
	case SLOW_WRITE:
		return transfer_ns(bytes, timing->write_bytes_per_sec);
	case SLOW_UNMAP:
		return transfer_ns(UNMAP_BYTES, timing->write_bytes_per_sec);
	case SLOW_FLUSH:
		return timing->flush_ns;
	case SLOW_RESET:
		break;
	}
	return 0;
}

uint64_t
slow_timing_book(struct slow_timing *timing, uint64_t now_ns, enum slow_work work, uint64_t bytes)
{
	uint64_t cost_ns = bb_min(timing->op_ns + work_ns(timing, work, bytes), LONGEST_NS);
	uint64_t busy_until_ns = timing->busy_until_ns;
	uint64_t end_ns;

	do {
		end_ns = bb_min(bb_max(now_ns, busy_until_ns) + cost_ns, 4 * LONGEST_NS);
	} while (!atomic_compare_exchange_weak(&timing->busy_until_ns, &busy_until_ns, end_ns));
	return end_ns;
}
