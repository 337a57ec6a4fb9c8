#include "env/posix.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/util.h"

#define BUFFER_ALIGNMENT 4096
#define TCP_TIMESTAMPS_BYTES 12

/* A fabric's own timers wake nobody. */
#define THREAD_SLEEP_MAX_NS (250 * BB_NS_PER_MS)

static struct posix_env *
posix_of(const struct env *env)
{
	return BB_CONTAINER_OF(env, struct posix_env, env);
}

static uint64_t
read_clock(struct env *env, clockid_t clock)
{
	(void)env;
	return bb_clock_ns(clock);
}

static void
draw_random(struct env *env, void *bytes, size_t size)
{
	(void)env;
	randombytes_buf(bytes, size);
}

static void
write_log(struct env *env, const char *line)
{
	(void)env;
	fprintf(stderr, "bbtarget: %s\n", line);
}

static void *
alloc_buffer(struct env *env, size_t size)
{
	(void)env;
	return aligned_alloc(BUFFER_ALIGNMENT, bb_round_up(size, BUFFER_ALIGNMENT));
}

static void
free_buffer(struct env *env, void *buffer)
{
	(void)env;
	free(buffer);
}

/* ---- Sockets ---- */

static void
switch_on(int fd, int level, int name)
{
	setsockopt(fd, level, name, &(int){1}, sizeof(int));
}

static int
begin_connecting(struct env *env, const struct sockaddr *address, socklen_t length, bool report_icmp)
{
	int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	(void)env;
	if (fd < 0) {
		return -errno;
	}
	/*
	 * The kernel picks this socket's port, and a target on this node may be about to listen on that one.
	 */
	switch_on(fd, SOL_SOCKET, SO_REUSEADDR);
	switch_on(fd, IPPROTO_TCP, TCP_NODELAY);
	if (report_icmp && address->sa_family == AF_INET) {
		switch_on(fd, IPPROTO_IP, IP_RECVERR);
	} else if (report_icmp) {
		switch_on(fd, IPPROTO_IPV6, IPV6_RECVERR);
	}
	if (connect(fd, address, length) != 0 && errno != EINPROGRESS) {
		int cause = errno;

		close(fd);
		return -cause;
	}
	return fd;
}

static ssize_t
bytes_or_errno(ssize_t result)
{
	if (result >= 0) {
		return result;
	}
	return errno == EINTR ? -EAGAIN : -errno;
}

static ssize_t
send_bytes(struct env *env, int fd, const void *bytes, size_t size)
{
	(void)env;
	return bytes_or_errno(send(fd, bytes, size, MSG_NOSIGNAL | MSG_DONTWAIT));
}

static ssize_t
receive_bytes(struct env *env, int fd, void *bytes, size_t size)
{
	(void)env;
	return bytes_or_errno(recv(fd, bytes, size, MSG_DONTWAIT));
}

/* No keep-alive is sent while data is unacknowledged, so TCP_USER_TIMEOUT gives that case the same limit. */
static void
keep_alive(struct env *env, int fd)
{
	(void)env;
	switch_on(fd, SOL_SOCKET, SO_KEEPALIVE);
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){10}, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){1}, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){15000}, sizeof(int));
}

static struct socket_status
inspect(struct env *env, int fd)
{
	struct socket_status status = {.error_is_icmp = recvmsg(fd, &(struct msghdr){0}, MSG_ERRQUEUE) >= 0};
	struct tcp_info info = {0};

	(void)env;
	getsockopt(fd, SOL_SOCKET, SO_ERROR, &status.error, &(socklen_t){sizeof(status.error)});
	getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
	getsockname(fd, &status.local.any, &(socklen_t){sizeof(status.local)});
	status.segment_bytes =
		info.tcpi_snd_mss + (info.tcpi_options & TCPI_OPT_TIMESTAMPS ? TCP_TIMESTAMPS_BYTES : 0);
	return status;
}

_Static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT && POLLRDHUP == EPOLLRDHUP,
	       "they are passed through");

static int
watch(struct env *env, struct env_socket *socket, uint32_t events)
{
	return bb_status(epoll_ctl(posix_of(env)->epoll_fd,
				   socket->events == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, socket->fd,
				   &(struct epoll_event){.events = events, .data.ptr = socket}));
}

static void
close_socket(struct env *env, struct env_socket *socket, bool reset)
{
	struct posix_env *posix = posix_of(env);

	for (int i = 0; i < posix->event_count; i++) {
		if (posix->events[i].data.ptr == socket) {
			posix->events[i].data.ptr = NULL;
		}
	}
	if (reset) {
		setsockopt(socket->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
			   sizeof(struct linger));
	}
	close(socket->fd);
}

