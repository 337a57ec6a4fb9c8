/*
 * Frames over the fabric, cut into messages. A hub accepts on one domain, and a follower connects from *
 * another.
 */
#include "cluster/membership/membership.h"
#include "gate/gate.h"

#define MESSAGE_BYTES (8 * BB_KIB)
#define FRAME_BYTES_MAX (16 * BB_MIB)

/* The fabric's events and timers wake nobody. */
#define CONNECTING_POLL_NS BB_NS_PER_MS
#define CONNECTING_TIMEOUT_NS (2 * BB_NS_PER_SEC)

struct side {
	struct fabric_domain *domain;
	unsigned beams;
};

struct beam {
	struct beam **slot; /* NULL once its owner has let go */
	beam_fn received;
	void *owner;
	struct side *side;
	struct fabric_conn *conn;
	bool connected;
	struct stream in;
	struct stream out;
};

static struct side accepting, connecting;
static uint64_t hurry_until_ns;
static unsigned unconnected;

static void
send_rest(void *context)
{
	struct beam *beam = context;

	for (void *message; beam->out.end > 0 && (message = fabric_send_buffer(beam->conn)) != NULL;) {
		size_t size = bb_min(beam->out.end - beam->out.start, MESSAGE_BYTES);

		memcpy(message, beam->out.bytes + beam->out.start, size);
		fabric_send(beam->conn, size);
		stream_consume(&beam->out, size);
	}
}

static void
on_connected(void *context)
{
	struct beam *beam = context;

	unconnected -= !beam->connected;
	beam->connected = true;
}

static void
on_received(void *context, const void *message, size_t size)
{
	struct beam *beam = context;
	struct frame frame;
	int rc = stream_append(&beam->in, message, size) ? 1 : -ENOMEM;

	while (rc > 0 && beam->slot != NULL &&
	       (rc = stream_peek_frame(&beam->in, FRAME_BYTES_MAX, &frame)) > 0) {
		beam->received(beam->owner, &frame);
		stream_consume(&beam->in, frame.span);
	}
	if (rc < 0) {
		beam_close(beam);
	}
}

static void
on_closed(void *context, int status)
{
	struct beam *beam = context;

	(void)status;
	if (beam->slot != NULL) {
		*beam->slot = NULL;
	}
	unconnected -= !beam->connected;
	beam->side->beams--;
	free(beam->in.bytes);
	free(beam->out.bytes);
	free(beam);
}

static struct fabric_conn_options
make(struct beam **slot, struct side *side, beam_fn received, void *owner)
{
	*slot = must_alloc(sizeof(**slot));
	**slot = (struct beam){slot, received, owner, .side = side};
	side->beams++;
	unconnected++;
	hurry_until_ns = envoy_now_ns() + CONNECTING_TIMEOUT_NS;
	return (struct fabric_conn_options){
		.send_bytes = MESSAGE_BYTES,
		.receive_bytes = MESSAGE_BYTES,
		.owner = *slot,
		.connected = on_connected,
		.received = on_received,
		.sendable = send_rest,
		.closed = on_closed,
	};
}

/* A domain is opened for one peer, so the last beam must have gone first. */
void
beam_connect(struct beam **slot, const struct fabric_address *address, const struct bb_connect *greeting,
	     beam_fn received, void *owner)
{
	if (connecting.domain != NULL ||
	    fabric_domain_open(address, g_options.fabric != NULL ? g_options.fabric : "", &connecting.domain,
			       NULL) != 0) {
		return;
	}
	struct fabric_conn_options options = make(slot, &connecting, received, owner);

	if (fabric_connect(connecting.domain, &options, greeting, sizeof(*greeting), &(*slot)->conn) != 0) {
		on_closed(*slot, -EIO);
	}
}

void
beam_accept(struct beam **slot, struct fabric_knock *knock, beam_fn received, void *owner)
{
	if (accepting.domain == NULL &&
	    fabric_domain_open_beside(gate_listener(), &accepting.domain, NULL) != 0) {
		fabric_reject(knock);
		return;
	}
	struct fabric_conn_options options = make(slot, &accepting, received, owner);

	if (fabric_accept(accepting.domain, &options, knock, &(*slot)->conn) != 0) {
		on_closed(*slot, -EIO);
	}
}

void
beam_close(struct beam *beam)
{
	if (beam != NULL && beam->slot != NULL) {
		*beam->slot = NULL;
		beam->slot = NULL;
		fabric_disconnect(beam->conn, -ECANCELED);
	}
}

bool
beam_send(struct beam *beam, enum frame_type type, const void *payload, size_t size)
{
	if (beam == NULL || !beam->connected || beam->out.end > 0 ||
	    !stream_append_frame(&beam->out, type, payload, size)) {
		return false;
	}
	send_rest(beam);
	return true;
}

/* Returns what to wait on: a descriptor, -1 for nothing, or -EAGAIN. */
static int
poll_side(struct side *side)
{
	if (side->domain == NULL) {
		return -1;
	}
	int count = fabric_poll(side->domain);

	if (side->beams == 0) {
		fabric_domain_close(side->domain);
		side->domain = NULL;
		return -1;
	}
	return count > 0 ? -EAGAIN : fabric_prepare_wait(side->domain);
}

uint64_t
beams_poll(struct pollfd fds[BEAM_WAIT_FDS])
{
	fds[0] = (struct pollfd){.fd = poll_side(&accepting), .events = POLLIN};
	fds[1] = (struct pollfd){.fd = poll_side(&connecting), .events = POLLIN};
	if (fds[0].fd == -EAGAIN || fds[1].fd == -EAGAIN) {
		return 0;
	}
	return unconnected > 0 && envoy_now_ns() < hurry_until_ns ? CONNECTING_POLL_NS : UINT64_MAX;
}
