/*
 * A caller's sessions with other targets, on the peer thread.
 *
 * Each has a control socket, and from its first large read or write a fabric connection too. Nothing is ever
 * resent here: whatever goes wrong fails all the session's exchanges, and the next try opens a new session. A
 * callback only notes a failure. advance(), which follows each of them, acts on it, because a session cannot
 * be torn down from inside the fabric's poll.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "env/socket.h"
#include "rpc/greeting.h"
#include "rpc/peer/exchange.h"

#define TICK_NS (100 * BB_NS_PER_MS)
#define CONNECTING_TICK_NS BB_NS_PER_MS /* not every provider wakes a sleeper when it has connected */
/* So that a large cluster does not keep a session between every two targets. */
#define IDLE_NS (10 * BB_NS_PER_SEC)

enum {
	HELLO_TAG = PEER_TAGS,
	PASS_TAG,
	PING_TAG,
};

/* The control socket, or the fabric connection. */
struct link {
	struct exchange_list waiting;
	struct exchange_list sent;
	/* It is counted in ticks, so that a pause of this process is not held against the callee. */
	uint64_t silent_ns;
	bool has_pinged;
};

struct remote {
	LIST_ENTRY(remote) entry;
	struct env *env;
	const struct peer_caller *caller;
	uint32_t shard;
	union bb_address address;
	struct timer tick;
	uint64_t idle_ns;
	int cause; /* of its failure, or 0 */
	struct bb_error why;

	struct link control;
	struct env_socket socket;
	uint64_t challenge; /* that the greeting answers */
	uint64_t secret;    /* by which the callee is to prove the key */
	bool is_welcome;
	struct bb_welcome welcome;

	struct link fabric;
	bool has_asked_for_pass;
	struct fabric_domain *domain;
	struct fabric_conn *conn;
	bool is_connected;
	struct poller poller;

	size_t received_bytes;
	size_t sent_bytes;
	size_t message_bytes;
	_Alignas(BB_RECORD_ALIGN) char received[BB_REPLY_MAX];
	_Alignas(BB_RECORD_ALIGN) char message[BB_REQUEST_MAX];
};

static void advance(struct remote *remote);

static void
fail(struct remote *remote, int cause, const char *why)
{
	if (remote->cause == 0) {
		remote->cause = cause;
		bb_error_set(&remote->why, "%s", why != NULL ? why : strerror(cause));
	}
}

static bool
is_in_use(const struct link *link)
{
	return !TAILQ_EMPTY(&link->waiting) || !TAILQ_EMPTY(&link->sent);
}

static void
take_reply(struct remote *remote, struct link *link, const struct bb_reply *reply)
{
	struct exchange *exchange = exchanges_take(&link->sent, reply->tag);

	link->silent_ns = 0;
	if (exchange != NULL) {
		fabric_deregister(exchange->region);
		exchange_answer(exchange, reply);
	} else if (reply->tag == PING_TAG) {
		link->has_pinged = false;
	} else {
		fail(remote, EPROTO, NULL);
	}
}

static size_t
encode_ping(void *record, uint32_t tag, uint32_t flags)
{
	*(struct bb_request *)record = (struct bb_request){
		.length = sizeof(struct bb_request), .op = BB_OP_PING, .tag = tag, .arg.flags = flags};
	return sizeof(struct bb_request);
}

/*
 * Writes the link's next request, and returns its span, or 0 if there is none. A request may wait its turn
 * for any time, so a callee that is silent is asked whether it is still there.
 */
static size_t
encode_next(struct remote *remote, struct link *link, void *record)
{
	struct exchange *exchange = TAILQ_FIRST(&link->waiting);
	struct fabric_remote rma = {0};

	if (link->silent_ns >= TICK_NS && !link->has_pinged) {
		link->has_pinged = true;
		return encode_ping(record, PING_TAG, 0);
	}
	if (exchange == NULL) {
		return 0;
	}
	struct iovec data = peer_call_rma(exchange->call);
	enum fabric_access access =
		exchange->call->request.op == BB_OP_READ ? FABRIC_REMOTE_WRITE : FABRIC_REMOTE_READ;

	if (data.iov_len > 0 && fabric_register(remote->domain, data.iov_base, data.iov_len, access,
						&exchange->region, &rma) != 0) {
		fail(remote, EPROTONOSUPPORT, "memory cannot be registered with the fabric");
		return 0;
	}
	TAILQ_REMOVE(&link->waiting, exchange, link);
	TAILQ_INSERT_TAIL(&link->sent, exchange, link);
	return exchange_encode(exchange, rma, record);
}

