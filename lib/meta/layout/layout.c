#include "meta/layout/layout.h"

#include "cache/cache.h"
#include "cluster/cluster.h"
#include "legacy.h"
#include "meta/layout/pattern.h"
#include "meta/meta.h"
#include "repair/gc/tidy.h"
#include "store/private.h"
#include "store/store.h"

#define LAYOUT_ATTRIBUTE "layout"
#define TARGETS_ATTRIBUTE "layout.targets"
#define TARGETS_MAX (BB_PATH_MAX / 2)

struct zone_name {
	char text[16];
};

static struct zone_name
name_of(unsigned index)
{
	struct zone_name name;

	snprintf(name.text, sizeof(name.text), "layout.%u", index % ZONES_MAX);
	return name;
}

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
layout_load(uint64_t ino, struct layout *layout)
{
	int rc = private_load(g_target.store, ino, LAYOUT_ATTRIBUTE, layout, sizeof(*layout));
	bool is_lost = rc == -ENODATA && bbfs_blocks_elsewhere(g_target.store->fs, ino) > 0;

	return is_lost || (rc == 0 && !is_sound(layout))
		       ? private_reject(g_target.store, ino, LAYOUT_ATTRIBUTE)
		       : rc;
}

int
layout_store(uint64_t ino, const struct layout *layout)
{
	return bbfs_set_private(g_target.store->fs, ino, LAYOUT_ATTRIBUTE, layout, sizeof(*layout));
}

bool
layout_is_barred(uint64_t ino)
{
	return cluster_self(g_target.cluster) == 0 || bbfs_is_pinned(g_target.store->fs, ino) ||
	       cache_holds(g_target.caches, ino);
}

/* Returns how many, or -EINVAL for a name that is no member's. */
static int
read_targets(const char *names, uint32_t shards[TARGETS_MAX])
{
	int count = 0;

	for (size_t length; *names != '\0' && count < TARGETS_MAX; names += length + (names[length] == ',')) {
		length = strcspn(names, ",");

		const struct cluster_member *member = cluster_find_name(g_target.cluster, names, length);

		if (member == NULL) {
			return -EINVAL;
		}
		shards[count++] = member->shard;
	}
	return count;
}

int
layout_create(uint64_t ino, struct bb_placement placement, const char *targets, struct layout *layout)
{
	uint32_t stripe_bytes = placement.stripe_bytes ?: BB_STRIPE_BYTES_DEFAULT;
	uint32_t shards[TARGETS_MAX];
	int count = read_targets(targets, shards);

	if (count < 0 || !is_stripe_size(stripe_bytes)) {
		return -EINVAL;
	}
	size_t size = (size_t)count * sizeof(shards[0]);
	int rc = bbfs_begin(g_target.store->fs, LAYOUT_CHANGE_BYTES + size, sizeof(*layout) + size);

	if (rc != 0) {
		return rc;
	}
	*layout = (struct layout){
		.generation = 1,
		.epoch = 1,
		.head_bytes = bb_round_up(bbfs_data_end(g_target.store->fs, ino), stripe_bytes),
		.cut_offset = NO_CUT,
		.origin = cluster_self(g_target.cluster),
		.stripe_bytes = stripe_bytes,
		.stripe_count = placement.stripe_count,
	};
	layout_store(ino, layout);
	bbfs_set_private(g_target.store->fs, ino, TARGETS_ATTRIBUTE, count > 0 ? shards : NULL, size);
	bbfs_end(g_target.store->fs);
	return 0;
}

/* ---- Zones ---- */

unsigned
layout_next_zone(const struct layout *layout, unsigned index)
{
	while (index < ZONES_MAX && !layout_has_zone(layout, index)) {
		index++;
	}
	return index;
}

int
layout_load_zone(uint64_t ino, const struct layout *layout, unsigned index, struct zone *zone)
{
	if (index >= ZONES_MAX || !layout_has_zone(layout, index)) {
		return -ENODATA;
	}
	struct zone_name name = name_of(index);
	int size = bbfs_get_private(g_target.store->fs, ino, name.text, zone, sizeof(*zone));

	return size >= 0 && zone_is_sound(zone, size) ? 0 : private_reject(g_target.store, ino, name.text);
}

