/* A file's layout as text, for its users. */
#include "cluster/cluster.h"
#include "legacy.h"
#include "meta/layout/layout.h"
#include "meta/meta.h"

static const char *
name_of(uint32_t shard)
{
	const struct cluster_member *member = cluster_find(g_target.cluster, shard);

	return member != NULL ? member->name : "?";
}

static void
describe_zone(FILE *text, const struct zone *zone, uint64_t start, uint64_t end)
{
	fprintf(text, "zone %" PRIu64 " %" PRIu64, start, end);
	for (unsigned i = 0; i < zone->holder_count; i++) {
		unsigned slots = 0;

		for (unsigned slot = 0; slot < zone->width; slot++) {
			slots += zone->slots[slot] == i;
		}
		fprintf(text, " %s=%u", name_of(zone->holders[i].shard), slots);
	}
	fputc('\n', text);
}

static int
describe(FILE *text, uint64_t ino)
{
	struct layout layout;
	struct zone zone;
	int rc = layout_load(ino, &layout);

	fprintf(text, "home %s\n", name_of(cluster_self(g_target.cluster)));
	if (rc != 0) {
		return rc == -ENODATA ? 0 : rc;
	}
	fprintf(text, "stripe %" PRIu32 "\nhead %" PRIu64 "\n", layout.stripe_bytes, layout.head_bytes);
	for (unsigned index = 0; (index = layout_next_zone(&layout, index)) < ZONES_MAX; index++) {
		struct zone_span span = zone_span_of(index, layout.stripe_bytes);

		rc = layout_load_zone(ino, &layout, index, &zone);
		if (rc != 0) {
			return rc;
		}
		describe_zone(text, &zone, bb_max(span.start, layout.head_bytes), span.end);
	}
	return 0;
}

int
describe_layout(struct meta *context_, uint64_t ino, char *text, size_t size)
{
	FILE *stream = cluster_self(g_target.cluster) != 0 ? fmemopen(text, BB_INLINE_READ_MAX, "w") : NULL;

	if (stream == NULL) {
		return cluster_self(g_target.cluster) != 0 ? -ENOMEM : -ENODATA;
	}
	int rc = describe(stream, ino);
	bool fits = fflush(stream) == 0 && !ferror(stream);
	long length = ftell(stream);

	fclose(stream);
	if (rc != 0 || !fits) {
		return rc ?: -E2BIG;
	}
	return size > 0 && (size_t)length > size ? -ERANGE : (int)length;
}