/* ---- The fabric connection ---- */

static void
on_connected(void *owner)
{
	((struct remote *)owner)->is_connected = true;
}

static void
on_received(void *owner, const void *message, size_t size)
{
	struct remote *remote = owner;

	for (size_t at = 0; at < size && remote->cause == 0;) {
		const struct bb_reply *reply = (const void *)((const char *)message + at);
		int span = bb_record_frame(reply, size - at, sizeof(*reply), BB_REPLY_MAX);

		if (span <= 0) {
			fail(remote, EPROTO, NULL);
			return;
		}
		take_reply(remote, &remote->fabric, reply);
		at += (size_t)span;
	}
}

static void
on_closed(void *owner, int status)
{
	struct remote *remote = owner;

	remote->conn = NULL;
	fail(remote, status < 0 ? -status : ECONNRESET, NULL);
}

static int
poll_fabric(struct poller *poller)
{
	struct remote *remote = BB_CONTAINER_OF(poller, struct remote, poller);
	int count = fabric_poll(remote->domain);

	advance(remote);
	return count;
}

static int
prepare_wait(struct poller *poller)
{
	return fabric_prepare_wait(BB_CONTAINER_OF(poller, struct remote, poller)->domain);
}

static void
connect_fabric(struct remote *remote, uint64_t pass)
{
	const struct fabric_conn_options options = {
		.send_bytes = BB_REQUEST_MAX,
		.receive_bytes = BB_REPLY_MAX,
		.owner = remote,
		.connected = on_connected,
		.received = on_received,
		.sendable = on_connected,
		.closed = on_closed,
	};
	const struct bb_connect greeting = {.magic = BB_PROTO_MAGIC,
					    .session = {remote->welcome.session.id, pass},
					    .reactor = remote->welcome.first_reactor};
	struct fabric_address address;
	struct bb_error why;

	memcpy(&address, &remote->welcome.fabric, sizeof(address));
	address.provider[sizeof(address.provider) - 1] = '\0';

	int rc = fabric_domain_open(&address, remote->caller->server->config.fabric ?: "", &remote->domain,
				    &why);

	/* This node lacks the callee's provider, or --fabric names another. */
	if (rc == -EPROTONOSUPPORT || rc == -ENODEV) {
		bb_error_set(&why, "its fabric \"%s\" cannot be used here", address.provider);
		rc = -EPROTONOSUPPORT;
	}
	if (rc != 0) {
		fail(remote, -rc, why.text);
		return;
	}
	remote->poller = (struct poller){.poll = poll_fabric, .prepare_wait = prepare_wait};
	poller_add(remote->env, &remote->poller);
	rc = fabric_connect(remote->domain, &options, &greeting, sizeof(greeting), &remote->conn);
	if (rc != 0) {
		fail(remote, -rc, NULL);
	}
}

static void
send_on_fabric(struct remote *remote)
{
	void *message;
	size_t size;

	while (remote->cause == 0 && remote->is_connected && is_in_use(&remote->fabric) &&
	       (message = fabric_send_buffer(remote->conn)) != NULL &&
	       (size = encode_next(remote, &remote->fabric, message)) > 0) {
		fabric_send(remote->conn, size);
	}
}

/* ---- The control socket ---- */

static void
greet(struct remote *remote)
{
	const struct peer_caller *caller = remote->caller;
	struct bb_request *request = (struct bb_request *)remote->message;
	size_t group_bytes = caller->group_count * sizeof(uint32_t);

	*request = (struct bb_request){.length = sizeof(*request) + sizeof(caller->hello) + group_bytes,
				       .op = BB_OP_HELLO,
				       .tag = HELLO_TAG,
				       .offset = BB_PROTO_MAGIC,
				       .size = BB_PROTO_VERSION};
	memcpy(mempcpy(request + 1, &caller->hello, sizeof(caller->hello)), caller->groups, group_bytes);
	remote->secret =
		peer_key_sign(&caller->server->key, remote->env, request, remote->shard, remote->challenge);
	remote->message_bytes = bb_record_span(request->length);
	remote->sent_bytes = 0;
	socket_close(remote->env, &remote->socket, false);

	int rc = remote->address.any.sa_family == 0
			 ? -EDESTADDRREQ
			 : socket_connect(remote->env, &remote->socket, &remote->address.any,
					  bb_address_length(&remote->address), false);

	if (rc != 0) {
		fail(remote, -rc, NULL);
	} else {
		socket_keep_alive(remote->env, &remote->socket);
	}
}

