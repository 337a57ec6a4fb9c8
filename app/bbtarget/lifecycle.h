/* The target's start and stop inside SPDK, as a list of steps. On the application thread. */
#pragma once

#include <stdbool.h>

#include "target/target.h"

struct lifecycle {
	bool without_hugepages;
	bool ready;
	bool has_served;
	int status;
};

extern struct lifecycle g_lifecycle;
extern struct target g_target;

/* From now on the application thread runs fibers. SPDK loads its configuration before lifecycle_start(). */
void lifecycle_begin(void);

void lifecycle_start(void *unused);
void lifecycle_stop(void);

/* For a call that needs the store: returns 0, or why there is none. */
int lifecycle_check_store(struct bb_error *error);

/*
 * On a fiber: returns 0 once the store is mounted, or why it will never be. For a configuration that needs
 * the store, this runs the steps that far.
 */
int lifecycle_need_store(struct bb_error *error);

/* Logs why the target cannot go on, and stops it with a failure. */
void lifecycle_fail(int status, const struct bb_error *error);

/* Ends the process with a failure, without stopping SPDK, which would wait for a device that has hung. */
void lifecycle_abort(void);
