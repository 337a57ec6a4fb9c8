#include "serve/reactor.h"

#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "spdk/env.h"

#include "backend.h"
#include "bdev/fairshare/service.h"
#include "serve/conn.h"
#include "serve/cores.h"
#include "serve/entry/control.h"
#include "serve/entry/gate.h"
#include "serve/request.h"
#include "storage/devices.h"
#include "util/util.h"

#define BATCH_DEFAULT 32

/* With --idle sleep. A device's completions and other reactors' turns wake nobody, so they are looked for
 * often. */
#define SPIN_BEFORE_SLEEP_NS (20 * BB_NS_PER_US)
#define SLEEP_BUSY_NS (50 * BB_NS_PER_US)
#define SLEEP_IDLE_NS (2 * BB_NS_PER_MS)
#define SLEEP_DEEP_NS (8 * BB_NS_PER_MS)
#define IDLE_BEFORE_DEEP_NS (250 * BB_NS_PER_MS)
/* Nor does an NVMe-oF host's command. One is expected for this long after the last. */
#define NEIGHBOUR_MEMORY_NS (200 * BB_NS_PER_MS)

#define PACE_PERIOD_NS (10 * BB_NS_PER_MS)
#define PIECE_NS (500 * BB_NS_PER_US)

struct reactor *g_reactors;

static struct {
	unsigned count;
	struct fairshare_device *device;
	/* Reactors start and stop one after another. */
	unsigned begun;
	step_done_fn done;
	int status;
	struct bb_error error;
} all;

unsigned
reactor_count(void)
{
	return spdk_env_get_core_count();
}

static void
describe(struct reactor *reactor, uint32_t core)
{
	*reactor = (struct reactor){
		.lcore = core, .core = core, .wake_fd = -1, .batch = BATCH_DEFAULT, .idle = g_options.idle};
	TAILQ_INIT(&reactor->at_once);
	TAILQ_INIT(&reactor->awaiting);
	TAILQ_INIT(&reactor->late);
	TAILQ_INIT(&reactor->replying);
}

struct reactor *
reactor_at(unsigned index)
{
	static struct reactor reactors[SPDK_CPUSET_SIZE];
	uint32_t core;

	if (g_reactors == NULL) {
		g_reactors = reactors;
		describe(&reactors[all.count++], spdk_env_get_main_core());
		SPDK_ENV_FOREACH_CORE(core)
		{
			if (core != spdk_env_get_main_core()) {
				describe(&reactors[all.count++], core);
			}
		}
	}
	return &reactors[index];
}

struct reactor *
reactor_here(void)
{
	struct reactor *reactor = reactor_at(0);

	while (reactor->lcore != spdk_env_get_current_core()) {
		reactor++;
	}
	return reactor;
}

struct fairshare_device *
reactors_device(void)
{
	if (all.device == NULL) {
		all.device = fairshare_device_create(fairshare_service(), "bbfs");
	}
	return all.device;
}

void
reactor_post(struct reactor *to, struct task *task, void (*run)(struct task *task))
{
	mailbox_post(&to->mailbox, task, run);
	if (to->sleeping && atomic_exchange(&to->sleeping, false)) {
		eventfd_write(to->wake_fd, 1);
	}
}

/* ---- The request poller ---- */

