/* The home's side. */
#include "repair/gc/tidy.h"

#include "legacy.h"
#include "meta/layout/layout.h"
#include "repair/drain/drain.h"
#include "store/private.h"
#include "store/store.h"

/* What does not fit is left for the holders' sweeps, and for the next request that needs the cut. */
#define DROPS_MAX (1 << 20)
#define RECOUNTS_MAX 1024
#define DROPS_COMPARED (2 * BB_PATTERN_MAX)

struct drop {
	uint32_t shard;
	struct bb_object object;
};

struct drops {
	struct drop *each;
	size_t count;
	size_t capacity;
};

/* A file whose objects are to be cut and counted. */
struct wanted {
	uint64_t ino;
	bool by_force;
};

static uint64_t tidy_up(struct janitor *janitor);

static struct {
	struct drops drops;
	struct wanted recounts[RECOUNTS_MAX];
	unsigned recount_count;
	uint64_t counted_ino; /* whose count is being taken, unless that has been doubted since */
} tidy;

static struct janitor janitor = {.name = "bbtarget-tidy", .work = tidy_up, .timeout_ns = 2 * BB_NS_PER_SEC};

int
tidy_start(struct bb_error *error)
{
	return janitor_start(&janitor, error);
}

void
tidy_note_member(const struct cluster_member *member)
{
	if (member->up || member->state == CLUSTER_RETIRED) {
		g_target.data->wants_sweep = true;
		janitor_wake(&janitor);
	}
}

/* ---- Dropping ---- */

static void
append(struct drops *drops, const struct drop *drop)
{
	if (drops->count == drops->capacity) {
		size_t capacity = 2 * drops->capacity + 64;
		struct drop *each =
			capacity <= DROPS_MAX ? reallocarray(drops->each, capacity, sizeof(*each)) : NULL;

		if (each == NULL) {
			return;
		}
		drops->each = each;
		drops->capacity = capacity;
	}
	drops->each[drops->count++] = *drop;
}

void
tidy_drop(uint32_t shard, struct bb_object object)
{
	/* One zone after another has much the same holders. */
	for (size_t i = tidy.drops.count; i > 0 && tidy.drops.count - i < DROPS_COMPARED; i--) {
		const struct drop *earlier = &tidy.drops.each[i - 1];

		if (earlier->object.ino != object.ino) {
			break;
		}
		if (earlier->shard == shard && memcmp(&earlier->object, &object, sizeof(object)) == 0) {
			return;
		}
	}
	append(&tidy.drops, &(struct drop){shard, object});
	janitor_wake(&janitor);
}

void
tidy_drop_unknown(void)
{
	for (unsigned i = 0; i < cluster_member_count(g_target.cluster); i++) {
		tidy_drop(cluster_member_at(g_target.cluster, i)->shard,
			  (struct bb_object){.ino = BB_ANY_OBJECT});
	}
}

static int
take_drops(void *argument)
{
	struct drops *drops = argument;

	for (size_t i = 0; i < tidy.drops.count; i++) {
		append(drops, &tidy.drops.each[i]);
	}
	free(tidy.drops.each);
	tidy.drops = (struct drops){0};
	return drops->count > 0 ? 0 : -ENOENT;
}

static int
by_shard(const void *a, const void *b)
{
	uint32_t first = ((const struct drop *)a)->shard, second = ((const struct drop *)b)->shard;

	return (first > second) - (first < second);
}

/* Keeps those that a holder which is up did not take. One that is down sweeps when it is back. */
static bool
send_drops(void)
{
	static struct bb_object objects[BB_OBJECTS_MAX];
	static struct drops drops;
	size_t kept = 0;
	uint32_t silent = 0;

	if (janitor_change(take_drops, &drops) != 0) {
		return true;
	}
	qsort(drops.each, drops.count, sizeof(*drops.each), by_shard);
	for (size_t at = 0, count; at < drops.count; at += count) {
		uint32_t shard = drops.each[at].shard;

		for (count = 0; count < BB_OBJECTS_MAX && at + count < drops.count &&
				drops.each[at + count].shard == shard;
		     count++) {
			objects[count] = drops.each[at + count].object;
		}
		struct bbio_raw raw = {.request = {.op = BB_OP_DROP, .arg.uid = shard},
				       .data = {objects, count * sizeof(objects[0])}};
		int rc = shard != silent ? janitor_call(&janitor, shard, &raw) : -EIO;

		if (rc != 0 && rc != -EHOSTDOWN) {
			silent = shard;
			memmove(&drops.each[kept], &drops.each[at], count * sizeof(*drops.each));
			kept += count;
		}
	}
	drops.count = kept;
	return kept == 0;
}

