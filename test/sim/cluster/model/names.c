/*
 * The calls on names are linearizable: each takes effect at one moment between its beginning and its end, on
 * one tree. This searches for such an order, depth first, and remembers the positions that led nowhere (Wing
 * and Gong, with Lowe's memory).
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "sim/cluster/machine/trace.h"
#include "sim/cluster/model/checks.h"
#include "sim/cluster/model/tree.h"
#include "sim/cluster/model/violation.h"
#include "util/random.h"

#define POSITIONS_MAX (1 << 20)
#define BUCKETS 1024

struct step {
	const struct op *op;
	bool is_optional; /* the order may leave it out */
	bool is_taken;
};

struct position {
	uint64_t hash;
	struct position *next;
};

static struct {
	struct step steps[OPS_MAX]; /* in the order in which they began */
	unsigned count;
	uint64_t taken_hash;
	struct position *seen[BUCKETS];
	unsigned seen_count;
	unsigned deepest;	/* the most steps that any order has taken */
	const struct op *stuck; /* the call that had to come next there */
} search;

static uint64_t
mix(uint64_t value)
{
	return bb_random(&value);
}

/* A position is the set of steps that have been taken, and the tree that they have left. */
static bool
is_new_position(const struct tree *tree)
{
	uint64_t words[sizeof(*tree) / sizeof(uint64_t)], hash = search.taken_hash;

	memcpy(words, tree, sizeof(words));
	for (size_t i = 0; i < BB_COUNT_OF(words); i++) {
		hash = words[i] != 0 ? mix(mix(hash + i) ^ words[i]) : hash;
	}
	struct position **link = &search.seen[hash % BUCKETS];

	for (; *link != NULL; link = &(*link)->next) {
		if ((*link)->hash == hash) {
			return false;
		}
	}
	if (++search.seen_count > POSITIONS_MAX) {
		sim_fail("the calls on names have too many orders to try; the furthest stops at #%u",
			 search.stuck->id);
	}
	*link = sim_alloc(sizeof(**link));
	(*link)->hash = hash;
	return true;
}

static bool extend(const struct tree *tree, unsigned depth);

/* `tree` is what the step leaves. */
static bool
take(struct step *step, const struct tree *tree, unsigned depth)
{
	step->is_taken = true;
	search.taken_hash ^= mix(step->op->id);

	bool is_complete = is_new_position(tree) && extend(tree, depth + 1);

	search.taken_hash ^= mix(step->op->id);
	step->is_taken = false;
	return is_complete;
}

static struct step *
first_to_end(void)
{
	struct step *first = NULL;

	for (struct step *step = search.steps; step < search.steps + search.count; step++) {
		if (first != NULL && op_precedes(first->op, step->op)) {
			break;
		}
		if (!step->is_taken && (first == NULL || step->op->over_ns < first->op->over_ns)) {
			first = step;
		}
	}
	return first;
}

static bool
try_next(struct step *step, const struct tree *tree, unsigned depth)
{
	struct tree *after = sim_alloc(sizeof(*after));

	*after = *tree;

	bool is_complete = tree_apply(after, step->op) && take(step, after, depth);

	free(after);
	return is_complete;
}

/*
 * Whether the steps that are left have an order. The next is the first to end, or one that began before that.
 */
static bool
extend(const struct tree *tree, unsigned depth)
{
	struct step *first = first_to_end();

	if (first == NULL) {
		return true;
	}
	if (depth >= search.deepest) {
		search.deepest = depth;
		search.stuck = first->op;
	}
	if (try_next(first, tree, depth)) {
		return true;
	}
	for (struct step *step = search.steps; step < search.steps + search.count; step++) {
		if (op_precedes(first->op, step->op)) {
			break;
		}
		if (step != first && !step->is_taken && try_next(step, tree, depth)) {
			return true;
		}
	}
	return first->is_optional && take(first, tree, depth);
}

static bool
concerns_names(const struct op *op)
{
	if (op_is_in_doubt(op) && !(op->opener != NULL && op->result == -ESTALE)) {
		return op_changes_names(op);
	}
	return op->kind <= OP_FSTAT || op->result == -ESTALE;
}

/* An acknowledged change is durable, and so is all that it has seen. An open may have changed nothing. */
static bool
may_be_void(const struct op *op)
{
	bool has_changed =
		op_changes_names(op) && op->result == 0 && (op->kind != OP_OPEN || (op->flags & O_EXCL));

	return !has_changed && op_may_have_seen_lost_change(op, op_changes_names);
}

void
check_names(void)
{
	struct tree tree;

	EACH_OP(op) {
		if (concerns_names(op)) {
			search.steps[search.count++] = (struct step){
				.op = op,
				.is_optional = (op_is_in_doubt(op) && op->opener == NULL) ||
					       may_be_void(op) ||
					       (op->opener != NULL && may_be_void(op->opener)),
			};
		}
	}
	tree_init(&tree);
	if (!extend(&tree, 0)) {
		violation(RULE_NAMES_HAVE_NO_ORDER, search.stuck, NULL);
	}
}