static void
sleep_until_work(struct reactor *reactor)
{
	uint64_t quiet_ns = neighbour_quiet_ns(&reactor->neighbour, reactor->now_ns);
	uint64_t timer_ticks = spdk_thread_next_poller_expiration(reactor->thread);

	/* SPDK counts a whole round of pollers as busy if one was, and a timer that is due runs in this
	 * round. */
	if (quiet_ns < SPIN_BEFORE_SLEEP_NS ||
	    (timer_ticks != 0 && timer_ticks <= spdk_thread_get_last_tsc(reactor->thread))) {
		return;
	}
	/* A write that a file device has only cached still needs this reactor, until its request is answered.
	 */
	bool busy = reactor->device_ios > 0 || reactor->counters.in_flight > 0 ||
		    fairshare_queue_length(reactor->queue) > 0 || quiet_ns < NEIGHBOUR_MEMORY_NS;
	bool deep = reactor->now_ns - reactor->last_work_ns >= IDLE_BEFORE_DEEP_NS;
	const struct timespec timeout = {.tv_nsec = busy   ? SLEEP_BUSY_NS
						    : deep ? SLEEP_DEEP_NS
							   : SLEEP_IDLE_NS};
	struct pollfd fds[] = {
		{.fd = reactor->wake_fd, .events = POLLIN},
		{.fd = fabric_prepare_wait(reactor->domain), .events = POLLIN},
		{.fd = reactor == reactor_of_store() ? control_wait_fd() : -1, .events = POLLIN},
	};
	eventfd_t wakes;

	reactor->sleeping = true;
	if (fds[1].fd >= 0 && reactor->mailbox.newest == NULL) {
		ppoll(fds, BB_COUNT_OF(fds), &timeout, NULL);
	}
	reactor->sleeping = false;
	if (fds[0].revents != 0) {
		eventfd_read(reactor->wake_fd, &wakes);
	}
	if (fds[2].revents != 0) {
		control_hurry();
	}
}

/*
 * Large pieces cost less for each byte, and small ones keep others waiting less. So they are as large as
 * moves in PIECE_NS at the present rate.
 */
static void
choose_piece_size(struct reactor *reactor)
{
	uint64_t elapsed_ns = reactor->now_ns - reactor->paced_ns;

	if (elapsed_ns < PACE_PERIOD_NS) {
		return;
	}
	uint64_t bytes = reactor->counters.read_bytes + reactor->counters.write_bytes;
	uint64_t fitting_bytes = (bytes - reactor->paced_bytes) * PIECE_NS / elapsed_ns;

	for (reactor->piece_bytes = PIECE_BYTES_MAX;
	     reactor->piece_bytes > bb_max(fitting_bytes, PIECE_BYTES_MIN);) {
		reactor->piece_bytes /= 2;
	}
	reactor->paced_ns = reactor->now_ns;
	reactor->paced_bytes = bytes;
}

static int
poll_requests(void *context)
{
	struct reactor *reactor = context;
	bool owns_store = reactor == reactor_of_store();
	bool polls_backend = owns_store && g_backend.poll != NULL;
	uint64_t before_ns = reactor->now_ns;
	int work = reactor->stirred;

	reactor->stirred = false;
	reactor->now_ns = fairshare_service_now_ns();
	counter_add(reactor->last_work_ns == before_ns ? &reactor->counters.busy_ns
						       : &reactor->counters.idle_ns,
		    (int64_t)(reactor->now_ns - before_ns));
	fairshare_queue_poll(reactor->queue, reactor->now_ns);
	choose_piece_size(reactor);

	/* What the devices have finished is answered first, before anything costs a system call. */
	work += mailbox_run(&reactor->mailbox);
	work += polls_backend ? g_backend.poll() : 0;
	work += conns_send_replies(reactor);

	work += owns_store ? control_poll(reactor->now_ns) : 0;
	/* Even an empty poll is a system call, which NVMe-oF hosts on this core would pay for. */
	if (reactor->counters.connections > 0 || reactor->idle == IDLE_SLEEP) {
		work += fabric_poll(reactor->domain);
	}
	work += requests_mind_clients(reactor);
	work += polls_backend ? g_backend.tend(reactor->now_ns) + aside_poll(reactor->now_ns) : 0;
	work += requests_start(reactor);
	work += polls_backend && work > 0 ? g_backend.poll() : 0;
	work += conns_send_replies(reactor);

	if (work > 0) {
		reactor->last_work_ns = reactor->now_ns;
		return SPDK_POLLER_BUSY;
	}
	if (reactor->idle == IDLE_SLEEP && reactor->now_ns - reactor->last_work_ns >= SPIN_BEFORE_SLEEP_NS) {
		sleep_until_work(reactor);
	}
	return SPDK_POLLER_IDLE;
}

