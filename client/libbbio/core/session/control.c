/* The control socket: one exchange at a time, by raw system calls, so that it can be used anywhere. */
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/socket.h>

#include "core/session/session.h"
#include "core/sys.h"

#define WAIT_SLICE_NS (100 * BB_NS_PER_MS)
#define PING_TAG 0

/*
 * TCP backs off to a minute between retries, and would outlast the outage by that much. So a socket fails
 * when the target's kernel has acknowledged nothing for this long, and the next attempt starts afresh. A
 * target that is only stopped or slow keeps its sockets.
 */
#define UNACKNOWLEDGED_MAX_MS 5000

/* The signals that were not blocked, and that end or stop the process, are let through while it waits. */
static uint64_t
waiting_mask(uint64_t unlocked_mask)
{
	static const int signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGALRM, SIGTERM, SIGTSTP};
	uint64_t mask = UINT64_MAX;

	for (size_t i = 0; i < BB_COUNT_OF(signals); i++) {
		uint64_t action[4] = {1};

		SYS(rt_sigaction, signals[i], NULL, action, sizeof(mask));
		if (action[0] == (uintptr_t)SIG_DFL) {
			mask &= ~(UINT64_C(1) << (signals[i] - 1));
		}
	}
	return mask | unlocked_mask;
}

void
control_send_ping(int fd)
{
	const struct bb_request request = {.length = sizeof(request), .op = BB_OP_PING, .tag = PING_TAG};

	SYS(sendto, fd, &request, sizeof(request), MSG_NOSIGNAL, NULL, 0);
}

bool
control_is_closed(int fd)
{
	return sys_poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 0, NULL) > 0;
}

void
control_abort_on_close(int fd)
{
	SYS(setsockopt, fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}

void
control_abort(int fd)
{
	control_abort_on_close(fd);
	SYS(close, fd);
}

/*
 * Waits for the socket. Silence is counted in slices, not by the clock, so that the time for which the
 * process was stopped is not held against the target. With `ping`, a request that merely waits its turn never
 * times out, and a node that dies after it has taken the request is found out.
 */
static int
await(struct target *target, int fd, short events, uint64_t patience_ns, bool ping)
{
	struct pollfd poll_fd = {.fd = fd, .events = events};
	uint64_t mask = UINT64_MAX;
	uint64_t pinged_ns = 0;

	for (uint64_t silent_ns = 0; silent_ns < patience_ns;) {
		uint64_t slice_ns = bb_min(WAIT_SLICE_NS, patience_ns / 4 + 1);
		long rc = sys_poll(&poll_fd, 1, slice_ns, &mask);

		if (rc > 0) {
			target->silent = false;
			return poll_fd.revents & POLLNVAL ? -EBADF : 0;
		}
		silent_ns += slice_ns;
		target->silent = silent_ns >= 2 * PROBE_PATIENCE_NS;
		mask = waiting_mask(target->lock.unlocked_signal_mask);
		if (ping && silent_ns - pinged_ns >= bb_min(patience_ns / 4, BB_NS_PER_SEC)) {
			control_send_ping(fd);
			pinged_ns = silent_ns;
		}
	}
	target->silent = false;
	return -ETIMEDOUT;
}

int
control_connect(struct target *target, const union bb_address *address, uint64_t patience_ns)
{
	long fd = SYS(socket, address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	socklen_t length = sizeof(int);
	const int on = 1, room = 3 * BB_REPLY_MAX, unacknowledged_ms = UNACKNOWLEDGED_MAX_MS;
	int failure = 0;

	if (fd < 0) {
		return (int)fd;
	}
	SYS(setsockopt, fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	SYS(setsockopt, fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &unacknowledged_ms, sizeof(unacknowledged_ms));
	/* A stopped process must have room for a whole reply, or the target would take its node for dead. */
	SYS(setsockopt, fd, SOL_SOCKET, SO_RCVBUF, &room, sizeof(room));

	long rc = SYS(connect, fd, address, bb_address_length(address));

	if (rc == -EINPROGRESS && (rc = await(target, (int)fd, POLLOUT, patience_ns, false)) == 0) {
		rc = SYS(getsockopt, fd, SOL_SOCKET, SO_ERROR, &failure, &length) ?: -failure;
	}
	if (rc != 0) {
		SYS(close, fd);
	}
	return (int)(rc ?: fd);
}

/* A Unix socket connects at once, or gives -EAGAIN if the target's backlog is full. */
int
control_connect_local(uint64_t number)
{
	struct sockaddr_un address;
	socklen_t length = bb_local_address(number, &address);
	long fd = SYS(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	long rc = fd < 0 ? fd : SYS(connect, fd, &address, length);

	if (rc != 0 && fd >= 0) {
		SYS(close, fd);
	}
	return (int)(rc ?: fd);
}

static int
send_all(struct target *target, int fd, const char *bytes, size_t size, uint64_t patience_ns)
{
	while (size > 0) {
		long sent = SYS(sendto, fd, bytes, size, MSG_NOSIGNAL, NULL, 0);

		if (sent == -EAGAIN) {
			sent = await(target, fd, POLLOUT, patience_ns, false);
		}
		if (sent < 0) {
			return (int)sent;
		}
		bytes += sent;
		size -= (size_t)sent;
	}
	return 0;
}

/* Reads no further than the record, since nothing is kept between exchanges. */
static int
receive_reply(struct target *target, int fd, struct bb_reply *reply, uint64_t patience_ns, bool ping)
{
	size_t have = 0;
	int span;

	while ((span = bb_record_frame(reply, have, sizeof(*reply), BB_REPLY_MAX)) == 0) {
		size_t want = have < sizeof(*reply) ? sizeof(*reply) : bb_record_span(reply->length);
		long got = have == 0 ? await(target, fd, POLLIN, patience_ns, ping) : 0;

		got = got ?: SYS(recvfrom, fd, (char *)reply + have, want - have, 0, NULL, NULL);
		got = got ?: -ECONNRESET;
		if (got == -EAGAIN) {
			got = await(target, fd, POLLIN, patience_ns, ping);
		}
		if (got < 0) {
			return (int)got;
		}
		have += (size_t)got;
	}
	return span < 0 ? span : 0;
}

int
control_exchange(struct target *target, int fd, uint64_t patience_ns, const struct bb_reply **result)
{
	struct bb_request *request = control_request_buffer(target);
	struct bb_reply *reply = &target->reply.header;

	request->tag = ++target->next_tag ?: ++target->next_tag;

	int rc = send_all(target, fd, (const char *)request, bb_record_span(request->length), patience_ns);

	while (rc == 0) {
		rc = receive_reply(target, fd, reply, patience_ns, request->op != BB_OP_HELLO);
		if (rc == 0 && reply->tag != PING_TAG) {
			*result = reply;
			return reply->tag == request->tag ? 0 : -EPROTO;
		}
	}
	return rc;
}

int
control_ping(struct target *target, uint64_t patience_ns)
{
	int fd = target->session.fd;

	control_send_ping(fd);
	if (await(target, fd, POLLIN, patience_ns, false) == -ETIMEDOUT) {
		return 0;
	}
	return receive_reply(target, fd, &target->reply.header, target->client->options.timeout_ns, false)
		       ?: 1;
}
