#include "meta/layout/segment.h"

#include <assert.h>
#include <string.h>

#include "util/util.h"

static struct segment_span
next_span(struct segment_span span, uint32_t stripe_bytes)
{
	uint64_t least = (uint64_t)SEGMENT_STRIPES_MIN * stripe_bytes;

	return (struct segment_span){span.index + 1, span.end,
				     span.end + bb_max(bb_round_down(span.end / 4, least), least)};
}

/* The last segment is the one that passes the largest offset. */
static struct segment_span
find_span(uint64_t offset, unsigned index, uint32_t stripe_bytes)
{
	struct segment_span span = {0, 0, (uint64_t)SEGMENT_STRIPES_MIN * stripe_bytes};

	while (span.end <= offset && span.index < index && span.end <= INT64_MAX) {
		span = next_span(span, stripe_bytes);
	}
	return span;
}

struct segment_span
segment_span_at(uint64_t offset, uint32_t stripe_bytes)
{
	return find_span(offset, UINT32_MAX, stripe_bytes);
}

struct segment_span
segment_span_of(unsigned index, uint32_t stripe_bytes)
{
	return find_span(UINT64_MAX, index, stripe_bytes);
}

size_t
segment_stored_bytes(const struct segment *segment)
{
	return offsetof(struct segment, targets) + segment->target_count * sizeof(segment->targets[0]);
}

bool
segment_is_sound(const struct segment *segment, size_t stored_bytes)
{
	static const uint8_t zeros[sizeof(segment->reserved)];

	if (stored_bytes < offsetof(struct segment, targets) || stored_bytes > sizeof(*segment) ||
	    stored_bytes != segment_stored_bytes(segment) || segment->width == 0 ||
	    segment->width > BB_PATTERN_MAX || segment->leaving >= segment->target_count ||
	    memcmp(segment->reserved, zeros, sizeof(zeros)) != 0) {
		return false;
	}
	for (unsigned slot = 0; slot < segment->width; slot++) {
		if (segment->slots[slot] >= segment->target_count - (segment->leaving != 0)) {
			return false;
		}
	}
	return true;
}

void
segment_add_slot(struct segment *segment, struct storage_target target)
{
	uint8_t index = 0;

	while (index < segment->target_count && segment->targets[index].shard != target.shard) {
		index++;
	}
	segment->targets[index] = target;
	segment->target_count += index == segment->target_count;
	segment->slots[segment->width++] = index;
}

unsigned
segment_slot_at(const struct segment *segment, struct segment_span span, uint32_t stripe_bytes,
		uint64_t offset)
{
	return (offset - span.start) / stripe_bytes % segment->width;
}

const struct storage_target *
segment_target(const struct segment *segment, unsigned slot, uint64_t offset)
{
	bool has_moved = segment->slots[slot] + 1 == segment->leaving && offset < segment->moved_to;

	return &segment->targets[has_moved ? segment->target_count - 1 : segment->slots[slot]];
}

void
segment_begin_move(struct segment *segment, struct segment_span span, unsigned leaving,
		   struct storage_target replacement)
{
	assert(segment->leaving == 0 && leaving < segment->target_count);
	segment->targets[segment->target_count++] = replacement;
	segment->leaving = leaving + 1;
	segment->moved_to = span.start;
}

void
segment_cancel_move(struct segment *segment)
{
	assert(segment->leaving != 0);
	segment->target_count--;
	segment->leaving = 0;
	segment->moved_to = 0;
}

bool
segment_advance_move(struct segment *segment, struct segment_span span, uint64_t offset)
{
	assert(segment->leaving != 0);
	segment->moved_to = offset;
	if (offset < span.end) {
		return false;
	}
	segment->targets[segment->leaving - 1] = segment->targets[segment->target_count - 1];
	/* The replacement has a place of its own now, so the last one is free, as after no move at all. */
	segment_cancel_move(segment);
	return true;
}
