/*
 * TCP sockets that never block, as a node's kernel has them: they connect, acknowledge and time out also
 * while their process is paused. Failures are negative errno values.
 */
#pragma once

#include <sys/types.h>

#include "sim/cluster/machine/network.h"

struct stream {
	struct descriptor descriptor;
	struct node *node;
	union bb_address address;
	enum {
		STREAM_NEW,
		STREAM_LISTENING,
		STREAM_CONNECTING,
		STREAM_CONNECTED,
		STREAM_FAILED,
	} state;

	/* Its options. */
	bool resets_on_close;		/* SO_LINGER */
	uint32_t segment_bytes;		/* TCP_MAXSEG */
	uint64_t unacknowledged_max_ns; /* TCP_USER_TIMEOUT, or 0 */
	bool keeps_alive;

	/* A listener's. */
	struct service service;
	STAILQ_HEAD(, stream) backlog;
	STAILQ_ENTRY(stream) link;

	/* A connection's. */
	struct endpoint *endpoint;
	uint32_t peer_segment_bytes;
	struct packet_list inbox;
	size_t taken_bytes; /* of the inbox's first packet */
	bool peer_has_closed;
	int error;
	uint64_t heard_ns;	    /* when the other node last acknowledged anything */
	uint64_t unacknowledged_ns; /* when the oldest was sent that it has not, or 0 */
	struct event timeout;
};

/* Returns its descriptor. */
int stream_open(struct process *process);

/* NULL if the descriptor is not an open socket. */
struct stream *stream_get(struct process *process, int fd);

/* A port of 0 is any free one. */
void stream_bind(struct stream *stream, uint16_t port);
void stream_listen(struct stream *stream);

/* Returns a descriptor, or -EAGAIN. */
int stream_accept(struct process *process, struct stream *listener);

void stream_connect(struct stream *stream, const union bb_address *address);
ssize_t stream_send(struct stream *stream, const void *bytes, size_t size);
ssize_t stream_receive(struct stream *stream, void *bytes, size_t size);

/* As socket_keep_alive(). */
void stream_keep_alive(struct stream *stream);

/* As SO_ERROR: a positive errno, or 0. */
int stream_take_error(struct stream *stream);
