#include "serve/entry/link.h"

#include "serve/conn.h"
#include "serve/entry/lanes.h"
#include "serve/entry/session.h"
#include "util/util.h"

/* A client has a connection for each reactor that each of its queues uses. */
#define CONNS_PER_SESSION_MAX 4096

struct link {
	struct conn conn;
	struct task task;
	struct fabric_knock *knock;
	struct bb_connect greeting;
};

static void *
send_buffer(struct conn *conn)
{
	return fabric_send_buffer(conn->fabric);
}

static void
send_message(struct conn *conn, size_t size)
{
	fabric_send(conn->fabric, size);
}

static void
close_link(struct conn *conn)
{
	fabric_disconnect(conn->fabric, -ECANCELED);
}

static const struct transport transport = {send_buffer, send_message, close_link};

static void
on_sendable(void *owner)
{
	conn_sendable(owner);
}

static void
on_received(void *owner, const void *message, size_t size)
{
	if (conn_receive(owner, message, size) != size) {
		conn_close(owner);
	}
}

static void
on_closed(void *owner, int status)
{
	(void)status;
	conn_closed(owner);
}

static void
accept_here(struct task *task)
{
	struct link *link = BB_CONTAINER_OF(task, struct link, task);
	const struct fabric_conn_options options = {
		.send_bytes = BB_REPLY_MAX,
		.receive_bytes = BB_REQUEST_MAX,
		.owner = &link->conn,
		.connected = on_sendable,
		.received = on_received,
		.sendable = on_sendable,
		.closed = on_closed,
	};

	conn_opened(&link->conn);
	if (fabric_accept(link->conn.reactor->domain, &options, link->knock, &link->conn.fabric) != 0) {
		conn_closed(&link->conn);
	}
}

static void
check_knock(struct task *task)
{
	struct link *link = BB_CONTAINER_OF(task, struct link, task);
	struct session *session =
		link->greeting.magic == BB_PROTO_MAGIC ? session_admit_link(&link->greeting.session) : NULL;

	if (session == NULL || link->greeting.reactor >= reactor_count() ||
	    session->conn_count >= CONNS_PER_SESSION_MAX) {
		fabric_reject(link->knock);
		free(link);
		return;
	}
	conn_init(&link->conn, &transport, session, lanes_reactor(link->greeting.reactor));
	reactor_post(link->conn.reactor, task, accept_here);
}

void
link_answer(struct fabric_knock *knock, const struct bb_connect *greeting)
{
	struct link *link = calloc(1, sizeof(*link));

	if (link == NULL) {
		fabric_reject(knock);
		return;
	}
	link->knock = knock;
	link->greeting = *greeting;
	reactor_post(reactor_of_store(), &link->task, check_knock);
}
