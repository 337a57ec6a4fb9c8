#include "sim/cluster/model/violation.h"

#include <stdio.h>

#include "sim/cluster/machine/trace.h"
#include "sim/cluster/model/describe.h"
#include "sim/cluster/model/known.h"

static const char *const meanings[] = {
	[RULE_NO_CAUSE_FOR_ERROR] = "a call has failed, or fallen short, and no fault explains that",
	[RULE_NAMES_HAVE_NO_ORDER] = "no order of the calls on names explains their results, up to this one",
	[RULE_MISPLACED_DATA] = "a read has a write's data where that write did not go",
	[RULE_STALE_DATA] = "a read has the data of a write that had been overwritten",
	[RULE_LOST_DATA] = "a read has zeros where a write had been acknowledged",
	[RULE_DATA_FROM_BEYOND_THE_END] = "a read has a write's data, though the file has been shorter since",
	[RULE_ZEROS_IN_APPEND] = "a read has zeros in the place of an append",
	[RULE_APPENDS_OVERLAP] = "two appends overlap",
	[RULE_TOO_SHORT] = "a call finds a file shorter than an acknowledged one has made it",
	[RULE_TOO_LONG] = "a call finds a file longer than any has made it",
	[RULE_MTIME_UNCHANGED] = "a call finds the same mtime as before a write that has changed the file",
	[RULE_NO_ROOM_TO_OVERWRITE] = "a write finds no room where an earlier one has data",
	[RULE_NO_ROOM_THOUGH_ALLOCATED] = "a write finds no room in a range that has been allocated",
	[RULE_NO_ROOM_THOUGH_FREE] = "a call finds no room, though the cluster has plenty",
	[RULE_LOCKS_CONFLICT] = "a lock is granted while one that conflicts with it is held",
	[RULE_LOCK_REFUSED] = "a lock is refused, though nobody holds one that conflicts with it",
	[RULE_WRITE_UNDER_LOST_LOCK] = "a write has changed a file after its lock had gone to another",
};

static struct description
describe_with_times(const struct op *op)
{
	struct description line = {""};

	if (op != NULL) {
		snprintf(line.text, sizeof(line.text), "\n    %.6f to %.6f  %.350s", seconds(op->began_ns),
			 seconds(op->returned_ns), describe_op(op).text);
	}
	return line;
}

void
violation(enum rule rule, const struct op *op, const struct op *other)
{
	const char *known = known_recognise(rule, op, other);

	if (known == NULL) {
		sim_fail("%s:%s%s", meanings[rule], describe_with_times(op).text,
			 describe_with_times(other).text);
	}
	TRACE(TRACE_CALLS, "known fault %s: %s:%s%s", known, meanings[rule], describe_with_times(op).text,
	      describe_with_times(other).text);
}
