/* The steps of a request, in the order in which they run. */
#include "rpc/request.h"

#include <string.h>

#include "rpc/request/resends.h"
#include "rpc/request/steps.h"
#include "rpc/session.h"
#include "rpc/zero_copy.h"

/* One poll starts about this much, so that data is still in the core's cache for its next step. */
#define BATCH_BYTES (64 * BB_KIB)

static int admit(struct request *request, const void *payload);
static void start(struct reactor *reactor, struct request *request);
static void set_to_work(struct reactor *reactor, struct request *request);
static void serve(struct task *task);
static void come_back(struct task *task);
static void release_buffer(struct request *request);

static size_t
payload_bytes(const struct bb_request *wire)
{
	return wire->length - sizeof(*wire);
}

static void
join_pieces(struct request *request)
{
	struct request *latest = request->conn->latest;

	if (latest != NULL && latest->wire.request_id == request->wire.request_id && uses_rma(latest)) {
		latest->piece_after = request;
		request->piece_before = latest;
	}
	request->conn->latest = request;
}

/* Returns whether other pieces are left. */
static bool
leave_pieces(struct request *request)
{
	struct request *before = request->piece_before;
	struct request *after = request->piece_after;

	if (before != NULL) {
		before->piece_after = after;
	}
	if (after != NULL) {
		after->piece_before = before;
	}
	if (request->conn->latest == request) {
		request->conn->latest = before;
	}
	request->piece_before = request->piece_after = NULL;
	return before != NULL || after != NULL;
}

/* ---- It arrives, and waits its turn ---- */

int
request_receive(struct conn *conn, const struct bb_request *record)
{
	if (!conn_take_credit(conn, payload_bytes(record))) {
		return -EPROTO;
	}
	struct request *request = bb_pool_get(&conn->reactor->requests);

	if (request == NULL) {
		conn_return_credit(conn, payload_bytes(record));
		return -ENOMEM;
	}
	*request = (struct request){.conn = conn, .wire = *record};
	join_pieces(request);

	int rc = admit(request, record + 1);

	if (rc != 0) {
		request_reply(request, rc < 0 ? rc : 0);
	}
	return 0;
}

/* See session_is_operator(). Such a session has only its control socket, which is on the store's reactor. */
static int
start_for_operator(struct request *request)
{
	struct buffer *buffer = request->conn->session->own_buffer;

	if (request->wire.op != BB_OP_RELAY || buffer->request != NULL) {
		return -EPERM;
	}
	request->state = REQUEST_WORKING;
	request->buffer = buffer;
	buffer->request = request;
	env_post(request_server(request)->env, &request->task, serve);
	return 0;
}

/* Returns 0 if the request now waits its turn, 1 if it needs none, or why it is refused. */
static int
admit(struct request *request, const void *payload)
{
	const struct bb_request *wire = &request->wire;
	struct conn *conn = request->conn;

	if (payload_bytes(wire) > 0) {
		request->payload_copy =
			bb_pool_get(requests_payload_pool(conn->reactor, payload_bytes(wire)));
		if (request->payload_copy == NULL) {
			return -ENOMEM;
		}
		payload = memcpy(request->payload_copy, payload, payload_bytes(wire));
	}
	int rc = bb_request_decode(wire, payload, &request->payload);

	if (rc != 0) {
		return rc;
	}
	if (conn->job == NULL) {
		return wire->op == BB_OP_PING ? 1 : start_for_operator(request);
	}
	if (wire->op == BB_OP_PING) {
		fairshare_job_heartbeat(conn->job, conn->reactor->env->now_ns);
		if (conn->is_control && (wire->arg.flags & BB_PING_PASS)) {
			return session_give_pass(conn->session, &request->reply.value) ?: 1;
		}
		return 1;
	}
	request->scheduled.job = conn->job;
	request->scheduled.kind = wire->op == BB_OP_READ ? FAIRSHARE_READ : FAIRSHARE_META;
	if (wire->op == BB_OP_WRITE || wire->op == BB_OP_APPEND) {
		request->scheduled.kind = FAIRSHARE_WRITE;
	}
	request->scheduled.bytes = request->scheduled.kind != FAIRSHARE_META ? wire->size : 0;
	request->scheduled.continues = request->scheduled.bytes > 0 && wire->flags & BB_FLAG_CONTINUES;
	if (request->scheduled.bytes > PIECE_BYTES_MAX ||
	    (uses_rma(request) && conn->transport->pull == NULL)) {
		return -EINVAL;
	}
	request->at_once = conn->reactor->server->backend->at_once[wire->op];
	if (request->at_once) {
		fairshare_job_heartbeat(conn->job, conn->reactor->env->now_ns);
		TAILQ_INSERT_TAIL(&conn->reactor->at_once, request, link);
		return 0;
	}
	return request_enqueue(request);
}

