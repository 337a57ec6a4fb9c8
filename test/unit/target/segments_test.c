#include <string.h>

#include "cluster/gauge.h"
#include "meta/layout/pattern.h"
#include "meta/layout/segment.h"
#include "unit/unit.h"
#include "util/util.h"

#define STRIPE BB_STRIPE_BYTES_DEFAULT
#define SEGMENTS 2000

TEST(segments_tile_the_largest_file_in_whole_stripes)
{
	static const uint32_t sizes[] = {BB_STRIPE_BYTES_UNIT, 3 * BB_STRIPE_BYTES_UNIT, BB_STRIPE_BYTES_MAX};

	for (size_t i = 0; i < BB_COUNT_OF(sizes); i++) {
		unsigned index = 0;

		for (uint64_t offset = 0; offset < UINT64_C(1) << 60; index++) {
			struct segment_span span = segment_span_at(offset, sizes[i]);

			ASSERT_EQ(span.index, index);
			ASSERT_EQ(span.start, offset);
			ASSERT_EQ(span.end % sizes[i], 0);
			ASSERT_EQ(segment_span_at(span.end - 1, sizes[i]).index, index);
			ASSERT_EQ(segment_span_of(index, sizes[i]).end, span.end);
			offset = span.end;
		}
		CU_ASSERT(index <= SEGMENTS_MAX);
		CU_ASSERT(segment_span_at(INT64_MAX, sizes[i]).end > INT64_MAX);
	}
}

TEST(a_target_is_replaced_from_the_start_of_its_segment_onwards)
{
	const struct segment_span span = segment_span_of(1, STRIPE);
	struct segment segment = {0};

	for (uint32_t slot = 0; slot < 4; slot++) {
		segment_add_slot(&segment, (struct storage_target){.shard = 10 + slot % 2});
	}
	ASSERT_EQ(segment.target_count, 2);
	ASSERT_EQ(segment_slot_at(&segment, span, STRIPE, span.start + 7 * BB_MIB + 1), 3);
	segment_begin_move(&segment, span, 1, (struct storage_target){.shard = 20});
	ASSERT_EQ(segment_target(&segment, 1, span.start)->shard, 11);
	CU_ASSERT_FALSE(segment_advance_move(&segment, span, span.start + 8 * BB_MIB));
	CU_ASSERT_TRUE(segment_is_sound(&segment, segment_stored_bytes(&segment)));
	ASSERT_EQ(segment_target(&segment, 0, span.start)->shard, 10);
	ASSERT_EQ(segment_target(&segment, 3, span.start + 7 * BB_MIB)->shard, 20);
	ASSERT_EQ(segment_target(&segment, 1, span.start + 9 * BB_MIB)->shard, 11);
	CU_ASSERT_TRUE(segment_advance_move(&segment, span, span.end));
	ASSERT_EQ(segment.target_count, 2);
	ASSERT_EQ(segment_target(&segment, 1, span.end - 1)->shard, 20);
	CU_ASSERT_TRUE(segment_is_sound(&segment, segment_stored_bytes(&segment)));
	CU_ASSERT_FALSE(segment_is_sound(&segment, segment_stored_bytes(&segment) - 1));
	segment.slots[2] = 2;
	CU_ASSERT_FALSE(segment_is_sound(&segment, segment_stored_bytes(&segment)));
}

static struct candidate candidates[1024];
static unsigned shares[BB_COUNT_OF(candidates)]; /* in thousandths */

static void
make_equals(unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		candidates[i] = (struct candidate){.shard = i + 1,
						   .bytes_per_sec = 400 * BB_MIB,
						   .free_bytes = 64 * BB_GIB,
						   .total_bytes = 64 * BB_GIB};
	}
}

static void
place_many(unsigned count)
{
	unsigned slots[BB_PATTERN_MAX];

	memset(shares, 0, sizeof(shares));
	for (unsigned seed = 0; seed < SEGMENTS; seed++) {
		ASSERT_EQ(pattern_weighted(candidates, count, seed, SEGMENT_STRIPES_MIN, STRIPE, slots),
			  SEGMENT_STRIPES_MIN);
		for (unsigned slot = 0; slot < SEGMENT_STRIPES_MIN; slot++) {
			shares[slots[slot]]++;
		}
	}
	for (unsigned i = 0; i < count; i++) {
		shares[i] = (shares[i] * 1000 + SEGMENTS * SEGMENT_STRIPES_MIN / 2) /
			    (SEGMENTS * SEGMENT_STRIPES_MIN);
	}
}

TEST(a_straggler_gets_a_little_less_than_its_speed_warrants_and_never_none)
{
	make_equals(4);
	candidates[2].bytes_per_sec /= 4;
	place_many(4);
	CU_ASSERT(shares[2] >= 55 && shares[2] <= 65); /* its due is 1 in 13 */
	CU_ASSERT(shares[0] >= 308 && shares[0] <= 318);
	candidates[2].bytes_per_sec = 1;
	place_many(4);
	CU_ASSERT(shares[2] > 0 && shares[2] < 15);
}

TEST(a_target_that_is_short_of_space_gets_less_and_a_full_one_nothing)
{
	make_equals(3);
	candidates[0].free_bytes = 0;
	candidates[1].free_bytes = 2 * BB_GIB;
	place_many(3);
	ASSERT_EQ(shares[0], 0);
	CU_ASSERT(shares[1] >= 55 && shares[1] <= 65);
	candidates[1].free_bytes = candidates[2].free_bytes = 0;
	place_many(3);
	CU_ASSERT(shares[0] > 300 && shares[1] > 300 && shares[2] > 300);
}

