/* An outage that ends within a process's timeout costs it only time. So every failure needs its cause. */
#include <fcntl.h>

#include "sim/cluster/model/checks.h"
#include "sim/cluster/model/violation.h"

/* The longest that a client may take to find a target again, once that can be reached. */
#define RECOVERY_NS SECONDS(3)

/* An open does not wait for its record, which is written 20 ms later, and takes a commit. */
#define OPEN_UNRECORDED_NS MILLISECONDS(50)

/* A tenth is allowed for a clock that runs fast. */
static bool
has_timed_out(const struct op *op)
{
	if (op->returned_ns - op->began_ns < op->caller->timeout_ns * 9 / 10) {
		return false;
	}
	EACH_INCIDENT(incident) {
		if (incident->began_ns < op->returned_ns &&
		    incident->ended_ns + RECOVERY_NS > op->returned_ns) {
			return true;
		}
	}
	return false;
}

/* Once a call has timed out, its process's calls do not wait again for as long as the timeout. */
static bool
follows_timeout(const struct op *op)
{
	EACH_OP(earlier) {
		if (earlier->caller == op->caller && earlier->id <= op->id && has_timed_out(earlier) &&
		    earlier->returned_ns + 2 * op->caller->timeout_ns > op->began_ns) {
			return true;
		}
	}
	return false;
}

bool
caller_may_lose_holds(const struct caller *caller, uint64_t since_ns, uint64_t until_ns)
{
	uint64_t cut_off_ns = 0;

	EACH_INCIDENT(cut) {
		if (cut->kind == INCIDENT_CUT && (cut->nodes >> caller->process->node->index & 1) &&
		    cut->began_ns < until_ns && cut->ended_ns > since_ns) {
			cut_off_ns += cut->ended_ns - cut->began_ns;
		}
	}
	return cut_off_ns > caller->timeout_ns ||
	       incident_between(INCIDENT_DRIVE_FAILURE, since_ns, until_ns);
}

static bool
may_have_lost_lock(const struct op *op)
{
	return op->lock != NULL && caller_may_lose_holds(op->caller, op->lock->began_ns, op->returned_ns);
}

bool
drive_may_fail(const struct op *op)
{
	return incident_between(INCIDENT_DRIVE_FAILURE, op->began_ns, op->returned_ns);
}

bool
op_may_fail(const struct op *op)
{
	return follows_timeout(op) || may_have_lost_lock(op) || drive_may_fail(op);
}

/* Whether its open file may have been freed under it, if that has no name left. */
static bool
may_have_lost_file(const struct op *op)
{
	const struct op *opener = op->kind == OP_OPEN ? op : op->opener;

	EACH_INCIDENT(incident) {
		/* A pause or a stalled drive puts the record off, and a crash may follow it. */
		if (incident->kind != INCIDENT_CUT && incident->ended_ns > opener->began_ns &&
		    incident->began_ns < opener->returned_ns + OPEN_UNRECORDED_NS &&
		    incident_between(INCIDENT_CRASH, opener->began_ns,
				     bb_max(incident->ended_ns, opener->returned_ns) + OPEN_UNRECORDED_NS)) {
			return true;
		}
	}
	return caller_may_lose_holds(op->caller, opener->began_ns, op->returned_ns);
}

/* What it does not judge is left to the other checks: ENOSPC, a refused lock, and what a path gives. */
static bool
has_cause(const struct op *op)
{
	switch (-op->result) {
	case EIO:
		return op_may_fail(op);
	case EROFS:
		return drive_may_fail(op);
	case ENOLCK:
		return may_have_lost_lock(op);
	case ESTALE:
		return (op->opener != NULL || op->kind == OP_OPEN) && may_have_lost_file(op);
	case ENOSPC:
		return true;
	case EAGAIN:
		return op->kind == OP_LOCK;
	default:
		return op->opener == NULL || op->kind == OP_LIST;
	}
}

void
check_errors(void)
{
	EACH_OP(op) {
		if (op->result < 0 && !op->was_killed && !has_cause(op)) {
			violation(RULE_NO_CAUSE_FOR_ERROR, op, NULL);
		}
	}
}
