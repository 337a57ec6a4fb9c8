/* What clients run, each on its own fiber. */
#pragma once

#include "sim/cluster/workload/client.h"

/* ---- random.c ---- */

/* One round's calls, drawn by the plan's weights. */
void program_random(struct client *client);

void program_close_files(struct client *client);

/* ---- walk.c: for when no fault is under way ---- */

/* Makes the top-level directories, so that not every early call fails. */
void program_prepare(struct client *client);

/* Fills the first target's store until under a MiB is left. */
void program_fill(struct client *client);

/* Lists every directory, and reads every file. */
void program_inspect(struct client *client);

/* Extends each file and reads it again, and removes everything. */
void program_remove_all(struct client *client);
