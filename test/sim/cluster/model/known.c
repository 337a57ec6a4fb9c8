/*
 * Each is one rule together with one cause, so that the same rule broken in any other way still fails the
 * run. When a fault is fixed its entry must go: a full run that does not find one fails.
 */
#include "sim/cluster/model/known.h"

#include "sim/cluster/model/checks.h"

uint32_t g_known_found;

/*
 * The client writes the stripes first and tells the file's home afterwards, and never got to the second step.
 */
static bool
stripes_were_not_settled(const struct op *op, const struct op *write)
{
	(void)op;
	return write->wrote_stripes &&
	       (write->was_killed || write->result == -EIO || write->result == -EROFS ||
		(op_is_in_doubt(write) && op_may_fail(write)));
}

/*
 * The append has set its place aside and has yet to fill it, and a later one has raised the size beyond it.
 */
static bool
append_was_under_way(const struct op *read, const struct op *append)
{
	return append->reserved_place && !op_precedes(append, read);
}

/*
 * Only the home knows of locks, and it hears of a striped write when the data is in place. It then refuses *
 * it.
 */
static bool
stripes_were_written_unasked(const struct op *write, const struct op *lock)
{
	(void)lock;
	return write->wrote_stripes && write->result < 0;
}

/* The store really is full: the allocation took none of its blocks, and other writes have had them since. */
static bool
store_was_full(const struct op *write, const struct op *allocation)
{
	(void)allocation;
	return write->met_full_store;
}

/* A range keeps the target that it was placed on, also when that has filled up. */
static bool
its_own_target_was_full(const struct op *op, const struct op *none)
{
	return op_writes(op) && store_was_full(op, none);
}

static const struct {
	const char *name;
	enum rule rule;
	bool (*is_cause)(const struct op *op, const struct op *other);
} faults[] = {
	{"fallocate-reserves-nothing", RULE_NO_ROOM_THOUGH_ALLOCATED, store_was_full},
	{"follower-sees-zeros", RULE_ZEROS_IN_APPEND, append_was_under_way},
	{"full-while-others-have-room", RULE_NO_ROOM_THOUGH_FREE, its_own_target_was_full},
	{"killed-write-keeps-mtime", RULE_MTIME_UNCHANGED, stripes_were_not_settled},
	{"killed-write-shows-later", RULE_DATA_FROM_BEYOND_THE_END, stripes_were_not_settled},
	{"stale-lock-holder-writes", RULE_WRITE_UNDER_LOST_LOCK, stripes_were_written_unasked},
};

_Static_assert(BB_COUNT_OF(faults) == KNOWN_FAULTS, "the summary counts each");

const char *
known_name(unsigned index)
{
	return faults[index].name;
}

const char *
known_recognise(enum rule rule, const struct op *op, const struct op *other)
{
	for (unsigned i = 0; i < KNOWN_FAULTS; i++) {
		if (faults[i].rule == rule && faults[i].is_cause(op, other)) {
			g_known_found |= 1u << i;
			return faults[i].name;
		}
	}
	return NULL;
}