/* ---- Cutting and counting ---- */

struct recount {
	unsigned index; /* in the list of those that are wanted */
	uint64_t ino;
	struct layout layout;
	uint64_t blocks_before;
	uint64_t blocks;
	bool is_exact;
	bool by_force;
	unsigned count;
	struct {
		struct holder holder;
		bool is_cut; /* it has part of the zone that the cut falls in */
	} objects[ZONES_MAX * (BB_PATTERN_MAX + 1)];
};

static struct wanted *
find_wanted(uint64_t ino)
{
	for (unsigned i = 0; i < tidy.recount_count; i++) {
		if (tidy.recounts[i].ino == ino) {
			return &tidy.recounts[i];
		}
	}
	return NULL;
}

bool
tidy_is_recounting(uint64_t ino)
{
	return find_wanted(ino) != NULL;
}

void
tidy_recount(uint64_t ino)
{
	if (!tidy_is_recounting(ino) && tidy.recount_count < RECOUNTS_MAX) {
		tidy.recounts[tidy.recount_count++] = (struct wanted){.ino = ino};
		janitor_wake(&janitor);
	}
}

void
tidy_force_cut(uint64_t ino)
{
	tidy_recount(ino);

	struct wanted *wanted = find_wanted(ino);

	if (wanted != NULL) {
		wanted->by_force = true;
	}
}

void
tidy_doubt_count(uint64_t ino)
{
	tidy.counted_ino = tidy.counted_ino != ino ? tidy.counted_ino : 0;
	tidy_recount(ino);
}

static void
add_object(struct recount *recount, const struct holder *holder, bool is_cut)
{
	unsigned i = 0;

	while (i < recount->count && memcmp(&recount->objects[i].holder, holder, sizeof(*holder)) != 0) {
		i++;
	}
	recount->objects[i].holder = *holder;
	recount->objects[i].is_cut = is_cut; /* the zones come in order, and the cut is in the last */
	recount->count += i == recount->count;
}

static void
strike_off(const struct recount *recount)
{
	tidy.recounts[recount->index] = tidy.recounts[--tidy.recount_count];
}

/* Fails if the file is gone, or if it is not known who is to make its cut. */
static int
list_objects(struct recount *recount)
{
	struct layout *layout = &recount->layout;
	struct zone zone;

	recount->ino = tidy.recounts[recount->index].ino;
	recount->by_force = tidy.recounts[recount->index].by_force;
	recount->blocks = recount->count = 0;
	recount->is_exact = true;

	int rc = layout_load(recount->ino, layout);

	for (unsigned index = 0; rc == 0 && (index = layout_next_zone(layout, index)) < ZONES_MAX; index++) {
		bool is_cut = zone_span_of(index, layout->stripe_bytes).end > layout->cut_offset;

		if (layout_load_zone(recount->ino, layout, index, &zone) != 0) {
			recount->is_exact = false;
			rc = is_cut ? -EIO : 0;
			continue;
		}
		recount->is_exact &= zone.leaving == 0;
		for (unsigned i = 0; i < zone.holder_count; i++) {
			if (cluster_current(g_target.cluster, zone.holders[i].shard) ==
			    zone.holders[i].shard) {
				add_object(recount, &zone.holders[i], is_cut);
			}
		}
	}
	return rc;
}

/* Returns -ENOENT after the last, and -EBUSY if this one must wait. */
static int
begin_recount(void *argument)
{
	struct recount *recount = argument;

	while (recount->index < tidy.recount_count && list_objects(recount) != 0) {
		strike_off(recount);
	}
	if (recount->index >= tidy.recount_count ||
	    !cluster_serves(g_target.cluster, cluster_self(g_target.cluster))) {
		return -ENOENT;
	}
	tidy.counted_ino = recount->ino;
	recount->blocks_before = bbfs_blocks_elsewhere(g_target.store->fs, recount->ino);
	/* What is being copied must land before it is cut. */
	return porter_holds(recount->ino) ? -EBUSY : 0;
}