int
layout_store_zone(uint64_t ino, struct layout *layout, unsigned index, const struct zone *zone)
{
	bool is_new = !layout_has_zone(layout, index);
	int rc = bbfs_begin(g_target.store->fs, LAYOUT_CHANGE_BYTES, is_new ? zone_stored_bytes(zone) : 0);

	if (rc == 0) {
		layout->placed[index / 64] |= UINT64_C(1) << index % 64;
		layout_store(ino, layout);
		bbfs_set_private(g_target.store->fs, ino, name_of(index).text, zone, zone_stored_bytes(zone));
		bbfs_end(g_target.store->fs);
	}
	return rc;
}

static struct candidate candidates[BB_MEMBERS_MAX];

static unsigned
nominate(const struct cluster_member *member, enum health worst, unsigned count)
{
	if (!member->up || member->state != CLUSTER_ACTIVE || member->stats.incarnation == 0 ||
	    member->stats.health > worst || count == BB_COUNT_OF(candidates)) {
		return count;
	}
	candidates[count] = (struct candidate){
		.shard = member->shard,
		.incarnation = member->stats.incarnation,
		.bytes_per_sec = member->stats.taking_bytes_per_sec,
		.free_bytes = member->stats.free_bytes,
		.total_bytes = member->stats.total_bytes,
	};
	return count + 1;
}

/*
 * Returns how many, -BB_EBUSY for none, or -EIO. A file waits for the targets that it is held to, unless all
 * of them are leaving the cluster.
 */
static int
list_candidates(uint64_t ino, enum health worst)
{
	uint32_t shards[TARGETS_MAX];
	int size = bbfs_get_private(g_target.store->fs, ino, TARGETS_ATTRIBUTE, shards, sizeof(shards));
	unsigned count = 0;
	bool is_held = false;

	if (size != -ENODATA && (size <= 0 || size % sizeof(shards[0]) != 0)) {
		return private_reject(g_target.store, ino, TARGETS_ATTRIBUTE);
	}
	for (int i = 0; i < size / (int)sizeof(shards[0]); i++) {
		const struct cluster_member *member = cluster_find(g_target.cluster, shards[i]);

		if (member != NULL && member->state == CLUSTER_ACTIVE) {
			is_held = true;
			count = nominate(member, worst, count);
		}
	}
	for (unsigned i = 0; i < cluster_member_count(g_target.cluster) && !is_held; i++) {
		count = nominate(cluster_member_at(g_target.cluster, i), worst, count);
	}
	return count > 0 ? (int)count : -BB_EBUSY;
}

/* With no healthy target, a write gets a sick one's error at once, or shows that it has recovered. */
static int
list_healthiest(uint64_t ino)
{
	int count = -BB_EBUSY;

	for (enum health worst = HEALTH_OK; worst < HEALTH_COUNT && count == -BB_EBUSY; worst++) {
		count = list_candidates(ino, worst);
	}
	return count;
}

static struct holder
holder_from(const struct candidate *candidate, const struct layout *layout)
{
	return (struct holder){candidate->shard, candidate->incarnation, layout->epoch};
}

static unsigned
weigh_for(uint64_t ino, const struct layout *layout, struct zone_span span, unsigned count,
	  unsigned slots[BB_PATTERN_MAX])
{
	return pattern_weighted(candidates, count, ino * ZONES_MAX + span.index,
				(span.end - span.start) / layout->stripe_bytes, layout->stripe_bytes, slots);
}

