#include "meta/layout/zone.h"

#include <string.h>

#include "util/util.h"

static struct zone_span
next_span(struct zone_span span, uint32_t stripe_bytes)
{
	uint64_t least = (uint64_t)ZONE_STRIPES_MIN * stripe_bytes;

	return (struct zone_span){span.index + 1, span.end,
				  span.end + bb_max(bb_round_down(span.end / 4, least), least)};
}

/* The last zone is the one that passes the largest offset. */
static struct zone_span
find_span(uint64_t offset, unsigned index, uint32_t stripe_bytes)
{
	struct zone_span span = {0, 0, (uint64_t)ZONE_STRIPES_MIN * stripe_bytes};

	while (span.end <= offset && span.index < index && span.end <= INT64_MAX) {
		span = next_span(span, stripe_bytes);
	}
	return span;
}

struct zone_span
zone_span_at(uint64_t offset, uint32_t stripe_bytes)
{
	return find_span(offset, UINT32_MAX, stripe_bytes);
}

struct zone_span
zone_span_of(unsigned index, uint32_t stripe_bytes)
{
	return find_span(UINT64_MAX, index, stripe_bytes);
}

size_t
zone_stored_bytes(const struct zone *zone)
{
	return offsetof(struct zone, holders) + zone->holder_count * sizeof(zone->holders[0]);
}

bool
zone_is_sound(const struct zone *zone, size_t stored_bytes)
{
	static const uint8_t zeros[sizeof(zone->reserved)];

	if (stored_bytes < offsetof(struct zone, holders) || stored_bytes > sizeof(*zone) ||
	    stored_bytes != zone_stored_bytes(zone) || zone->width == 0 || zone->width > BB_PATTERN_MAX ||
	    zone->leaving >= zone->holder_count || memcmp(zone->reserved, zeros, sizeof(zeros)) != 0) {
		return false;
	}
	for (unsigned slot = 0; slot < zone->width; slot++) {
		if (zone->slots[slot] >= zone->holder_count - (zone->leaving != 0)) {
			return false;
		}
	}
	return true;
}

void
zone_add_slot(struct zone *zone, struct holder holder)
{
	uint8_t index = 0;

	while (index < zone->holder_count && zone->holders[index].shard != holder.shard) {
		index++;
	}
	zone->holders[index] = holder;
	zone->holder_count += index == zone->holder_count;
	zone->slots[zone->width++] = index;
}

unsigned
zone_slot_at(const struct zone *zone, struct zone_span span, uint32_t stripe_bytes, uint64_t offset)
{
	return (offset - span.start) / stripe_bytes % zone->width;
}

const struct holder *
zone_holder(const struct zone *zone, unsigned slot, uint64_t offset)
{
	bool has_moved = zone->slots[slot] + 1 == zone->leaving && offset < zone->moved_to;

	return &zone->holders[has_moved ? zone->holder_count - 1 : zone->slots[slot]];
}

void
zone_begin_move(struct zone *zone, struct zone_span span, unsigned leaving, struct holder successor)
{
	zone->holders[zone->holder_count++] = successor;
	zone->leaving = leaving + 1;
	zone->moved_to = span.start;
}

/* Drops the last holder, which is the move's successor. */
static void
end_move(struct zone *zone)
{
	zone->holder_count--;
	zone->leaving = 0;
	zone->moved_to = 0;
}

void
zone_cancel_move(struct zone *zone)
{
	end_move(zone);
}

bool
zone_advance_move(struct zone *zone, struct zone_span span, uint64_t offset)
{
	zone->moved_to = offset;
	if (offset < span.end) {
		return false;
	}
	zone->holders[zone->leaving - 1] = zone->holders[zone->holder_count - 1];
	end_move(zone);
	return true;
}
