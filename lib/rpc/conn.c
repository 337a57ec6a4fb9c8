#include "rpc/conn.h"

#include "rpc/request.h"
#include "rpc/session.h"

#define HELD_REPLIES_MAX 32

/* ---- Its beginning and end, on the store's reactor ---- */

void
conn_init(struct conn *conn, const struct transport *transport, struct session *session,
	  struct reactor *reactor)
{
	ASSERT_ON(reactor->server->env);
	conn->transport = transport;
	conn->reactor = reactor;
	conn->session = session;
	conn->job = session->job;
	conn->holds = 1;
	TAILQ_INIT(&conn->queued);
	TAILQ_INIT(&conn->parked);
	STAILQ_INIT(&conn->replies);
	LIST_INSERT_HEAD(&session->conns, conn, session_link);
	session->conn_count++;
}

static void
release(struct conn *conn)
{
	if (--conn->holds == 0) {
		LIST_REMOVE(conn, session_link);
		session_conn_gone(conn->session);
		free(conn);
	}
}

static void
on_departed(struct task *task)
{
	release(BB_CONTAINER_OF(task, struct conn, departure));
}

static void
on_evicted(struct task *task)
{
	release(BB_CONTAINER_OF(task, struct conn, eviction));
}

static void
evict_here(struct task *task)
{
	struct conn *conn = BB_CONTAINER_OF(task, struct conn, eviction);

	conn_close(conn);
	env_post(conn->reactor->server->env, task, on_evicted);
}

void
conn_evict(struct conn *conn)
{
	if (!conn->evicted) {
		conn->evicted = true;
		conn->holds++;
		env_post(conn->reactor->env, &conn->eviction, evict_here);
	}
}

/* ---- On its own reactor ---- */

void
conn_opened(struct conn *conn)
{
	counter_add(&conn->reactor->counters.connections, !conn->anchors_session);
}

/*
 * The store's reactor may free the connection as soon as it is told. So it is told from the mailbox, when no
 * function that uses the connection is on this reactor's stack.
 */
static void
depart(struct task *task)
{
	env_post(BB_CONTAINER_OF(task, struct conn, departure)->reactor->server->env, task, on_departed);
}

static void
depart_if_done(struct conn *conn)
{
	if (conn->closed && conn->requests == 0 && !conn->departed) {
		conn->departed = true;
		counter_add(&conn->reactor->counters.connections, -!conn->anchors_session);
		env_post(conn->reactor->env, &conn->departure, depart);
	}
}

bool
conn_take_credit(struct conn *conn, size_t payload_bytes)
{
	if (conn->requests == BB_CREDIT_REQUESTS ||
	    conn->payload_bytes + payload_bytes > BB_CREDIT_PAYLOAD_BYTES) {
		return false;
	}
	conn->requests++;
	conn->payload_bytes += payload_bytes;
	return true;
}

void
conn_return_credit(struct conn *conn, size_t payload_bytes)
{
	assert(conn->requests > 0 && conn->payload_bytes >= payload_bytes);
	conn->requests--;
	conn->payload_bytes -= payload_bytes;
	depart_if_done(conn);
}

size_t
conn_receive(struct conn *conn, const void *bytes, size_t size)
{
	size_t used = 0;

	while (!conn->closing) {
		const struct bb_request *record = (const void *)((const char *)bytes + used);
		int span = bb_record_frame(record, size - used, sizeof(*record), BB_REQUEST_MAX);

		if (span == 0) {
			break;
		}
		if (span < 0 || request_receive(conn, record) != 0) {
			conn_close(conn);
			break;
		}
		used += (size_t)span;
	}
	return used;
}

static void
set_replying(struct conn *conn, bool replying)
{
	if (replying && !conn->replying) {
		TAILQ_INSERT_TAIL(&conn->reactor->replying, conn, replying_link);
	} else if (!replying && conn->replying) {
		TAILQ_REMOVE(&conn->reactor->replying, conn, replying_link);
	}
	conn->replying = replying;
}

void
conn_sendable(struct conn *conn)
{
	set_replying(conn, !STAILQ_EMPTY(&conn->replies));
}

void
conn_queue_reply(struct conn *conn, struct request *request, bool may_wait)
{
	if (conn->closing) {
		request_finish(request);
		return;
	}
	STAILQ_INSERT_TAIL(&conn->replies, request, reply_link);
	if (!may_wait || ++conn->held_replies > HELD_REPLIES_MAX) {
		conn->held_replies = 0;
		set_replying(conn, true);
	}
}

static size_t
pack(char *record, const struct request *request)
{
	size_t span = bb_record_span(request->reply.length);

	memset(record + span - BB_RECORD_ALIGN, 0, BB_RECORD_ALIGN);
	memcpy(record, &request->reply, sizeof(request->reply));
	if (request->reply_payload_bytes > 0) {
		memcpy(record + sizeof(request->reply), request->reply_payload, request->reply_payload_bytes);
	}
	return span;
}

static int
send_replies(struct conn *conn)
{
	char *message;
	int count = 0;

	while (!STAILQ_EMPTY(&conn->replies) && (message = conn->transport->send_buffer(conn)) != NULL) {
		struct request *request;
		size_t size = 0;

		while ((request = STAILQ_FIRST(&conn->replies)) != NULL &&
		       size + request->reply.length <= BB_REPLY_MAX) {
			STAILQ_REMOVE_HEAD(&conn->replies, reply_link);
			size += pack(message + size, request);
			request_finish(request);
			count++;
		}
		if (!conn->closing) {
			conn->transport->send(conn, size);
		}
	}
	return count;
}

int
conns_send_replies(struct reactor *reactor)
{
	int count = 0;

	for (struct conn *conn; (conn = TAILQ_FIRST(&reactor->replying)) != NULL;) {
		set_replying(conn, false);
		count += send_replies(conn);
	}
	return count;
}

static void
stop_serving(struct conn *conn)
{
	conn->closing = true;
	set_replying(conn, false);
	requests_cancel(conn);
	for (struct request *request; (request = STAILQ_FIRST(&conn->replies)) != NULL;) {
		STAILQ_REMOVE_HEAD(&conn->replies, reply_link);
		request_finish(request);
	}
}

void
conn_close(struct conn *conn)
{
	if (!conn->closing) {
		stop_serving(conn);
		conn->transport->close(conn);
	}
}

void
conn_closed(struct conn *conn)
{
	stop_serving(conn);
	conn->closed = true;
	depart_if_done(conn);
}