TEST(a_fast_target_is_given_no_more_of_a_segment_than_it_has_room_for)
{
	make_equals(2);
	candidates[0].free_bytes = 8 * BB_MIB;
	candidates[0].total_bytes = 16 * BB_MIB;
	candidates[1].bytes_per_sec = 1;
	place_many(2);
	ASSERT_EQ(shares[0], 250);
}

#define FILES_MAX 64

/* Files grow side by side. Returns how many percent of all the space they have when one finds no room. */
static unsigned
percent_filled(unsigned count, unsigned files, uint64_t least_gib)
{
	static unsigned slots[FILES_MAX][BB_PATTERN_MAX], widths[FILES_MAX];
	uint64_t total_bytes = 0, used_bytes = 0;
	struct segment_span span = {0};

	make_equals(count);
	candidates[0].free_bytes = candidates[0].total_bytes = least_gib * BB_GIB;
	for (unsigned i = 0; i < count; i++) {
		total_bytes += candidates[i].total_bytes;
	}
	for (uint64_t offset = 0;; offset += STRIPE) {
		span = offset == span.end ? segment_span_at(offset, STRIPE) : span;
		for (unsigned file = 0; file < files; file++, used_bytes += STRIPE) {
			if (offset == span.start) {
				widths[file] = pattern_weighted(
					candidates, count, file * SEGMENTS_MAX + span.index,
					(span.end - span.start) / STRIPE, STRIPE, slots[file]);
			}
			struct candidate *target =
				&candidates[slots[file][(offset - span.start) / STRIPE % widths[file]]];

			if (target->free_bytes == 0) {
				return used_bytes * 100 / total_bytes;
			}
			target->free_bytes -= STRIPE;
		}
	}
}

TEST(files_that_grow_side_by_side_do_not_overrun_a_small_target)
{
	for (unsigned count = 2; count <= 8; count *= 2) {
		for (unsigned files = 1; files <= FILES_MAX; files *= 4) {
			for (uint64_t least_gib = 8; least_gib < 64; least_gib += 7) {
				CU_ASSERT(percent_filled(count, files, least_gib) >= 95);
			}
		}
	}
}

TEST(a_pattern_that_repeats_gives_equal_targets_equal_parts)
{
	unsigned slots[BB_PATTERN_MAX];

	for (unsigned count = 1; count <= BB_COUNT_OF(candidates); count += count < 64 ? 1 : 480) {
		make_equals(count);
		candidates[0].bytes_per_sec -= 20 * BB_MIB; /* within the noise */

		unsigned width = pattern_weighted(candidates, count, count, 1024, STRIPE, slots);

		ASSERT_EQ(width % bb_min(count, BB_PATTERN_MAX), 0);
		for (unsigned slot = 1; slot < width; slot++) {
			ASSERT_EQ(slots[slot] == slots[0], slot % count == 0);
		}
	}
}

TEST(fixed_placement_goes_round_the_same_targets_across_segments)
{
	unsigned first[BB_PATTERN_MAX], second[BB_PATTERN_MAX];

	make_equals(8);
	candidates[0].bytes_per_sec = 1;
	ASSERT_EQ(pattern_fixed(candidates, 8, 5, 3, 0, first), 3);
	ASSERT_EQ(pattern_fixed(candidates, 8, 5, 3, 32, second), 3);
	for (unsigned slot = 0; slot < 3; slot++) {
		ASSERT_EQ(second[slot], first[(32 + slot) % 3]);
		CU_ASSERT(first[slot] != first[(slot + 1) % 3]);
	}
	ASSERT_EQ(pattern_fixed(candidates, 8, 5, 100, 0, first), 8);
}

static struct gauge gauge;
static struct fairshare_service service;

/* A tenth of a second, for `busy_ms` of which it writes. Returns the reading in MiB/s. */
static uint64_t
write_for(uint64_t busy_ms, uint64_t mib_per_sec, bool is_full)
{
	uint64_t bytes = mib_per_sec * BB_MIB * busy_ms / 1000;

	service.busy_ns += busy_ms * BB_NS_PER_MS;
	service.full_ns += is_full ? busy_ms * BB_NS_PER_MS : 0;
	service.written_bytes += bytes;
	service.served_ns += bytes * BB_NS_PER_SEC / service.write_bytes_per_sec;
	return gauge_read(&gauge, service) / BB_MIB;
}

TEST(the_gauge_sees_a_slowing_in_one_burst_and_a_recovery_under_a_light_load)
{
	service.write_bytes_per_sec = 400 * BB_MIB;
	ASSERT_EQ(write_for(0, 0, false), 400);
	ASSERT_EQ(write_for(100, 390, true), 400);
	ASSERT_EQ(write_for(100, 10, false), 400);
	write_for(100, 100, true);
	CU_ASSERT(write_for(100, 100, true) < 120);
	service.write_bytes_per_sec = 100 * BB_MIB;
	ASSERT_EQ(write_for(100, 100, true), 100);
	for (int i = 0; i < 20; i++) {
		write_for(10, 400, false);
	}
	CU_ASSERT(write_for(0, 0, false) > 350);
}

TEST(the_gauge_does_not_take_a_target_that_is_busy_reading_for_a_slow_one)
{
	gauge = (struct gauge){0};
	service = (struct fairshare_service){.write_bytes_per_sec = 400 * BB_MIB};
	for (int i = 0; i < 10; i++) {
		service.served_ns += 90 * BB_NS_PER_MS;
		ASSERT_EQ(write_for(100, 40, true), 400);
	}
}
