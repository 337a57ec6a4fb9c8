#include "meta/layout/layout.h"

#include <stdio.h>
#include <string.h>

#include "cluster/capability.h"
#include "store/private.h"

#define LAYOUT_ATTRIBUTE "layout"
#define TARGETS_ATTRIBUTE "layout.targets"

static bool
is_stripe_size(uint32_t bytes)
{
	return bytes != 0 && bytes % BB_STRIPE_BYTES_UNIT == 0 && bytes <= BB_STRIPE_BYTES_MAX;
}

static bool
is_sound(const struct layout *layout)
{
	return layout->generation != 0 && layout->epoch != 0 && layout->origin != 0 &&
	       layout->reserved == 0 && is_stripe_size(layout->stripe_bytes);
}

int
layout_load(struct meta *meta, uint64_t ino, struct layout *layout)
{
	int rc = private_load(meta->store, ino, LAYOUT_ATTRIBUTE, layout, sizeof(*layout));
	bool is_lost = rc == -ENODATA && bbfs_blocks_elsewhere(meta->fs, ino) > 0;

	if (is_lost || (rc == 0 && !is_sound(layout))) {
		return private_reject(meta->store, ino, LAYOUT_ATTRIBUTE);
	}
	return rc;
}

int
layout_store(struct meta *meta, uint64_t ino, const struct layout *layout)
{
	ASSERT_ON(meta->env);
	assert(is_sound(layout));
	return bbfs_set_private(meta->fs, ino, LAYOUT_ATTRIBUTE, layout, sizeof(*layout));
}

bool
layout_is_barred(struct meta *meta, uint64_t ino)
{
	return cluster_self(meta->cluster) == 0 || bbfs_is_pinned(meta->fs, ino) ||
	       (meta->is_cached != NULL && meta->is_cached(meta->hook_context, ino));
}

/* Returns how many, or -EINVAL for a name that is no member's. */
static int
parse_targets(struct cluster *cluster, const char *names, uint32_t shards[LAYOUT_TARGETS_MAX])
{
	int count = 0;

	for (size_t length; *names != '\0' && count < LAYOUT_TARGETS_MAX;
	     names += length + (names[length] == ',')) {
		length = strcspn(names, ",");

		const struct cluster_member *member = cluster_find_name(cluster, names, length);

		if (member == NULL) {
			return -EINVAL;
		}
		shards[count++] = member->shard;
	}
	return count;
}

int
layout_create(struct meta *meta, uint64_t ino, struct bb_placement placement, const char *targets,
	      struct layout *layout)
{
	uint32_t stripe_bytes = placement.stripe_bytes ?: BB_STRIPE_BYTES_DEFAULT;
	uint32_t shards[LAYOUT_TARGETS_MAX];
	int count = parse_targets(meta->cluster, targets, shards);

	if (count < 0 || !is_stripe_size(stripe_bytes)) {
		return -EINVAL;
	}
	size_t size = (size_t)count * sizeof(shards[0]);
	int rc = bbfs_begin(meta->fs, LAYOUT_CHANGE_BYTES + size, sizeof(*layout) + size);

	if (rc != 0) {
		return rc;
	}
	*layout = (struct layout){
		.generation = 1,
		.epoch = 1,
		.head_bytes = bb_round_up(bbfs_data_end(meta->fs, ino), stripe_bytes),
		.truncate_offset = NO_TRUNCATION,
		.origin = cluster_self(meta->cluster),
		.stripe_bytes = stripe_bytes,
		.stripe_count = placement.stripe_count,
	};
	layout_store(meta, ino, layout);
	bbfs_set_private(meta->fs, ino, TARGETS_ATTRIBUTE, count > 0 ? shards : NULL, size);
	bbfs_end(meta->fs);
	return 0;
}

int
layout_load_targets(struct meta *meta, uint64_t ino, uint32_t shards[LAYOUT_TARGETS_MAX])
{
	int size = bbfs_get_private(meta->fs, ino, TARGETS_ATTRIBUTE, shards,
				    LAYOUT_TARGETS_MAX * sizeof(shards[0]));

	if (size == -ENODATA) {
		return 0;
	}
	if (size <= 0 || size % sizeof(shards[0]) != 0) {
		return private_reject(meta->store, ino, TARGETS_ATTRIBUTE);
	}
	return size / (int)sizeof(shards[0]);
}

