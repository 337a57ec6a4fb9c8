/* Carrying out an errand. */
#pragma once

#include "staging/mover.h"

/*
 * On the fiber of a mover that is equipped. Leaves an outcome for each step in its result, and returns 0 or
 * -ECANCELED.
 */
int mover_run_steps(struct mover *mover);
