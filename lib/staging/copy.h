/*
 * The steps that copy files, on a mover's fiber. A copy is a draft until it is whole, synced and verified,
 * and is then renamed.
 *
 * A draft's name stands for one version of its source, and it is never emptied. So two movers that meet on
 * one, as after a restart, write the same bytes, and either may publish it.
 */
#pragma once

#include "staging/mover.h"

/* files.c: a run of BB_STEP_COPY, which share their waits for the backing file system. */
void copy_files(struct step *steps, unsigned count);

/* parts.c: a large file, whose parts any movers of the cluster copy. `count` is 1. */
void copy_begin(struct step *step, unsigned count);
void copy_part(struct step *step, unsigned count);
void copy_publish(struct step *step, unsigned count);
void copy_discard(struct step *step, unsigned count);
