/*
 * A file's layout, as its home stores it: one private attribute, and one more for each zone that has been
 * placed. On the store's reactor. The calls that change it give -EAGAIN when the log is busy.
 */
#pragma once

#include "bbfs/shard.h"
#include "meta/layout/zone.h"
#include "proto/spread.h"

#define NO_CUT UINT64_MAX
#define ENDLESS UINT64_MAX

/* The most that storing a layout and one zone logs. */
#define LAYOUT_CHANGE_BYTES (2 * BBFS_CALL_BYTES + sizeof(struct layout) + sizeof(struct zone))

struct layout {
	uint64_t generation; /* changes when what a client knows of the zones may no longer be true */
	/*
	 * Names the objects of the zones that are placed now. It changes when zones are dropped, so that what
	 * a late write leaves in a dropped zone is never read.
	 */
	uint64_t epoch;
	uint64_t head_bytes;
	uint64_t cut_offset; /* the objects have yet to be cut here */
	uint64_t placed[ZONES_MAX / 64];
	uint32_t origin;
	uint32_t stripe_bytes;
	uint32_t stripe_count;
	uint32_t reserved;
};

/* -ENODATA if the file is plain or gone. -EIO, with a log line, if it is not known where its data is. */
int layout_load(uint64_t ino, struct layout *layout);
int layout_store(uint64_t ino, const struct layout *layout);

/* Whether the file must never be striped. */
bool layout_is_barred(uint64_t ino);

/* `targets` are the names of those that may hold its data, with commas, or empty for all. */
int layout_create(uint64_t ino, struct bb_placement placement, const char *targets, struct layout *layout);

static inline bool
layout_has_zone(const struct layout *layout, unsigned index)
{
	return layout->placed[index / 64] >> index % 64 & 1;
}

/* The first zone from `index` on that has been placed, or ZONES_MAX. */
unsigned layout_next_zone(const struct layout *layout, unsigned index);

/* -ENODATA if it has not been placed, and -EIO as for layout_load(). */
int layout_load_zone(uint64_t ino, const struct layout *layout, unsigned index, struct zone *zone);

/* Stores the layout too. */
int layout_store_zone(uint64_t ino, struct layout *layout, unsigned index, const struct zone *zone);

/* These two give -BB_EBUSY while no target can take data. */
int layout_place_zone(uint64_t ino, struct layout *layout, struct zone_span span, struct zone *zone);
int layout_choose_successor(uint64_t ino, const struct layout *layout, struct zone_span span,
			    const struct zone *zone, unsigned leaving, struct holder *successor);

/* How much of an object the file may use, now or later. */
uint64_t layout_keep_bytes(uint64_t ino, const struct layout *layout, uint32_t shard, uint64_t epoch);

struct bb_object layout_object(uint64_t ino, const struct layout *layout, uint64_t epoch,
			       uint64_t keep_bytes);

/*
 * Within a change of BBFS_ALONG_BYTES: all that lies from `size` on is to go. It changes nothing, and gives
 * -EIO, if it is not known who holds the zone that `size` falls in.
 */
int layout_cut(uint64_t ino, struct layout *layout, uint64_t size);

/* For bbfs_watch(). */
void layout_forget(struct bbfs *fs, uint64_t ino);
