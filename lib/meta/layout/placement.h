/*
 * Chooses storage targets for a file's segments, from what the members last said of themselves. Both calls
 * give -BB_EBUSY while no target can take data. On the store's reactor.
 */
#pragma once

#include "meta/layout/layout.h"

/* Gives a segment that has not been placed its pattern, and stores it. */
int placement_place_segment(struct meta *meta, uint64_t ino, struct layout *layout, struct segment_span span,
			    struct segment *segment);

/* Chooses a healthy target to take all that segment->targets[leaving] has of the segment. */
int placement_choose_replacement(struct meta *meta, uint64_t ino, const struct layout *layout,
				 struct segment_span span, const struct segment *segment, unsigned leaving,
				 struct storage_target *replacement);
