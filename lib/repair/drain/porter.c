/*
 * Moves the data of this home's files off the targets that are being emptied.
 *
 * A zone's holder is replaced from the zone's start onwards. Each spell of copying begins with a new
 * generation, so that a write which misses the copy is made again, and ends by recording how far it came. A
 * file's head goes from its end backwards, into the zones that it covers.
 */
#include "cluster/capability.h"
#include "legacy.h"
#include "meta/layout/layout.h"
#include "repair/drain/drain.h"
#include "repair/gc/tidy.h"
#include "store/store.h"

#define FILES_PER_LOOK 256
#define SPELL_NS BB_NS_PER_SEC
#define HEAD_SPELL_BYTES (32 * BB_MIB)
#define GAP_NS (100 * BB_NS_PER_MS)
#define LAST_ZONE (ZONES_MAX - 1)
#define THE_HEAD ZONES_MAX
#define ALL_RIGHTS (BB_HANDLE_READ | BB_HANDLE_WRITE)

static struct {
	uint64_t held_ino; /* 0 between spells */
	unsigned held_zone;
	bool turned_away;
	uint64_t copied_bytes;
} porter;

/* One spell of copying, and the pass that it is part of. */
struct spell {
	uint64_t ino;
	unsigned zone; /* the next to look at, or THE_HEAD */
	bool left_some;
	uint64_t generation;
	uint64_t start;
	struct copy copy;
	int status;
	bool wants_gap;
	bool has_arrival;
};

bool
porter_holds(uint64_t ino)
{
	return porter.held_ino == ino;
}

bool
porter_holds_zone(uint64_t ino, unsigned index)
{
	return porter_holds(ino) && porter.held_zone == index;
}

bool
porter_holds_head(uint64_t ino)
{
	return porter_holds_zone(ino, THE_HEAD);
}

int
porter_turn_away(struct call *call)
{
	porter.turned_away = true;
	call->request->reply.value = 1;
	return -BB_EBUSY;
}

uint64_t
porter_copied_bytes(void)
{
	return porter.copied_bytes;
}

/* ---- Finding what to move ---- */

/* The index of a holder that must leave, or -1. */
static int
find_leaver(const struct zone *zone)
{
	for (int i = 0; i < zone->holder_count; i++) {
		if (leavers_have(&zone->holders[i])) {
			return i;
		}
	}
	return -1;
}

static bool
has_head(uint64_t ino)
{
	struct layout layout;
	struct bbfs_attr attr;

	if (bbfs_getattr(g_target.store->fs, ino, &attr) != 0 || !S_ISREG(attr.mode) ||
	    attr.uid == BBFS_OBJECT_UID) {
		return false;
	}
	return layout_load(ino, &layout) == 0 ? layout.head_bytes > 0
					      : bbfs_data_end(g_target.store->fs, ino) > 0;
}

bool
porter_finds_here(uint64_t ino)
{
	struct layout layout;
	struct zone zone;
	int rc = layout_load(ino, &layout);

	for (unsigned index = 0; rc == 0 && (index = layout_next_zone(&layout, index)) < ZONES_MAX; index++) {
		if (layout_load_zone(ino, &layout, index, &zone) != 0 || find_leaver(&zone) >= 0) {
			return true;
		}
	}
	return rc == -EIO || has_head(ino);
}

static struct bb_stripe
grant(uint64_t ino, const struct layout *layout, const struct holder *holder)
{
	return capability_grant(g_target.cluster, layout_object(ino, layout, holder->epoch, 0), holder->shard,
				holder->incarnation, 0, ALL_RIGHTS);
}

static void
hold(struct spell *spell, const struct layout *layout, const struct zone *zone, struct zone_span span)
{
	spell->generation = layout->generation;
	spell->copy.offset = spell->start;
	spell->copy.width = zone->width;
	spell->copy.stripe_bytes = layout->stripe_bytes;
	spell->copy.pattern_start = span.start;
	porter.held_ino = spell->ino;
	porter.held_zone = spell->zone;
}

