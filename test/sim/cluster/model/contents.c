/*
 * What a read may return. A large write is not atomic, so each byte is judged alone: it is from a write, or
 * is a zero from a truncation or a hole, that nothing had surely replaced when the read began.
 */
#include "sim/cluster/model/checks.h"
#include "sim/cluster/model/sizes.h"
#include "sim/cluster/model/violation.h"

/* Whether a write has been acknowledged for any of the run's bytes. */
static bool
has_written(const struct op *op, const struct run *run)
{
	return op_writes(op) && ranges_overlap(op->offset, op->offset + op_moved(op), run->start, run->end);
}

static bool
finds_it_beyond_the_end(const struct op *op, const struct run *run)
{
	if (op_may_truncate(op, op->ino) && op->result == 0) {
		return op->offset < run->end;
	}
	return size_seen_by(op).most < run->end && !size_may_be_void(op);
}

static void
check_data(const struct op *read, const struct run *run)
{
	struct op *write = run->write;

	/* An append that never returned has told nobody where it went. The first read to find it does. */
	if (!write->has_offset) {
		write->offset = run->write_offset;
		write->has_offset = true;
	}
	if (write->ino != read->ino || write->offset != run->write_offset) {
		violation(RULE_MISPLACED_DATA, read, write);
	}
	EACH_OP(between) {
		if (between->ino != read->ino || !op_precedes(write, between) ||
		    between->returned_ns > read->began_ns) {
			continue;
		}
		if (has_written(between, run)) {
			violation(RULE_STALE_DATA, read, write);
		} else if (finds_it_beyond_the_end(between, run)) {
			violation(RULE_DATA_FROM_BEYOND_THE_END, read, write);
		}
	}
}

static void
check_zeros(const struct op *read, const struct run *run)
{
	EACH_OP(write) {
		if (write->ino != read->ino || !has_written(write, run)) {
			continue;
		}
		uint64_t first_byte = bb_max(write->offset, run->start);

		if (write->returned_ns < read->began_ns) {
			if (!history_may_truncate(read->ino, first_byte, write->began_ns,
						  read->returned_ns)) {
				violation(RULE_LOST_DATA, read, write);
			}
			continue;
		}
		/* An append's place lies beyond the end until it is written, so it is never a hole. */
		if (write->kind == OP_APPEND && !size_may_be_void(read) &&
		    !history_may_truncate(read->ino, UINT64_MAX, bb_min(write->began_ns, read->began_ns),
					  bb_max(write->returned_ns, read->returned_ns))) {
			violation(RULE_ZEROS_IN_APPEND, read, write);
		}
	}
}

static void
check_append(const struct op *append)
{
	const struct run place = {.start = append->offset, .end = append->offset + op_moved(append)};

	EACH_OP(earlier) {
		if (earlier->id < append->id && earlier->kind == OP_APPEND && earlier->ino == append->ino &&
		    has_written(earlier, &place) &&
		    !history_may_truncate(append->ino, UINT64_MAX, earlier->began_ns,
					  bb_max(earlier->returned_ns, append->returned_ns))) {
			violation(RULE_APPENDS_OVERLAP, append, earlier);
		}
	}
}

void
check_contents(void)
{
	EACH_OP(op) {
		for (unsigned i = 0; i < op->run_count; i++) {
			(op->runs[i].write != NULL ? check_data : check_zeros)(op, &op->runs[i]);
		}
		if (op->kind == OP_APPEND) {
			check_append(op);
		}
	}
}

const struct op *
find_reader(const struct op *write, uint64_t after_ns)
{
	EACH_OP(read) {
		for (unsigned i = 0; i < read->run_count; i++) {
			if (read->runs[i].write == write && read->began_ns > after_ns) {
				return read;
			}
		}
	}
	return NULL;
}
