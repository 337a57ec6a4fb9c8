#include "rpc/transport/control.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "env/socket.h"
#include "rpc/conn.h"
#include "rpc/request.h"
#include "rpc/session.h"

/* After a reply, the client's next request is likely to come within this time. */
#define HOT_NS (200 * BB_NS_PER_US)

struct control {
	struct conn conn;
	struct env_socket socket;
	bool ends_process; /* an orderly close means that the client's process has ended */
	size_t received_bytes;
	size_t sent_bytes;
	size_t message_bytes;
	_Alignas(BB_RECORD_ALIGN) char received[BB_REQUEST_MAX];
	char message[BB_REPLY_MAX];
};

static struct control *
control_of(struct conn *conn)
{
	return BB_CONTAINER_OF(conn, struct control, conn);
}

static bool
awaits_room(const struct control *control)
{
	return control->sent_bytes < control->message_bytes;
}

static void
send_rest(struct control *control)
{
	struct env *env = control->conn.reactor->env;
	ssize_t sent = socket_send(env, &control->socket, control->message + control->sent_bytes,
				   control->message_bytes - control->sent_bytes);

	control->sent_bytes += sent > 0 ? (size_t)sent : 0;
	if ((sent < 0 && sent != -EAGAIN) ||
	    socket_watch(env, &control->socket, POLLIN | (awaits_room(control) ? POLLOUT : 0)) != 0) {
		conn_close(&control->conn);
	}
}

static void *
send_buffer(struct conn *conn)
{
	return awaits_room(control_of(conn)) ? NULL : control_of(conn)->message;
}

static void
send_message(struct conn *conn, size_t size)
{
	control_of(conn)->sent_bytes = 0;
	control_of(conn)->message_bytes = size;
	conn->reactor->sockets_hot_until_ns = conn->reactor->env->now_ns + HOT_NS;
	send_rest(control_of(conn));
}

static void
close_control(struct conn *conn)
{
	socket_close(conn->reactor->env, &control_of(conn)->socket, false);
	session_end(conn->session);
	conn_closed(conn);
}

static const struct transport transport = {
	.send_buffer = send_buffer, .send = send_message, .close = close_control};

static void
receive(struct control *control)
{
	struct conn *conn = &control->conn;
	struct backend *backend = conn->reactor->server->backend;
	ssize_t got = socket_receive(conn->reactor->env, &control->socket,
				     control->received + control->received_bytes,
				     sizeof(control->received) - control->received_bytes);

	if (got == 0 && control->ends_process && !session_is_operator(conn->session)) {
		backend->process_ended(backend, conn->session);
	}
	if (got <= 0) {
		if (got != -EAGAIN) {
			conn_close(conn);
		}
		return;
	}
	control->received_bytes += (size_t)got;

	size_t used = conn_receive(conn, control->received, control->received_bytes);

	control->received_bytes -= used;
	memmove(control->received, control->received + used, control->received_bytes);
}

static void
on_ready(struct env_socket *socket, uint32_t events)
{
	struct control *control = BB_CONTAINER_OF(socket, struct control, socket);

	if (events & POLLOUT) {
		send_rest(control);
		conn_sendable(&control->conn);
	}
	if (!control->conn.closing && (events & ~POLLOUT)) {
		receive(control);
	}
}

/* ---- Opening a session ---- */

static size_t
write_welcome(const struct greeting *greeting, const struct session *session, const char *line, char *record)
{
	const struct server *server = greeting->server;
	struct fabric_address fabric;
	struct bb_welcome welcome = {
		.session = session->key,
		.version = BB_PROTO_VERSION,
		.piece_bytes = PIECE_BYTES_MIN,
		.reactor_count = server_accepting_count(server),
		.first_reactor = (uint32_t)(session->key.id % server_accepting_count(server)),
		.shard = server->shard,
		.incarnation = session->incarnation,
		.parent_incarnation = session->parent_incarnation,
	};
	struct bb_reply reply = {.length = sizeof(reply) + sizeof(welcome) + strlen(line),
				 .tag = greeting->tag,
				 .value = (uint64_t)session->caller.gid << 32 | session->caller.uid};

	fabric_listener_address(server->listener, &greeting->reached, &fabric);
	memcpy(&welcome.fabric, &fabric, sizeof(welcome.fabric));
	memset(record, 0, bb_record_span(reply.length));
	mempcpy(mempcpy(mempcpy(record, &reply, sizeof(reply)), &welcome, sizeof(welcome)), line,
		strlen(line));
	return bb_record_span(reply.length);
}

static void
refuse(const struct greeting *greeting, int status, const char *why)
{
	struct env_socket socket = {.fd = greeting->fd};
	struct refusal refusal;

	socket_send(greeting->server->env, &socket, &refusal,
		    refusal_encode(&refusal, greeting->tag, status, 0, why));
	socket_close(greeting->server->env, &socket, false);
}

static void
open_session(struct task *task)
{
	struct greeting *greeting = BB_CONTAINER_OF(task, struct greeting, task);
	/* Not zeroed whole, so that the pages of its buffers stay untouched. */
	struct control *control = malloc(sizeof(*control));
	struct bb_error message = {"the target is short of memory"};
	struct session *session = NULL;
	int rc = control != NULL ? session_open(greeting, &session, &message) : -ENOMEM;

	if (rc != 0) {
		refuse(greeting, rc, message.text);
		free(control);
		free(greeting);
		return;
	}
	memset(control, 0, offsetof(struct control, received));
	control->socket = (struct env_socket){.fd = greeting->fd, .ready = on_ready};

	/*
	 * A process that lives on resets a socket that it gives up, and one that ends closes it. On a Unix
	 * socket the two look alike, so there a probe decides, if the process has a listener.
	 */
	control->ends_process = !greeting->is_local || greeting->hello.listener.port == 0;
	control->conn.is_control = control->conn.anchors_session = true;
	conn_init(&control->conn, &transport, session, store_reactor(greeting->server));
	send_message(&control->conn, write_welcome(greeting, session, message.text, control->message));
	free(greeting);
}

void
control_welcome(struct greeting *greeting)
{
	env_post(greeting->server->env, &greeting->task, open_session);
}
