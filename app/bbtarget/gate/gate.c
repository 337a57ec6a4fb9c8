#include "gate/gate.h"

#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "spdk/env.h"

#include "cluster/join.h"
#include "gate/auth.h"
#include "gate/local.h"
#include "lifecycle.h"
#include "options.h"
#include "rpc/transport/control.h"
#include "rpc/transport/fabric.h"
#include "util/util.h"

#define TICK_MS 50
#define GREETING_TIMEOUT_MS 10000
#define PROBE_TIMEOUT_MAX_SEC 3600
#define CALLERS_MAX 4096
/* Of the descriptors, one part in so many is kept from sessions, for their connections and for refusals. */
#define SPARE_PART 4

/* A socket whose greeting is not all there. */
struct caller {
	TAILQ_ENTRY(caller) link;
	int fd;
	bool is_local; /* it came by the Unix socket */
	struct ucred sender;
	uint64_t deadline_ms;
	size_t size;
	_Alignas(BB_RECORD_ALIGN) char bytes[GREETING_BYTES_MAX];
};

static struct {
	int fd;
	int local_fd; /* -1 unless under --auth local */
	int epoll_fd;
	struct bb_address_text address;
	struct fabric_listener *listener;
	pthread_t threads[2];
	unsigned thread_count;
	_Atomic bool closing;
	TAILQ_HEAD(, caller) callers;
	unsigned caller_count;
	struct completion closed;
} gate = {.local_fd = -1, .callers = TAILQ_HEAD_INITIALIZER(gate.callers)};

/* An event's pointer is to a listener's descriptor in `gate`, or to a caller. */
static int
watch(int fd, void *pointer)
{
	return epoll_ctl(gate.epoll_fd, EPOLL_CTL_ADD, fd,
			 &(struct epoll_event){.events = EPOLLIN, .data.ptr = pointer});
}

static int
bind_local(struct bb_error *error)
{
	gate.local_fd = local_listen(error);
	if (gate.local_fd < 0) {
		return gate.local_fd;
	}
	if (watch(gate.local_fd, &gate.local_fd) != 0) {
		return bb_fail(error, -EIO, "cannot watch the Unix socket: %s", strerror(errno));
	}
	return 0;
}

