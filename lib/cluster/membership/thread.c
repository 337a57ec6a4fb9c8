#include <sys/eventfd.h>

#include "spdk/env.h"
#include "spdk/string.h"

#include "cluster/join.h"
#include "cluster/membership/membership.h"
#include "util/clock.h"

#define TICK_NS (10 * BB_NS_PER_MS)

static struct {
	struct mailbox mailbox;
	_Atomic bool accepts;
	int wake_fd;
	bool stopped;
	uint64_t now_ns;
	uint64_t tick_ns;
	struct task joining;
	struct task stopping;
} envoy;

static void
post(struct task *task, void (*run)(struct task *task))
{
	mailbox_post(&envoy.mailbox, task, run);
	eventfd_write(envoy.wake_fd, 1);
}

bool
errand_for_envoy(struct task *task, void (*run)(struct task *task))
{
	if (!envoy.accepts) {
		return false;
	}
	post(task, run);
	return true;
}

uint64_t
envoy_now_ns(void)
{
	return envoy.now_ns;
}

void
envoy_flush(void)
{
	peers_flush();
	entries_flush();
}

/*
 * What has come is read before anybody is found to be silent, as this thread may be the one that was away.
 */
static void
take_turn(void)
{
	struct pollfd fds[2 + BEAM_WAIT_FDS] = {{envoy.wake_fd, POLLIN, 0}, {links_wait_fd(), POLLIN, 0}};

	envoy.now_ns = bb_clock_ns(CLOCK_MONOTONIC);
	mailbox_run(&envoy.mailbox);
	links_poll();
	if (envoy.now_ns >= envoy.tick_ns && !envoy.stopped) {
		envoy.tick_ns = envoy.now_ns + TICK_NS;
		links_tick();
		gossip_tick();
		entries_tick();
		identity_tick();
		envoy_flush();
	}
	links_reap();

	uint64_t due_ns = bb_min(rounds_tick(), envoy.tick_ns);
	uint64_t wait_ns = bb_min(beams_poll(&fds[2]), due_ns - bb_min(due_ns, envoy.now_ns));

	if (ppoll(fds, BB_COUNT_OF(fds), &(struct timespec){.tv_nsec = (long)wait_ns}, NULL) > 0 &&
	    fds[0].revents != 0) {
		eventfd_read(envoy.wake_fd, &(eventfd_t){0});
	}
}

static void *
run(void *unused)
{
	struct bb_error error;

	spdk_unaffinitize_thread();
	envoy.now_ns = bb_clock_ns(CLOCK_MONOTONIC);
	peers_init();
	join_answer(false, entries_load(g_briefing.lines, &error), &error);
	free(g_briefing.lines);
	while (!envoy.stopped) {
		take_turn();
	}
	links_close_all();
	registry_stop();
	join_answer_stop();
	return unused;
}

int
envoy_start(struct bb_error *error)
{
	pthread_t thread = 0;

	envoy.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	int rc = envoy.wake_fd < 0 ? -errno : links_start() ?: -pthread_create(&thread, NULL, run, NULL);

	if (rc != 0) {
		return bb_fail(error, rc, "cannot start a thread for the cluster: %s", spdk_strerror(-rc));
	}
	pthread_setname_np(thread, "bbtarget_envoy");
	pthread_detach(thread);
	envoy.accepts = true;
	return 0;
}

static void
begin_joining(struct task *task)
{
	(void)task;
	identity_begin_join();
	gossip_start();
	rounds_start();
}

void
envoy_join(void)
{
	post(&envoy.joining, begin_joining);
}

static void
stop(struct task *task)
{
	(void)task;
	envoy.stopped = true;
}

void
envoy_stop(void)
{
	envoy.accepts = false;
	post(&envoy.stopping, stop);
}

/* ---- Links that others dial ---- */

struct caller {
	struct task task;
	int fd;
	uint64_t nonce;
};

/* The first frame says what the link is for. */
static void
hand_over(struct link *link, const struct frame *frame)
{
	if (frame->type == FRAME_INTRO) {
		gossip_adopt(link);
	} else {
		relay_adopt(link);
	}
	link->calls->received(link, frame);
}

static void
forget(struct link *link, const char *why, bool refused)
{
	(void)link;
	(void)why;
	(void)refused;
}

static void
accept_caller(struct task *task)
{
	static const struct link_calls calls = {.received = hand_over, .closed = forget};
	struct caller *caller = BB_CONTAINER_OF(task, struct caller, task);

	link_accept(caller->fd, caller->nonce, &calls);
	free(caller);
}

void
cluster_answer(struct cluster *context_, int fd, const struct bb_request *greeting)
{
	struct caller *caller = malloc(sizeof(*caller));

	if (caller != NULL) {
		*caller = (struct caller){.fd = fd, .nonce = greeting->token};
	}
	if (caller == NULL || !errand_for_envoy(&caller->task, accept_caller)) {
		close(fd);
		free(caller);
	}
}
