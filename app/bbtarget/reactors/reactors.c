#include "reactors/reactors.h"

#include <sodium.h>
#include <sys/prctl.h>

#include "bdev/fairshare/service.h"
#include "devices/devices.h"
#include "gate/gate.h"
#include "lifecycle.h"
#include "reactors/cores.h"
#include "spdk/bdev.h"
#include "spdk/env.h"
#include "spdk/thread.h"

/*
 * With --idle sleep. A drive's completions and other reactors' turns wake nobody, so they are looked for
 * often.
 */
#define SPIN_BEFORE_SLEEP_NS (20 * BB_NS_PER_US)
#define SLEEP_BUSY_NS (50 * BB_NS_PER_US)
#define SLEEP_IDLE_NS (2 * BB_NS_PER_MS)
#define SLEEP_DEEP_NS (8 * BB_NS_PER_MS)
#define IDLE_BEFORE_DEEP_NS (250 * BB_NS_PER_MS)
/* Nor does an NVMe-oF host's command. One is expected for this long after the last. */
#define NEIGHBOUR_MEMORY_NS (200 * BB_NS_PER_MS)

static struct {
	struct env_ops ops;
	struct core first;
	unsigned count;	  /* 0 until they have been listed */
	unsigned started; /* or tried */
} cores;

/* ---- An env on SPDK ---- */

/* The scheduler's clock, which reads the CPU's counter. */
static uint64_t
read_clock(struct env *env, clockid_t clock)
{
	return clock == CLOCK_MONOTONIC ? fairshare_service_now_ns() : posix_env_ops.clock_ns(env, clock);
}

static void *
alloc_buffer(struct env *env, size_t size)
{
	return spdk_dma_malloc_socket(size, BBFS_BLOCK_SIZE, NULL,
				      spdk_env_get_numa_id(core_of(env)->number));
}

static void
free_buffer(struct env *env, void *buffer)
{
	(void)env;
	spdk_dma_free(buffer);
}

int
reactors_open_first_env(struct env **env, struct bb_error *error)
{
	cores.ops = posix_env_ops;
	cores.ops.clock_ns = read_clock;
	cores.ops.alloc_buffer = alloc_buffer;
	cores.ops.free_buffer = free_buffer;
	*env = &cores.first.posix.env;

	int rc = posix_env_open(&cores.first.posix, &cores.ops);

	cores.first.posix.begin_thread = spdk_unaffinitize_thread;
	if (rc != 0) {
		return bb_fail(error, rc, "cannot make an epoll descriptor: %s", strerror(-rc));
	}
	return sodium_init() < 0 ? bb_fail(error, -EIO, "cannot start libsodium") : 0;
}

/* ---- The cores ---- */

unsigned
core_count(void)
{
	return spdk_env_get_core_count();
}

static void
add_core(struct core *core, uint32_t number)
{
	core->lcore = number;
	core->number = number;
	core->idle = g_options.idle;
	cores.count++;
	if (server_add_reactor(g_target.server, &core->reactor, &core->posix.env) != 0) {
		env_log(g_target.env, "out of memory");
		lifecycle_abort();
	}
}

struct core *
core_at(unsigned index)
{
	static struct core others[SPDK_CPUSET_SIZE];
	uint32_t number;

	if (cores.count == 0) {
		add_core(&cores.first, spdk_env_get_main_core());
		SPDK_ENV_FOREACH_CORE(number)
		{
			if (number != spdk_env_get_main_core()) {
				add_core(&others[cores.count - 1], number);
			}
		}
	}
	return index == 0 ? &cores.first : &others[index - 1];
}

struct reactor *
reactor_here(void)
{
	unsigned index = 0;

	while (core_at(index)->lcore != spdk_env_get_current_core()) {
		index++;
	}
	return &core_at(index)->reactor;
}

struct fairshare_device *
reactors_device(void)
{
	if (g_lifecycle.phase != UNDOING) {
		server_open(g_target.server, fairshare_service(), gate_listener());
	}
	return g_target.server->device;
}

/* ---- The request poller ---- */

static uint64_t
choose_sleep_ns(const struct core *core, uint64_t neighbour_quiet_ns)
{
	/*
	 * A write that a file device has only cached still needs this reactor, until its request is answered.
	 */
	if (core->drive_commands > 0 || reactor_is_busy(&core->reactor) ||
	    neighbour_quiet_ns < NEIGHBOUR_MEMORY_NS) {
		return SLEEP_BUSY_NS;
	}
	return core->posix.env.now_ns - core->reactor.last_work_ns < IDLE_BEFORE_DEEP_NS ? SLEEP_IDLE_NS
											 : SLEEP_DEEP_NS;
}

