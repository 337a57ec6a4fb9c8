#include "env/worker.h"

#include <errno.h>

static void
run(void *argument)
{
	struct worker *worker = argument;

	while (!worker->is_stopping) {
		worker->is_woken = false;
		uint64_t rest_ns = worker->pass(worker);

		if (worker->is_woken || worker->is_stopping || rest_ns == 0) {
			fiber_yield(worker->env);
		} else {
			condition_wait(worker->env, &worker->woken, rest_ns);
		}
	}
	worker->is_running = false;
	condition_signal(&worker->stopped);
}

int
worker_start(struct worker *worker, struct env *env, uint64_t (*pass)(struct worker *worker),
	     struct bb_error *error)
{
	assert(!worker->is_running);
	*worker = (struct worker){.env = env, .pass = pass};
	worker->is_running = fiber_start(env, run, worker) == 0;
	return worker->is_running ? 0 : bb_fail(error, -ENOMEM, "no memory for a background worker");
}

void
worker_wake(struct worker *worker)
{
	worker->is_woken = true;
	condition_signal(&worker->woken);
}

int
worker_pause(struct worker *worker, uint64_t duration_ns)
{
	if (duration_ns == 0 || worker->is_stopping) {
		fiber_yield(worker->env);
	} else {
		condition_wait(worker->env, &worker->stopped, duration_ns);
	}
	return worker->is_stopping ? -ESHUTDOWN : 0;
}

void
worker_stop(struct worker *worker)
{
	worker->is_stopping = true;
	condition_signal(&worker->woken);
	condition_signal(&worker->stopped);
	while (worker->is_running) {
		condition_wait(worker->env, &worker->stopped, UINT64_MAX);
	}
}
