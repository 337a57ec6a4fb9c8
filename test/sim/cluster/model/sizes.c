/*
 * How long a file may be. Writes and allocations only raise its size, and truncations set it. So a call must
 * find it at least as long as what has surely been done, and no longer than what may have been.
 */
#include "sim/cluster/model/sizes.h"

#include <fcntl.h>

#include "sim/cluster/model/checks.h"
#include "sim/cluster/model/violation.h"

struct size_bounds
size_seen_by(const struct op *op)
{
	if (op->result >= 0 && op->type == ENTRY_FILE) {
		return (struct size_bounds){op->file_size, op->file_size};
	}
	if (op->result > 0 && op->kind == OP_APPEND) {
		return (struct size_bounds){op->offset, op->offset};
	}
	if (op->result >= 0 && op->kind == OP_READ) {
		uint64_t end = op->offset + op->result;
		bool met_the_end = op->result == 0 || (op_moved(op) < op->size && !op_may_fail(op));

		return (struct size_bounds){op->result > 0 ? end : 0, met_the_end ? end : UINT64_MAX};
	}
	return (struct size_bounds){0, UINT64_MAX};
}

static bool
changes_size(const struct op *op)
{
	return op_writes(op) || op->kind == OP_ALLOCATE || op_may_truncate(op, op->ino);
}

bool
size_may_be_void(const struct op *op)
{
	return op_may_have_seen_lost_change(op, changes_size);
}

/* The size that a change has surely given its file, if that was shorter. */
static uint64_t
least_end(const struct op *change)
{
	if (op_writes(change)) {
		return change->result > 0 ? change->offset + change->result : 0;
	}
	return change->result == 0 ? change->offset : 0;
}

/*
 * When it is resent after a crash it may find another file under its name, and then leaves no trace on this *
 * one.
 */
static bool
opens_and_truncates(const struct op *op)
{
	return op->kind == OP_OPEN && (op->flags & O_TRUNC);
}

static void
check_long_enough(const struct op *op, uint64_t size)
{
	if (op_may_have_seen_lost_change(op, opens_and_truncates)) {
		return;
	}
	EACH_OP(change) {
		if (change->ino == op->ino && changes_size(change) && change->returned_ns < op->began_ns &&
		    least_end(change) > size &&
		    !history_may_truncate(op->ino, size, change->began_ns, op->returned_ns)) {
			violation(RULE_TOO_SHORT, op, change);
		}
	}
}

/* Whether a truncation has surely come after the change, and before `before_ns`. */
static bool
is_superseded(const struct op *change, uint64_t before_ns)
{
	EACH_OP(between) {
		if (op_may_truncate(between, change->ino) && between->result == 0 &&
		    op_precedes(change, between) && between->over_ns < before_ns) {
			return true;
		}
	}
	return false;
}

static bool
may_count(const struct op *change, const struct op *op, uint64_t since_ns)
{
	return change != op && change->ino == op->ino && change->began_ns < op->returned_ns &&
	       changes_size(change) && (change->result >= 0 || op_is_in_doubt(change)) &&
	       !is_superseded(change, since_ns);
}

/* Also one that is under way: it may be seen in one place, lose that in a crash, and end in another. */
static bool
is_unplaced_append(const struct op *change, const struct op *op)
{
	return change->kind == OP_APPEND && (change->result < 0 || change->returned_ns > op->began_ns);
}

/* doc/safety.md: an append that a crash cuts off may lose its place, and go again after a later one. */
static uint64_t
gap_left_by(const struct op *op)
{
	return op->kind == OP_APPEND && incident_between(INCIDENT_CRASH, op->began_ns, op->returned_ns)
		       ? op->size
		       : 0;
}

static void
check_short_enough(const struct op *op, uint64_t size)
{
	uint64_t most = 0, unplaced_bytes = gap_left_by(op), since_ns = op->began_ns;

	/*
	 * Such an append may lie after whatever the file has had since it began, so earlier changes count *
	 * too.
	 */
	for (unsigned id = g_history.op_count; id-- > 0;) {
		const struct op *change = &g_history.ops[id];

		if (is_unplaced_append(change, op) && may_count(change, op, since_ns)) {
			since_ns = bb_min(since_ns, change->began_ns);
		}
	}
	EACH_OP(change) {
		if (!may_count(change, op, since_ns)) {
			continue;
		}
		unplaced_bytes += gap_left_by(change);
		if (is_unplaced_append(change, op)) {
			unplaced_bytes += change->size;
		} else {
			most = bb_max(most, change->offset + change->size);
		}
	}
	if (size > most + unplaced_bytes) {
		violation(RULE_TOO_LONG, op, NULL);
	}
}

void
check_sizes(void)
{
	EACH_OP(op) {
		struct size_bounds seen = size_seen_by(op);

		if (seen.most != UINT64_MAX) {
			check_long_enough(op, seen.most);
		}
		if (seen.least > 0) {
			check_short_enough(op, seen.least);
		}
	}
}
