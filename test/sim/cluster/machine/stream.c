#include "sim/cluster/machine/stream.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/loop.h"
#include "sim/cluster/machine/trace.h"

#define SEGMENT_BYTES 1460
#define KEEP_ALIVE_IDLE_NS SECONDS(10)
#define KEEP_ALIVE_SILENCE_NS SECONDS(15)
#define RETRY_NS SECONDS(1)
#define SPLIT_ONE_IN 16

/* ---- The kernel's side ---- */

/* The connection is over, and the other end is not told. */
static void
fail(struct stream *stream, int error)
{
	endpoint_vanish(stream->endpoint);
	event_cancel(&stream->timeout);
	stream->state = STREAM_FAILED;
	stream->error = error;
	loop_wake(stream->descriptor.waiter);
}

static void
note_heard(struct stream *stream)
{
	stream->heard_ns = g_now_ns;
	stream->unacknowledged_ns = 0;
}

static bool
has_timed_out(const struct stream *stream)
{
	if (stream->keeps_alive && g_now_ns - stream->heard_ns >= KEEP_ALIVE_SILENCE_NS) {
		return true;
	}
	return stream->unacknowledged_ns != 0 && stream->unacknowledged_max_ns != 0 &&
	       g_now_ns - stream->unacknowledged_ns >= stream->unacknowledged_max_ns;
}

/* Acknowledgements and keep-alives are not packets: the socket looks whether they would get through. */
static void
mind_silence(struct event *event)
{
	struct stream *stream = BB_CONTAINER_OF(event, struct stream, timeout);
	const struct endpoint *peer = stream->endpoint->peer;

	if (!endpoint_is_heard(stream->endpoint)) {
		if (has_timed_out(stream)) {
			fail(stream, ETIMEDOUT);
		} else {
			event_set(event, g_now_ns + RETRY_NS, mind_silence);
		}
	} else if (peer != NULL && peer->arrived == NULL && TAILQ_EMPTY(&peer->outbox) &&
		   !stream->peer_has_closed) {
		fail(stream, ECONNRESET);
	} else {
		note_heard(stream);
		if (stream->keeps_alive) {
			event_set(event, g_now_ns + KEEP_ALIVE_IDLE_NS, mind_silence);
		}
	}
}

static void
on_arrival(struct endpoint *endpoint, struct packet *packet)
{
	struct stream *stream = endpoint->owner;

	stream->heard_ns = g_now_ns;
	loop_wake(stream->descriptor.waiter);
	if (packet->kind == PACKET_DATA) {
		TAILQ_INSERT_TAIL(&stream->inbox, packet, link);
		return;
	}
	if (packet->kind == PACKET_ACCEPT) {
		stream->state = STREAM_CONNECTED;
		stream->peer_segment_bytes = packet->words[0];
	} else if (packet->kind == PACKET_CLOSE) {
		stream->peer_has_closed = true;
	} else {
		fail(stream, stream->state == STREAM_CONNECTING ? ECONNREFUSED : ECONNRESET);
	}
	free(packet);
}

static void
attach(struct stream *stream, struct endpoint *endpoint)
{
	stream->endpoint = endpoint;
	endpoint->arrived = on_arrival;
	endpoint->owner = stream;
	note_heard(stream);
}

static uint32_t
poll_stream(struct descriptor *descriptor)
{
	struct stream *stream = BB_CONTAINER_OF(descriptor, struct stream, descriptor);

	switch (stream->state) {
	case STREAM_LISTENING:
		return STAILQ_EMPTY(&stream->backlog) ? 0 : POLLIN;
	case STREAM_CONNECTED:
		return POLLOUT | (TAILQ_EMPTY(&stream->inbox) ? 0 : POLLIN) |
		       (stream->peer_has_closed ? POLLIN | POLLRDHUP : 0);
	case STREAM_FAILED:
		return POLLIN | POLLOUT | POLLRDHUP | POLLHUP | (stream->error != 0 ? POLLERR : 0);
	default:
		return 0;
	}
}

static void
close_stream(struct descriptor *descriptor)
{
	struct stream *stream = BB_CONTAINER_OF(descriptor, struct stream, descriptor);

	if (stream->state == STREAM_LISTENING) {
		service_stop(&stream->service);
	} else if (stream->state == STREAM_CONNECTING || stream->state == STREAM_CONNECTED) {
		bool resets = stream->resets_on_close || !TAILQ_EMPTY(&stream->inbox);

		endpoint_close(stream->endpoint, resets ? PACKET_RESET : PACKET_CLOSE);
	}
	for (struct stream *waiting; (waiting = STAILQ_FIRST(&stream->backlog)) != NULL;) {
		STAILQ_REMOVE_HEAD(&stream->backlog, link);
		waiting->resets_on_close = true;
		close_stream(&waiting->descriptor);
	}
	event_cancel(&stream->timeout);
	packets_free(&stream->inbox);
	free(stream);
}

