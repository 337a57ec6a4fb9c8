/*
 * Moves the data of this home's files off the draining targets, in steps of about a second, for each of which
 * it holds one part of one file against clients.
 *
 * In a segment, a draining target is replaced from the segment's start onwards. Each step begins with a new
 * generation, so that a write which misses the copy is made again, and ends by recording how far it came. If
 * this target is draining itself, a file's head goes too: from its end backwards, into the segments that it
 * covers.
 */
#include <string.h>
#include <sys/stat.h>

#include "cluster/capability.h"
#include "meta/layout/placement.h"
#include "repair/copy.h"
#include "repair/drain/drain.h"
#include "store/commit.h"

#define FILES_PER_YIELD 256
#define STEP_NS BB_NS_PER_SEC
#define HEAD_STEP_BYTES (32 * BB_MIB)

/* Between two steps, so that a client that was refused gets its turn. */
#define GAP_NS (100 * BB_NS_PER_MS)

/* A status that is no failure: the part has nothing, or nothing more, on a draining target. */
#define NOTHING_TO_MOVE 1

struct step {
	uint64_t ino;
	unsigned part; /* a segment's index, or PART_HEAD */
	uint64_t generation;
	uint64_t start;
	struct copy copy;
};

/* ---- Finding what to move ---- */

/* The index of a target that must leave the segment, or -1. */
static int
find_draining(struct drain *drain, const struct segment *segment)
{
	for (int i = 0; i < segment->target_count; i++) {
		if (evacuations_include(drain, &segment->targets[i])) {
			return i;
		}
	}
	return -1;
}

static bool
has_head(struct meta *meta, uint64_t ino)
{
	struct layout layout;
	struct bbfs_attr attr;

	if (bbfs_getattr(meta->fs, ino, &attr) != 0 || !S_ISREG(attr.mode) || attr.uid == BBFS_OBJECT_UID) {
		return false;
	}
	return layout_load(meta, ino, &layout) == 0 ? layout.head_bytes > 0
						    : bbfs_data_end(meta->fs, ino) > 0;
}

bool
migrator_has_work_in(struct drain *drain, uint64_t ino)
{
	struct layout layout;
	struct segment segment;
	int rc = layout_load(drain->meta, ino, &layout);

	if (rc != 0) {
		return rc == -EIO || has_head(drain->meta, ino);
	}
	LAYOUT_FOREACH_SEGMENT(index, &layout) {
		if (layout_load_segment(drain->meta, ino, &layout, index, &segment) != 0 ||
		    find_draining(drain, &segment) >= 0) {
			return true;
		}
	}
	return has_head(drain->meta, ino);
}

/* ---- Beginning a step. These give NOTHING_TO_MOVE, or 0 with the step filled in and its part held ---- */

static struct bb_stripe
grant(struct meta *meta, const struct step *step, const struct layout *layout,
      const struct storage_target *target)
{
	return layout_grant(meta, step->ino, layout, target, 0, BB_HANDLE_READ | BB_HANDLE_WRITE);
}

static void
hold(struct meta *meta, struct step *step, const struct layout *layout, const struct segment *segment,
     struct segment_span span)
{
	assert(meta->hold.ino == 0);
	meta->hold = (struct hold){.ino = step->ino, .part = step->part};
	step->generation = layout->generation;
	step->copy.offset = step->start;
	step->copy.width = segment->width;
	step->copy.stripe_bytes = layout->stripe_bytes;
	step->copy.pattern_start = span.start;
}

static bool
is_up(struct cluster *cluster, const struct storage_target *target)
{
	const struct cluster_member *member = cluster_find(cluster, cluster_current(cluster, target->shard));

	return member != NULL && member->up;
}

/* -EBUSY while the objects still have bytes beyond a truncation, which must not be copied. */
static int
check_truncated(struct meta *meta, uint64_t ino, const struct layout *layout)
{
	if (layout->truncate_offset == NO_TRUNCATION) {
		return 0;
	}
	garbage_force_truncation(&meta->garbage, ino);
	return -EBUSY;
}

/* The target has just left a segment. Other segments may still use the same object. */
static void
drop_unused(struct meta *meta, uint64_t ino, const struct layout *layout, const struct storage_target *target)
{
	uint64_t keep_bytes = layout_keep_bytes(meta, ino, layout, target->shard, target->epoch);

	garbage_drop(&meta->garbage, target->shard, layout_object(ino, layout, target->epoch, keep_bytes));
}

