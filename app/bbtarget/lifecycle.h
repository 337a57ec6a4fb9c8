/* The target's start and stop inside SPDK, as a list of steps. On the application thread. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

struct lifecycle {
	bool without_hugepages;
	bool ready;
	bool has_served;
	int status;
};

extern struct lifecycle g_lifecycle;

/* Ends a step, or its undoing. It may be called from inside the step. `error` is read only on failure. */
typedef void (*step_done_fn)(int status, const struct bb_error *error);

void lifecycle_start(void *unused);
void lifecycle_stop(void);

/* Logs why the target cannot go on, and stops it with a failure. */
void lifecycle_fail(int status, const struct bb_error *error);
