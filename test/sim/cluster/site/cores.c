/* Polls a target's reactors as `bbtarget --idle sleep` does, and ticks its scheduler. */
#include "sim/cluster/machine/trace.h"
#include "sim/cluster/site/daemon.h"

/*
 * A reactor wakes now and then by itself, since its queues and its store go by the clock. The longer it has
 * had no work the longer it sleeps, or idle time would be most of a run's cost.
 */
#define NAP_MIN_NS MICROSECONDS(50)
#define NAP_BUSY_MAX_NS MILLISECONDS(5)
#define NAP_IDLE_MIN_NS MILLISECONDS(5)
#define NAP_IDLE_MAX_NS MILLISECONDS(50)

static int
poll_core(struct loop *loop)
{
	struct core *core = loop->owner;

	if (!core->is_serving) {
		return env_poll(&loop->env);
	}
	int work = reactor_poll(&core->reactor, true);

	if (core == core->daemon->cores) {
		work += fairshare_tick(core->daemon->fairshare, loop->env.now_ns);
	}
	return work + (fabric_prepare_wait(core->reactor.domain) == -EAGAIN);
}

static uint64_t
choose_nap_ns(struct loop *loop)
{
	struct core *core = loop->owner;
	uint64_t idle_ns = g_now_ns - loop->worked_ns;

	if (core->is_serving && fairshare_queue_length(core->reactor.queue) > 0) {
		return bb_min(bb_max(idle_ns, NAP_MIN_NS), NAP_BUSY_MAX_NS);
	}
	return bb_min(bb_max(idle_ns, NAP_IDLE_MIN_NS), NAP_IDLE_MAX_NS);
}

void
cores_create(struct daemon *daemon)
{
	for (struct core *core = daemon->cores; core < daemon->cores + daemon->host->reactor_count; core++) {
		core->daemon = daemon;
		core->loop = loop_create(daemon->process);
		core->loop->poll = poll_core;
		core->loop->nap_ns = choose_nap_ns;
		core->loop->owner = core;
	}
}

/* ---- A reactor starts and stops between two of its polls ---- */

static int
start_reactor(struct loop *loop)
{
	struct core *core = loop->owner;
	struct bb_error error;

	env_tick(&loop->env);
	if (reactor_start(&core->reactor, core - core->daemon->cores, &error) != 0) {
		sim_fail("a reactor cannot start: %s", error.text);
	}
	core->is_serving = true;
	loop->poll = poll_core;
	completion_finish(core->switched, 0);
	return 1;
}

static int
stop_reactor(struct loop *loop)
{
	struct core *core = loop->owner;

	env_run(&loop->env);
	core->is_serving = false;
	reactor_stop(&core->reactor);
	loop->poll = poll_core;
	completion_finish(core->switched, 0);
	return 1;
}

static void
run_as_next_poll(struct core *core, int (*poll)(struct loop *loop))
{
	struct completion switched = {.env = core->daemon->target.env};

	core->switched = &switched;
	core->loop->poll = poll;
	loop_wake(core->loop);
	completion_wait(&switched);
}

void
cores_start(struct daemon *daemon)
{
	struct server *server = daemon->target.server;
	unsigned count = daemon->host->reactor_count;
	int rc = 0;

	for (unsigned i = 0; i < count; i++) {
		rc = rc ?: server_add_reactor(server, &daemon->cores[i].reactor, &daemon->cores[i].loop->env);
	}
	if (rc != 0 || server_open(server, daemon->fairshare, daemon->listener) != 0) {
		sim_fail("there is no memory for a server");
	}
	for (unsigned i = 0; i < count; i++) {
		run_as_next_poll(&daemon->cores[i], start_reactor);
	}
}

void
cores_stop(struct daemon *daemon)
{
	for (unsigned i = daemon->host->reactor_count; i-- > 0;) {
		run_as_next_poll(&daemon->cores[i], stop_reactor);
	}
	server_close(daemon->target.server);
}