int
layout_keep_whole(struct meta *meta, uint64_t ino)
{
	struct layout layout;
	int rc = layout_load(meta, ino, &layout);

	if (rc != 0 || layout.head_bytes == ENDLESS) {
		return rc == -ENODATA ? 0 : rc;
	}
	if (layout_next_segment(&layout, 0) < SEGMENTS_MAX) {
		return -EREMOTE;
	}
	layout.generation++;
	layout.head_bytes = ENDLESS;
	return layout_store(meta, ino, &layout);
}

/* ---- Segments ---- */

struct segment_name {
	char text[16];
};

static struct segment_name
name_of(unsigned index)
{
	struct segment_name name;

	snprintf(name.text, sizeof(name.text), "layout.%u", index % SEGMENTS_MAX);
	return name;
}

unsigned
layout_next_segment(const struct layout *layout, unsigned index)
{
	while (index < SEGMENTS_MAX && !layout_has_segment(layout, index)) {
		index++;
	}
	return index;
}

int
layout_load_segment(struct meta *meta, uint64_t ino, const struct layout *layout, unsigned index,
		    struct segment *segment)
{
	if (index >= SEGMENTS_MAX || !layout_has_segment(layout, index)) {
		return -ENODATA;
	}
	struct segment_name name = name_of(index);
	int size = bbfs_get_private(meta->fs, ino, name.text, segment, sizeof(*segment));

	return size >= 0 && segment_is_sound(segment, size) ? 0 : private_reject(meta->store, ino, name.text);
}

int
layout_store_segment(struct meta *meta, uint64_t ino, struct layout *layout, unsigned index,
		     const struct segment *segment)
{
	size_t size = segment_stored_bytes(segment);
	int rc = bbfs_begin(meta->fs, LAYOUT_CHANGE_BYTES, layout_has_segment(layout, index) ? 0 : size);

	assert(segment_is_sound(segment, size));
	if (rc == 0) {
		layout->placed[index / 64] |= UINT64_C(1) << index % 64;
		layout_store(meta, ino, layout);
		bbfs_set_private(meta->fs, ino, name_of(index).text, segment, size);
		bbfs_end(meta->fs);
	}
	return rc;
}

void
layout_remove_segment(struct meta *meta, uint64_t ino, struct layout *layout, unsigned index)
{
	bbfs_set_private(meta->fs, ino, name_of(index).text, NULL, 0);
	layout->placed[index / 64] &= ~(UINT64_C(1) << index % 64);
}

/* ---- Objects ---- */

struct bb_object
layout_object(uint64_t ino, const struct layout *layout, uint64_t epoch, uint64_t keep_bytes)
{
	return (struct bb_object){
		.ino = ino, .epoch = epoch, .origin = layout->origin, .keep_bytes = keep_bytes};
}

uint64_t
layout_keep_bytes(struct meta *meta, uint64_t ino, const struct layout *layout, uint32_t shard,
		  uint64_t epoch)
{
	uint64_t keep_bytes = 0;
	struct segment segment;

	/* Any segment may yet be placed on an object of the current epoch. */
	if (epoch >= layout->epoch) {
		return BB_KEEP_ALL;
	}
	LAYOUT_FOREACH_SEGMENT(index, layout) {
		if (layout_load_segment(meta, ino, layout, index, &segment) != 0) {
			return BB_KEEP_ALL;
		}
		for (unsigned i = 0; i < segment.target_count; i++) {
			if (segment.targets[i].shard == shard && segment.targets[i].epoch == epoch) {
				keep_bytes = segment_span_of(index, layout->stripe_bytes).end;
			}
		}
	}
	return keep_bytes;
}

struct bb_stripe
layout_grant(struct meta *meta, uint64_t ino, const struct layout *layout,
	     const struct storage_target *target, uint32_t uid, uint64_t handle)
{
	return capability_grant(meta->cluster, layout_object(ino, layout, target->epoch, 0), target->shard,
				target->incarnation, uid, handle);
}