int
layout_place_zone(uint64_t ino, struct layout *layout, struct zone_span span, struct zone *zone)
{
	int count = list_healthiest(ino);
	unsigned slots[BB_PATTERN_MAX];

	if (count < 0 || span.index >= ZONES_MAX) {
		return count < 0 ? count : -EFBIG;
	}
	unsigned width = layout->stripe_count != 0
				 ? pattern_fixed(candidates, count, ino, layout->stripe_count,
						 span.start / layout->stripe_bytes, slots)
				 : weigh_for(ino, layout, span, count, slots);

	*zone = (struct zone){0};
	for (unsigned slot = 0; slot < width; slot++) {
		zone_add_slot(zone, holder_from(&candidates[slots[slot]], layout));
	}
	return layout_store_zone(ino, layout, span.index, zone);
}

static bool
has_shard(const struct zone *zone, uint32_t shard)
{
	for (unsigned i = 0; i < zone->holder_count; i++) {
		if (zone->holders[i].shard == shard) {
			return true;
		}
	}
	return false;
}

/* Keeps the candidates that have room for all that the holder may have, or else the one with most room. */
static unsigned
keep_roomy(unsigned count, struct zone_span span, const struct zone *zone, unsigned holder)
{
	uint64_t needed_bytes = 0, most_bytes = 0;
	unsigned kept = 0;

	for (unsigned slot = 0; slot < zone->width; slot++) {
		needed_bytes += zone->slots[slot] == holder ? (span.end - span.start) / zone->width : 0;
	}
	for (unsigned i = 0; i < count; i++) {
		most_bytes = bb_max(most_bytes, candidates[i].free_bytes);
	}
	for (unsigned i = 0; i < count; i++) {
		if (candidates[i].free_bytes >= bb_min(needed_bytes, most_bytes)) {
			candidates[kept++] = candidates[i];
		}
	}
	return kept;
}

/* One that the zone does not use yet, if one of those has its turn early, which keeps the zone as wide. */
int
layout_choose_successor(uint64_t ino, const struct layout *layout, struct zone_span span,
			const struct zone *zone, unsigned leaving, struct holder *successor)
{
	int listed = list_candidates(ino, HEALTH_OK);

	if (listed < 0) {
		return listed;
	}
	unsigned count = keep_roomy(listed, span, zone, leaving), slots[BB_PATTERN_MAX];
	unsigned width = bb_min(weigh_for(ino, layout, span, count, slots), count), slot = 0;

	while (slot < width && has_shard(zone, candidates[slots[slot]].shard)) {
		slot++;
	}
	*successor = holder_from(&candidates[slots[slot < width ? slot : 0]], layout);
	return 0;
}

/* ---- What goes ---- */

uint64_t
layout_keep_bytes(uint64_t ino, const struct layout *layout, uint32_t shard, uint64_t epoch)
{
	uint64_t keep_bytes = 0;
	struct zone zone;

	if (epoch >= layout->epoch) {
		return BB_KEEP_ALL;
	}
	for (unsigned index = 0; (index = layout_next_zone(layout, index)) < ZONES_MAX; index++) {
		if (layout_load_zone(ino, layout, index, &zone) != 0) {
			return BB_KEEP_ALL;
		}
		for (unsigned i = 0; i < zone.holder_count; i++) {
			if (zone.holders[i].shard == shard && zone.holders[i].epoch == epoch) {
				keep_bytes = zone_span_of(index, layout->stripe_bytes).end;
			}
		}
	}
	return keep_bytes;
}

struct bb_object
layout_object(uint64_t ino, const struct layout *layout, uint64_t epoch, uint64_t keep_bytes)
{
	return (struct bb_object){
		.ino = ino, .epoch = epoch, .origin = layout->origin, .keep_bytes = keep_bytes};
}

static void
drop_objects(uint64_t ino, const struct layout *layout, unsigned index, uint64_t keep_bytes)
{
	struct zone zone;

	if (layout_load_zone(ino, layout, index, &zone) != 0) {
		tidy_drop_unknown();
		return;
	}
	for (unsigned i = 0; i < zone.holder_count; i++) {
		tidy_drop(zone.holders[i].shard,
			  layout_object(ino, layout, zone.holders[i].epoch, keep_bytes));
	}
}

