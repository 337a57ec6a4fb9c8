/*
 * The model of POSIX: each check reads the whole history, and reports to violation() what breaks its rules.
 */
#pragma once

#include "sim/cluster/model/history.h"

/* ---- errors.c: which calls may fail ---- */

void check_errors(void);

/* Whether an outage or a drive explains an EIO, or a short count, from this call. */
bool op_may_fail(const struct op *op);

/* Whether a drive was failing during the call, or had failed and its target had yet to restart. */
bool drive_may_fail(const struct op *op);

/*
 * Whether a target may have given the process up for dead, or failed to record what it holds, in that time.
 */
bool caller_may_lose_holds(const struct caller *caller, uint64_t since_ns, uint64_t until_ns);

/* ---- The others, each in the file of its name ---- */

void check_names(void);
void check_contents(void);
void check_sizes(void);
void check_times(void);
void check_space(void);
void check_locks(void);

/* From contents.c: a read that began after that time and has returned some of the write's data, or NULL. */
const struct op *find_reader(const struct op *write, uint64_t after_ns);

static inline bool
ranges_overlap(uint64_t start, uint64_t end, uint64_t other_start, uint64_t other_end)
{
	return bb_max(start, other_start) < bb_min(end, other_end);
}
