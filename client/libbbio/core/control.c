/* The control socket: one exchange at a time, by raw system calls, so that it can be used anywhere. */
#include <linux/futex.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/socket.h>

#include "core/client.h"
#include "core/sys.h"

#define WAIT_SLICE_NS (100 * BB_NS_PER_MS)
#define PING_TAG 0

const size_t control_buffer_bytes = BB_REQUEST_MAX + BB_REPLY_MAX;

struct bb_request *
control_request_buffer(struct bbio *client)
{
	return (struct bb_request *)(client + 1);
}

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
control_lock(struct bbio *client)
{
	const uint64_t all = UINT64_MAX;
	uint64_t before = 0;
	uint32_t want = 1; /* 2 means that there may be waiters */

	for (;;) {
		uint32_t free_state = 0;

		SYS(rt_sigprocmask, SIG_SETMASK, &all, &before, sizeof(all));
		if (atomic_compare_exchange_strong(&client->lock, &free_state, want) ||
		    atomic_exchange(&client->lock, 2) == 0) {
			break;
		}
		SYS(rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof(all));
		SYS(futex, &client->lock, FUTEX_WAIT_PRIVATE, 2, NULL);
		want = 2;
	}
	client->unlocked_signal_mask = before;
}

void
control_unlock(struct bbio *client)
{
	uint64_t before = client->unlocked_signal_mask;

	if (atomic_exchange(&client->lock, 0) == 2) {
		SYS(futex, &client->lock, FUTEX_WAKE_PRIVATE, INT32_MAX);
	}
	SYS(rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof(before));
}

/*
 * Waits for the socket. Silence is counted in slices, not by the clock, so that the time for which the
 * process was stopped is not held against the target. With `ping`, a request that merely waits its turn never
 * times out.
 */
static int
await(struct bbio *client, int fd, short events, uint64_t patience_ns, bool ping)
{
	struct pollfd poll_fd = {.fd = fd, .events = events};
	uint64_t mask = UINT64_MAX;

	for (uint64_t silent_ns = 0; silent_ns < patience_ns;) {
		uint64_t slice_ns = bb_min(WAIT_SLICE_NS, patience_ns / 4 + 1);
		long rc = sys_poll(&poll_fd, 1, slice_ns, &mask);

		if (rc > 0) {
			return poll_fd.revents & POLLNVAL ? -EBADF : 0;
		}
		silent_ns += slice_ns;
		mask = waiting_mask(client->unlocked_signal_mask);
		if (ping && silent_ns >= bb_min(patience_ns / 4, BB_NS_PER_SEC)) {
			const struct bb_request request = {
				.length = sizeof(request), .op = BB_OP_PING, .tag = PING_TAG};

			SYS(sendto, fd, &request, sizeof(request), MSG_NOSIGNAL, NULL, 0);
			ping = false;
		}
	}
	return -ETIMEDOUT;
}

int
control_connect(struct bbio *client, const union bb_address *address, uint64_t patience_ns)
{
	long fd = SYS(socket, address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	socklen_t length = sizeof(int);
	const int on = 1;
	int failure = 0;

	if (fd < 0) {
		return (int)fd;
	}
	SYS(setsockopt, fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));

	long rc = SYS(connect, fd, address, bb_address_length(address));

	if (rc == -EINPROGRESS && (rc = await(client, (int)fd, POLLOUT, patience_ns, false)) == 0) {
		rc = SYS(getsockopt, fd, SOL_SOCKET, SO_ERROR, &failure, &length) ?: -failure;
	}
	if (rc != 0) {
		SYS(close, fd);
	}
	return (int)(rc ?: fd);
}

static int
send_all(struct bbio *client, int fd, const char *bytes, size_t size, uint64_t patience_ns)
{
	while (size > 0) {
		long sent = SYS(sendto, fd, bytes, size, MSG_NOSIGNAL, NULL, 0);

		if (sent == -EAGAIN) {
			sent = await(client, fd, POLLOUT, patience_ns, false);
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
receive_reply(struct bbio *client, int fd, struct bb_reply *reply, uint64_t patience_ns, bool ping)
{
	size_t have = 0;
	int span;

	while ((span = bb_record_frame(reply, have, sizeof(*reply), BB_REPLY_MAX)) == 0) {
		size_t want = have < sizeof(*reply) ? sizeof(*reply) : bb_record_span(reply->length);
		long got = have == 0 ? await(client, fd, POLLIN, patience_ns, ping) : 0;

		got = got ?: SYS(recvfrom, fd, (char *)reply + have, want - have, 0, NULL, NULL) ?: -ECONNRESET;
		if (got == -EAGAIN) {
			got = await(client, fd, POLLIN, patience_ns, false);
		}
		if (got < 0) {
			return (int)got;
		}
		have += (size_t)got;
	}
	return span < 0 ? span : 0;
}

int
control_exchange(struct bbio *client, int fd, uint64_t patience_ns, const struct bb_reply **result)
{
	struct bb_request *request = control_request_buffer(client);
	struct bb_reply *reply = (struct bb_reply *)((char *)request + BB_REQUEST_MAX);

	request->tag = ++client->next_tag ?: ++client->next_tag;

	int rc = send_all(client, fd, (const char *)request, bb_record_span(request->length), patience_ns);

	while (rc == 0) {
		rc = receive_reply(client, fd, reply, patience_ns, request->op != BB_OP_HELLO);
		if (rc == 0 && reply->tag != PING_TAG) {
			*result = reply;
			return reply->tag == request->tag ? 0 : -EPROTO;
		}
	}
	return rc;
}
