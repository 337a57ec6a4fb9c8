/*
 * The nodes of the share table, kept from one build to the next so that each keeps its slot, and with it its
 * place in the fair order. The hash lists a parent before its children.
 */
#include <math.h>
#include <stdlib.h>

#include "fairshare/control/instance.h"

/* A node that pauses for no longer than this catches up afterwards. */
#define CREDIT_NS (8.0 * BB_NS_PER_MS)
/* The device time that a node can be owed, as when its reactor was descheduled. */
#define LAG_MAX_NS (50.0 * BB_NS_PER_MS)
/* Every branch is looked at once in so many ticks, long before an idle tag could wrap round. */
#define SWEEP_TICKS 64

static double
credit(const struct fs_branch *row)
{
	return CREDIT_NS * FS_TAG_UNIT * row->product;
}

static uint64_t
most_lag(const struct fs_branch *branch)
{
	return (uint64_t)(LAG_MAX_NS * FS_TAG_UNIT / branch->weight);
}

void
fs_forest_init(struct fs_forest *forest)
{
	for (uint32_t slot = 0; slot < FS_ROOTS; slot++) {
		forest->roots[slot] =
			(struct fs_branch){.slot = slot, .job = FS_NONE, .weight = 1, .product = 1};
	}
	fs_slots_init(&forest->slots, FS_ROOTS);
}

void
fs_forest_destroy(struct fs_forest *forest)
{
	struct fs_branch *branch = forest->branches;

	HASH_CLEAR(hh, forest->branches);
	for (struct fs_branch *next; branch != NULL; branch = next) {
		next = branch->hh.next;
		free(branch);
	}
	fs_slots_destroy(&forest->slots);
	fs_clocks_destroy(&forest->meter_clocks);
}

void
fs_forest_begin(struct fs_forest *forest)
{
	forest->build++;
	for (uint32_t slot = 0; slot < FS_ROOTS; slot++) {
		forest->roots[slot].children = 0;
		forest->roots[slot].live_weight = 0;
	}
}

static struct fs_branch *
sprout(struct fairshare *fs, const struct fs_branch *wanted)
{
	struct fs_forest *forest = &fs->forest;
	uint32_t slot = fs_slots_take(&forest->slots, fs->oldest_generation);
	struct fs_branch *branch = slot != FS_NONE ? malloc(sizeof(*branch)) : NULL;

	if (branch != NULL) {
		*branch = *wanted;
		branch->slot = slot;
		HASH_ADD(hh, forest->branches, key, sizeof(branch->key), branch);
		if (branch->hh.tbl != NULL) {
			return branch;
		}
	}
	if (slot != FS_NONE) {
		fs_slots_give(&forest->slots, slot, fs->generation + 1);
	}
	free(branch);
	return NULL;
}

struct fs_branch *
fs_forest_need(struct fairshare *fs, struct fs_branch *parent, uint64_t owner, uint64_t role)
{
	struct fs_branch wanted = {
		.key = {owner, role, parent->slot}, .parent = parent, .depth = parent->depth + 1};
	struct fs_branch *branch;

	HASH_FIND(hh, fs->forest.branches, &wanted.key, sizeof(wanted.key), branch);
	if (branch == NULL && (branch = sprout(fs, &wanted)) == NULL) {
		return NULL;
	}
	if (branch->build != fs->forest.build) {
		branch->build = fs->forest.build;
		branch->children = 0;
		branch->job = FS_NONE;
		branch->meter = FS_NONE;
		branch->weight = 1;
		branch->product = 1;
		branch->live = false;
		branch->live_weight = 0;
		parent->children++;
	}
	return branch;
}

static void
prune(struct fairshare *fs)
{
	struct fs_forest *forest = &fs->forest;

	for (struct fs_branch *branch = forest->branches, *next; branch != NULL; branch = next) {
		next = branch->hh.next;
		if (branch->build != forest->build) {
			forest->cursor = forest->cursor == branch ? next : forest->cursor;
			HASH_DEL(forest->branches, branch);
			fs_slots_give(&forest->slots, branch->slot, fs->generation + 1);
			free(branch);
		}
	}
}

