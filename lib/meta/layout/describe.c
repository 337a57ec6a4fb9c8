/* A file's layout as text, for its users. */
#include <inttypes.h>
#include <stdio.h>

#include "meta/layout/layout.h"

static const char *
name_of(struct meta *meta, uint32_t shard)
{
	const struct cluster_member *member = cluster_find(meta->cluster, shard);

	return member != NULL ? member->name : "?";
}

static void
describe_segment(struct meta *meta, FILE *text, const struct segment *segment, uint64_t start, uint64_t end)
{
	fprintf(text, "zone %" PRIu64 " %" PRIu64, start, end);
	for (unsigned i = 0; i < segment->target_count; i++) {
		unsigned slots = 0;

		for (unsigned slot = 0; slot < segment->width; slot++) {
			slots += segment->slots[slot] == i;
		}
		fprintf(text, " %s=%u", name_of(meta, segment->targets[i].shard), slots);
	}
	fputc('\n', text);
}

static int
describe(struct meta *meta, FILE *text, uint64_t ino)
{
	struct layout layout;
	struct segment segment;
	int rc = layout_load(meta, ino, &layout);

	fprintf(text, "home %s\n", name_of(meta, cluster_self(meta->cluster)));
	if (rc != 0) {
		return rc == -ENODATA ? 0 : rc;
	}
	fprintf(text, "stripe %" PRIu32 "\nhead %" PRIu64 "\n", layout.stripe_bytes, layout.head_bytes);
	LAYOUT_FOREACH_SEGMENT(index, &layout) {
		struct segment_span span = segment_span_of(index, layout.stripe_bytes);

		rc = layout_load_segment(meta, ino, &layout, index, &segment);
		if (rc != 0) {
			return rc;
		}
		describe_segment(meta, text, &segment, bb_max(span.start, layout.head_bytes), span.end);
	}
	return 0;
}

int
layout_describe(struct meta *meta, uint64_t ino, char *text, size_t size)
{
	if (cluster_self(meta->cluster) == 0) {
		return -ENODATA;
	}
	FILE *stream = fmemopen(text, BB_INLINE_READ_MAX, "w");

	if (stream == NULL) {
		return -ENOMEM;
	}
	int rc = describe(meta, stream, ino);
	bool fits = fflush(stream) == 0 && !ferror(stream);
	long length = ftell(stream);

	fclose(stream);
	if (rc != 0 || !fits) {
		return rc ?: -E2BIG;
	}
	return size > 0 && (size_t)length > size ? -ERANGE : (int)length;
}
