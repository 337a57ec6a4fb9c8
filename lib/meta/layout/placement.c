#include "meta/layout/placement.h"

#include "meta/layout/pattern.h"

struct candidates {
	struct candidate *each; /* meta->candidates */
	unsigned count;
};

static void
nominate(struct candidates *candidates, const struct cluster_member *member, enum health worst)
{
	if (!member->up || member->state != CLUSTER_ACTIVE || member->stats.incarnation == 0 ||
	    member->stats.health > worst || candidates->count == BB_MEMBERS_MAX) {
		return;
	}
	candidates->each[candidates->count++] = (struct candidate){
		.shard = member->shard,
		.incarnation = member->stats.incarnation,
		.bytes_per_sec = member->stats.taking_bytes_per_sec,
		.free_bytes = member->stats.free_bytes,
		.total_bytes = member->stats.total_bytes,
	};
}

/*
 * Gives -BB_EBUSY if there is none, or -EIO. A file that is restricted to some targets waits for those,
 * unless all of them are leaving the cluster.
 */
static int
list_candidates(struct meta *meta, uint64_t ino, enum health worst, struct candidates *candidates)
{
	uint32_t shards[LAYOUT_TARGETS_MAX];
	int shard_count = layout_load_targets(meta, ino, shards);
	bool is_restricted = false;

	if (shard_count < 0) {
		return shard_count;
	}
	*candidates = (struct candidates){.each = meta->candidates};
	for (int i = 0; i < shard_count; i++) {
		const struct cluster_member *member = cluster_find(meta->cluster, shards[i]);

		if (member != NULL && member->state == CLUSTER_ACTIVE) {
			is_restricted = true;
			nominate(candidates, member, worst);
		}
	}
	for (unsigned i = 0; i < cluster_member_count(meta->cluster) && !is_restricted; i++) {
		nominate(candidates, cluster_member_at(meta->cluster, i), worst);
	}
	return candidates->count > 0 ? 0 : -BB_EBUSY;
}

/*
 * If no target is healthy, the least sick ones will do. The write then gets that target's error at once, in
 * place of a timeout, or succeeds and shows that the target has recovered.
 */
static int
list_healthiest(struct meta *meta, uint64_t ino, struct candidates *candidates)
{
	int rc = -BB_EBUSY;

	for (enum health worst = HEALTH_OK; worst < HEALTH_COUNT && rc == -BB_EBUSY; worst++) {
		rc = list_candidates(meta, ino, worst, candidates);
	}
	return rc;
}

static struct storage_target
target_from(const struct candidate *candidate, const struct layout *layout)
{
	return (struct storage_target){candidate->shard, candidate->incarnation, layout->epoch};
}

static unsigned
weigh(struct candidates *candidates, uint64_t ino, const struct layout *layout, struct segment_span span,
      unsigned slots[BB_PATTERN_MAX])
{
	return pattern_weighted(candidates->each, candidates->count, ino * SEGMENTS_MAX + span.index,
				(span.end - span.start) / layout->stripe_bytes, layout->stripe_bytes, slots);
}

int
placement_place_segment(struct meta *meta, uint64_t ino, struct layout *layout, struct segment_span span,
			struct segment *segment)
{
	struct candidates candidates;
	unsigned slots[BB_PATTERN_MAX], width;
	int rc = list_healthiest(meta, ino, &candidates);

	if (rc != 0 || span.index >= SEGMENTS_MAX) {
		return rc ?: -EFBIG;
	}
	if (layout->stripe_count != 0) {
		width = pattern_fixed(candidates.each, candidates.count, ino, layout->stripe_count,
				      span.start / layout->stripe_bytes, slots);
	} else {
		width = weigh(&candidates, ino, layout, span, slots);
	}
	*segment = (struct segment){0};
	for (unsigned slot = 0; slot < width; slot++) {
		segment_add_slot(segment, target_from(&candidates.each[slots[slot]], layout));
	}
	return layout_store_segment(meta, ino, layout, span.index, segment);
}

static bool
has_shard(const struct segment *segment, uint32_t shard)
{
	for (unsigned i = 0; i < segment->target_count; i++) {
		if (segment->targets[i].shard == shard) {
			return true;
		}
	}
	return false;
}

/*
 * Keeps the candidates that have room for all that the leaving target may have, or else the one with most
 * room.
 */
static void
keep_roomy(struct candidates *candidates, struct segment_span span, const struct segment *segment,
	   unsigned leaving)
{
	uint64_t needed_bytes = 0, most_bytes = 0;
	unsigned kept = 0;

	for (unsigned slot = 0; slot < segment->width; slot++) {
		needed_bytes +=
			segment->slots[slot] == leaving ? (span.end - span.start) / segment->width : 0;
	}
	for (unsigned i = 0; i < candidates->count; i++) {
		most_bytes = bb_max(most_bytes, candidates->each[i].free_bytes);
	}
	for (unsigned i = 0; i < candidates->count; i++) {
		if (candidates->each[i].free_bytes >= bb_min(needed_bytes, most_bytes)) {
			candidates->each[kept++] = candidates->each[i];
		}
	}
	candidates->count = kept;
}

/*
 * It makes the pattern that a new segment would get, and takes the first target in its first round that this
 * segment does not use yet, so that the segment stays as wide. If there is none, it takes the first of all.
 */
int
placement_choose_replacement(struct meta *meta, uint64_t ino, const struct layout *layout,
			     struct segment_span span, const struct segment *segment, unsigned leaving,
			     struct storage_target *replacement)
{
	struct candidates candidates;
	unsigned slots[BB_PATTERN_MAX], slot = 0;
	int rc = list_candidates(meta, ino, HEALTH_OK, &candidates);

	if (rc != 0) {
		return rc;
	}
	keep_roomy(&candidates, span, segment, leaving);

	unsigned width = bb_min(weigh(&candidates, ino, layout, span, slots), candidates.count);

	while (slot < width && has_shard(segment, candidates.each[slots[slot]].shard)) {
		slot++;
	}
	*replacement = target_from(&candidates.each[slots[slot < width ? slot : 0]], layout);
	return 0;
}
