/* A write that changes a file changes its mtime, or make and rsync would take the file for the same. */
#include "sim/cluster/model/checks.h"
#include "sim/cluster/model/violation.h"

static bool
tells_mtime(const struct op *op, uint64_t ino)
{
	return op->ino == ino && op->result == 0 && op->type == ENTRY_FILE;
}

/* A write in doubt has changed the file for good if its data is still read once it is over. */
static const struct op *
find_proof(const struct op *write)
{
	return write->result > 0 ? write : find_reader(write, write->over_ns);
}

static void
check_write(const struct op *write)
{
	const struct op *before = NULL;

	EACH_OP(op) {
		if (tells_mtime(op, write->ino) && op_precedes(op, write)) {
			before = op;
		}
	}
	if (before == NULL || find_proof(write) == NULL) {
		return;
	}
	EACH_OP(op) {
		if (tells_mtime(op, write->ino) && op_precedes(write, op) &&
		    op->mtime_ns == before->mtime_ns) {
			violation(RULE_MTIME_UNCHANGED, op, write);
		}
	}
}

void
check_times(void)
{
	EACH_OP(op) {
		if (op_writes(op)) {
			check_write(op);
		}
	}
}