static struct stream *
create(struct node *node)
{
	struct stream *stream = sim_alloc(sizeof(*stream));

	stream->descriptor = (struct descriptor){.poll = poll_stream, .close = close_stream};
	stream->node = node;
	stream->segment_bytes = SEGMENT_BYTES;
	STAILQ_INIT(&stream->backlog);
	TAILQ_INIT(&stream->inbox);
	return stream;
}

static void
on_called(struct service *service, struct endpoint *endpoint, struct packet *open)
{
	struct stream *listener = BB_CONTAINER_OF(service, struct stream, service);
	struct stream *stream = create(listener->node);

	stream->address = listener->address;
	stream->state = STREAM_CONNECTED;
	stream->peer_segment_bytes = open->words[0];
	attach(stream, endpoint);
	STAILQ_INSERT_TAIL(&listener->backlog, stream, link);
	loop_wake(listener->descriptor.waiter);

	open->kind = PACKET_ACCEPT;
	open->words[0] = listener->segment_bytes;
	endpoint_send(endpoint, open);
}

/* ---- The process's side ---- */

int
stream_open(struct process *process)
{
	return process_add_fd(process, &create(process->node)->descriptor);
}

struct stream *
stream_get(struct process *process, int fd)
{
	struct descriptor *descriptor = process_get_fd(process, fd);

	if (descriptor == NULL || descriptor->poll != poll_stream) {
		return NULL;
	}
	return BB_CONTAINER_OF(descriptor, struct stream, descriptor);
}

void
stream_bind(struct stream *stream, uint16_t port)
{
	stream->address = node_address(stream->node, port != 0 ? port : stream->node->next_port++);
}

void
stream_listen(struct stream *stream)
{
	stream->state = STREAM_LISTENING;
	stream->service = (struct service){
		.node = stream->node, .port = ntohs(stream->address.v4.sin_port), .called = on_called};
	service_start(&stream->service);
}

int
stream_accept(struct process *process, struct stream *listener)
{
	struct stream *stream = STAILQ_FIRST(&listener->backlog);

	if (stream == NULL) {
		return -EAGAIN;
	}
	STAILQ_REMOVE_HEAD(&listener->backlog, link);
	return process_add_fd(process, &stream->descriptor);
}

void
stream_connect(struct stream *stream, const union bb_address *address)
{
	struct packet *open = packet_create(PACKET_OPEN, NULL, 0);

	open->words[0] = stream->segment_bytes;
	stream_bind(stream, 0);
	stream->state = STREAM_CONNECTING;
	attach(stream, endpoint_open(stream->node, address, open));
}

ssize_t
stream_send(struct stream *stream, const void *bytes, size_t size)
{
	if (stream->state != STREAM_CONNECTED) {
		return stream->state == STREAM_CONNECTING ? -EAGAIN : -(stream_take_error(stream) ?: EPIPE);
	}
	g_wiretap(stream->endpoint, bytes, size);

	/* A record may arrive in two parts, or only its first. */
	size_t first = size > 1 && chance_one_in(SPLIT_ONE_IN) ? chance_between(1, size - 1) : size;

	endpoint_send(stream->endpoint, packet_create(PACKET_DATA, bytes, first));
	if (first < size) {
		endpoint_send(stream->endpoint,
			      packet_create(PACKET_DATA, (const char *)bytes + first, size - first));
	}
	if (endpoint_is_heard(stream->endpoint)) {
		note_heard(stream);
	} else if (stream->unacknowledged_ns == 0) {
		stream->unacknowledged_ns = g_now_ns;
		event_hasten(&stream->timeout, g_now_ns + RETRY_NS, mind_silence);
	}
	return (ssize_t)size;
}

ssize_t
stream_receive(struct stream *stream, void *bytes, size_t size)
{
	size_t have = 0;

	for (struct packet *packet = TAILQ_FIRST(&stream->inbox), *next; have < size && packet != NULL;
	     packet = next) {
		size_t part = bb_min(size - have, packet->size - stream->taken_bytes);

		next = TAILQ_NEXT(packet, link);
		memcpy((char *)bytes + have, packet->bytes + stream->taken_bytes, part);
		have += part;
		stream->taken_bytes += part;
		if (stream->taken_bytes == packet->size) {
			TAILQ_REMOVE(&stream->inbox, packet, link);
			free(packet);
			stream->taken_bytes = 0;
		}
	}
	if (have > 0 || stream->peer_has_closed) {
		return (ssize_t)have;
	}
	return stream->state == STREAM_FAILED ? -stream_take_error(stream) : -EAGAIN;
}

void
stream_keep_alive(struct stream *stream)
{
	stream->keeps_alive = true;
	stream->unacknowledged_max_ns = KEEP_ALIVE_SILENCE_NS;
	if (stream->state != STREAM_FAILED) {
		event_hasten(&stream->timeout, g_now_ns + KEEP_ALIVE_IDLE_NS, mind_silence);
	}
}

int
stream_take_error(struct stream *stream)
{
	int error = stream->error;

	stream->error = 0;
	return error;
}