static bool
is_up(const struct holder *holder)
{
	const struct cluster_member *member =
		cluster_find(g_target.cluster, cluster_current(g_target.cluster, holder->shard));

	return member != NULL && member->up;
}

/* -EBUSY while the objects still have what a truncation has cut off, which must not be copied. */
static int
await_cut(uint64_t ino, const struct layout *layout)
{
	if (layout->cut_offset == NO_CUT) {
		return 0;
	}
	tidy_force_cut(ino);
	return -EBUSY;
}

static void
drop_unwanted(uint64_t ino, const struct layout *layout, const struct holder *holder)
{
	tidy_drop(holder->shard, layout_object(ino, layout, holder->epoch,
					       layout_keep_bytes(ino, layout, holder->shard, holder->epoch)));
}

/* One that has failed before anything has moved. The next pass chooses afresh. */
static int
dismiss_successor(const struct spell *spell, struct layout *layout, struct zone *zone)
{
	const struct holder failed = zone->holders[zone->holder_count - 1];

	zone_cancel_move(zone);
	layout->epoch++; /* all of the current one is kept */

	int rc = layout_store_zone(spell->ino, layout, spell->zone, zone);

	if (rc == 0) {
		drop_unwanted(spell->ino, layout, &failed);
	}
	return rc;
}

static int
begin_zone(struct spell *spell, struct layout *layout, struct zone *zone)
{
	struct zone_span span = zone_span_of(spell->zone, layout->stripe_bytes);
	struct holder successor;

	if (zone->leaving != 0 && zone->moved_to == span.start) {
		return dismiss_successor(spell, layout, zone) ?: -EBUSY;
	}
	if (zone->leaving == 0) {
		layout->epoch++;

		int rc = layout_choose_successor(spell->ino, layout, span, zone, find_leaver(zone),
						 &successor);

		if (rc != 0) {
			return rc;
		}
		zone_begin_move(zone, span, find_leaver(zone), successor);
	}
	const struct holder *leaver = &zone->holders[zone->leaving - 1];
	const struct holder *taker = &zone->holders[zone->holder_count - 1];

	if (!is_up(leaver) || !is_up(taker)) {
		return -EHOSTDOWN;
	}
	layout->generation++;

	int rc = layout_store_zone(spell->ino, layout, spell->zone, zone);

	if (rc != 0) {
		return rc;
	}
	spell->start = zone->moved_to;
	spell->copy = (struct copy){.from = grant(spell->ino, layout, leaver), .end = span.end};
	for (unsigned slot = 0; slot < zone->width; slot++) {
		if (zone->slots[slot] + 1 == zone->leaving) {
			spell->copy.to[slot] = grant(spell->ino, layout, taker);
		}
	}
	hold(spell, layout, zone, span);
	return 0;
}

/* Returns 1 if that was all that there was to do. */
static int
begin_head(struct spell *spell)
{
	const struct holder self = {cluster_self(g_target.cluster), cluster_incarnation(g_target.cluster),
				    OWN_INODE};
	struct layout layout;
	struct zone zone;

	if (layout_is_barred(spell->ino)) {
		return -EBUSY;
	}
	int rc = layout_load(spell->ino, &layout);

	rc = rc == -ENODATA ? layout_create(spell->ino, (struct bb_placement){0}, "", &layout) : rc;
	if (rc != 0) {
		return rc;
	}
	uint64_t end = bb_round_up(bbfs_data_end(g_target.store->fs, spell->ino), layout.stripe_bytes);

	if (end < layout.head_bytes) {
		layout.head_bytes = end;
		rc = layout_store(spell->ino, &layout);
	}
	if (rc != 0 || layout.head_bytes == 0) {
		return rc ?: 1;
	}
	struct zone_span span = zone_span_at(layout.head_bytes - 1, layout.stripe_bytes);
	uint64_t most = bb_round_up(HEAD_SPELL_BYTES, layout.stripe_bytes);

	rc = await_cut(spell->ino, &layout) ?: layout_load_zone(spell->ino, &layout, span.index, &zone);
	rc = rc == -ENODATA ? layout_place_zone(spell->ino, &layout, span, &zone) : rc;
	if (rc != 0 || zone.leaving != 0) {
		return rc ?: -EBUSY;
	}
	spell->start = layout.head_bytes - bb_min(layout.head_bytes - span.start, most);
	spell->copy = (struct copy){.from = grant(spell->ino, &layout, &self), .end = layout.head_bytes};
	for (unsigned slot = 0; slot < zone.width; slot++) {
		spell->copy.to[slot] = grant(spell->ino, &layout, &zone.holders[zone.slots[slot]]);
	}
	hold(spell, &layout, &zone, span);
	return 0;
}