/* A copy that came here in a hand-over that failed is not this target's to act on. */
void
layout_forget(struct bbfs *fs, uint64_t ino)
{
	struct layout layout;
	int rc = layout_load(ino, &layout);

	(void)fs;
	if (rc == -EIO) {
		tidy_drop_unknown();
	} else if (rc == 0 && cluster_serves(g_target.cluster, layout.origin)) {
		for (unsigned index = 0; (index = layout_next_zone(&layout, index)) < ZONES_MAX; index++) {
			drop_objects(ino, &layout, index, 0);
		}
	}
}

static bool
keeps_zone(const struct layout *layout, struct zone_span span, uint64_t cut_offset)
{
	return bb_max(span.start, layout->head_bytes) < cut_offset;
}

int
layout_cut(uint64_t ino, struct layout *layout, uint64_t size)
{
	uint64_t cut_offset = bb_min(layout->cut_offset, size), keep_bytes = 0;
	struct zone_span last = zone_span_at(cut_offset, layout->stripe_bytes);
	struct zone zone;

	if (keeps_zone(layout, last, cut_offset) &&
	    layout_load_zone(ino, layout, last.index, &zone) == -EIO) {
		return -EIO;
	}
	for (unsigned index = 0; (index = layout_next_zone(layout, index)) < ZONES_MAX; index++) {
		struct zone_span span = zone_span_of(index, layout->stripe_bytes);

		if (keeps_zone(layout, span, cut_offset)) {
			keep_bytes = span.end;
			continue;
		}
		drop_objects(ino, layout, index, keep_bytes);
		bbfs_set_private(g_target.store->fs, ino, name_of(index).text, NULL, 0);
		layout->placed[index / 64] &= ~(UINT64_C(1) << index % 64);
	}
	uint64_t most_bytes = keep_bytes != 0 ? size - bb_min(layout->head_bytes, size) : 0;

	bbfs_set_blocks_elsewhere(g_target.store->fs, ino,
				  bb_min(bbfs_blocks_elsewhere(g_target.store->fs, ino),
					 bb_round_up(most_bytes, BBFS_BLOCK_SIZE) / BBFS_BLOCK_SIZE));
	layout->generation++;
	layout->epoch++;
	layout->cut_offset = keep_bytes != 0 ? cut_offset : NO_CUT;
	layout_store(ino, layout);
	if (layout->cut_offset != NO_CUT) {
		tidy_recount(ino);
	}
	return 0;
}

static int
follow_truncation(struct bbfs_io *io)
{
	struct layout layout;
	struct bbfs_attr attr;
	int rc = layout_load(io->ino, &layout) ?: bbfs_getattr(g_target.store->fs, io->ino, &attr);

	if (rc != 0 || io->offset >= attr.size) {
		return rc == -ENODATA ? 0 : rc;
	}
	rc = layout_cut(io->ino, &layout, io->offset);
	/* A write that waits behind this change has been let into the head as it is. */
	if (rc == 0 && io->offset < layout.head_bytes &&
	    bbfs_changes_under_way(g_target.store->fs, io->ino) == 1) {
		layout.head_bytes = bb_round_up(io->offset, layout.stripe_bytes);
		layout_store(io->ino, &layout);
	}
	return rc;
}

void
layout_truncate(struct meta *context_, struct bbfs *fs, struct bbfs_io *io)
{
	if (cluster_self(g_target.cluster) != 0) {
		bbfs_truncate_along(fs, io, follow_truncation);
	} else {
		bbfs_truncate(fs, io);
	}
}

int
layout_keep_whole(struct meta *context_, uint64_t ino)
{
	struct layout layout;
	int rc = layout_load(ino, &layout);

	if (rc != 0 || layout.head_bytes == ENDLESS) {
		return rc == -ENODATA ? 0 : rc;
	}
	if (layout_next_zone(&layout, 0) < ZONES_MAX) {
		return -EREMOTE;
	}
	layout.generation++;
	layout.head_bytes = ENDLESS;
	return layout_store(ino, &layout);
}
