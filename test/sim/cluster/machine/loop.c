#include "sim/cluster/machine/loop.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/stream.h"
#include "sim/cluster/machine/trace.h"

#define BUFFER_ALIGN 4096

struct loop *g_loop;
unsigned g_late_wake_one_in;

/* ---- Taking turns ---- */

static uint64_t
soon_ns(void)
{
	if (g_late_wake_one_in != 0 && chance_one_in(g_late_wake_one_in)) {
		return g_now_ns + chance_of_any_scale(MICROSECONDS(50), MILLISECONDS(5));
	}
	return g_now_ns + chance_between(200, MICROSECONDS(5));
}

static bool
can_run(const struct loop *loop)
{
	return !loop->has_ended && !loop->process->has_ended && !loop->process->is_paused;
}

static uint64_t
next_turn_ns(struct loop *loop)
{
	uint64_t due_ns = node_true_ns(loop->process->node, env_next_due_ns(&loop->env));

	return loop->nap_ns != NULL ? bb_min(due_ns, g_now_ns + loop->nap_ns(loop)) : due_ns;
}

static bool
has_work_left(struct loop *loop)
{
	struct poller *poller;

	LIST_FOREACH(poller, &loop->env.pollers, link) {
		if (poller->prepare_wait(poller) == -EAGAIN) {
			return true;
		}
	}
	return loop->env.mailbox.newest != NULL;
}

static void
take_turn(struct event *event)
{
	struct loop *loop = BB_CONTAINER_OF(event, struct loop, turn);

	if (!can_run(loop)) {
		return;
	}
	g_loop = loop;
	g_process = loop->process;
	loop->env.sleeping = false;
	if (loop->is_woken) {
		loop->is_woken = false;
		condition_signal(&loop->parked);
	}
	if (loop->poll(loop) > 0 || has_work_left(loop)) {
		loop->worked_ns = g_now_ns;
		event_hasten(event, soon_ns(), take_turn);
	} else {
		loop->env.sleeping = true;
		event_hasten(event, next_turn_ns(loop), take_turn);
	}
	g_loop = NULL;
	g_process = NULL;
}

void
loop_wake(struct loop *loop)
{
	if (loop != NULL && !loop->is_woken) {
		loop->is_woken = true;
		event_hasten(&loop->turn, soon_ns(), take_turn);
	}
}

void
loop_park(uint64_t until_ns)
{
	uint64_t left_ns = until_ns - bb_min(until_ns, g_now_ns);

	condition_wait(&g_loop->env, &g_loop->parked, until_ns == NEVER ? UINT64_MAX : left_ns);
}

void
loops_pause(struct process *process)
{
	process->is_paused = true;
}

void
loops_resume(struct process *process)
{
	struct loop *loop;

	process->is_paused = false;
	LIST_FOREACH(loop, &process->loops, link) {
		event_hasten(&loop->turn, soon_ns(), take_turn);
	}
}

/* ---- The env's operating system ---- */

static struct loop *
loop_of(const struct env *env)
{
	return BB_CONTAINER_OF(env, struct loop, env);
}

static uint64_t
read_clock(struct env *env, clockid_t clock)
{
	return node_clock_ns(loop_of(env)->process->node, clock);
}

static void
draw(struct env *env, void *bytes, size_t size)
{
	(void)env;
	chance_fill(bytes, size);
}

static void
log_line(struct env *env, const char *line)
{
	(void)env;
	TRACE(TRACE_CALLS, "logs: %s", line);
}

static void
wake(struct env *env)
{
	loop_wake(loop_of(env));
}

static bool
is_current(const struct env *env)
{
	return loop_of(env) == g_loop;
}

static void *
alloc_buffer(struct env *env, size_t size)
{
	(void)env;
	return aligned_alloc(BUFFER_ALIGN, bb_round_up(size, BUFFER_ALIGN));
}

static void
free_buffer(struct env *env, void *buffer)
{
	(void)env;
	free(buffer);
}

static int
start_thread(struct env *env, const char *name, struct env **started)
{
	(void)name;
	*started = &loop_create(loop_of(env)->process)->env;
	return 0;
}

static void
end_thread(struct env *started)
{
	loop_end(loop_of(started));
}