static void
sleep_until_work(struct core *core)
{
	uint64_t quiet_ns = neighbour_quiet_ns(&core->neighbour, core->posix.env.now_ns);
	uint64_t timer_ticks = spdk_thread_next_poller_expiration(core->thread);

	/*
	 * SPDK counts a whole round of pollers as busy if one was, and a timer that is due runs in this
	 * round.
	 */
	if (quiet_ns < SPIN_BEFORE_SLEEP_NS ||
	    (timer_ticks != 0 && timer_ticks <= spdk_thread_get_last_tsc(core->thread))) {
		return;
	}
	int fabric_fd = fabric_prepare_wait(core->reactor.domain);

	if (fabric_fd >= 0) {
		posix_env_sleep(&core->posix, choose_sleep_ns(core, quiet_ns), fabric_fd);
	}
	core->has_slept = true;
}

static int
poll_requests(void *context)
{
	struct core *core = context;
	bool has_slept = core->has_slept;

	core->has_slept = false;
	if (!core->is_serving) {
		return env_poll(&core->posix.env) > 0 ? SPDK_POLLER_BUSY : SPDK_POLLER_IDLE;
	}
	if (reactor_poll(&core->reactor, has_slept) > 0) {
		return SPDK_POLLER_BUSY;
	}
	if (core->idle == IDLE_SLEEP &&
	    core->posix.env.now_ns - core->reactor.last_work_ns >= SPIN_BEFORE_SLEEP_NS) {
		sleep_until_work(core);
	}
	return SPDK_POLLER_IDLE;
}

void
reactors_poll_first_env(void)
{
	struct core *core = core_at(0);

	core->thread = spdk_thread_get_app_thread();
	core->poller = SPDK_POLLER_REGISTER(poll_requests, core, 0);
	env_tick(&core->posix.env);
}

void
reactors_leave_first_env(void)
{
	spdk_poller_unregister(&cores.first.poller);
}

/* ---- Starting and stopping: messages to the core's SPDK thread, which run between two polls ---- */

struct core_message {
	struct core *core;
	struct bb_error *error;
	struct completion done;
};

static int
run_on_core(struct core *core, spdk_msg_fn run, struct bb_error *error)
{
	struct core_message message = {core, error, {.env = g_target.env}};

	spdk_thread_send_msg(core->thread, run, &message);
	return completion_wait(&message.done);
}

static int
equip(struct core *core, struct bb_error *error)
{
	/* SPDK's thread_set_cpumask must not part it from the poll group that uses its queue. */
	spdk_thread_bind(core->thread, true);
	cores_note_start(core);
	prctl(PR_SET_TIMERSLACK, BB_NS_PER_US);
	if (core != &cores.first) {
		int rc = posix_env_open(&core->posix, &cores.ops);

		core->poller = rc == 0 ? SPDK_POLLER_REGISTER(poll_requests, core, 0) : NULL;
	}
	if (core->poller == NULL) {
		return bb_fail(error, -ENOMEM, "no resources for the reactor on core %u", core->number);
	}
	for (unsigned i = 0; i < g_options.device_count; i++) {
		core->channels[i] = spdk_bdev_get_io_channel(g_devices[i].desc);
		if (core->channels[i] == NULL) {
			return bb_fail(error, -EIO, "core %u cannot get a queue on %s", core->number,
				       g_devices[i].drive.name);
		}
	}
	return reactor_start(&core->reactor, core->number, error);
}

static void
start_here(void *context)
{
	struct core_message *message = context;
	int rc = equip(message->core, message->error);

	message->core->is_serving = rc == 0;
	completion_finish(&message->done, rc);
}

static struct spdk_thread *
make_thread(const struct core *core)
{
	struct spdk_cpuset cpus = {0};
	char name[32];

	spdk_cpuset_set_cpu(&cpus, core->lcore, true);
	snprintf(name, sizeof(name), "bbtarget_%u", core->lcore);
	return spdk_thread_create(name, &cpus);
}

int
reactors_start(struct bb_error *error)
{
	while (cores.started < core_count()) {
		struct core *core = core_at(cores.started);

		core->thread = core->thread ?: make_thread(core);
		if (core->thread == NULL || reactors_device() == NULL) {
			return bb_fail(error, -ENOMEM, "no memory for the reactor on core %u; raise -s",
				       core->number);
		}
		cores.started++;

		int rc = run_on_core(core, start_here, error);

		if (rc != 0) {
			return rc;
		}
	}
	return cores_settle(error);
}

static void
stop_here(void *context)
{
	struct core_message *message = context;
	struct core *core = message->core;

	env_run(&core->posix.env);
	core->is_serving = false;
	reactor_stop(&core->reactor);
	for (unsigned i = 0; i < g_options.device_count && core->channels[i] != NULL; i++) {
		spdk_put_io_channel(core->channels[i]);
	}
	if (core != &cores.first) {
		spdk_poller_unregister(&core->poller);
		spdk_thread_exit(core->thread);
	}
	completion_finish(&message->done, 0);
}

void
reactors_stop(void)
{
	while (cores.started > 0) {
		run_on_core(core_at(--cores.started), stop_here, NULL);
	}
}
