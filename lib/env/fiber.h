/*
 * Fibers: background work as straight-line code, on an env's thread.
 *
 * A fiber runs until it waits, so nothing else on its thread sees the state between two of its waits. It
 * needs no lock for that state, but must look at it afresh after every wait. On a reactor it must wait or
 * yield every few hundred microseconds. "On a fiber" in a comment means that the function may wait.
 */
#pragma once

#include "env/env.h"

/* Only the pages that are touched take memory. */
#define FIBER_STACK_BYTES (1024 * 1024)

/*
 * Any thread. `run` begins in a later poll of `env`, and the fiber is freed when it returns. 0 or -ENOMEM.
 */
int fiber_start(struct env *env, void (*run)(void *argument), void *argument);

/* On a fiber: lets the env poll once. */
void fiber_yield(struct env *env);

/* On a fiber. */
void fiber_sleep(struct env *env, uint64_t duration_ns);

/* ---- The end of one operation, for which one fiber waits ---- */

/* Set `env`, the fiber's, and zero the rest. */
struct completion {
	struct env *env;
	struct task task;
	struct fiber *waiter;
	bool is_done;
	int status;
};

/* Any thread, once, before or after the wait has begun. The fiber goes on in a later poll. */
void completion_finish(struct completion *completion, int status);

/* On a fiber. Returns the status. */
int completion_wait(struct completion *completion);

/* ---- A condition variable, for the fibers of one env. Starts zeroed ---- */

struct condition {
	LIST_HEAD(, condition_wait) waits;
};

/* On a fiber. Returns false if `timeout_ns`, which may be UINT64_MAX, has passed with no signal. */
bool condition_wait(struct env *env, struct condition *condition, uint64_t timeout_ns);

/*
 * All that are waiting go on, in a later poll. It is not remembered for those that come to wait afterwards.
 */
void condition_signal(struct condition *condition);