int
request_enqueue(struct request *request)
{
	struct reactor *reactor = request->conn->reactor;
	int rc = fairshare_enqueue(reactor->queue, &request->scheduled, reactor->env->now_ns);

	if (rc == 0) {
		request->state = REQUEST_QUEUED;
		TAILQ_INSERT_TAIL(&request->conn->queued, request, link);
	}
	return rc;
}

void
request_resume(struct request *request, int status)
{
	if (request->conn->closing) {
		request_finish(request);
		return;
	}
	if (status == 0) {
		status = request->conn->job != NULL ? request_enqueue(request) : start_for_operator(request);
	}
	if (status != 0) {
		request_reply(request, status);
	}
}

void
requests_cancel(struct conn *conn)
{
	struct request *request;

	while ((request = TAILQ_FIRST(&conn->parked)) != NULL) {
		TAILQ_REMOVE(&conn->parked, request, link);
		request_finish(request);
	}
	while ((request = TAILQ_FIRST(&conn->queued)) != NULL) {
		TAILQ_REMOVE(&conn->queued, request, link);
		fairshare_cancel(conn->reactor->queue, &request->scheduled);
		request_finish(request);
	}
}

/* ---- It is picked, and takes a buffer ---- */

static uint32_t
start_at_once(struct reactor *reactor)
{
	uint32_t count = 0;

	for (struct request *request;
	     (request = TAILQ_FIRST(&reactor->at_once)) != NULL &&
	     reactor->at_once_buffers < at_once_buffers_max(reactor) && !SLIST_EMPTY(&reactor->free_buffers);
	     count++) {
		TAILQ_REMOVE(&reactor->at_once, request, link);
		reactor->at_once_buffers++;
		set_to_work(reactor, request);
	}
	return count;
}

int
requests_start(struct reactor *reactor)
{
	uint32_t batch = atomic_load_explicit(&reactor->batch, memory_order_relaxed);
	uint32_t count = start_at_once(reactor);

	for (uint64_t bytes = 0; count < batch && bytes < BATCH_BYTES && has_buffer_for_pick(reactor);
	     count++) {
		struct fairshare_request *picked = fairshare_pick(reactor->queue, reactor->env->now_ns);

		if (picked == NULL) {
			break;
		}
		bytes += picked->bytes;
		if (picked->context == NULL) {
			start(reactor, BB_CONTAINER_OF(picked, struct request, scheduled));
		} else if (picked->context == reactor) {
			struct own_request *own = BB_CONTAINER_OF(picked, struct own_request, scheduled);

			own->start(own);
		} else {
			reactor->server->backend->start_exported(picked);
		}
	}
	atomic_store_explicit(&reactor->counters.queued, fairshare_queue_length(reactor->queue),
			      memory_order_relaxed);
	return (int)count;
}

static void
start(struct reactor *reactor, struct request *request)
{
	struct conn *conn = request->conn;
	struct backend *backend = reactor->server->backend;

	TAILQ_REMOVE(&conn->queued, request, link);
	if (client_is_behind(conn)) {
		request_park(request);
		return;
	}
	if (backend->is_off_budget != NULL &&
	    backend->is_off_budget(backend, conn->job, reactor->env->now_ns)) {
		fairshare_release(reactor->queue, &request->scheduled);
	}
	set_to_work(reactor, request);
}

static void
set_to_work(struct reactor *reactor, struct request *request)
{
	request->state = REQUEST_WORKING;
	request->buffer = buffer_take(reactor);
	request->buffer->request = request;
	request->conn->transfers += uses_rma(request);
	counter_add(&reactor->counters.in_flight, 1);

	if (request->scheduled.kind == FAIRSHARE_WRITE) {
		request_fetch_data(request);
	} else {
		request_go_to_store(request);
	}
}

/*
 * A parent that has waited for its killed child must find the child's locks free. The child's end shows on
 * its control socket, but the parent's request may come by the fabric and reach the store's reactor before
 * that has looked at its sockets again. So such a request is served only after the next look.
 */