static bool
reserve_clocks(struct fairshare *fs)
{
	for (struct fs_device *device = fs->devices; device != NULL; device = device->next) {
		if (!fs_clocks_reserve(&device->shared.clocks, FS_POLICY_ROOT, true)) {
			return false;
		}
		FS_EACH(branch, fs->forest.branches) {
			if (!fs_clocks_reserve(&device->shared.clocks, branch->slot, branch->children > 0)) {
				return false;
			}
		}
	}
	return true;
}

/* A new node starts as one that has been idle. One with a new weight keeps its lead or lag in device time. */
static void
set_tag(const struct fs_clocks *clocks, const struct fs_branch *branch)
{
	_Atomic uint64_t *tag = &fs_clock(clocks, branch->slot)->tag;
	uint64_t virtual = fs_load(&fs_clock(clocks, branch->parent->slot)->virtual);

	if (branch->published_weight == 0) {
		fs_store(tag, virtual - (uint64_t)(credit(branch->parent) /
						   (branch->parent->live_weight + branch->weight)));
		return;
	}
	double lead = (double)(int64_t)(fs_load(tag) - virtual);
	double scaled = fmin(fmax(lead * branch->published_weight / branch->weight, -0x1p60), 0x1p60);

	fs_add(tag, (uint64_t)(int64_t)(scaled - lead));
}

static void
lay_out(struct fs_table *table, const struct fs_branch *branch, uint32_t *heap_at)
{
	table->nodes[branch->slot] = (struct fs_node){
		.stride = FS_TAG_UNIT / branch->weight,
		.weight = (float)branch->weight,
		.credit = (float)credit(branch),
		.parent = branch->parent != NULL ? branch->parent->slot : FS_NONE,
		.heap_at = *heap_at,
		.job = branch->job,
		.meter = branch->meter,
	};
	*heap_at += branch->children;
}

bool
fs_forest_end(struct fairshare *fs, struct fs_table *table)
{
	struct fs_forest *forest = &fs->forest;
	uint32_t heap_at = 0;

	prune(fs);
	table->node_count = forest->slots.count;
	table->nodes = malloc(table->node_count * sizeof(*table->nodes));
	if (table->nodes == NULL || !reserve_clocks(fs)) {
		return false;
	}
	for (uint32_t slot = 0; slot < table->node_count; slot++) {
		table->nodes[slot] = (struct fs_node){.parent = FS_NONE};
	}
	for (uint32_t slot = 0; slot < FS_ROOTS; slot++) {
		lay_out(table, &forest->roots[slot], &heap_at);
	}
	FS_EACH(branch, forest->branches) {
		lay_out(table, branch, &heap_at);
		for (struct fs_device *device = fs->devices;
		     device != NULL && branch->weight != branch->published_weight; device = device->next) {
			set_tag(&device->shared.clocks, branch);
		}
		branch->published_weight = branch->weight;
	}
	return true;
}

void
fs_forest_bound_lag(struct fairshare *fs)
{
	struct fs_forest *forest = &fs->forest;

	for (unsigned left = (HASH_COUNT(forest->branches) + SWEEP_TICKS - 1) / SWEEP_TICKS; left > 0;
	     left--) {
		const struct fs_branch *branch = forest->cursor ?: forest->branches;

		forest->cursor = branch->hh.next;
		for (struct fs_device *device = fs->devices; device != NULL && branch->published_weight > 0;
		     device = device->next) {
			const struct fs_clocks *clocks = &device->shared.clocks;

			fs_raise_tag(fs_clock(clocks, branch->slot),
				     fs_load(&fs_clock(clocks, branch->parent->slot)->virtual) -
					     most_lag(branch));
		}
	}
}