static struct stream *
stream_at(struct env *env, int fd)
{
	struct stream *stream = stream_get(loop_of(env)->process, fd);

	if (stream == NULL) {
		sim_fail("%s uses the descriptor %d, which is not an open socket", g_process->name, fd);
	}
	return stream;
}

static int
connect_socket(struct env *env, const struct sockaddr *address, socklen_t length, bool report_icmp)
{
	int fd = stream_open(loop_of(env)->process);

	(void)length, (void)report_icmp;
	stream_connect(stream_at(env, fd), (const union bb_address *)address);
	return fd;
}

static ssize_t
send_bytes(struct env *env, int fd, const void *bytes, size_t size)
{
	return stream_send(stream_at(env, fd), bytes, size);
}

static ssize_t
receive_bytes(struct env *env, int fd, void *bytes, size_t size)
{
	return stream_receive(stream_at(env, fd), bytes, size);
}

static void
keep_alive(struct env *env, int fd)
{
	stream_keep_alive(stream_at(env, fd));
}

static struct socket_status
inspect(struct env *env, int fd)
{
	struct stream *stream = stream_at(env, fd);

	return (struct socket_status){.error = stream_take_error(stream),
				      .segment_bytes = stream->peer_segment_bytes,
				      .local = stream->address};
}

static void
unwatch(struct loop *loop, const struct env_socket *socket)
{
	for (unsigned i = 0; i < loop->watched_count; i++) {
		if (loop->watched[i] == socket) {
			loop->watched[i] = loop->watched[--loop->watched_count];
		}
	}
}

static int
watch(struct env *env, struct env_socket *socket, uint32_t events)
{
	struct loop *loop = loop_of(env);

	unwatch(loop, socket);
	assert(loop->watched_count < WATCHED_MAX);
	if (events != 0) {
		loop->watched[loop->watched_count++] = socket;
		stream_at(env, socket->fd)->descriptor.waiter = loop;
		loop_wake(loop);
	}
	return 0;
}

static void
close_socket(struct env *env, struct env_socket *socket, bool reset)
{
	unwatch(loop_of(env), socket);
	stream_at(env, socket->fd)->resets_on_close = reset;
	process_close_fd(loop_of(env)->process, socket->fd);
}

/*
 * A callback may close sockets, so that one is passed over. It has its turn in the next poll, which is soon.
 */
static int
poll_sockets(struct env *env)
{
	struct loop *loop = loop_of(env);
	int count = 0;

	for (unsigned i = 0; i < loop->watched_count; i++) {
		struct env_socket *socket = loop->watched[i];
		struct descriptor *descriptor = &stream_at(env, socket->fd)->descriptor;
		uint32_t events = descriptor->poll(descriptor) & (socket->events | POLLERR | POLLHUP);

		if (events != 0) {
			socket->ready(socket, events);
			count++;
		}
	}
	return count;
}

static const struct env_ops ops = {
	.clock_ns = read_clock,
	.random = draw,
	.log = log_line,
	.wake = wake,
	.is_current = is_current,
	.alloc_buffer = alloc_buffer,
	.free_buffer = free_buffer,
	.start_thread = start_thread,
	.end_thread = end_thread,
	.connect = connect_socket,
	.send = send_bytes,
	.receive = receive_bytes,
	.keep_alive = keep_alive,
	.inspect = inspect,
	.watch = watch,
	.close = close_socket,
	.poll_sockets = poll_sockets,
};

/* ---- A loop's life ---- */

static int
poll_env(struct loop *loop)
{
	return env_poll(&loop->env);
}

struct loop *
loop_create(struct process *process)
{
	struct loop *loop = aligned_alloc(_Alignof(struct loop), sizeof(*loop));

	assert(loop != NULL);
	memset(loop, 0, sizeof(*loop));
	loop->process = process;
	loop->poll = poll_env;
	env_init(&loop->env, &ops, -1);
	LIST_INSERT_HEAD(&process->loops, loop, link);
	loop_wake(loop);
	return loop;
}

void
loop_end(struct loop *loop)
{
	loop->has_ended = true;
}

void
loop_start_fiber(struct loop *loop, void (*run)(void *argument), void *argument)
{
	if (fiber_start(&loop->env, run, argument) != 0) {
		sim_fail("there is no memory for a fiber");
	}
}
