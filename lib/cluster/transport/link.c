/*
 * The caller greets the callee's control port with a nonce, and the callee answers with another. The caller
 * proves the key over both nonces and the callee's shard, and only then does the callee. So a stranger who
 * dials a member gets nothing that was made with the key.
 */
#include "cluster/transport/link.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "proto/cluster.h"
#include "proto/proto.h"

#define STRANGER_BYTES_MAX 256
#define FRAME_BYTES_MAX (128 * BB_MIB)
#define STRANGER_TIMEOUT_NS (10 * BB_NS_PER_SEC)
#define READ_BYTES (16 * BB_KIB)

struct proofs {
	uint8_t of_caller[16];
	uint8_t of_callee[16];
};

/* ---- Closing ---- */

static void
end_handshake(struct link *link, int state)
{
	if (link->state == LINK_AWAITS_PROOF && !link->dialled) {
		TAILQ_REMOVE(&link->links->strangers, link, stranger_entry);
		link->links->stranger_count--;
	}
	link->state = state;
}

static void
reap(struct timer *timer)
{
	struct links *links = BB_CONTAINER_OF(timer, struct links, reaper);

	for (struct link *link; (link = LIST_FIRST(&links->closed)) != NULL;) {
		LIST_REMOVE(link, entry); // NOLINT(clang-analyzer-unix.Malloc): it misreads the list
		link->calls->closed(link, link->refusal);
		free(link->in.bytes);
		free(link->out.bytes);
		free(link);
	}
}

/* The owner may be walking its links, or handling a frame of this one. So a timer tells it later. */
static void
close_link(struct link *link)
{
	struct links *links = link->links;

	if (link->state == LINK_CLOSED) {
		return;
	}
	end_handshake(link, LINK_CLOSED);
	socket_close(links->env, &link->socket, false);
	LIST_REMOVE(link, entry);
	LIST_INSERT_HEAD(&links->closed, link, entry);
	if (!timer_is_running(&links->reaper)) {
		timer_set(links->env, &links->reaper, links->env->now_ns, reap);
	}
}

static void
refuse(struct link *link, const char *why)
{
	link->refusal = why;
	close_link(link);
}

void
links_close_overdue(struct links *links)
{
	for (struct link *link = LIST_FIRST(&links->open), *next; link != NULL; link = next) {
		next = LIST_NEXT(link, entry);
		if (link->deadline_ns < links->env->now_ns) {
			close_link(link);
		}
	}
}

void
links_close_all(struct links *links)
{
	while (!LIST_EMPTY(&links->open)) {
		close_link(LIST_FIRST(&links->open));
	}
	reap(&links->reaper);
	timer_cancel(links->env, &links->reaper);
}

/* ---- Sending ---- */

static void
send_rest(struct link *link)
{
	struct env *env = link->links->env;
	struct stream *out = &link->out;
	ssize_t sent = 0;

	if (out->end > 0) {
		sent = socket_send(env, &link->socket, out->bytes + out->start, out->end - out->start);
	}
	if (sent < 0 && sent != -EAGAIN) {
		close_link(link);
		return;
	}
	stream_consume(out, sent > 0 ? (size_t)sent : 0);
	if (socket_watch(env, &link->socket, POLLIN | (out->end > 0 ? POLLOUT : 0)) != 0 ||
	    (link->lingering && out->end == 0)) {
		close_link(link);
	}
}

static void
send_unless_full(struct link *link)
{
	if (link->state != LINK_CLOSED && !(link->socket.events & POLLOUT)) {
		send_rest(link);
	}
}

void
link_send(struct link *link, enum frame_type type, const void *payload, size_t size)
{
	ASSERT_ON(link->links->env);
	if (!stream_append_frame(&link->out, type, payload, size)) {
		close_link(link);
	}
	send_unless_full(link);
}

void
link_linger(struct link *link)
{
	link->lingering = true;
	send_unless_full(link);
}

/* ---- Receiving ---- */

static struct proofs
prove(const struct link *link)
{
	const uint64_t words[] = {BB_OP_MEMBERSHIP, link->nonces[0], link->nonces[1], link->callee};
	struct proofs proofs;

	crypto_generichash((uint8_t *)&proofs, sizeof(proofs), (const uint8_t *)words, sizeof(words),
			   link->links->key, PEER_KEY_BYTES);
	return proofs;
}

static void
take_nonce(struct link *link, const struct frame *frame)
{
	if (frame->type != FRAME_NONCE || frame->size != sizeof(link->nonces[1])) {
		refuse(link, "it is no member of a cluster of this version");
		return;
	}
	memcpy(&link->nonces[1], frame->payload, frame->size);

	struct proofs proofs = prove(link);

	link->state = LINK_AWAITS_PROOF;
	link_send(link, FRAME_PROOF, proofs.of_caller, sizeof(proofs.of_caller));
}

