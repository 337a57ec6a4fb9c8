/* A striped file's zones: their bounds, and who holds their stripes. Nothing here keeps state. */
#pragma once

#include "proto/cluster.h"

#define ZONES_MAX 128 /* enough for the largest file, in the smallest stripes */
#define ZONE_STRIPES_MIN 32

struct zone_span {
	unsigned index;
	uint64_t start;
	uint64_t end; /* exclusive */
};

struct zone_span zone_span_at(uint64_t offset, uint32_t stripe_bytes);
struct zone_span zone_span_of(unsigned index, uint32_t stripe_bytes);

/* One object: what a store has of the zones that were placed in one epoch of the file. */
struct holder {
	uint32_t shard;
	uint32_t incarnation;
	uint64_t epoch;
};

/* It is stored as it lies here, up to its last holder. */
struct zone {
	/* While a holder is leaving, the last one takes its place below this offset, and is in no slot. */
	uint64_t moved_to;
	uint8_t leaving; /* its index plus one, or 0 */
	uint8_t width;
	uint8_t holder_count;
	uint8_t reserved[5];
	uint8_t slots[BB_PATTERN_MAX]; /* indexes of holders */
	struct holder holders[BB_PATTERN_MAX + 1];
};

size_t zone_stored_bytes(const struct zone *zone);
bool zone_is_sound(const struct zone *zone, size_t stored_bytes);

/* Gives the zone one more slot. */
void zone_add_slot(struct zone *zone, struct holder holder);

/* The slot of the stripe at `offset`, and who holds that stripe now. */
unsigned zone_slot_at(const struct zone *zone, struct zone_span span, uint32_t stripe_bytes, uint64_t offset);
const struct holder *zone_holder(const struct zone *zone, unsigned slot, uint64_t offset);

void zone_begin_move(struct zone *zone, struct zone_span span, unsigned leaving, struct holder successor);

/* Only while nothing has been copied. */
void zone_cancel_move(struct zone *zone);

/* Notes that all below `offset` has been copied. Returns whether that ends the move. */
bool zone_advance_move(struct zone *zone, struct zone_span span, uint64_t offset);