/* The first greeting is always refused, with the challenge that the second answers. */
static void
take_welcome(struct remote *remote, const struct bb_reply *reply)
{
	int size = (int)(reply->length - sizeof(*reply));
	struct bb_error why;

	remote->control.silent_ns = remote->fabric.silent_ns = 0;
	if (reply->status == -BB_ECHALLENGE && remote->challenge == 0 && reply->value != 0) {
		remote->challenge = reply->value;
		greet(remote);
		return;
	}
	if (reply->status != 0) {
		bb_error_set(&why, "%.*s", size, (const char *)(reply + 1));
		fail(remote, reply->status == -EAGAIN || reply->status == -BB_ECHALLENGE ? EAGAIN : EACCES,
		     why.text);
		return;
	}
	memcpy(&remote->welcome, reply + 1, sizeof(remote->welcome));
	remote->is_welcome =
		size >= (int)sizeof(remote->welcome) && remote->welcome.session.secret == remote->secret;
	if (!remote->is_welcome) {
		fail(remote, EACCES, "it lacks the cluster's key");
	}
}

static void
receive(struct remote *remote)
{
	const struct bb_reply *reply = (const void *)remote->received;
	ssize_t got = socket_receive(remote->env, &remote->socket, remote->received + remote->received_bytes,
				     sizeof(remote->received) - remote->received_bytes);
	int span = 0;

	if (got == 0) {
		fail(remote, ECONNRESET, "it closed the connection");
	} else if (got < 0 && got != -EAGAIN) {
		fail(remote, (int)-got, NULL);
	}
	remote->received_bytes += got > 0 ? (size_t)got : 0;
	while (remote->cause == 0 &&
	       (span = bb_record_frame(reply, remote->received_bytes, sizeof(*reply), BB_REPLY_MAX)) > 0) {
		if (!remote->is_welcome) {
			take_welcome(remote, reply);
		} else if (reply->tag == PASS_TAG && remote->domain == NULL) {
			connect_fabric(remote, reply->value);
		} else {
			take_reply(remote, &remote->control, reply);
		}
		remote->received_bytes -= (size_t)span;
		memmove(remote->received, remote->received + span, remote->received_bytes);
	}
	if (span < 0) {
		fail(remote, EPROTO, "what listens there is not a bbtarget");
	}
}

static void
on_ready(struct env_socket *socket, uint32_t events)
{
	struct remote *remote = BB_CONTAINER_OF(socket, struct remote, socket);

	if (events & ~POLLOUT) {
		receive(remote);
	}
	advance(remote);
}

static bool
has_message(struct remote *remote)
{
	if (remote->sent_bytes < remote->message_bytes || !remote->is_welcome) {
		return remote->sent_bytes < remote->message_bytes;
	}
	remote->sent_bytes = 0;
	if (is_in_use(&remote->fabric) && !remote->has_asked_for_pass) {
		remote->has_asked_for_pass = true;
		remote->message_bytes = encode_ping(remote->message, PASS_TAG, BB_PING_PASS);
	} else {
		remote->message_bytes = encode_next(remote, &remote->control, remote->message);
	}
	return remote->message_bytes > 0;
}

static void
send_on_socket(struct remote *remote)
{
	ssize_t sent = 0;

	while (remote->cause == 0 && sent >= 0 && has_message(remote)) {
		sent = socket_send(remote->env, &remote->socket, remote->message + remote->sent_bytes,
				   remote->message_bytes - remote->sent_bytes);
		remote->sent_bytes += sent > 0 ? (size_t)sent : 0;
	}
	if (remote->cause == 0 && (sent >= 0 || sent == -EAGAIN)) {
		sent = socket_watch(remote->env, &remote->socket, POLLIN | (sent == -EAGAIN ? POLLOUT : 0));
	}
	if (sent < 0) {
		fail(remote, (int)-sent, NULL);
	}
}

/* ---- A session's life ---- */

static void
fail_exchanges(const struct remote *remote, struct link *link)
{
	TAILQ_CONCAT(&link->sent, &link->waiting, link);
	for (struct exchange *exchange; (exchange = TAILQ_FIRST(&link->sent)) != NULL;) {
		TAILQ_REMOVE(&link->sent, exchange, link);
		fabric_deregister(exchange->region);
		exchange_fail(exchange, remote->cause, remote->why.text);
	}
}