/* From the last zone to the first, since an object is freed from its end; then the head. */
static void
move_on(struct spell *spell)
{
	spell->zone = spell->zone == 0 ? THE_HEAD : spell->zone >= THE_HEAD ? THE_HEAD + 1 : spell->zone - 1;
}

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

/* Passes over the part of the file that the spell is at, and says why. */
static void
leave_for_later(struct spell *spell, int status)
{
	char path[BBFS_PATH_MAX];
	struct layout layout;
	struct zone zone;
	int rc =
		layout_load(spell->ino, &layout) ?: layout_load_zone(spell->ino, &layout, spell->zone, &zone);

	if (rc == -EIO) {
		/* Any of the targets that are leaving may hold it. */
		leavers_start_over();
	} else if (spell->zone == THE_HEAD) {
		leavers_note_left_over(cluster_self(g_target.cluster));
	} else if (rc == 0) {
		for (unsigned i = 0; i < zone.holder_count; i++) {
			if (leavers_have(&zone.holders[i])) {
				leavers_note_left_over(zone.holders[i].shard);
			}
		}
	}
	if (status != -EBUSY) {
		drain_report("cannot move %.300s: %s",
			     bbfs_path_of(g_target.store->fs, spell->ino, path) == 0 ? path
										     : "a file with no name",
			     explain(status));
	}
	spell->left_some = true;
	move_on(spell);
}

/* Returns 0 with a spell begun, 1 if the file is done with, or -EAGAIN. */
static int
begin_in_file(struct spell *spell)
{
	struct layout layout;
	struct zone zone;
	int rc = layout_load(spell->ino, &layout);

	if (rc == -EIO) {
		leave_for_later(spell, rc);
		return 1;
	}
	while (spell->zone < THE_HEAD && layout_load(spell->ino, &layout) == 0 &&
	       cluster_serves(g_target.cluster, layout.origin)) {
		while (spell->zone > 0 && !layout_has_zone(&layout, spell->zone)) {
			spell->zone--;
		}
		rc = layout_load_zone(spell->ino, &layout, spell->zone, &zone);
		if (rc == -ENODATA || (rc == 0 && find_leaver(&zone) < 0)) {
			move_on(spell);
			continue;
		}
		rc = rc ?: await_cut(spell->ino, &layout) ?: begin_zone(spell, &layout, &zone);
		if (rc == 0 || rc == -EAGAIN) {
			return rc;
		}
		leave_for_later(spell, rc);
	}
	spell->zone = bb_max(spell->zone, THE_HEAD);
	rc = spell->zone == THE_HEAD && drain_is_on() && has_head(spell->ino) ? begin_head(spell) : 1;
	if (rc < 0 && rc != -EAGAIN) {
		leave_for_later(spell, rc);
		return 1;
	}
	return rc;
}

/* Returns 0 with a spell begun, -EINPROGRESS to be called again, or -ENOENT at the end of the pass. */
static int
begin_spell(void *argument)
{
	struct spell *spell = argument;

	for (unsigned i = 0; i < FILES_PER_LOOK && spell->ino != 0; i++) {
		int rc = begin_in_file(spell);

		if (rc != 1) {
			return rc;
		}
		spell->ino = bbfs_next_inode(g_target.store->fs, spell->ino);
		spell->zone = LAST_ZONE;
	}
	return spell->ino != 0 ? -EINPROGRESS : -ENOENT;
}

/* ---- Ending a spell ---- */

