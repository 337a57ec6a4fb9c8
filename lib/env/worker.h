/* A background worker: a fiber that makes a pass, rests, and makes another, until it is stopped. */
#pragma once

#include "env/fiber.h"

/* Usual rests: after a pass that left something undone, and after one that did not. */
#define WORKER_RETRY_NS UINT64_C(200000000)
#define WORKER_IDLE_NS UINT64_C(5000000000)

/* Starts zeroed. It may be woken and stopped even if it was never started. */
struct worker {
	struct env *env;
	uint64_t (*pass)(struct worker *worker);
	bool is_running;
	bool is_woken;
	bool is_stopping;
	struct condition woken;
	struct condition stopped; /* it is to stop, or it has */
};

/* `pass` runs on the fiber, and returns how long to rest. */
int worker_start(struct worker *worker, struct env *env, uint64_t (*pass)(struct worker *worker),
		 struct bb_error *error);

/* Cuts its rest short. If it is in a pass, another follows at once. */
void worker_wake(struct worker *worker);

/* On its own fiber: sleeps, or for 0 only yields. Returns -ESHUTDOWN once the worker is to stop. */
int worker_pause(struct worker *worker, uint64_t duration_ns);

/*
 * On another fiber: waits for the present pass to end. First cancel whatever else that pass may be waiting
 * for.
 */
void worker_stop(struct worker *worker);
