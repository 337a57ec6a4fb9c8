/* What the parts of a request's way share, for rpc/request.c and this folder alone. On its own reactor. */
#pragma once

#include "rpc/request.h"

/* ---- request.c ---- */

int request_enqueue(struct request *request);
void request_go_to_store(struct request *request);
void request_reply(struct request *request, int status);

static inline bool
uses_rma(const struct request *request)
{
	return request->wire.flags & BB_FLAG_RMA;
}

/* ---- data.c ---- */

/* Gets a write's data into its buffer and checks it. Then it goes to the store, or is refused. */
void request_fetch_data(struct request *request);

/* Checks a read's data, sends it and replies. */
void request_deliver_data(struct request *request);

/* ---- pools.c ---- */

struct bb_pool *requests_payload_pool(struct reactor *reactor, size_t size);

/* How many of a reactor's buffers may go to requests that need no turn. */
static inline unsigned
at_once_buffers_max(const struct reactor *reactor)
{
	return reactor->server->config.buffers_per_reactor / 4;
}

static inline bool
has_buffer_for_pick(const struct reactor *reactor)
{
	if (!reactor->server->backend->may_hang) {
		return !SLIST_EMPTY(&reactor->free_buffers);
	}
	return reactor->counters.in_flight - reactor->at_once_buffers <
	       reactor->server->config.buffers_per_reactor - at_once_buffers_max(reactor);
}

/* ---- slow.c ---- */

/* A connection with this many late requests gets no more buffers. */
#define LATE_MAX 8

/* Between these two a request waits on its client. */
static inline void
begin_awaiting(struct request *request)
{
	struct reactor *reactor = request->conn->reactor;

	if (request->state == REQUEST_WORKING) {
		request->state = REQUEST_AWAITING;
		request->awaiting_since_ns = reactor->env->now_ns;
		TAILQ_INSERT_TAIL(&reactor->awaiting, request, link);
	}
}

static inline void
end_awaiting(struct request *request)
{
	struct conn *conn = request->conn;

	if (request->state == REQUEST_AWAITING) {
		TAILQ_REMOVE(&conn->reactor->awaiting, request, link);
	} else if (request->state == REQUEST_LATE) {
		TAILQ_REMOVE(&conn->reactor->late, request, link);
		conn->late_requests--;
	}
	request->state = REQUEST_WORKING;
}

static inline bool
client_is_behind(const struct conn *conn)
{
	return conn->late_requests >= LATE_MAX || conn->transfers >= FABRIC_TRANSFERS_MAX ||
	       !TAILQ_EMPTY(&conn->parked);
}

/* Gives back the turn of a request that was picked while its client is behind. */
void request_park(struct request *request);

/* Queues a connection's parked requests again, if its client has caught up. */
void requests_unpark(struct conn *conn);