static int
poll_sockets(struct env *env)
{
	struct posix_env *posix = posix_of(env);
	int count = epoll_wait(posix->epoll_fd, posix->events, POSIX_EVENTS_MAX, 0);

	posix->event_count = count;
	for (int i = 0; i < count; i++) {
		struct env_socket *socket = posix->events[i].data.ptr;

		if (socket != NULL) {
			socket->ready(socket, posix->events[i].events);
		}
	}
	posix->event_count = 0;
	return count > 0 ? count : 0;
}

/* ---- Sleeping ---- */

static void
wake(struct env *env)
{
	eventfd_write(env->wake_fd, 1);
}

static size_t
count_pollers(const struct env *env)
{
	const struct poller *poller;
	size_t count = 0;

	LIST_FOREACH(poller, &env->pollers, link) {
		count++;
	}
	return count;
}

void
posix_env_sleep(struct posix_env *posix, uint64_t limit_ns, int other_fd)
{
	struct env *env = &posix->env;
	struct pollfd fds[3 + count_pollers(env)];
	struct poller *poller;
	size_t count = 0;

	fds[count++] = (struct pollfd){.fd = env->wake_fd, .events = POLLIN};
	fds[count++] = (struct pollfd){.fd = posix->epoll_fd, .events = POLLIN};
	fds[count++] = (struct pollfd){.fd = other_fd, .events = POLLIN};
	LIST_FOREACH(poller, &env->pollers, link) {
		fds[count] = (struct pollfd){.fd = poller->prepare_wait(poller), .events = POLLIN};
		if (fds[count++].fd == -EAGAIN) {
			return;
		}
	}
	limit_ns = bb_min(limit_ns, bb_max(env_next_due_ns(env), env->now_ns) - env->now_ns);

	/*
	 * A thread that posts after this store sees it, and wakes the env. One that posted before is seen
	 * here.
	 */
	env->sleeping = true;
	if (env->mailbox.newest == NULL) {
		ppoll(fds, count, &(struct timespec){limit_ns / BB_NS_PER_SEC, limit_ns % BB_NS_PER_SEC},
		      NULL);
	}
	env->sleeping = false;
	if (fds[0].revents != 0) {
		eventfd_read(env->wake_fd, &(eventfd_t){0});
	}
}

/* ---- Threads ---- */

static bool
is_current(const struct env *env)
{
	return pthread_equal(posix_of(env)->thread, pthread_self());
}

int
posix_env_open(struct posix_env *posix, const struct env_ops *ops)
{
	*posix = (struct posix_env){.thread = pthread_self(), .epoll_fd = epoll_create1(EPOLL_CLOEXEC)};
	env_init(&posix->env, ops, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (posix->epoll_fd < 0 || posix->env.wake_fd < 0) {
		int cause = errno;

		posix_env_close(posix);
		return -cause;
	}
	return 0;
}

void
posix_env_close(struct posix_env *posix)
{
	close(posix->epoll_fd);
	close(posix->env.wake_fd);
	posix->epoll_fd = posix->env.wake_fd = -1;
}

static void *
run_thread(void *argument)
{
	struct posix_env *posix = argument;

	posix->thread = pthread_self();
	if (posix->begin_thread != NULL) {
		posix->begin_thread();
	}
	while (!posix->is_ending) {
		if (env_poll(&posix->env) == 0) {
			posix_env_sleep(posix, THREAD_SLEEP_MAX_NS, -1);
		}
	}
	/* A task that was posted just before end_thread() may have memory to free. */
	mailbox_run(&posix->env.mailbox);
	return NULL;
}

static int
start_thread(struct env *env, const char *name, struct env **started)
{
	struct posix_env *posix = aligned_alloc(_Alignof(struct posix_env), sizeof(*posix));
	int rc = posix != NULL ? posix_env_open(posix, env->ops) : -ENOMEM;
	pthread_t thread;

	if (rc != 0) {
		free(posix);
		return rc;
	}
	posix->begin_thread = posix_of(env)->begin_thread;
	rc = pthread_create(&thread, NULL, run_thread, posix);
	if (rc != 0) {
		posix_env_close(posix);
		free(posix);
		return -rc;
	}
	posix->started = thread;
	pthread_setname_np(thread, name);
	*started = &posix->env;
	return 0;
}

/* The thread has nothing left to do, so the wait for it is as short as a wake-up. */
static void
end_thread(struct env *started)
{
	struct posix_env *posix = posix_of(started);

	posix->is_ending = true;
	wake(started);
	pthread_join(posix->started, NULL);
	posix_env_close(posix);
	free(posix);
}

const struct env_ops posix_env_ops = {
	.clock_ns = read_clock,
	.random = draw_random,
	.log = write_log,
	.wake = wake,
	.is_current = is_current,
	.alloc_buffer = alloc_buffer,
	.free_buffer = free_buffer,
	.start_thread = start_thread,
	.end_thread = end_thread,
	.connect = begin_connecting,
	.send = send_bytes,
	.receive = receive_bytes,
	.keep_alive = keep_alive,
	.inspect = inspect,
	.watch = watch,
	.close = close_socket,
	.poll_sockets = poll_sockets,
};
