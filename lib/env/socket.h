/* Stream sockets that never block, on an env's thread. Failures are negative errno values. */
#pragma once

#include <poll.h>

#include "env/env.h"

/*
 * Begins to connect, and sets `fd`. The socket becomes writable once that has succeeded or failed. With
 * `report_icmp`, an ICMP error fails it at once, and socket_inspect() tells that from a refusal.
 */
static inline int
socket_connect(struct env *env, struct env_socket *socket, const struct sockaddr *address, socklen_t length,
	       bool report_icmp)
{
	socket->fd = env->ops->connect(env, address, length, report_icmp);
	socket->events = 0;
	return socket->fd < 0 ? socket->fd : 0;
}

/* Has `ready` called for as long as any of `events`, which is not 0, or a failure is pending. */
static inline int
socket_watch(struct env *env, struct env_socket *socket, uint32_t events)
{
	int rc = events != socket->events ? env->ops->watch(env, socket, events) : 0;

	socket->events = rc == 0 ? events : socket->events;
	return rc;
}

/* These two return the bytes moved, or -EAGAIN. Receiving gives 0 once the other end has closed in order. */
static inline ssize_t
socket_send(struct env *env, const struct env_socket *socket, const void *bytes, size_t size)
{
	return env->ops->send(env, socket->fd, bytes, size);
}

static inline ssize_t
socket_receive(struct env *env, const struct env_socket *socket, void *bytes, size_t size)
{
	return env->ops->receive(env, socket->fd, bytes, size);
}

/* Has the socket fail once its other end's node has been silent for 15 s. */
static inline void
socket_keep_alive(struct env *env, const struct env_socket *socket)
{
	env->ops->keep_alive(env, socket->fd);
}

static inline struct socket_status
socket_inspect(struct env *env, const struct env_socket *socket)
{
	return env->ops->inspect(env, socket->fd);
}

/* With `reset`, the other end sees ECONNRESET and not an orderly close. Harmless if `fd` is negative. */
static inline void
socket_close(struct env *env, struct env_socket *socket, bool reset)
{
	if (socket->fd >= 0) {
		env->ops->close(env, socket, reset);
	}
	socket->fd = -1;
	socket->events = 0;
}