int
gate_bind(struct bb_error *error)
{
	union bb_address address = g_options.listen;
	socklen_t length = bb_address_length(&address);
	const int on = 1;

	gate.fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	gate.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (gate.fd < 0 || setsockopt(gate.fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
	    bind(gate.fd, &address.any, length) != 0 || listen(gate.fd, SOMAXCONN) != 0 ||
	    getsockname(gate.fd, &address.any, &length) != 0 || watch(gate.fd, &gate.fd) != 0) {
		const char *cause = strerror(errno);

		return bb_fail(error, -EINVAL, "cannot listen on %s: %s; pass another --listen",
			       bb_address_format(&address).text, cause);
	}
	gate.address = bb_address_format(&address);

	int rc = g_options.auth == AUTH_LOCAL ? bind_local(error) : 0;

	return rc ?: fabric_listen(&address, g_options.fabric, g_options.endpoint, &gate.listener, error);
}

const char *
gate_address(void)
{
	return gate.address.text;
}

const char *
gate_fabric_name(void)
{
	return fabric_listener_name(gate.listener);
}

const char *
gate_endpoint_name(void)
{
	return fabric_endpoint_names[fabric_listener_endpoint(gate.listener)];
}

struct fabric_listener *
gate_listener(void)
{
	return gate.listener;
}

static void
refuse(int fd, uint32_t tag, int status, uint64_t value, const char *why)
{
	struct refusal refusal;

	send(fd, &refusal, refusal_encode(&refusal, tag, status, value, why), MSG_NOSIGNAL | MSG_DONTWAIT);
	close(fd);
}

static uint64_t
descriptor_limit(void)
{
	struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

	getrlimit(RLIMIT_NOFILE, &limit);
	return limit.rlim_cur;
}

/* A new descriptor is the lowest that is free. */
static int
check_room(int fd, struct bb_error *why)
{
	uint64_t limit = descriptor_limit();

	if ((uint64_t)fd < limit - limit / SPARE_PART) {
		return 0;
	}
	return bb_fail(why, -EUSERS,
		       "it has as many clients as its %" PRIu64 " descriptors allow; raise its ulimit -n",
		       limit);
}

/*
 * A client behind NAT states another host than the socket's. A probe would reach the gateway, which would
 * refuse it. Nor can a client so have the target connect to a third node.
 */
static void
check_listener(int fd, struct bb_listener *listener)
{
	union bb_address stated = bb_address_from_host(listener->host, listener->port), peer = {0};
	socklen_t length = sizeof(peer);
	uint8_t host[sizeof(listener->host)];

	getpeername(fd, &peer.any, &length);
	if (peer.any.sa_family == AF_UNIX) {
		peer = bb_address_loopback(stated.any.sa_family);
		bb_address_get_host(&peer, listener->host);
	}
	bb_address_get_host(&peer, host);
	if (memcmp(host, listener->host, sizeof(host)) != 0) {
		listener->port = 0;
	}
	listener->timeout_sec = bb_min(listener->timeout_sec, PROBE_TIMEOUT_MAX_SEC);
}

/* What the client needs in order to greet again, after this refusal. */
static uint64_t
hint_for(int status, bool is_peer)
{
	if (status == -BB_ECHALLENGE) {
		return is_peer ? g_target.server->key.challenge : auth_challenge();
	}
	return status == -BB_ELOCAL ? local_number() : 0;
}

static void
admit(const struct caller *caller, const struct bb_request *request)
{
	struct greeting *greeting = calloc(1, sizeof(*greeting));
	struct bb_payload payload;
	struct bb_error why;

	if (greeting == NULL) {
		refuse(caller->fd, request->tag, -EAGAIN, 0, "the target is short of memory");
		return;
	}
	greeting->fd = caller->fd;
	greeting->is_local = caller->is_local;
	greeting->reached = bb_address_loopback(g_options.listen.any.sa_family);
	if (!caller->is_local) {
		getsockname(caller->fd, &greeting->reached.any, &(socklen_t){sizeof(greeting->reached)});
	}
	int rc = greeting_read(g_target.server, request, greeting, &payload, &why);
	bool is_peer = greeting->hello.flags & BB_HELLO_PEER;

	if (rc == 0 && !is_peer) {
		rc = check_room(caller->fd, &why);
	}
	rc = rc ?: auth_identify(greeting, &payload, caller->is_local ? &caller->sender : NULL, &why);
	if (rc == 0) {
		check_listener(caller->fd, &greeting->hello.listener);
		control_welcome(greeting);
	} else {
		refuse(caller->fd, request->tag, rc, hint_for(rc, is_peer), why.text);
		free(greeting);
	}
}

static void
read_greeting(const struct caller *caller)
{
	const struct bb_request *request = (const struct bb_request *)caller->bytes;
	int fd = caller->fd;
	struct bb_error why;

	if ((request->op != BB_OP_HELLO && request->op != BB_OP_MEMBERSHIP) ||
	    request->offset != BB_PROTO_MAGIC) {
		close(fd);
		return;
	}
	if (request->size != BB_PROTO_VERSION) {
		bb_error_set(&why, "it speaks protocol version %d, not version %" PRIu64 "; upgrade the %s",
			     BB_PROTO_VERSION, request->size,
			     request->size < BB_PROTO_VERSION ? "client" : "target");
		refuse(fd, request->tag, -EPROTONOSUPPORT, 0, why.text);
		return;
	}
	if (request->op == BB_OP_MEMBERSHIP) {
		if (!cluster_accept_link(g_target.cluster, fd, request)) {
			close(fd);
		}
		return;
	}
	if (!cluster_has_joined(g_target.cluster) && !greeting_is_operator(request)) {
		refuse(fd, request->tag, -EAGAIN, 0, "it is still joining its cluster");
		return;
	}
	admit(caller, request);
}

static void
dismiss(struct caller *caller, bool greeted)
{
	epoll_ctl(gate.epoll_fd, EPOLL_CTL_DEL, caller->fd, NULL);
	if (greeted) {
		read_greeting(caller);
	} else {
		close(caller->fd);
	}
	TAILQ_REMOVE(&gate.callers, caller, link);
	gate.caller_count--;
	free(caller);
}

static void
hear(struct caller *caller)
{
	ssize_t got = local_receive(caller->fd, caller->bytes + caller->size,
				    sizeof(caller->bytes) - caller->size, &caller->sender);

	if (got < 0 && (errno == EAGAIN || errno == EINTR)) {
		return;
	}
	caller->size += got > 0 ? (size_t)got : 0;

	int span = bb_record_frame(caller->bytes, caller->size, sizeof(struct bb_request),
				   sizeof(caller->bytes));

	if (got <= 0 || span != 0) {
		dismiss(caller, span > 0);
	}
}

static uint64_t
now_ms(void)
{
	return spdk_get_ticks() / (spdk_get_ticks_hz() / 1000);
}

static void
accept_caller(int listener_fd)
{
	int fd = accept4(listener_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd < 0) {
		/* Out of descriptors, the listener stays readable; clients wait in its backlog. */
		usleep(errno == EMFILE || errno == ENFILE ? 1000 * TICK_MS : 0);
		return;
	}
	struct caller *caller = malloc(sizeof(*caller));

	if (caller == NULL || watch(fd, caller) != 0) {
		free(caller);
		close(fd);
		return;
	}
	caller->is_local = listener_fd == gate.local_fd;
	caller->sender = (struct ucred){.uid = (uid_t)-1, .gid = (gid_t)-1};
	if (!caller->is_local) {
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
		g_target.env->ops->keep_alive(g_target.env, fd);
	}
	caller->fd = fd;
	caller->size = 0;
	caller->deadline_ms = now_ms() + GREETING_TIMEOUT_MS;
	TAILQ_INSERT_TAIL(&gate.callers, caller, link);
	gate.caller_count++;
}

static void
dismiss_overdue(void)
{
	uint64_t most = bb_min(CALLERS_MAX, descriptor_limit() / SPARE_PART);
	struct caller *caller, *next;

	TAILQ_FOREACH_SAFE(caller, &gate.callers, link, next) {
		if (!gate.closing && gate.caller_count <= most && caller->deadline_ms > now_ms()) {
			break;
		}
		dismiss(caller, false);
	}
}

static void *
keep_control_gate(void *unused)
{
	spdk_unaffinitize_thread();
	while (!gate.closing) {
		struct epoll_event event;

		if (epoll_wait(gate.epoll_fd, &event, 1, TICK_MS) == 1) {
			if (event.data.ptr == &gate.fd || event.data.ptr == &gate.local_fd) {
				accept_caller(*(const int *)event.data.ptr);
			} else {
				hear(event.data.ptr);
			}
		}
		dismiss_overdue();
	}
	/* The port first: a client that it sent to a closed Unix socket twice would give up for good. */
	close(gate.fd);
	if (gate.local_fd >= 0) {
		close(gate.local_fd);
	}
	dismiss_overdue();
	return unused;
}

static void *
keep_fabric_gate(void *unused)
{
	spdk_unaffinitize_thread();
	while (!gate.closing) {
		struct bb_connect greeting;
		struct fabric_knock *knock =
			fabric_listener_next(gate.listener, TICK_MS, &greeting, sizeof(greeting));

		if (knock != NULL && greeting.magic == BB_MEMBERSHIP_MAGIC) {
			cluster_accept_knock(g_target.cluster, knock, &greeting);
		} else if (knock != NULL) {
			fabric_welcome(g_target.server, knock, &greeting);
		}
	}
	/* This follows all that either thread has posted, so that no client arrives after it. */
	pthread_join(gate.threads[0], NULL);
	completion_finish(&gate.closed, 0);
	return unused;
}

int
gate_open(struct bb_error *error)
{
	void *(*const keepers[])(void *) = {keep_control_gate, keep_fabric_gate};

	gate.closed.env = g_target.env;
	for (; gate.thread_count < BB_COUNT_OF(keepers); gate.thread_count++) {
		int rc = pthread_create(&gate.threads[gate.thread_count], NULL, keepers[gate.thread_count],
					NULL);

		if (rc != 0) {
			return bb_fail(error, -rc, "cannot start a thread: %s", strerror(rc));
		}
		pthread_setname_np(gate.threads[gate.thread_count], "bbtarget_gate");
	}
	pthread_detach(gate.threads[1]);
	return 0;
}

void
gate_close(void)
{
	gate.closing = true;
	if (gate.thread_count == BB_COUNT_OF(gate.threads)) {
		completion_wait(&gate.closed);
	} else if (gate.thread_count > 0) {
		/* The second thread, which would have waited for the first, could not be started. */
		pthread_join(gate.threads[0], NULL);
		fiber_yield(g_target.env);
	}
}
