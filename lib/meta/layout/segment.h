/*
 * A striped file's segments: their bounds, and which targets store their stripes. Users see them as "zones".
 * Nothing here keeps state.
 */
#pragma once

#include "proto/cluster.h"

#define SEGMENTS_MAX 128 /* enough for the largest file, in the smallest stripes */
#define SEGMENT_STRIPES_MIN 32

struct segment_span {
	unsigned index;
	uint64_t start;
	uint64_t end; /* exclusive */
};

struct segment_span segment_span_at(uint64_t offset, uint32_t stripe_bytes);
struct segment_span segment_span_of(unsigned index, uint32_t stripe_bytes);

/* A store, and the file's object in it. One object serves all the segments that were placed in one epoch. */
struct storage_target {
	uint32_t shard;
	uint32_t incarnation;
	uint64_t epoch;
};

/* It is stored as it lies here, up to its last target. */
struct segment {
	/* While a target is leaving, the last target, which is in no slot, replaces it below this offset. */
	uint64_t moved_to;
	uint8_t leaving; /* that target's index plus one, or 0 */
	uint8_t width;
	uint8_t target_count;
	uint8_t reserved[5];
	uint8_t slots[BB_PATTERN_MAX]; /* indexes of targets */
	struct storage_target targets[BB_PATTERN_MAX + 1];
};

size_t segment_stored_bytes(const struct segment *segment);
bool segment_is_sound(const struct segment *segment, size_t stored_bytes);

/* Gives the segment one more slot. */
void segment_add_slot(struct segment *segment, struct storage_target target);

/* The slot of the stripe at `offset`, and the target that has that stripe now. */
unsigned segment_slot_at(const struct segment *segment, struct segment_span span, uint32_t stripe_bytes,
			 uint64_t offset);
const struct storage_target *segment_target(const struct segment *segment, unsigned slot, uint64_t offset);

void segment_begin_move(struct segment *segment, struct segment_span span, unsigned leaving,
			struct storage_target replacement);

/* Only while nothing has been copied. */
void segment_cancel_move(struct segment *segment);

/* Notes that all below `offset` has been copied. Returns whether that ends the move. */
bool segment_advance_move(struct segment *segment, struct segment_span span, uint64_t offset);
