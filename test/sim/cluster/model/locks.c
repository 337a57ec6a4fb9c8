/*
 * Locks exclude each other, and end with their holder. An open file has one at a time. It surely holds that
 * from the grant's return until it begins to give it up, and may hold it from the asking until the giving up
 * is over.
 */
#include <fcntl.h>

#include "sim/cluster/model/checks.h"
#include "sim/cluster/model/violation.h"

/* How long a target may take to notice a process's end, if it was not told: its keep-alive, and a probe. */
#define NOTICE_NS SECONDS(17)

static bool
conflict(const struct op *a, const struct op *b)
{
	return a->kind == OP_LOCK && b->kind == OP_LOCK && a->ino == b->ino && a->opener != b->opener &&
	       a->is_flock == b->is_flock && (a->flags == F_WRLCK || b->flags == F_WRLCK) &&
	       ranges_overlap(a->offset, a->offset + a->size, b->offset, b->offset + b->size);
}

static bool
gives_up(const struct op *op, const struct op *lock)
{
	return op->id > lock->id && op->opener == lock->opener &&
	       (op->kind == OP_UNLOCK || op->kind == OP_CLOSE);
}

static uint64_t
surely_held_until_ns(const struct op *lock)
{
	EACH_OP(op) {
		if (gives_up(op, lock)) {
			return op->began_ns;
		}
	}
	return lock->caller->ended_ns;
}

static uint64_t
perhaps_held_until_ns(const struct op *lock)
{
	uint64_t until_ns = lock->caller->ended_ns;

	EACH_OP(op) {
		/* A store that has failed does not record that, so the lock is back after the restart. */
		if (gives_up(op, lock) && op->result == 0 && !drive_may_fail(op)) {
			return op->returned_ns;
		}
	}
	if (until_ns == NEVER) {
		return NEVER;
	}
	/* News of the end may be held up by each fault in turn. With no fault it takes a moment. */
	until_ns += SECONDS(1);
	EACH_INCIDENT(incident) {
		if (incident->began_ns < until_ns &&
		    incident->ended_ns + NOTICE_NS > lock->caller->ended_ns) {
			until_ns = bb_max(until_ns, incident->ended_ns + NOTICE_NS);
		}
	}
	return until_ns;
}

/* doc/safety.md: a process is not told of the loss if its target is drained before it next calls that. */
static bool
may_be_untold(const struct op *write)
{
	return write->result > 0 && incident_between(INCIDENT_DRAIN, 0, write->began_ns);
}

/* The holder has lost its lock to `taker`. Its writes must then fail, and change nothing. */
static void
check_loser(const struct op *lock, const struct op *taker)
{
	EACH_OP(write) {
		if (write->lock == lock && op_writes(write) && op_precedes(taker, write) &&
		    !may_be_untold(write) && (write->result > 0 || find_reader(write, 0) != NULL)) {
			violation(RULE_WRITE_UNDER_LOST_LOCK, write, taker);
		}
	}
}

static void
check_grant(const struct op *taker)
{
	EACH_OP(lock) {
		if (!conflict(lock, taker) || lock->result != 0 || lock->returned_ns > taker->returned_ns ||
		    surely_held_until_ns(lock) < taker->returned_ns) {
			continue;
		}
		if (caller_may_lose_holds(lock->caller, lock->began_ns, taker->returned_ns)) {
			check_loser(lock, taker);
		} else if (!caller_may_lose_holds(taker->caller, taker->began_ns, taker->returned_ns)) {
			violation(RULE_LOCKS_CONFLICT, taker, lock);
		}
	}
}

static void
check_refusal(const struct op *refused)
{
	EACH_OP(lock) {
		if (conflict(lock, refused) && lock->began_ns < refused->returned_ns &&
		    (lock->result == 0 || op_is_in_doubt(lock)) &&
		    perhaps_held_until_ns(lock) > refused->began_ns) {
			return;
		}
	}
	violation(RULE_LOCK_REFUSED, refused, NULL);
}

void
check_locks(void)
{
	EACH_OP(op) {
		if (op->kind == OP_LOCK && op->result == 0) {
			check_grant(op);
		} else if (op->kind == OP_LOCK && op->result == -EAGAIN) {
			check_refusal(op);
		}
	}
}
