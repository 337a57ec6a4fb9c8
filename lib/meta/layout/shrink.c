#include "meta/layout/shrink.h"

/* For objects whose targets are not known, since a record is unreadable: has every member sweep. */
static void
drop_unknown_objects(struct meta *meta)
{
	for (unsigned i = 0; i < cluster_member_count(meta->cluster); i++) {
		garbage_drop(&meta->garbage, cluster_member_at(meta->cluster, i)->shard,
			     (struct bb_object){.ino = BB_ANY_OBJECT});
	}
}

static void
drop_objects(struct meta *meta, uint64_t ino, const struct layout *layout, unsigned index,
	     uint64_t keep_bytes)
{
	struct segment segment;

	if (layout_load_segment(meta, ino, layout, index, &segment) != 0) {
		drop_unknown_objects(meta);
		return;
	}
	for (unsigned i = 0; i < segment.target_count; i++) {
		garbage_drop(&meta->garbage, segment.targets[i].shard,
			     layout_object(ino, layout, segment.targets[i].epoch, keep_bytes));
	}
}

void
layout_forget(struct meta *meta, uint64_t ino)
{
	struct layout layout;
	int rc = layout_load(meta, ino, &layout);

	if (rc == -EIO) {
		drop_unknown_objects(meta);
	}
	/* Undoing a hand-over frees the inodes that had arrived, whose objects the sender still uses. */
	if (rc != 0 || !cluster_serves(meta->cluster, layout.origin)) {
		return;
	}
	LAYOUT_FOREACH_SEGMENT(index, &layout) {
		drop_objects(meta, ino, &layout, index, 0);
	}
}

static bool
keeps_segment(const struct layout *layout, struct segment_span span, uint64_t truncate_offset)
{
	return bb_max(span.start, layout->head_bytes) < truncate_offset;
}

int
layout_shrink(struct meta *meta, uint64_t ino, struct layout *layout, uint64_t size)
{
	uint64_t truncate_offset = bb_min(layout->truncate_offset, size), keep_bytes = 0;
	struct segment_span last = segment_span_at(truncate_offset, layout->stripe_bytes);
	struct segment segment;

	if (keeps_segment(layout, last, truncate_offset) &&
	    layout_load_segment(meta, ino, layout, last.index, &segment) == -EIO) {
		return -EIO;
	}
	LAYOUT_FOREACH_SEGMENT(index, layout) {
		struct segment_span span = segment_span_of(index, layout->stripe_bytes);

		if (keeps_segment(layout, span, truncate_offset)) {
			keep_bytes = span.end;
		} else {
			drop_objects(meta, ino, layout, index, keep_bytes);
			layout_remove_segment(meta, ino, layout, index);
		}
	}
	/* An upper bound, until the storage targets have been asked. */
	uint64_t most_bytes = keep_bytes != 0 ? size - bb_min(layout->head_bytes, size) : 0;

	bbfs_set_blocks_elsewhere(meta->fs, ino,
				  bb_min(bbfs_blocks_elsewhere(meta->fs, ino),
					 bb_round_up(most_bytes, BBFS_BLOCK_SIZE) / BBFS_BLOCK_SIZE));
	layout->generation++;
	layout->epoch++;
	layout->truncate_offset = keep_bytes != 0 ? truncate_offset : NO_TRUNCATION;
	layout_store(meta, ino, layout);
	if (layout->truncate_offset != NO_TRUNCATION) {
		garbage_recount(&meta->garbage, ino);
	}
	return 0;
}

static int
follow_truncation(struct bbfs_io *io)
{
	struct meta *meta = io->along_context;
	struct layout layout;
	struct bbfs_attr attr;
	int rc = layout_load(meta, io->ino, &layout) ?: bbfs_getattr(meta->fs, io->ino, &attr);

	if (rc != 0 || io->offset >= attr.size) {
		return rc == -ENODATA ? 0 : rc;
	}
	rc = layout_shrink(meta, io->ino, &layout, io->offset);
	/*
	 * A write that is queued behind this truncation was admitted because it fits the head as it is now.
	 * If the head shrank, that write would land where no reader looks. So it shrinks only if nothing else
	 * is queued.
	 */
	if (rc == 0 && io->offset < layout.head_bytes && bbfs_changes_under_way(meta->fs, io->ino) == 1) {
		layout.head_bytes = bb_round_up(io->offset, layout.stripe_bytes);
		layout_store(meta, io->ino, &layout);
	}
	return rc;
}

void
layout_truncate(struct meta *meta, struct bbfs_io *io)
{
	if (cluster_self(meta->cluster) != 0) {
		io->along_context = meta;
		bbfs_truncate_along(meta->fs, io, follow_truncation);
	} else {
		bbfs_truncate(meta->fs, io);
	}
}
