/* What calls tell of their files' sizes. */
#pragma once

#include "sim/cluster/model/history.h"

struct size_bounds {
	uint64_t least;
	uint64_t most; /* UINT64_MAX if the call tells nothing of that */
};

/* From a stat, an open, where a read ended, or where an append began. */
struct size_bounds size_seen_by(const struct op *op);

/* Whether that may have been the doing of a change that a crash then undid. */
bool size_may_be_void(const struct op *op);
