/*
 * A target that has restarted, or has lost touch with a process, keeps its locks and files for as long as the
 * process lives. The process may be computing, and this library has no thread to say so. So it holds a socket
 * that listens and serves nothing: the kernel completes a target's connection to it, and resets that when the
 * process ends.
 */
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "core/session/session.h"
#include "core/sys.h"

#define BACKLOG 4096

/*
 * The listener advertises a segment size that follows from the process's key, by which a target tells it from
 * another program that has since been given the port. The sizes are below IPv6's least, 1220, so that no path
 * lowers one, and above 536, to which a hardened kernel raises smaller ones (tcp_min_snd_mss).
 */
#define SEGMENT_BYTES_MIN 560
#define SEGMENT_SIZES 640

static uint16_t
segment_bytes_of(uint64_t key)
{
	return SEGMENT_BYTES_MIN + (key >> 1) % SEGMENT_SIZES;
}

int
listener_open(uint64_t key, const union bb_address *target_address)
{
	union bb_address address = {.any.sa_family = target_address->any.sa_family};
	const int segment_bytes = segment_bytes_of(key);
	long fd = SYS(socket, address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (bb_address_is_loopback(target_address)) {
		address = bb_address_loopback(address.any.sa_family);
	}
	if (fd >= 0 &&
	    (SYS(setsockopt, fd, IPPROTO_TCP, TCP_MAXSEG, &segment_bytes, sizeof(int)) != 0 ||
	     SYS(bind, fd, &address, bb_address_length(&address)) != 0 || SYS(listen, fd, BACKLOG) != 0)) {
		SYS(close, fd);
		fd = -1;
	}
	return fd >= 0 ? (int)fd : -1;
}

union bb_address
listener_bound_address(int fd)
{
	union bb_address address = {0};
	socklen_t length = sizeof(address);

	SYS(getsockname, fd, &address, &length);
	return address;
}

bool
listener_suits(const union bb_address *bound, const union bb_address *target_address)
{
	return bound->any.sa_family == target_address->any.sa_family &&
	       (!bb_address_is_loopback(bound) || bb_address_is_loopback(target_address));
}

union bb_address
listener_ensure(struct bbio *client, const union bb_address *target_address)
{
	struct listener *listener = &client->listener;

	lock_take(&listener->lock);
	/* It was made for an earlier address in BBIO_SERVERS, such as loopback, where nobody answered. */
	if (!listener->is_in_use && !listener_suits(&listener->address, target_address)) {
		hooks_close_descriptor(listener->fd);
		listener->fd = -1;
		listener->address = (union bb_address){0};
	}
	if (listener->fd < 0 && (listener->fd = listener_open(client->key, target_address)) >= 0) {
		listener->fd = hooks_place_descriptor(listener->fd);
		listener->address = listener_bound_address(listener->fd);
	}
	union bb_address address = listener->address;

	lock_drop(&listener->lock);
	return address;
}

void
listener_describe(const struct greeting *greeting, int control_fd, struct bb_listener *listener)
{
	const union bb_address source = listener_bound_address(control_fd), *bound = &greeting->listener;

	if (listener_suits(bound, &source)) {
		bb_address_get_host(&source, listener->host);
		listener->port =
			ntohs(bound->any.sa_family == AF_INET ? bound->v4.sin_port : bound->v6.sin6_port);
		listener->mss_bytes = segment_bytes_of(greeting->key);
	}
}

/*
 * Each probe leaves a connection in the backlog, and a full backlog would make the process look cut off. A
 * target that is still probing sees its connection reset, and makes another.
 */
void
listener_drain(struct bbio *client)
{
	long fd;

	lock_take(&client->listener.lock);
	for (int i = 0;
	     i < BACKLOG && (fd = SYS(accept4, client->listener.fd, NULL, NULL, SOCK_CLOEXEC)) >= 0; i++) {
		control_abort((int)fd);
	}
	lock_drop(&client->listener.lock);
}
