/*
 * The caller greets the gate with a nonce, and the callee answers with another. The caller proves the key
 * over both and the callee's shard, and only then does the callee.
 */
#include <netinet/tcp.h>
#include <sodium.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/un.h>

#include "spdk/string.h"

#include "cluster/key.h"
#include "cluster/membership/membership.h"
#include "legacy.h"
#include "proto/cluster.h"

#define STRANGER_BYTES_MAX 256
#define FRAME_BYTES_MAX (128 * BB_MIB)
#define STRANGER_TIMEOUT_NS (10 * BB_NS_PER_SEC)
#define STRANGERS_MAX BB_MEMBERS_MAX /* or an eighth of the descriptors */
#define READ_BYTES (16 * BB_KIB)
#define EVENTS_MAX 256

static struct {
	int epoll_fd;
	LIST_HEAD(, link) open;
	LIST_HEAD(, link) closed;
	TAILQ_HEAD(, link) strangers; /* accepted, and yet to prove the key; oldest first */
	unsigned stranger_count;
	unsigned strangers_max;
	uint64_t serial;
} links;

int
links_start(void)
{
	struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};

	getrlimit(RLIMIT_NOFILE, &limit);
	links.strangers_max = bb_min(limit.rlim_cur / 8, STRANGERS_MAX);
	TAILQ_INIT(&links.strangers);
	links.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	return links.epoll_fd >= 0 ? 0 : -errno;
}

int
links_wait_fd(void)
{
	return links.epoll_fd;
}

static void
end_handshake(struct link *link, int state)
{
	if (link->state == LINK_AWAITS_PROOF && !link->dialled) {
		TAILQ_REMOVE(&links.strangers, link, stranger_entry);
		links.stranger_count--;
	}
	link->state = state;
}

void
link_close(struct link *link, const char *why)
{
	if (link->state != LINK_CLOSED) {
		end_handshake(link, LINK_CLOSED);
		snprintf(link->why, sizeof(link->why), "%s", why);
		LIST_REMOVE(link, entry);
		LIST_INSERT_HEAD(&links.closed, link, entry);
	}
}

static void
watch(struct link *link, int op)
{
	struct epoll_event event = {.events = EPOLLIN | (link->watches_output ? EPOLLOUT : 0),
				    .data.ptr = link};

	if (epoll_ctl(links.epoll_fd, op, link->fd, &event) != 0) {
		link_close(link, spdk_strerror(errno));
	}
}

static void
send_rest(struct link *link)
{
	struct stream *out = &link->out;
	ssize_t sent = out->end > 0
			       ? send(link->fd, out->bytes + out->start, out->end - out->start, MSG_NOSIGNAL)
			       : 0;

	if (sent < 0 && errno != EAGAIN && errno != EINTR) {
		link_close(link, spdk_strerror(errno));
		return;
	}
	stream_consume(out, sent > 0 ? (size_t)sent : 0);
	if (link->watches_output != (out->end > 0)) {
		link->watches_output = out->end > 0;
		watch(link, EPOLL_CTL_MOD);
	}
	if (link->lingering && out->end == 0) {
		link_close(link, "");
	}
}

static void
appended(struct link *link, bool fitted)
{
	if (!fitted) {
		link_close(link, "it takes too little of what it is sent");
	} else if (link->state != LINK_CLOSED && !link->watches_output) {
		send_rest(link);
	}
}

void
link_send(struct link *link, enum frame_type type, const void *payload, size_t size)
{
	appended(link, stream_append_frame(&link->out, type, payload, size));
}

void
link_linger(struct link *link)
{
	link->lingering = true;
	appended(link, true);
}

/* `fd` is -1, with errno set, if there is none. */
static struct link *
make(int fd, const struct link_calls *calls, void *owner, uint64_t timeout_ns)
{
	const char *why = fd < 0 ? spdk_strerror(errno) : NULL;
	struct link *link = must_alloc(sizeof(*link));

	*link = (struct link){calls, owner, envoy_now_ns() + timeout_ns, ++links.serial, .fd = fd};
	LIST_INSERT_HEAD(&links.open, link, entry);
	if (why != NULL) {
		link_close(link, why);
	} else {
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
		watch(link, EPOLL_CTL_ADD);
	}
	return link;
}

static int
begin_connecting(const struct sockaddr *address, socklen_t length)
{
	int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	/*
	 * Its port is one that the kernel picks, and that a target on this node may be about to listen on.
	 */
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
	if (fd >= 0 && connect(fd, address, length) != 0 && errno != EINPROGRESS) {
		int cause = errno;

		close(fd);
		errno = cause;
		return -1;
	}
	return fd;
}

struct link *
link_dial(const struct cluster_member *member, const struct link_calls *calls, void *owner,
	  uint64_t timeout_ns)
{
	const union bb_address *address = &member->address;
	struct bb_request greeting = {.length = sizeof(greeting),
				      .op = BB_OP_ENVOY,
				      .offset = BB_PROTO_MAGIC,
				      .size = BB_PROTO_VERSION};

	errno = EDESTADDRREQ;

	struct link *link =
		make(address->any.sa_family != 0 ? begin_connecting(&address->any, bb_address_length(address))
						 : -1,
		     calls, owner, timeout_ns);

	randombytes_buf(&greeting.token, sizeof(greeting.token));
	link->dialled = true;
	link->shard = member->shard;
	link->nonces[0] = greeting.token;
	appended(link, stream_append(&link->out, &greeting, sizeof(greeting)));
	return link;
}

