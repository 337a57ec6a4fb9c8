/*
 * What a duty's jobs do to a node's home. All of it runs on a thread, and touches no version but the duty's.
 */
#pragma once

#include "cache/model.h"

/* ---- home_names.c: jobs. Each can be made again after a crash. ---- */

/* Makes, moves or removes it, as the duty's kind and paths say. */
int home_change_name(struct backing_job *job);

/* Lets its owner search it. */
int home_reopen(struct backing_job *job);

/*
 * If it is aside, gives it the name in `text`, or one like it. With `discards`, the cache's own is removed.
 */
int home_return(struct backing_job *job);

/* ---- home_data.c ---- */

/* Takes it for the duty's version if the intent explains it. */
int home_check(struct backing_job *job);

/* A bulk drain: these come before and after its lanes. */
int home_open_to_write(struct backing_job *job);
int home_finish(struct backing_job *job);

/* Any other drain, whole: it appends `text`, if there is any, and sets the attributes. */
int home_update(struct backing_job *job);

/* -ESTALE unless `fd` is the duty's version. */
int home_look(const struct duty *duty);

/* Closes `fd`, if it is open. */
int home_close(struct backing_job *job);
