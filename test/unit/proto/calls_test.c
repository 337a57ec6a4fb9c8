#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "proto/calls.h"
#include "proto/stripes.h"
#include "unit/unit.h"
#include "util/util.h"

TEST(referrals_in_a_circle_are_waited_out_and_those_down_a_chain_of_links_are_counted)
{
	struct bb_trail trail = {0};
	uint64_t now_ns = 1;
	int64_t pause_ns;
	char path[16];

	while ((pause_ns = bb_trail_extend(&trail, "/same", now_ns, BB_NS_PER_SEC)) >= 0) {
		now_ns += (uint64_t)pause_ns;
	}
	ASSERT_EQ(pause_ns, -EIO);
	CU_ASSERT(now_ns > BB_NS_PER_SEC && now_ns < BB_NS_PER_SEC + 100 * BB_NS_PER_MS);

	trail = (struct bb_trail){0};
	for (unsigned i = 0; i <= 42; i++) {
		snprintf(path, sizeof(path), "/link%u", i);
		ASSERT_EQ(bb_trail_extend(&trail, path, now_ns, BB_NS_PER_SEC), i < 42 ? 0 : -ELOOP);
	}
}

/* A file of 64 units, in stripes of 4 over 3 objects. Bit N of the context tells whether unit N has data. */
static const struct bb_segment striped = {.end = 64, .stripe_bytes = 4, .width = 3};

static int64_t
seek_data(void *context, const struct bb_stripe *stripe, uint64_t offset)
{
	for (uint64_t end; offset < striped.end; offset++) {
		if (bb_segment_stripe(&striped, offset, &end) == stripe &&
		    (*(uint64_t *)context >> offset & 1)) {
			return (int64_t)offset;
		}
	}
	return -ENXIO;
}

static int64_t
seek_hole(void *context, const struct bb_stripe *stripe, uint64_t offset)
{
	if (seek_data(context, stripe, offset) < 0) {
		return -ENXIO;
	}
	while (seek_data(context, stripe, offset) == (int64_t)offset) {
		offset++;
	}
	return (int64_t)offset;
}

static int64_t
fail_on_second(void *context, const struct bb_stripe *stripe, uint64_t offset)
{
	return stripe == &striped.pattern[1] ? -EIO : seek_data(context, stripe, offset);
}

TEST(a_seek_over_stripes_finds_what_it_would_in_a_plain_file)
{
	uint64_t files[] = {0, UINT64_MAX, UINT64_C(1) << 61, UINT64_C(0x00f0000ffff83ff6)};

	for (size_t i = 0; i < BB_COUNT_OF(files); i++) {
		for (uint64_t offset = 0; offset < striped.end; offset++) {
			uint64_t data = files[i] >> offset << offset, holes = ~files[i] >> offset << offset;

			ASSERT_EQ(
				bb_min(bb_segment_seek(&striped, 64, offset, SEEK_DATA, seek_data, &files[i]),
				       64),
				data != 0 ? __builtin_ctzll(data) : 64);
			ASSERT_EQ(
				bb_min(bb_segment_seek(&striped, 64, offset, SEEK_HOLE, seek_hole, &files[i]),
				       64),
				holes != 0 ? __builtin_ctzll(holes) : 64);
		}
	}
	ASSERT_EQ(bb_segment_seek(&striped, 64, 0, SEEK_DATA, fail_on_second, &files[2]), -EIO);
}