/* For a replacement that has failed before anything has moved. The next pass chooses afresh. */
static int
dismiss_replacement(struct meta *meta, const struct step *step, struct layout *layout,
		    struct segment *segment)
{
	const struct storage_target failed = segment->targets[segment->target_count - 1];

	segment_cancel_move(segment);
	layout->epoch++; /* or its object could not be dropped, since all of the current epoch's are kept */

	int rc = layout_store_segment(meta, step->ino, layout, step->part, segment);

	if (rc == 0) {
		drop_unused(meta, step->ino, layout, &failed);
	}
	return rc;
}

/* Changes the layout and the segment only in memory. */
static int
choose_replacement(struct meta *meta, uint64_t ino, struct layout *layout, struct segment_span span,
		   struct segment *segment, unsigned leaving)
{
	struct storage_target replacement;

	/* The replacement gets an object of its own, even if it has other stripes of the segment. */
	layout->epoch++;

	int rc = placement_choose_replacement(meta, ino, layout, span, segment, leaving, &replacement);

	if (rc == 0) {
		segment_begin_move(segment, span, leaving, replacement);
	}
	return rc;
}

static int
begin_in_segment(struct drain *drain, struct step *step)
{
	struct meta *meta = drain->meta;
	struct layout layout;
	struct segment segment;
	int rc = layout_load(meta, step->ino, &layout)
			 ?: layout_load_segment(meta, step->ino, &layout, step->part, &segment);

	if (rc != 0) {
		return rc == -ENODATA ? NOTHING_TO_MOVE : rc;
	}
	struct segment_span span = segment_span_of(step->part, layout.stripe_bytes);
	int draining = find_draining(drain, &segment);

	if (draining < 0) {
		return NOTHING_TO_MOVE;
	}
	rc = check_truncated(meta, step->ino, &layout);
	if (rc == 0 && segment.leaving == 0) {
		rc = choose_replacement(meta, step->ino, &layout, span, &segment, draining);
	} else if (rc == 0 && segment.moved_to == span.start) {
		rc = dismiss_replacement(meta, step, &layout, &segment) ?: -EBUSY;
	}
	if (rc != 0) {
		return rc;
	}
	const struct storage_target *leaving = &segment.targets[segment.leaving - 1];
	const struct storage_target *replacement = &segment.targets[segment.target_count - 1];

	if (!is_up(meta->cluster, leaving) || !is_up(meta->cluster, replacement)) {
		return -EHOSTDOWN;
	}
	layout.generation++;
	rc = layout_store_segment(meta, step->ino, &layout, step->part, &segment);
	if (rc != 0) {
		return rc;
	}
	step->start = segment.moved_to;
	step->copy = (struct copy){.from = grant(meta, step, &layout, leaving), .end = span.end};
	for (unsigned slot = 0; slot < segment.width; slot++) {
		if (segment.slots[slot] + 1 == segment.leaving) {
			step->copy.to[slot] = grant(meta, step, &layout, replacement);
		}
	}
	hold(meta, step, &layout, &segment, span);
	return 0;
}

/* Gives the file a layout if it is plain, and ends its head where its data does. */
static int
prepare_head(struct meta *meta, uint64_t ino, struct layout *layout)
{
	int rc = layout_is_barred(meta, ino) ? -EBUSY : layout_load(meta, ino, layout);

	if (rc == -ENODATA) {
		rc = layout_create(meta, ino, (struct bb_placement){0}, "", layout);
	}
	if (rc != 0) {
		return rc;
	}
	uint64_t data_end = bb_round_up(bbfs_data_end(meta->fs, ino), layout->stripe_bytes);

	if (data_end >= layout->head_bytes) {
		return 0;
	}
	layout->head_bytes = data_end;
	return layout_store(meta, ino, layout);
}

