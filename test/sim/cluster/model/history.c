#include "sim/cluster/model/history.h"

#include <assert.h>
#include <fcntl.h>

#include "sim/cluster/machine/trace.h"
#include "sim/cluster/model/describe.h"

struct history g_history;

/* ---- Writing it ---- */

struct op *
history_begin(const struct op *asked)
{
	assert(g_history.op_count < OPS_MAX);

	struct op *op = &g_history.ops[g_history.op_count];

	*op = *asked;
	op->id = g_history.op_count++;
	op->ino = op->opener != NULL ? op->opener->ino : 0;
	op->has_offset = op->kind != OP_APPEND;
	op->began_ns = ++g_now_ns;
	op->returned_ns = op->over_ns = NEVER;
	TRACE(TRACE_CALLS, "%s", describe_question(op).text);
	return op;
}

void
history_return(struct op *op, ssize_t result)
{
	op->result = result;
	op->returned_ns = ++g_now_ns;
	op->over_ns = op_is_in_doubt(op) ? NEVER : op->returned_ns;
	TRACE(TRACE_CALLS, "%s", describe_op(op).text);
}

void
history_kill(struct op *op)
{
	op->was_killed = true;
	history_return(op, -EINTR);
}

struct incident *
history_add_incident(enum incident_kind kind, uint32_t nodes)
{
	assert(g_history.incident_count < INCIDENTS_MAX);

	struct incident *incident = &g_history.incidents[g_history.incident_count++];

	*incident = (struct incident){.kind = kind, .nodes = nodes, .began_ns = g_now_ns, .ended_ns = NEVER};
	return incident;
}

void
history_note_calm(void)
{
	EACH_OP(op) {
		assert(op->returned_ns != NEVER);
		op->over_ns = bb_min(op->over_ns, g_now_ns);
	}
	/* The other targets take a store for failed until they have heard that it is well again. */
	for (; g_history.calm_incidents < g_history.incident_count; g_history.calm_incidents++) {
		struct incident *incident = &g_history.incidents[g_history.calm_incidents];

		if (incident->kind == INCIDENT_DRIVE_FAILURE) {
			incident->ended_ns = g_now_ns;
		}
	}
}

/* ---- Reading it ---- */

bool
op_is_in_doubt(const struct op *op)
{
	if (op_writes(op) && op->result != (ssize_t)op->size) {
		return true;
	}
	/* It has made its file, and when it was resent that had been removed. */
	if (op->kind == OP_OPEN && op->result == -ESTALE) {
		return true;
	}
	return op->was_killed || op->result == -EIO || op->result == -EROFS;
}

bool
op_changes_names(const struct op *op)
{
	return op->kind == OP_OPEN ? op->flags & O_CREAT : op->kind <= OP_LINK;
}

bool
op_may_truncate(const struct op *op, uint64_t ino)
{
	if (op->kind != OP_TRUNCATE && !(op->kind == OP_OPEN && (op->flags & O_TRUNC))) {
		return false;
	}
	return op_is_in_doubt(op) ? op->ino == ino || op->ino == 0 : op->result == 0 && op->ino == ino;
}

bool
history_may_truncate(uint64_t ino, uint64_t size, uint64_t after_ns, uint64_t before_ns)
{
	EACH_OP(op) {
		if (op_may_truncate(op, ino) && op->offset <= size && op->over_ns > after_ns &&
		    op->began_ns < before_ns) {
			return true;
		}
	}
	return false;
}

bool
incident_between(enum incident_kind kind, uint64_t since_ns, uint64_t until_ns)
{
	EACH_INCIDENT(incident) {
		if (incident->kind == kind && incident->began_ns < until_ns &&
		    incident->ended_ns > since_ns) {
			return true;
		}
	}
	return false;
}

bool
op_may_have_seen_lost_change(const struct op *op, bool (*counts)(const struct op *change))
{
	EACH_INCIDENT(crash) {
		if (crash->kind != INCIDENT_CRASH || crash->began_ns < op->began_ns) {
			continue;
		}
		EACH_OP(change) {
			if (change != op && counts(change) && change->over_ns > crash->began_ns &&
			    change->began_ns < bb_min(op->returned_ns, crash->began_ns)) {
				return true;
			}
		}
	}
	return false;
}
