/*
 * A file's layout, as its home stores it: one private attribute, and one more for each segment that has been
 * placed. On the store's reactor. The calls that change it give -EAGAIN when the log is busy.
 */
#pragma once

#include "bbfs/shard.h"
#include "meta/layout/segment.h"
#include "meta/meta.h"
#include "proto/spread.h"

#define NO_TRUNCATION UINT64_MAX
#define ENDLESS UINT64_MAX
#define LAYOUT_TARGETS_MAX (BB_PATH_MAX / 2)

/* The most that storing a layout and one segment logs. */
#define LAYOUT_CHANGE_BYTES (2 * BBFS_CALL_BYTES + sizeof(struct layout) + sizeof(struct segment))

/* As it is stored. */
struct layout {
	uint64_t generation; /* changes when what a client knows of the segments may no longer be true */
	/*
	 * Names the objects of the segments that are placed now. It changes when segments are dropped, so
	 * that what a late write leaves in a dropped segment is never read.
	 */
	uint64_t epoch;
	uint64_t head_bytes;	  /* below this offset the data is in the file's own inode */
	uint64_t truncate_offset; /* the objects have yet to be truncated here, or NO_TRUNCATION */
	uint64_t placed[SEGMENTS_MAX / 64];
	uint32_t origin; /* the shard that gave the file its layout */
	uint32_t stripe_bytes;
	uint32_t stripe_count;
	uint32_t reserved;
};

/* -ENODATA if the file is plain or gone. -EIO, with a log line, if it is not known where its data is. */
int layout_load(struct meta *meta, uint64_t ino, struct layout *layout);
int layout_store(struct meta *meta, uint64_t ino, const struct layout *layout);

/* Whether the file must never be striped: the target is alone, or the file is exported or in a cache. */
bool layout_is_barred(struct meta *meta, uint64_t ino);

/* `targets` are the names of those that may store its data, with commas, or empty for all. */
int layout_create(struct meta *meta, uint64_t ino, struct bb_placement placement, const char *targets,
		  struct layout *layout);

/* The shards that layout_create() was given. Returns how many, which is 0 for all, or -EIO. */
int layout_load_targets(struct meta *meta, uint64_t ino, uint32_t shards[LAYOUT_TARGETS_MAX]);

/* ---- Segments ---- */

static inline bool
layout_has_segment(const struct layout *layout, unsigned index)
{
	return layout->placed[index / 64] >> index % 64 & 1;
}

/* The first segment from `index` on that has been placed, or SEGMENTS_MAX. */
unsigned layout_next_segment(const struct layout *layout, unsigned index);

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `index` */
#define LAYOUT_FOREACH_SEGMENT(index, layout) \
	for (unsigned index = 0; ((index) = layout_next_segment(layout, index)) < SEGMENTS_MAX; (index)++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* -ENODATA if it has not been placed, and -EIO as for layout_load(). */
int layout_load_segment(struct meta *meta, uint64_t ino, const struct layout *layout, unsigned index,
			struct segment *segment);

/* Stores the layout too. */
int layout_store_segment(struct meta *meta, uint64_t ino, struct layout *layout, unsigned index,
			 const struct segment *segment);

/* Within a change, which must go on to store the layout. */
void layout_remove_segment(struct meta *meta, uint64_t ino, struct layout *layout, unsigned index);

/* ---- Objects ---- */

struct bb_object layout_object(uint64_t ino, const struct layout *layout, uint64_t epoch,
			       uint64_t keep_bytes);

/* How much of an object the file may use, now or later. */
uint64_t layout_keep_bytes(struct meta *meta, uint64_t ino, const struct layout *layout, uint32_t shard,
			   uint64_t epoch);

/* What lets `uid` read or write the file's object on `target`, as far as `handle` allows that of the file. */
struct bb_stripe layout_grant(struct meta *meta, uint64_t ino, const struct layout *layout,
			      const struct storage_target *target, uint32_t uid, uint64_t handle);

/*
 * PLACE and SETTLE skip their job's queue, so nothing bounds how many would hold a buffer while the log is
 * busy. They have the client ask again instead.
 */
static inline int
layout_without_waiting(int rc)
{
	return rc == -EAGAIN ? -BB_EBUSY : rc;
}