static int
begin_in_head(struct drain *drain, struct step *step)
{
	struct meta *meta = drain->meta;
	struct layout layout;
	struct segment segment;

	if (!meta_is_draining(meta) || !has_head(meta, step->ino)) {
		return NOTHING_TO_MOVE;
	}
	int rc = prepare_head(meta, step->ino, &layout);

	if (rc != 0 || layout.head_bytes == 0) {
		return rc ?: NOTHING_TO_MOVE;
	}
	const struct storage_target self = {cluster_self(meta->cluster), cluster_incarnation(meta->cluster),
					    OWN_INODE};
	struct segment_span span = segment_span_at(layout.head_bytes - 1, layout.stripe_bytes);
	uint64_t most_bytes = bb_round_up(HEAD_STEP_BYTES, layout.stripe_bytes);

	rc = check_truncated(meta, step->ino, &layout)
		     ?: layout_load_segment(meta, step->ino, &layout, span.index, &segment);
	if (rc == -ENODATA) {
		rc = placement_place_segment(meta, step->ino, &layout, span, &segment);
	}
	if (rc != 0 || segment.leaving != 0) {
		return rc ?: -EBUSY;
	}
	step->start = layout.head_bytes - bb_min(layout.head_bytes - span.start, most_bytes);
	step->copy = (struct copy){.from = grant(meta, step, &layout, &self), .end = layout.head_bytes};
	for (unsigned slot = 0; slot < segment.width; slot++) {
		step->copy.to[slot] = grant(meta, step, &layout, &segment.targets[segment.slots[slot]]);
	}
	hold(meta, step, &layout, &segment, span);
	return 0;
}

/* ---- Ending a step ---- */

static int
end_in_segment(struct meta *meta, const struct step *step, struct layout *layout)
{
	struct segment_span span = segment_span_of(step->part, layout->stripe_bytes);
	struct segment segment;
	int rc = layout_load_segment(meta, step->ino, layout, step->part, &segment);

	if (rc != 0) {
		return rc;
	}
	struct storage_target leaving = segment.targets[segment.leaving - 1];
	bool is_over =
		segment_advance_move(&segment, span, bb_round_down(step->copy.offset, layout->stripe_bytes));

	rc = layout_store_segment(meta, step->ino, layout, step->part, &segment);
	if (rc == 0 && is_over) {
		drop_unused(meta, step->ino, layout, &leaving);
	}
	return rc;
}

static uint64_t
blocks_of(struct bbfs *fs, uint64_t ino)
{
	struct bbfs_attr attr = {0};

	bbfs_getattr(fs, ino, &attr);
	return attr.allocated_bytes / BBFS_BLOCK_SIZE;
}

