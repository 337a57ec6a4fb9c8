#include "proto/stripes.h"

#include <errno.h>
#include <unistd.h>

#include "util/util.h"

#define SMALL_BYTES (128 * BB_KIB)
#define NOWHERE INT64_MAX

bool
bb_tries_home_first(bool writes, uint64_t offset, uint64_t size, bool prescribes_layout)
{
	return size < SMALL_BYTES &&
	       (!writes || (offset + size <= BB_STRIPE_BYTES_DEFAULT && !prescribes_layout));
}

bool
bb_segment_is_valid(const struct bb_segment *segment, const struct bb_request *place,
		    const struct bb_reply *reply)
{
	size_t bytes = reply->length - sizeof(*reply);

	if (bytes < offsetof(struct bb_segment, pattern) || segment->width > BB_PATTERN_MAX ||
	    bytes < offsetof(struct bb_segment, pattern) + segment->width * sizeof(segment->pattern[0]) ||
	    place->offset < segment->start || place->offset >= segment->end) {
		return false;
	}
	if (segment->width == 0) {
		return (segment->flags & BB_SEGMENT_HEAD) || !(place->arg.flags & BB_PLACE_WRITE);
	}
	return segment->stripe_bytes != 0;
}

const struct bb_stripe *
bb_segment_stripe(const struct bb_segment *segment, uint64_t offset, uint64_t *end)
{
	uint64_t index = (offset - segment->start) / segment->stripe_bytes;

	*end = bb_min(segment->start + (index + 1) * segment->stripe_bytes, segment->end);
	return &segment->pattern[index % segment->width];
}

/* Beyond the end of an object or of the head, and in a segment that has neither, there is only a hole. */
static int64_t
or_hole(int64_t found, uint64_t offset, int whence)
{
	if (found != -ENXIO) {
		return found;
	}
	return whence == SEEK_HOLE ? (int64_t)offset : NOWHERE;
}

/*
 * Each object is asked once, in the order of the stripes: data in one of them comes before all that follow *
 * it.
 */
static int64_t
find_data(const struct bb_segment *segment, uint64_t offset, bb_seek_fn *seek, void *context)
{
	int64_t first = NOWHERE;
	uint64_t end = offset;

	for (unsigned i = 0; i < segment->width && first >= 0 && end < bb_min(first, segment->end); i++) {
		int64_t found = or_hole(seek(context, bb_segment_stripe(segment, end, &end), offset), offset,
					SEEK_DATA);

		first = found < first ? found : first;
	}
	return first;
}

/* An object has a hole wherever the other objects' stripes are, so each stripe is asked about by itself. */
static int64_t
find_hole(const struct bb_segment *segment, uint64_t file_size, uint64_t offset, bb_seek_fn *seek,
	  void *context)
{
	for (uint64_t end; offset < bb_min(segment->end, file_size); offset = end) {
		int64_t found = or_hole(seek(context, bb_segment_stripe(segment, offset, &end), offset),
					offset, SEEK_HOLE);

		if (found < 0 || (uint64_t)found < end) {
			return found;
		}
	}
	return NOWHERE;
}

int64_t
bb_segment_seek(const struct bb_segment *segment, uint64_t file_size, uint64_t offset, int whence,
		bb_seek_fn *seek, void *context)
{
	if (segment->flags & BB_SEGMENT_HEAD) {
		return or_hole(seek(context, NULL, offset), offset, whence);
	}
	if (segment->width == 0) {
		return or_hole(-ENXIO, offset, whence);
	}
	return whence == SEEK_HOLE ? find_hole(segment, file_size, offset, seek, context)
				   : find_data(segment, offset, seek, context);
}

bool
bb_restarts_allow(struct bb_restarts *restarts, uint64_t generation, uint64_t now_ns, uint64_t timeout_ns)
{
	/* A drain outdates the layout about once a second for as long as it takes, and that is no fault. */
	if (generation > restarts->generation || restarts->since_ns == 0) {
		*restarts = (struct bb_restarts){generation, now_ns};
	}
	return now_ns - restarts->since_ns <= bb_max(timeout_ns, BB_NS_PER_SEC);
}