static int
visit_object(struct recount *recount, unsigned index, uint32_t flags)
{
	const struct holder *holder = &recount->objects[index].holder;
	uint64_t keep_bytes = recount->objects[index].is_cut ? recount->layout.cut_offset : BB_KEEP_ALL;
	struct bb_object object = layout_object(recount->ino, &recount->layout, holder->epoch, keep_bytes);
	struct bbio_raw raw = {
		.request = {.op = BB_OP_CUT, .size = recount->layout.generation, .arg.flags = flags},
		.arguments = {&object, sizeof(object)}};
	int rc = janitor_call(&janitor, holder->shard, &raw);

	recount->blocks += rc == 0 ? raw.reply.value : 0;
	return rc;
}

/* -EBADMSG if a holder has tried to make the cut and cannot. The others make theirs all the same. */
static int
visit_objects(struct recount *recount)
{
	int refusal = 0;

	for (unsigned i = 0; i < recount->count; i++) {
		bool is_cut = recount->objects[i].is_cut;
		int rc = is_cut || recount->is_exact ? visit_object(recount, i, 0) : 0;

		/* Only at the second try, so that one failed read costs nothing. */
		if (rc == -EBADMSG && recount->by_force) {
			rc = visit_object(recount, i, BB_CUT_FORCE);
		}
		if (rc == -EBADMSG) {
			refusal = rc;
		} else if (rc != 0 && is_cut) {
			return rc;
		}
		recount->is_exact &= rc == 0;
	}
	return refusal;
}

/*
 * A cut that a holder cannot make stays in the layout, and is tried again at the file's next use or sweep: a
 * drive that fails reads for a while may yet give the block back. -EBUSY if it has been forced meanwhile.
 */
static int
put_off(void *argument)
{
	const struct recount *recount = argument;

	if (tidy.recounts[recount->index].by_force && !recount->by_force) {
		return -EBUSY;
	}
	private_complain(g_target.store, recount->ino,
			 "a target cannot truncate its stripes; see that target's log");
	strike_off(recount);
	return 0;
}

static int
end_recount(void *argument)
{
	const struct recount *recount = argument;
	struct layout layout;

	if (handover_is_frozen() || layout_load(recount->ino, &layout) != 0 ||
	    layout.generation != recount->layout.generation) {
		return -EBUSY;
	}
	int rc = bbfs_begin(g_target.store->fs, LAYOUT_CHANGE_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	if (recount->is_exact &&
	    bbfs_blocks_elsewhere(g_target.store->fs, recount->ino) == recount->blocks_before) {
		bbfs_set_blocks_elsewhere(g_target.store->fs, recount->ino, recount->blocks);
	}
	layout.cut_offset = NO_CUT;
	layout_store(recount->ino, &layout);
	bbfs_end(g_target.store->fs);
	if (tidy.counted_ino == recount->ino) {
		strike_off(recount);
	}
	return 0;
}

/* Those that wait for a target must leave room in the list. A file's next use brings it back. */
static int
give_way(void *recount)
{
	bool is_crowded = tidy.recount_count > RECOUNTS_MAX / 2;

	if (is_crowded) {
		strike_off(recount);
	}
	return is_crowded;
}

static uint64_t
tidy_up(struct janitor *self)
{
	static struct recount recount;
	bool stuck = !send_drops();
	int rc;

	/* A cut is made only once its truncation is durable, and the count only once the drops are done. */
	for (recount.index = 0; (rc = janitor_change(begin_recount, &recount)) == 0 || rc == -EBUSY;) {
		stuck |= !send_drops();
		rc = rc ?: visit_objects(&recount) ?: janitor_look(end_recount, &recount);
		rc = rc == -EBADMSG ? janitor_look(put_off, &recount) : rc;
		stuck |= rc != 0;
		recount.index += rc != 0 && (rc != -EHOSTDOWN || janitor_look(give_way, &recount) != 1);
	}
	return bb_min(sweep_some(self), stuck ? JANITOR_RETRY_NS / 10 : JANITOR_IDLE_NS);
}
