/*
 * When a call may find no room. The workload's files are small beside a store, so only one that was nearly
 * filled at the start can be full, and then only for data that has no place yet.
 */
#include "sim/cluster/model/checks.h"
#include "sim/cluster/model/violation.h"

static bool
found_no_room(const struct op *op)
{
	return op->result == -ENOSPC ||
	       (op_writes(op) && op->result >= 0 && op_is_in_doubt(op) && !op_may_fail(op));
}

/* An earlier call of that kind which has given all of the write's range its place, or NULL. */
static const struct op *
find_provider(const struct op *write, enum op_kind kind)
{
	EACH_OP(op) {
		if (op->kind != kind || op->ino != write->ino || op->result < 0 || !op_precedes(op, write)) {
			continue;
		}
		uint64_t start = kind == OP_ALLOCATE ? 0 : op->offset, end = op->offset + op_moved(op);

		if (start <= write->offset && write->offset + write->size <= end &&
		    !history_may_truncate(op->ino, end, op->began_ns, write->returned_ns)) {
			return op;
		}
	}
	return NULL;
}

static void
check_lack_of_room(const struct op *op)
{
	const struct op *provider;

	if (op->kind == OP_WRITE && (provider = find_provider(op, OP_WRITE)) != NULL) {
		violation(RULE_NO_ROOM_TO_OVERWRITE, op, provider);
	}
	if (op->kind == OP_WRITE && (provider = find_provider(op, OP_ALLOCATE)) != NULL) {
		violation(RULE_NO_ROOM_THOUGH_ALLOCATED, op, provider);
	}
	/* Free space is that of the targets which are up, so an allocation may count only the full one. */
	bool is_alone = g_history.target_count == 1 || op->kind == OP_ALLOCATE;

	if (!g_history.has_ballast || !is_alone) {
		violation(RULE_NO_ROOM_THOUGH_FREE, op, NULL);
	}
}

void
check_space(void)
{
	EACH_OP(op) {
		if (found_no_room(op)) {
			check_lack_of_room(op);
		}
	}
}