static void
serve_after_sockets(struct task *task)
{
	struct reactor *reactor = store_reactor(request_server(BB_CONTAINER_OF(task, struct request, task)));

	mailbox_post(&reactor->after_sockets, task, serve);
	reactor->sockets_due_ns = 0;
}

void
request_go_to_store(struct request *request)
{
	bool is_for_lock = request->wire.op == BB_OP_SETLK || request->wire.op == BB_OP_GETLK;

	env_hand_over(request->conn->reactor->env, request_server(request)->env, &request->task,
		      is_for_lock && !request->conn->is_control ? serve_after_sockets : serve);
}

/* ---- On the store's reactor ---- */

static void
serve(struct task *task)
{
	struct request *request = BB_CONTAINER_OF(task, struct request, task);
	struct backend *backend = request_server(request)->backend;

	request->is_change = backend->is_change[request->wire.op];
	if (!request->is_change || resends_let_in(request)) {
		backend->serve(backend, request);
	}
}

void
request_return(struct request *request, int status)
{
	struct server *server = request_server(request);
	struct backend *backend = server->backend;

	ASSERT_ON(server->env);
	assert(request->state == REQUEST_WORKING && request->buffer != NULL);
	status = backend->conclude != NULL ? backend->conclude(backend, request, status) : status;
	if (request->is_change) {
		resends_leave(request, serve);
	}
	request->reply.status = status;
	env_hand_over(server->env, request->conn->reactor->env, &request->task, come_back);
}

/* ---- Back on its own, it is answered ---- */

static void
come_back(struct task *task)
{
	struct request *request = BB_CONTAINER_OF(task, struct request, task);
	int status = request->reply.status;

	if (status == -REQUEST_EWAITING) {
		release_buffer(request);
		return;
	}
	/* Its session has ended. The client must resend it in the next one, not take this for the answer. */
	if (status == -ESHUTDOWN) {
		conn_close(request->conn);
	}
	if (status == 0 && request->wire.op == BB_OP_READ && !request->conn->closing) {
		request_deliver_data(request);
	} else {
		request_reply(request, status);
	}
}

void
request_reply(struct request *request, int status)
{
	request->reply.status = status;
	request->reply.tag = request->wire.tag;
	request->reply.piece_blocks = request->conn->reactor->piece_bytes / BB_BLOCK_SIZE;
	request->reply.length = sizeof(request->reply) + request->reply_payload_bytes;
	if (request->reply_payload_bytes == 0 && request->buffer != NULL) {
		release_buffer(request);
	} else if (request->reply_payload_bytes > 0 && request->conn->job != NULL) {
		begin_awaiting(request);
	}
	conn_queue_reply(request->conn, request, leave_pieces(request) && request->buffer == NULL);
}

static void
release_buffer(struct request *request)
{
	struct conn *conn = request->conn;
	struct reactor *reactor = conn->reactor;

	if (conn->job == NULL) {
		request->buffer->request = NULL;
		request->buffer = NULL;
		return;
	}
	end_awaiting(request);
	if (request->at_once) {
		reactor->at_once_buffers--;
	} else {
		fairshare_complete(reactor->queue, &request->scheduled, request->moved_bytes,
				   reactor->env->now_ns);
		runs_count(&conn->session->runs, &request->scheduled, request->moved_bytes);
	}
	if (request->buffer->zero_copy != NULL) {
		zero_copy_end(request->buffer->zero_copy, reactor);
		request->buffer->zero_copy = NULL;
	}
	buffer_give_back(reactor, request->buffer);

	counter_add(&reactor->counters.in_flight, -1);
	counter_add(&reactor->counters.requests, 1);
	counter_add(request->wire.op == BB_OP_READ ? &reactor->counters.read_bytes
						   : &reactor->counters.write_bytes,
		    request->moved_bytes);
	counter_add(&reactor->counters.control_bytes, conn->is_control ? request->moved_bytes : 0);

	request->buffer = NULL;
	conn->transfers -= uses_rma(request);
	if (!TAILQ_EMPTY(&conn->parked)) {
		requests_unpark(conn);
	}
}

void
request_finish(struct request *request)
{
	struct conn *conn = request->conn;
	size_t size = payload_bytes(&request->wire);

	leave_pieces(request);
	if (request->buffer != NULL) {
		release_buffer(request);
	}
	if (request->payload_copy != NULL) {
		bb_pool_put(requests_payload_pool(conn->reactor, size), request->payload_copy);
	}
	bb_pool_put(&conn->reactor->requests, request);
	conn_return_credit(conn, size);
}