void
link_accept(int fd, uint64_t nonce, const struct link_calls *calls)
{
	struct link *link = make(fd, calls, NULL, STRANGER_TIMEOUT_NS);

	if (link->state == LINK_CLOSED) {
		return;
	}
	link->state = LINK_AWAITS_PROOF;
	TAILQ_INSERT_TAIL(&links.strangers, link, stranger_entry);
	if (++links.stranger_count > links.strangers_max) {
		link_close(TAILQ_FIRST(&links.strangers), "");
	}
	link->shard = cluster_self(g_target.cluster);
	link->nonces[0] = nonce;
	randombytes_buf(&link->nonces[1], sizeof(link->nonces[1]));
	link_send(link, FRAME_NONCE, &link->nonces[1], sizeof(link->nonces[1]));
}

struct link *
link_ask(const char *path, const char *request, const struct link_calls *calls, void *owner,
	 uint64_t timeout_ns)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);

	struct link *link = make(begin_connecting((struct sockaddr *)&address, sizeof(address)), calls, owner,
				 timeout_ns);

	link->state = link->state == LINK_CLOSED ? LINK_CLOSED : LINK_RAW;
	appended(link, stream_append(&link->out, request, strlen(request)));
	return link;
}

struct link *
link_find(uint64_t serial)
{
	struct link *link;

	LIST_FOREACH(link, &links.open, entry) {
		if (link->serial == serial) {
			break;
		}
	}
	return link;
}

union bb_address
link_local_address(const struct link *link)
{
	union bb_address address = {0};

	getsockname(link->fd, &address.any, &(socklen_t){sizeof(address)});
	return address;
}

static void
refuse(struct link *link, const char *why)
{
	link->refused = true;
	link_close(link, why);
}

static void
take_proof(struct link *link, const struct frame *frame)
{
	struct link_proofs proofs = key_prove_link(link->nonces, link->shard);

	if (frame->type != FRAME_PROOF || frame->size != sizeof(proofs.of_caller) ||
	    sodium_memcmp(frame->payload, link->dialled ? proofs.of_callee : proofs.of_caller, frame->size) !=
		    0) {
		if (!link->dialled) {
			link_send(link, FRAME_REFUSAL, NULL, 0);
		}
		refuse(link, "it has another name, or another key; give every target the same --cluster and "
			     "--cluster-key");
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
take_frame(struct link *link, const struct frame *frame)
{
	if (link->state == LINK_OPEN) {
		link->calls->received(link, frame);
	} else if (link->state == LINK_AWAITS_PROOF) {
		take_proof(link, frame);
	} else if (frame->type == FRAME_NONCE && frame->size == sizeof(link->nonces[1])) {
		memcpy(&link->nonces[1], frame->payload, frame->size);

		struct link_proofs proofs = key_prove_link(link->nonces, link->shard);

		link->state = LINK_AWAITS_PROOF;
		link_send(link, FRAME_PROOF, proofs.of_caller, sizeof(proofs.of_caller));
	} else {
		refuse(link, "it is no member of a cluster of this version");
	}
}

static void
take_line(struct link *link)
{
	struct stream *in = &link->in;

	if (in->bytes[in->end - 1] == '\n') {
		in->bytes[in->end - 1] = '\0';
		link->calls->received(link, &(struct frame){FRAME_ANSWER, in->bytes, in->end - 1, in->end});
		link_close(link, "");
	}
}

static void
receive(struct link *link)
{
	size_t wanted = link->state < LINK_OPEN ? STRANGER_BYTES_MAX
						: bb_max(READ_BYTES, link->in.end - link->in.start);
	char *room = stream_reserve(&link->in, wanted);
	ssize_t got = room != NULL ? recv(link->fd, room, wanted, 0) : 0;
	struct frame frame;
	int rc = 0;

	if (got <= 0) {
		if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
			link_close(link, got == 0 ? "it closed the connection" : spdk_strerror(errno));
		}
		return;
	}
	link->in.end += (size_t)got;
	if (link->state == LINK_RAW) {
		take_line(link);
		return;
	}
	while (link->state != LINK_CLOSED &&
	       (rc = stream_peek_frame(&link->in,
				       link->state == LINK_OPEN ? FRAME_BYTES_MAX : STRANGER_BYTES_MAX,
				       &frame)) > 0) {
		take_frame(link, &frame);
		stream_consume(&link->in, frame.span);
	}
	if (rc < 0) {
		refuse(link, "what listens there is not a bbtarget");
	}
}

void
links_poll(void)
{
	struct epoll_event events[EVENTS_MAX];
	int count = epoll_wait(links.epoll_fd, events, EVENTS_MAX, 0);

	for (int i = 0; i < count; i++) {
		struct link *link = events[i].data.ptr;

		if (link->state != LINK_CLOSED && (events[i].events & ~EPOLLOUT)) {
			receive(link);
		}
		if (link->state != LINK_CLOSED && (events[i].events & EPOLLOUT)) {
			send_rest(link);
		}
	}
}

void
links_tick(void)
{
	struct link *link, *next;

	LIST_FOREACH_SAFE(link, &links.open, entry, next)
	{
		if (link->deadline_ns < envoy_now_ns()) {
			link_close(link, "it does not answer");
		}
	}
}

void
links_reap(void)
{
	for (struct link *link; (link = LIST_FIRST(&links.closed)) != NULL;) {
		LIST_REMOVE(link, entry); // NOLINT(clang-analyzer-unix.Malloc): it misreads the list
		link->calls->closed(link, link->why, link->refused);
		if (link->fd >= 0) {
			close(link->fd);
		}
		free(link->in.bytes);
		free(link->out.bytes);
		free(link);
	}
}

void
links_close_all(void)
{
	while (!LIST_EMPTY(&links.open)) {
		link_close(LIST_FIRST(&links.open), "this target is stopping");
	}
	links_reap();
}
