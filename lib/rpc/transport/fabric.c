#include "rpc/transport/fabric.h"

#include "rpc/conn.h"
#include "rpc/session.h"

/* A client has a connection for each reactor that each of its queues uses. */
#define CONNS_PER_SESSION_MAX 4096

struct fabric_link {
	struct conn conn;
	struct task task;
	struct server *server;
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

static void
pull(struct conn *conn, struct fabric_transfer *transfer, struct fabric_region *region, void *local,
     size_t size, struct fabric_remote remote)
{
	fabric_pull(conn->fabric, transfer, region, local, size, remote);
}

static void
push(struct conn *conn, struct fabric_transfer *transfer, struct fabric_region *region, void *local,
     size_t size, struct fabric_remote remote)
{
	fabric_push(conn->fabric, transfer, region, local, size, remote);
}

static const struct transport transport = {send_buffer, send_message, close_link, pull, push};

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
	struct fabric_link *link = BB_CONTAINER_OF(task, struct fabric_link, task);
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
	struct fabric_link *link = BB_CONTAINER_OF(task, struct fabric_link, task);
	struct session *session = link->greeting.magic == BB_PROTO_MAGIC
					  ? session_admit_fabric(link->server, &link->greeting.session)
					  : NULL;

	if (session == NULL || link->greeting.reactor >= link->server->reactor_count ||
	    session->conn_count >= CONNS_PER_SESSION_MAX) {
		fabric_reject(link->knock);
		free(link);
		return;
	}
	conn_init(&link->conn, &transport, session,
		  server_accepting_reactor(link->server, link->greeting.reactor));
	env_post(link->conn.reactor->env, task, accept_here);
}

void
fabric_welcome(struct server *server, struct fabric_knock *knock, const struct bb_connect *greeting)
{
	struct fabric_link *link = calloc(1, sizeof(*link));

	if (link == NULL) {
		fabric_reject(knock);
		return;
	}
	link->server = server;
	link->knock = knock;
	link->greeting = *greeting;
	env_post(server->env, &link->task, check_knock);
}
