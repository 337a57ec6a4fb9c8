/* What becomes of a history that breaks a rule of the model. */
#pragma once

#include "sim/cluster/model/history.h"

/* violation.c has each one's meaning, in terms of the two calls that violation() is given. */
enum rule {
	RULE_NO_CAUSE_FOR_ERROR,
	RULE_NAMES_HAVE_NO_ORDER,
	RULE_MISPLACED_DATA,
	RULE_STALE_DATA,
	RULE_LOST_DATA,
	RULE_DATA_FROM_BEYOND_THE_END,
	RULE_ZEROS_IN_APPEND,
	RULE_APPENDS_OVERLAP,
	RULE_TOO_SHORT,
	RULE_TOO_LONG,
	RULE_MTIME_UNCHANGED,
	RULE_NO_ROOM_TO_OVERWRITE,
	RULE_NO_ROOM_THOUGH_ALLOCATED,
	RULE_NO_ROOM_THOUGH_FREE,
	RULE_LOCKS_CONFLICT,
	RULE_LOCK_REFUSED,
	RULE_WRITE_UNDER_LOST_LOCK,
};

/* Fails the run, unless this is one of the known faults. `other` may be NULL. */
void violation(enum rule rule, const struct op *op, const struct op *other);
