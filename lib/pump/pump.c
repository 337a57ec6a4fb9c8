/* A pump's fibers, their single calls on the backing file system, and its stop. */
#include <errno.h>
#include <stdlib.h>

#include "pump/internal.h"
#include "util/util.h"

/* How long a stop waits for the calls that are under way, before it takes them for hung. */
#define STOP_PATIENCE_NS (250 * BB_NS_PER_MS)

struct pump *
pump_create(struct env *env, const struct backing *backing, const char *name, unsigned threads_max)
{
	struct pump *pump = calloc(1, sizeof(*pump));

	if (pump == NULL || (pump->pool = backing_pool_create(backing, name, threads_max)) == NULL) {
		free(pump);
		return NULL;
	}
	pump->env = env;
	return pump;
}

void
pump_destroy(struct pump *pump)
{
	if (pump != NULL) {
		assert(pump->fiber_count == 0 && pump->port == NULL);
		pump_free_buffers(pump);
		backing_pool_destroy(pump->pool);
		free(pump);
	}
}

/* ---- Fibers ---- */

/*
 * Each small file and each piece takes a fiber, and mapping a stack costs as much as a call on a thread. So a
 * fiber that has done its work waits for more, until the pump stops.
 */
struct runner {
	struct pump *pump;
	SLIST_ENTRY(runner) idle_link;
	void (*run)(void *argument); /* NULL while it is idle */
	void *argument;
	struct condition has_work;
};

static void
note_fibers_changed(struct pump *pump)
{
	if (pump->is_stopping) {
		condition_signal(&pump->fibers_changed);
	}
}

static void
run_fiber(void *argument)
{
	struct runner *runner = argument;
	struct pump *pump = runner->pump;

	while (runner->run != NULL) {
		runner->run(runner->argument);
		runner->run = NULL;
		if (!pump->is_stopping) {
			SLIST_INSERT_HEAD(&pump->idle_runners, runner, idle_link);
			condition_wait(pump->env, &runner->has_work, UINT64_MAX);
		}
	}
	free(runner);
	pump->fiber_count--;
	note_fibers_changed(pump);
}

/* An idle one, which goes on in the next poll, or NULL. */
static struct runner *
wake_runner(struct pump *pump)
{
	struct runner *runner = SLIST_FIRST(&pump->idle_runners);

	if (runner != NULL) {
		SLIST_REMOVE_HEAD(&pump->idle_runners, idle_link);
		condition_signal(&runner->has_work);
	}
	return runner;
}

static struct runner *
add_runner(struct pump *pump)
{
	struct runner *runner = calloc(1, sizeof(*runner));

	if (runner == NULL || fiber_start(pump->env, run_fiber, runner) != 0) {
		free(runner);
		return NULL;
	}
	runner->pump = pump;
	pump->fiber_count++;
	return runner;
}

int
pump_start_fiber(struct pump *pump, void (*run)(void *argument), void *argument)
{
	ASSERT_ON(pump->env);
	if (pump->is_stopping) {
		return -ESHUTDOWN;
	}
	struct runner *runner = wake_runner(pump) ?: add_runner(pump);

	if (runner == NULL) {
		return -ENOMEM;
	}
	runner->run = run;
	runner->argument = argument;
	return 0;
}

ssize_t
pump_await(struct pump_wait *wait)
{
	struct pump *pump = wait->pump;

	if (wait->is_pending) {
		wait->is_awaited = true;
		pump->blocked_count++;
		assert(pump->blocked_count <= pump->fiber_count);
		note_fibers_changed(pump);
		condition_wait(pump->env, &wait->ended, UINT64_MAX);
	}
	return wait->result;
}

void
pump_end_wait(struct pump_wait *wait, ssize_t result)
{
	wait->result = result;
	wait->is_pending = false;
	if (wait->is_awaited) {
		wait->is_awaited = false;
		wait->pump->blocked_count--;
		condition_signal(&wait->ended);
	}
}

/* ---- The port ---- */

static int
poll_port(struct poller *poller)
{
	return backing_poll(BB_CONTAINER_OF(poller, struct pump, poller)->port);
}

/* The port signals the env's own eventfd. */
static int
prepare_wait(struct poller *poller)
{
	return poll_port(poller) > 0 ? -EAGAIN : BB_CONTAINER_OF(poller, struct pump, poller)->env->wake_fd;
}