/* ---- Starting and stopping ---- */

static void start_next(void *unused);
static void stop_next(void *unused);

static int
equip(struct reactor *reactor, struct bb_error *error)
{
	/* SPDK's thread_set_cpumask must not part it from the poll group that uses its queue. */
	spdk_thread_bind(reactor->thread, true);
	cores_note_start(reactor);
	prctl(PR_SET_TIMERSLACK, BB_NS_PER_US);
	reactor->now_ns = fairshare_service_now_ns();
	reactor->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	reactor->queue = fairshare_queue_create(all.device);
	if (reactor->wake_fd < 0 || reactor->queue == NULL) {
		return bb_fail(error, -ENOMEM, "no resources for the reactor on core %u", reactor->core);
	}
	for (unsigned i = 0; i < g_options.device_count; i++) {
		reactor->channels[i] = spdk_bdev_get_io_channel(g_devices[i].desc);
		if (reactor->channels[i] == NULL) {
			return bb_fail(error, -EIO, "core %u cannot get a queue on %s", reactor->core,
				       g_devices[i].spec);
		}
	}
	return fabric_domain_open_beside(gate_listener(), &reactor->domain, error)
		       ?: requests_init(reactor, error);
}

static void
start_here(void *context)
{
	struct reactor *reactor = context;

	all.status = equip(reactor, &all.error);
	if (all.status == 0) {
		reactor->poller = SPDK_POLLER_REGISTER(poll_requests, reactor, 0);
	}
	spdk_thread_send_msg(spdk_thread_get_app_thread(), start_next, NULL);
}

static struct spdk_thread *
make_thread(const struct reactor *reactor)
{
	struct spdk_cpuset core = {0};
	char name[32];

	spdk_cpuset_set_cpu(&core, reactor->lcore, true);
	snprintf(name, sizeof(name), "bbtarget_%u", reactor->lcore);
	return spdk_thread_create(name, &core);
}

static void
start_next(void *unused)
{
	(void)unused;
	if (all.status != 0 || all.begun == reactor_count()) {
		all.done(all.status ?: cores_settle(&all.error), &all.error);
		return;
	}
	struct reactor *reactor = reactor_at(all.begun);

	reactor->thread = all.begun == 0 ? spdk_thread_get_app_thread() : make_thread(reactor);
	if (reactor->thread == NULL || reactors_device() == NULL) {
		all.done(bb_fail(&all.error, -ENOMEM, "no memory for the reactor on core %u; raise -s",
				 reactor->core),
			 &all.error);
		return;
	}
	all.begun++;
	spdk_thread_send_msg(reactor->thread, start_here, reactor);
}

void
reactors_start(step_done_fn done)
{
	all.done = done;
	start_next(NULL);
}

static void
stop_here(void *context)
{
	struct reactor *reactor = context;

	mailbox_run(&reactor->mailbox);
	spdk_poller_unregister(&reactor->poller);
	requests_fini(reactor);
	if (reactor->domain != NULL) {
		fabric_domain_close(reactor->domain);
	}
	for (unsigned i = 0; i < g_options.device_count && reactor->channels[i] != NULL; i++) {
		spdk_put_io_channel(reactor->channels[i]);
	}
	if (reactor->queue != NULL) {
		fairshare_queue_destroy(reactor->queue);
	}
	spdk_thread_send_msg(spdk_thread_get_app_thread(), stop_next, NULL);
	if (reactor != reactor_of_store()) {
		spdk_thread_exit(reactor->thread);
	}
}

static void
stop_next(void *unused)
{
	(void)unused;
	if (all.begun > 0) {
		struct reactor *reactor = reactor_at(--all.begun);

		spdk_thread_send_msg(reactor->thread, stop_here, reactor);
		return;
	}
	if (all.device != NULL) {
		fairshare_device_destroy(all.device);
		all.device = NULL;
	}
	all.done(0, NULL);
}

void
reactors_stop(step_done_fn done)
{
	all.done = done;
	stop_next(NULL);
}
