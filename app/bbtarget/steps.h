/*
 * The target's start and stop inside SPDK: a list of steps, which a fiber of the application thread goes
 * through.
 */
#pragma once

/* From now on the application thread runs fibers. SPDK loads its configuration before steps_run(). */
void steps_begin(void);

/* As SPDK's start function. */
void steps_run(void *unused);