/* The callee can touch the exchanges' memory until the poll that closes the fabric connection. */
static void
tear_down(struct remote *remote)
{
	if (remote->conn != NULL) {
		fabric_disconnect(remote->conn, -ECANCELED);
		fabric_poll(remote->domain);
	}
	socket_close(remote->env, &remote->socket, true);
	fail_exchanges(remote, &remote->control);
	fail_exchanges(remote, &remote->fabric);
	if (remote->domain != NULL) {
		poller_remove(remote->env, &remote->poller);
		fabric_domain_close(remote->domain);
	}
	timer_cancel(remote->env, &remote->tick);
	LIST_REMOVE(remote, entry);
	free(remote);
}

static uint64_t
least_patience_ns(const struct exchange_list *list)
{
	const struct exchange *exchange;
	uint64_t least_ns = UINT64_MAX;

	TAILQ_FOREACH(exchange, list, link) {
		least_ns = bb_min(least_ns, exchange->patience_ns);
	}
	return least_ns;
}

/* The challenge comes from the thread that accepts sockets, so it shows life even behind a blocked reactor.
 */
static void
count_silence(struct remote *remote, struct link *link, uint64_t tick_ns)
{
	bool is_reached = hello_is_operator(&remote->caller->hello) && remote->challenge != 0;

	link->silent_ns = is_in_use(link) && !is_reached ? link->silent_ns + tick_ns : 0;
	if (link->silent_ns > bb_min(least_patience_ns(&link->waiting), least_patience_ns(&link->sent))) {
		fail(remote, ETIMEDOUT, "it does not answer");
	}
}

static uint64_t
tick_period_ns(const struct remote *remote)
{
	return remote->conn != NULL && !remote->is_connected ? CONNECTING_TICK_NS : TICK_NS;
}

static void
on_tick(struct timer *timer)
{
	struct remote *remote = BB_CONTAINER_OF(timer, struct remote, tick);
	uint64_t tick_ns = tick_period_ns(remote);

	count_silence(remote, &remote->control, tick_ns);
	count_silence(remote, &remote->fabric, tick_ns);
	remote->idle_ns =
		is_in_use(&remote->control) || is_in_use(&remote->fabric) ? 0 : remote->idle_ns + tick_ns;
	if (remote->idle_ns >= IDLE_NS && !remote->caller->holds_files) {
		fail(remote, ECANCELED, NULL);
	}
	advance(remote);
}

/* It may free the session. */
static void
advance(struct remote *remote)
{
	uint64_t due_ns = remote->env->now_ns + tick_period_ns(remote);

	send_on_socket(remote);
	send_on_fabric(remote);
	if (remote->cause != 0) {
		tear_down(remote);
	} else if (!timer_is_running(&remote->tick) || remote->tick.due_ns > due_ns) {
		timer_set(remote->env, &remote->tick, due_ns, on_tick);
	}
}

static struct remote *
find_or_open(const struct exchange *exchange)
{
	struct server *server = exchange->caller->server;
	struct remote *remote;

	LIST_FOREACH(remote, &server->peers.remotes, entry) {
		if (remote->caller == exchange->caller && remote->shard == exchange->shard) {
			return remote;
		}
	}
	remote = calloc(1, sizeof(*remote));
	if (remote == NULL) {
		return NULL;
	}
	remote->env = server->peers.thread;
	remote->caller = exchange->caller;
	remote->shard = exchange->shard;
	remote->address = exchange->address;
	remote->socket = (struct env_socket){.fd = -1, .ready = on_ready};
	TAILQ_INIT(&remote->control.waiting);
	TAILQ_INIT(&remote->control.sent);
	TAILQ_INIT(&remote->fabric.waiting);
	TAILQ_INIT(&remote->fabric.sent);
	LIST_INSERT_HEAD(&server->peers.remotes, remote, entry);
	greet(remote);
	return remote;
}

void
remote_send(struct task *task)
{
	struct exchange *exchange = BB_CONTAINER_OF(task, struct exchange, task);

	ASSERT_ON(exchange->caller->server->peers.thread);
	struct remote *remote = find_or_open(exchange);

	if (remote == NULL) {
		exchange_fail(exchange, ENOMEM, "memory is short");
		return;
	}
	struct link *link = peer_call_rma(exchange->call).iov_len > 0 ? &remote->fabric : &remote->control;

	TAILQ_INSERT_TAIL(&link->waiting, exchange, link);
	remote->idle_ns = 0;
	advance(remote);
}

void
remote_close(struct server *server, const struct peer_caller *caller)
{
	for (struct remote *remote = LIST_FIRST(&server->peers.remotes), *next; remote != NULL;
	     remote = next) {
		next = LIST_NEXT(remote, entry);
		if (caller == NULL || remote->caller == caller) {
			fail(remote, ESHUTDOWN, "this target is stopping");
			tear_down(remote);
		}
	}
}