static int
end_in_head(struct meta *meta, const struct step *step, struct layout *layout)
{
	uint64_t blocks_before = blocks_of(meta->fs, step->ino);
	int rc = layout_is_barred(meta, step->ino) ? -EBUSY : bbfs_begin(meta->fs, LAYOUT_CHANGE_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	rc = bbfs_shed(meta->fs, step->ino, step->start);
	if (rc == 0) {
		uint64_t moved_blocks = blocks_before - blocks_of(meta->fs, step->ino);

		layout->head_bytes = step->start;
		layout_store(meta, step->ino, layout);
		bbfs_set_blocks_elsewhere(meta->fs, step->ino,
					  bbfs_blocks_elsewhere(meta->fs, step->ino) + moved_blocks);
	}
	bbfs_end(meta->fs);
	return rc;
}

/*
 * -EBUSY if the file has been truncated or removed under the copy. A segment keeps what a copy that failed
 * had done. A head is freed from its end, so it keeps nothing of one.
 */
static int
end_step(struct meta *meta, const struct step *step, int copy_status)
{
	struct layout layout;

	if (layout_load(meta, step->ino, &layout) != 0 || layout.generation != step->generation) {
		return -EBUSY;
	}
	if (step->part == PART_HEAD) {
		return copy_status ?: end_in_head(meta, step, &layout);
	}
	return end_in_segment(meta, step, &layout) ?: copy_status;
}

/* ---- One step ---- */

static int
copy_part(struct drain *drain, struct step *step)
{
	struct meta *meta = drain->meta;
	/*
	 * A crash must not undo the new generation, or the segment, once data has been written on their
	 * account.
	 */
	int rc = store_sync(meta->store);

	/* The writes that were let into a head before it was held must land before it is read. */
	while (rc == 0 && step->part == PART_HEAD && bbfs_changes_under_way(meta->fs, step->ino) > 0) {
		rc = worker_pause(&drain->job.worker, BB_NS_PER_MS);
	}
	step->copy.deadline_ns = step->part == PART_HEAD ? UINT64_MAX : meta->env->now_ns + STEP_NS;
	return rc ?: copy_stripes(meta->env, meta->cluster, drain->job.caller, &step->copy);
}

/* Lets the reactor poll, and sees to a hand-over to this target, whose sender is frozen until that ends. */
static int
give_way(struct drain *drain, uint64_t duration_ns)
{
	takeover_tend(drain);
	return worker_pause(&drain->job.worker, duration_ns);
}

/* Returns 0 if it has moved something, NOTHING_TO_MOVE, or why it cannot. */
static int
take_step(struct drain *drain, uint64_t ino, unsigned part)
{
	struct meta *meta = drain->meta;
	struct step step = {.ino = ino, .part = part};
	int rc = STORE_APPLY(meta->store, part == PART_HEAD ? begin_in_head(drain, &step)
							    : begin_in_segment(drain, &step));

	if (rc != 0) {
		return rc;
	}
	int copy_status = copy_part(drain, &step);

	rc = STORE_APPLY(meta->store, end_step(meta, &step, copy_status));
	drain->copied_bytes += step.copy.copied_bytes;

	bool wants_gap = meta->hold.has_refused;

	meta->hold = (struct hold){0};
	return give_way(drain, wants_gap ? GAP_NS : 0) ?: rc;
}

/* ---- A pass ---- */

static const char *
explain(int status)
{
	switch (status) {
	case -BB_EBUSY:
		return "no other target can take it";
	case -ENOSPC:
		return "the target that is to take it is full; remove files";
	case -EIO:
		return "a target has failed. If it has lost its store, or the file is damaged, remove the "
		       "file";
	default:
		return strerror(-status);
	}
}

/* Notes that the targets which have this part of the file are not vacated, and tells the operator why. */
static void
leave_for_later(struct drain *drain, uint64_t ino, unsigned part, int status)
{
	struct meta *meta = drain->meta;
	char path[BBFS_PATH_MAX];
	struct layout layout;
	struct segment segment;
	int rc = layout_load(meta, ino, &layout) ?: layout_load_segment(meta, ino, &layout, part, &segment);

	if (rc == -EIO) {
		/* A record is unreadable, so any of the draining targets may have it. */
		evacuations_start_over(drain);
	} else if (part == PART_HEAD) {
		evacuation_start_over(drain, cluster_self(meta->cluster));
	} else if (rc == 0) {
		for (unsigned i = 0; i < segment.target_count; i++) {
			if (evacuations_include(drain, &segment.targets[i])) {
				evacuation_start_over(drain, segment.targets[i].shard);
			}
		}
	}
	if (status != -EBUSY) {
		bb_error_set(&drain->note, "cannot move %.300s: %s",
			     bbfs_path_of(meta->fs, ino, path) == 0 ? path : "a file with no name",
			     explain(status));
	}
}

/* Returns whether all that had to move has. */
static bool
migrate_part(struct drain *drain, uint64_t ino, unsigned part)
{
	int rc = drain->job.worker.is_stopping ? -ESHUTDOWN : 0;

	while (rc == 0) {
		rc = take_step(drain, ino, part);
	}
	if (rc < 0) {
		leave_for_later(drain, ino, part, rc);
	}
	return rc == NOTHING_TO_MOVE;
}

/* The same. A segment that is placed meanwhile needs no look, since no draining target is chosen for it. */
static bool
migrate_file(struct drain *drain, uint64_t ino)
{
	struct meta *meta = drain->meta;
	struct layout layout;
	bool has_moved_all = true;
	int rc = layout_load(meta, ino, &layout);

	if (rc == -EIO) {
		leave_for_later(drain, ino, PART_HEAD, rc);
		return false;
	}
	/* From the last segment to the first, since an object is freed from its end. */
	if (rc == 0 && cluster_serves(meta->cluster, layout.origin)) {
		for (unsigned index = SEGMENTS_MAX; index-- > 0;) {
			has_moved_all &=
				!layout_has_segment(&layout, index) || migrate_part(drain, ino, index);
		}
	}
	if (meta_is_draining(meta) && has_head(meta, ino)) {
		has_moved_all &= migrate_part(drain, ino, PART_HEAD);
	}
	return has_moved_all;
}

int
migrator_pass(struct drain *drain)
{
	struct meta *meta = drain->meta;
	bool has_moved_all = true;
	unsigned count = 0;

	if (!evacuations_begin_pass(drain)) {
		return 0;
	}
	for (uint64_t ino = BBFS_ROOT; ino != 0; ino = bbfs_next_inode(meta->fs, ino)) {
		has_moved_all &= migrate_file(drain, ino);
		if (drain->job.worker.is_stopping ||
		    (++count % FILES_PER_YIELD == 0 && give_way(drain, 0) != 0)) {
			return -ESHUTDOWN;
		}
	}
	int rc = store_sync(meta->store);

	if (rc != 0) {
		return rc;
	}
	evacuations_end_pass(drain);
	return has_moved_all ? 0 : -EBUSY;
}
