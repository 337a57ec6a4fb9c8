/* Carrying out a task's steps, on its mover's fiber. */
#pragma once

#include "staging/mover.h"

/* steps.c. The mover must be equipped. Leaves each step's outcome in its result. Returns 0 or -ECANCELED. */
int mover_run_steps(struct mover *mover);

/* files.c: consecutive steps of BB_STEP_COPY, which share their waits for the backing file system. */
void copy_files(struct step *steps, unsigned count);

/* parts.c: a large file, whose parts any movers of the cluster copy. */
step_fn copy_begin, copy_part, copy_publish, copy_discard;
