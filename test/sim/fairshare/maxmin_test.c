/*
 * Random trees, floors and caps on the real scheduler, against a weighted max-min solver that shares no code
 * or method with it. SEED=N replays one case.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "sim/fairshare/rig.h"
#include "unit/unit.h"
#include "util/random.h"

#define CASES 150
#define NODES_MAX 64

/* Rates are parts of the device. */
struct node {
	char name[16];
	double weight;
	double floor;
	double cap;
	double due;
	unsigned depth;
	unsigned child_count;
	struct node *children[4];
	struct rig_load *load;
};

struct tree {
	struct node nodes[NODES_MAX];
	unsigned count;
	unsigned levels; /* above the jobs */
	double floors;
	uint64_t random;
};

static const enum fairshare_level levels[] = {FAIRSHARE_GROUP, FAIRSHARE_USER};
static const char *const policies[] = {"size-fair", "group-size-fair", "group-user-size-fair"};

/* ---- The solver: each row's water level is found by bisection ---- */

static double
most(const struct node *node)
{
	double sum = node->child_count == 0 ? 1 : 0;

	for (unsigned i = 0; i < node->child_count; i++) {
		sum += most(node->children[i]);
	}
	return fmin(sum, node->cap);
}

static double
least(const struct node *node)
{
	double sum = 0;

	for (unsigned i = 0; i < node->child_count; i++) {
		sum += least(node->children[i]);
	}
	return fmin(fmax(sum, node->floor), most(node));
}

static double
at_level(const struct node *node, double level)
{
	return fmin(fmax(node->weight * level, least(node)), most(node));
}

static void
solve(struct node *node, double rate)
{
	double low = 0;
	double high = 10;

	node->due = rate;
	for (int step = 0; step < 60; step++) {
		double sum = 0;

		for (unsigned i = 0; i < node->child_count; i++) {
			sum += at_level(node->children[i], (low + high) / 2);
		}
		*(sum > rate ? &high : &low) = (low + high) / 2;
	}
	for (unsigned i = 0; i < node->child_count; i++) {
		solve(node->children[i], at_level(node->children[i], low));
	}
}

/* ---- Random cases ---- */

static uint64_t
draw(struct tree *tree, uint64_t bound)
{
	return bb_random_below(&tree->random, bound);
}

/* Floors are kept within the device and within the caps above them, since the solver assumes that they can be
 * met. */
static struct node *
grow(struct tree *tree, unsigned depth, bool capped)
{
	struct node *node = &tree->nodes[tree->count];

	snprintf(node->name, sizeof(node->name), "n%u", tree->count++);
	node->depth = depth;
	node->weight = (double)(1 + draw(tree, 6));
	node->cap = 1;
	if (depth > 0 && draw(tree, 5) == 0) {
		node->cap = 0.02 + 0.01 * (double)draw(tree, 30);
	} else if (depth > 0 && !capped && tree->floors < 0.5 && draw(tree, 5) == 0) {
		node->floor = 0.02 + 0.01 * (double)draw(tree, 30);
		tree->floors += node->floor;
	}
	for (uint64_t left = depth <= tree->levels ? 1 + draw(tree, 3) + (depth == 0) : 0; left > 0; left--) {
		node->children[node->child_count++] = grow(tree, depth + 1, capped || node->cap < 1);
	}
	return node;
}

static void
install(struct tree *tree, struct rig *rig, struct node *node, const char **path)
{
	struct fairshare_limits limits = {.floor_bytes_per_sec = (uint64_t)(node->floor * RIG_RATE),
					  .cap_bytes_per_sec =
						  node->cap < 1 ? (uint64_t)(node->cap * RIG_RATE) : 0};

	if (node->child_count == 0) {
		node->load = rig_add(
			rig, (struct rig_load){.id = node->name,
					       .group = path[0],
					       .user = path[1],
					       .size = (uint32_t)node->weight,
					       .kind = draw(tree, 2),
					       .bytes = RIG_PIECE >> draw(tree, 3),
					       .queues = 1 + draw(tree, (1U << rig->queue_count) - 1)});
		ASSERT_EQ(rig_limit_job(rig, node->name, limits, NULL), 0);
	} else if (node->depth > 0) {
		path[node->depth - 1] = node->name;
		ASSERT_EQ(rig_limit(rig, levels[node->depth - 1], node->name, node->weight, limits), 0);
	}
	for (unsigned i = 0; i < node->child_count; i++) {
		install(tree, rig, node->children[i], path);
	}
}

static void
show(const struct tree *tree, const struct rig *rig, uint64_t seed)
{
	printf("\nSEED=%lu: %s on %u queues\n", seed, policies[tree->levels], rig->queue_count);
	for (const struct node *node = tree->nodes; node < tree->nodes + tree->count; node++) {
		printf("%*s%s weight %g floor %g cap %g due %.4f", 2 * node->depth, "", node->name,
		       node->weight, node->floor, node->cap, node->due);
		if (node->load != NULL) {
			printf(" got %.4f, in %lu KiB on queues %#x", rig_share(rig, node->load),
			       node->load->bytes / BB_KIB, node->load->queues);
		}
		putchar('\n');
	}
}

static bool
agrees(uint64_t seed)
{
	struct tree tree = {.random = seed};
	bool good = true;

	tree.levels = draw(&tree, 3);

	struct rig *rig = rig_create_told(policies[tree.levels], 1 + draw(&tree, 3));
	struct node *root = grow(&tree, 0, false);

	rig->tries_passing = seed % 2;
	install(&tree, rig, root, (const char *[2]){NULL});
	solve(root, most(root));
	rig_run(rig, 300 * MS);
	rig_measure(rig, 2 * SECONDS);
	for (const struct node *node = tree.nodes; node < tree.nodes + tree.count; node++) {
		/* A 64th of each floor's time is a turn for siblings, which the solver does not model. */
		double tolerance = 0.01 * node->due + 0.001 + (tree.levels > 0 ? tree.floors / 64 : 0);

		good &= node->load == NULL || fabs(rig_share(rig, node->load) - node->due) <= tolerance;
	}
	if (!good) {
		show(&tree, rig, seed);
	}
	rig_destroy(rig);
	return good;
}

TEST(random_trees_with_floors_and_caps_agree_with_weighted_max_min)
{
	const char *replay = getenv("SEED");
	const char *cases = getenv("CASES");
	uint64_t first = replay != NULL ? strtoull(replay, NULL, 10) : 1;
	uint64_t count = cases != NULL ? strtoull(cases, NULL, 10) : replay != NULL ? 1 : CASES;

	for (uint64_t seed = first; seed < first + count; seed++) {
		CU_ASSERT(agrees(seed));
	}
}

TEST(jobs_under_one_cap_divide_it_also_when_one_is_on_a_slower_queue_or_away_in_the_budgets_line)
{
	static const uint64_t seeds[] = {246, 321, 345, 560, 790, 890, 978, 1025};

	for (size_t i = 0; i < BB_COUNT_OF(seeds); i++) {
		CU_ASSERT(agrees(seeds[i]));
	}
}

TEST(a_floor_beyond_its_share_gets_no_turns_on_top_beside_large_requests)
{
	static const uint64_t seeds[] = {3169, 3191, 4044, 4409};

	for (size_t i = 0; i < BB_COUNT_OF(seeds); i++) {
		CU_ASSERT(agrees(seeds[i]));
	}
}