static int
end_zone(struct spell *spell, struct layout *layout)
{
	struct zone_span span = zone_span_of(spell->zone, layout->stripe_bytes);
	struct zone zone;
	int rc = layout_load_zone(spell->ino, layout, spell->zone, &zone);

	if (rc != 0) {
		return rc;
	}
	struct holder leaver = zone.holders[zone.leaving - 1];
	bool is_over =
		zone_advance_move(&zone, span, bb_round_down(spell->copy.offset, layout->stripe_bytes));

	rc = layout_store_zone(spell->ino, layout, spell->zone, &zone);
	if (rc == 0 && is_over) {
		drop_unwanted(spell->ino, layout, &leaver);
	}
	return rc;
}

static uint64_t
blocks_of(uint64_t ino)
{
	struct bbfs_attr attr = {0};

	bbfs_getattr(g_target.store->fs, ino, &attr);
	return attr.allocated_bytes / BBFS_BLOCK_SIZE;
}

static int
end_head(struct spell *spell, struct layout *layout)
{
	uint64_t blocks = blocks_of(spell->ino);
	int rc = layout_is_barred(spell->ino) ? -EBUSY
					      : bbfs_begin(g_target.store->fs, LAYOUT_CHANGE_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	rc = bbfs_shed(g_target.store->fs, spell->ino, spell->start);
	if (rc == 0) {
		layout->head_bytes = spell->start;
		layout_store(spell->ino, layout);
		bbfs_set_blocks_elsewhere(g_target.store->fs, spell->ino,
					  bbfs_blocks_elsewhere(g_target.store->fs, spell->ino) + blocks -
						  blocks_of(spell->ino));
	}
	bbfs_end(g_target.store->fs);
	return rc;
}

static int
end_spell(void *argument)
{
	struct spell *spell = argument;
	struct layout layout;
	int rc = spell->status;

	if (layout_load(spell->ino, &layout) != 0 || layout.generation != spell->generation) {
		rc = -EBUSY;
	} else if (spell->zone != THE_HEAD) {
		rc = end_zone(spell, &layout) ?: rc;
	} else {
		rc = rc ?: end_head(spell, &layout);
	}
	if (rc == -EAGAIN) {
		return rc;
	}
	if (rc != 0) {
		leave_for_later(spell, rc);
	}
	spell->wants_gap = porter.turned_away;
	spell->has_arrival = arrival_is_under_way();
	porter.copied_bytes += spell->copy.copied_bytes;
	porter.held_ino = 0;
	porter.turned_away = false;
	return 0;
}

/* ---- A pass ---- */

static int
count_changes(void *spell)
{
	return (int)bbfs_changes_under_way(g_target.store->fs, ((struct spell *)spell)->ino);
}

/* The writes that were let into the head before it was held must land first. */
static int
copy_head(struct janitor *janitor, struct spell *spell)
{
	int rc;

	while ((rc = janitor_look(count_changes, spell)) > 0 && janitor_pause(BB_NS_PER_MS) == 0) {
	}
	return rc > 0 ? -ESHUTDOWN : rc ?: copy_stripes(janitor, &spell->copy, UINT64_MAX);
}

int
porter_pass(struct janitor *janitor)
{
	struct spell spell = {.ino = BBFS_ROOT, .zone = LAST_ZONE};
	int rc = janitor_look(leavers_begin_pass, NULL);

	if (rc != 1) {
		return rc;
	}
	while ((rc = janitor_change(begin_spell, &spell)) == 0 || rc == -EINPROGRESS) {
		if (rc == 0) {
			spell.status = spell.zone == THE_HEAD ? copy_head(janitor, &spell)
							      : copy_stripes(janitor, &spell.copy,
									     janitor_now_ns() + SPELL_NS);
			janitor_look(end_spell, &spell);
			janitor_pause(spell.wants_gap ? GAP_NS : 0);
		}
		/* Another target that drains may be frozen, waiting for this one to commit. */
		if (spell.has_arrival) {
			arrival_tend();
		}
	}
	rc = rc == -ENOENT ? janitor_change(leavers_end_pass, NULL) : rc;
	return rc ?: spell.left_some ? -EBUSY : 0;
}