static void
take_proof(struct link *link, const struct frame *frame)
{
	struct proofs proofs = prove(link);
	const uint8_t *expected = link->dialled ? proofs.of_callee : proofs.of_caller;

	if (frame->type != FRAME_PROOF || frame->size != sizeof(proofs.of_caller) ||
	    sodium_memcmp(frame->payload, expected, frame->size) != 0) {
		if (!link->dialled) {
			link_send(link, FRAME_REFUSAL, NULL, 0);
		}
		refuse(link, PEER_WRONG_KEY);
		return;
	}
	end_handshake(link, LINK_OPEN);
	if (link->dialled) {
		link->calls->opened(link);
	} else {
		link_send(link, FRAME_PROOF, proofs.of_callee, sizeof(proofs.of_callee));
	}
}

static void
take_frames(struct link *link)
{
	while (link->state != LINK_CLOSED) {
		size_t most_bytes = link->state == LINK_OPEN ? FRAME_BYTES_MAX : STRANGER_BYTES_MAX;
		struct frame frame;
		int rc = stream_peek_frame(&link->in, most_bytes, &frame);

		if (rc < 0) {
			refuse(link, "what listens there is not a bbtarget");
		}
		if (rc <= 0) {
			return;
		}
		if (link->state == LINK_AWAITS_NONCE) {
			take_nonce(link, &frame);
		} else if (link->state == LINK_AWAITS_PROOF) {
			take_proof(link, &frame);
		} else {
			link->calls->received(link, &frame);
		}
		stream_consume(&link->in, frame.span);
	}
}

static void
receive(struct link *link)
{
	size_t wanted = link->state == LINK_OPEN ? bb_max(READ_BYTES, link->in.end - link->in.start)
						 : STRANGER_BYTES_MAX;
	char *room = stream_reserve(&link->in, wanted);
	ssize_t got = room != NULL ? socket_receive(link->links->env, &link->socket, room, wanted) : 0;

	if (got > 0) {
		link->in.end += (size_t)got;
		take_frames(link);
	} else if (got != -EAGAIN) {
		close_link(link);
	}
}

static void
on_ready(struct env_socket *socket, uint32_t events)
{
	struct link *link = BB_CONTAINER_OF(socket, struct link, socket);

	if (events & ~POLLOUT) {
		receive(link);
	}
	if (link->state != LINK_CLOSED && (events & POLLOUT)) {
		send_rest(link);
	}
}

/* ---- Opening ---- */

void
links_init(struct links *links, struct env *env, const struct cluster_config *config, uint32_t self)
{
	*links = (struct links){.env = env,
				.key = config->key,
				.self = self,
				.strangers_max = bb_min(config->strangers_max ?: UINT32_MAX, BB_MEMBERS_MAX)};
	TAILQ_INIT(&links->strangers);
}

static struct link *
make(struct links *links, const struct link_calls *calls, void *owner, uint64_t timeout_ns)
{
	struct link *link = env_must_alloc(links->env, sizeof(*link));

	ASSERT_ON(links->env);
	*link = (struct link){.calls = calls,
			      .owner = owner,
			      .deadline_ns = links->env->now_ns + timeout_ns,
			      .links = links,
			      .socket = {.fd = -1, .ready = on_ready}};
	LIST_INSERT_HEAD(&links->open, link, entry);
	return link;
}

struct link *
link_dial(struct links *links, const struct cluster_member *member, const struct link_calls *calls,
	  void *owner, uint64_t timeout_ns)
{
	const union bb_address *address = &member->address;
	const struct bb_request greeting = {.length = sizeof(greeting),
					    .op = BB_OP_MEMBERSHIP,
					    .offset = BB_PROTO_MAGIC,
					    .size = BB_PROTO_VERSION,
					    .request_id = env_random64(links->env)};
	struct link *link = make(links, calls, owner, timeout_ns);

	assert(address->any.sa_family != 0);
	link->dialled = true;
	link->callee = member->shard;
	link->nonces[0] = greeting.request_id;
	if (socket_connect(links->env, &link->socket, &address->any, bb_address_length(address), false) !=
		    0 ||
	    !stream_append(&link->out, &greeting, sizeof(greeting))) {
		close_link(link);
	}
	send_unless_full(link);
	return link;
}

struct link *
link_accept(struct links *links, int fd, uint64_t nonce, const struct link_calls *calls, void *owner)
{
	struct link *link = make(links, calls, owner, STRANGER_TIMEOUT_NS);

	link->socket.fd = fd;
	link->callee = links->self;
	link->nonces[0] = nonce;
	link->nonces[1] = env_random64(links->env);
	link->state = LINK_AWAITS_PROOF;
	TAILQ_INSERT_TAIL(&links->strangers, link, stranger_entry);
	if (++links->stranger_count > links->strangers_max) {
		close_link(TAILQ_FIRST(&links->strangers));
	}
	link_send(link, FRAME_NONCE, &link->nonces[1], sizeof(link->nonces[1]));
	return link;
}

union bb_address
link_local_address(const struct link *link)
{
	return socket_inspect(link->links->env, &link->socket).local;
}
