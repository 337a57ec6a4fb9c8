/*
 * bbrun --summary: runs the command as a child, and then tells what it and all that it started did on the
 * targets.
 */
#pragma once

#include "bbio.h"

/*
 * Returns in the child, or a negative errno if there is none: -ELOOP inside BBIO_RUNS_MAX other runs. The
 * parent ends as the child does.
 */
int summary_fork(const struct bbio_options *options);