/* Returns 0 if an operation may be given to the port. Otherwise the wait has ended, with that failure. */
static int
begin_wait(struct pump *pump, struct pump_wait *wait)
{
	int rc = pump->is_stopping ? -ESHUTDOWN : 0;

	ASSERT_ON(pump->env);
	if (rc == 0 && pump->port == NULL) {
		rc = backing_port_create(pump->pool, pump->env->wake_fd, &pump->port);
		if (rc == 0) {
			pump->poller = (struct poller){.poll = poll_port, .prepare_wait = prepare_wait};
			poller_add(pump->env, &pump->poller);
		}
	}
	*wait = (struct pump_wait){.pump = pump, .is_pending = rc == 0, .result = rc};
	return rc;
}

bool
pump_stop(struct pump *pump)
{
	struct env *env = pump->env;
	uint64_t deadline_ns = env->now_ns + STOP_PATIENCE_NS;

	pump->is_stopping = true;
	pump_wake_copies(pump);
	while (wake_runner(pump) != NULL) {
	}
	while (pump->fiber_count > 0 && env->now_ns < deadline_ns) {
		condition_wait(env, &pump->fibers_changed, deadline_ns - env->now_ns);
	}
	/* The port reports nothing after this, so a fiber that waits for it now waits for ever. */
	if (pump->port != NULL) {
		poller_remove(env, &pump->poller);
		backing_port_destroy(pump->port);
		pump->port = NULL;
	}
	while (pump->fiber_count > pump->blocked_count) {
		condition_wait(env, &pump->fibers_changed, UINT64_MAX);
	}
	return pump->fiber_count == 0;
}

/* ---- Single calls ---- */

struct blocking_call {
	struct backing_job job;
	int (*run)(void *argument);
	void *argument;
	struct pump_wait wait;
};

static int
run_call(struct backing_job *job)
{
	const struct blocking_call *call = BB_CONTAINER_OF(job, struct blocking_call, job);

	return call->run(call->argument);
}

static void
on_called(struct backing_job *job, int result)
{
	pump_end_wait(&BB_CONTAINER_OF(job, struct blocking_call, job)->wait, result);
}

int
pump_call(struct pump *pump, const struct backing_user *user, int (*run)(void *argument), void *argument)
{
	struct blocking_call call = {
		.job = {.user = *user, .run = run_call, .done = on_called}, .run = run, .argument = argument};

	if (begin_wait(pump, &call.wait) == 0) {
		backing_submit(pump->port, &call.job);
	}
	return (int)pump_await(&call.wait);
}

struct transfer {
	struct backing_io io;
	struct pump_wait wait;
};

static void
on_transferred(struct backing_io *io, ssize_t result)
{
	pump_end_wait(&BB_CONTAINER_OF(io, struct transfer, io)->wait, result);
}

ssize_t
pump_transfer(struct pump *pump, const struct backing_user *user, enum backing_op op, int fd, void *bytes,
	      size_t size, uint64_t offset)
{
	struct iovec part = {bytes, size};
	struct transfer transfer = {.io = {.user = *user,
					   .op = op,
					   .fd = fd,
					   .parts = &part,
					   .part_count = 1,
					   .offset = offset,
					   .done = on_transferred}};

	if (begin_wait(pump, &transfer.wait) == 0) {
		backing_transfer(pump->port, &transfer.io);
	}
	return pump_await(&transfer.wait);
}

static void
on_synced(struct backing_io *io, ssize_t result)
{
	struct pump_sync *sync = BB_CONTAINER_OF(io, struct pump_sync, io);

	pump_end_wait(&sync->wait, result);
	if (sync->done != NULL) {
		sync->done(sync, (int)result);
	}
}

void
pump_begin_sync(struct pump *pump, struct pump_sync *sync, const struct backing_user *user,
		enum backing_op op, int fd)
{
	assert(!sync->wait.is_pending && (op == BACKING_FSYNC || op == BACKING_FDATASYNC));
	sync->io = (struct backing_io){.user = *user, .op = op, .fd = fd, .done = on_synced};

	int rc = begin_wait(pump, &sync->wait);

	if (rc == 0) {
		backing_transfer(pump->port, &sync->io);
	} else {
		on_synced(&sync->io, rc);
	}
}

int
pump_end_sync(struct pump_sync *sync)
{
	int status = (int)pump_await(&sync->wait);

	sync->wait.result = 0;
	return status;
}
