/*
 * A connection from a client, be it a fabric endpoint or a control socket: its credits, its replies and its
 * end.
 *
 * The store's reactor makes it and frees it. In between it belongs to its own reactor, but for its place in
 * its session.
 */
#pragma once

#include "proto/proto.h"
#include "rpc/reactor.h"

struct conn;

typedef void transport_move_fn(struct conn *conn, struct fabric_transfer *transfer,
			       struct fabric_region *region, void *local, size_t size,
			       struct fabric_remote remote);

struct transport {
	/* Where to build a message of up to BB_REPLY_MAX bytes, or NULL until it calls conn_sendable(). */
	void *(*send_buffer)(struct conn *conn);
	void (*send)(struct conn *conn, size_t size);
	/* Ends in a call of conn_closed(), which may come from inside this one. */
	void (*close)(struct conn *conn);
	/* As fabric_pull() and fabric_push(). NULL if it carries data only inside messages. */
	transport_move_fn *pull;
	transport_move_fn *push;
};

struct conn {
	const struct transport *transport;
	struct reactor *reactor;
	struct fairshare_job *job;
	bool is_control;
	bool anchors_session; /* the session ends with it: it is a control socket, or this target's own */
	struct fabric_conn *fabric;

	uint32_t requests;
	uint32_t payload_bytes;
	uint32_t transfers;
	uint32_t late_requests;
	struct request_list queued;
	struct request_list parked; /* picked while the client was behind, and to be queued again */
	struct request *latest;	    /* to arrive, until it is answered */
	STAILQ_HEAD(, request) replies;
	uint32_t held_replies;
	TAILQ_ENTRY(conn) replying_link;
	bool replying;
	bool closing;
	bool closed;
	bool departed;
	struct task departure;

	/* ---- The store's reactor's ---- */
	struct session *session;
	LIST_ENTRY(conn) session_link;
	struct task eviction;
	bool evicted;
	unsigned holds;				/* by its reactor, and by an eviction on its way */
	uint64_t write_ids[BB_CREDIT_REQUESTS]; /* the store's, of the latest write under each tag */
};

/* ---- On the store's reactor ---- */

/* `conn` is the start of a zeroed allocation, which is freed when the connection has ended. */
void conn_init(struct conn *conn, const struct transport *transport, struct session *session,
	       struct reactor *reactor);

/* Has its reactor close it. */
void conn_evict(struct conn *conn);

/* ---- On its own reactor ---- */

void conn_opened(struct conn *conn);

/*
 * Takes the whole records at the start of `bytes`, and returns how many bytes those were. A bad record closes
 * the connection.
 */
size_t conn_receive(struct conn *conn, const void *bytes, size_t size);

bool conn_take_credit(struct conn *conn, size_t payload_bytes);
void conn_return_credit(struct conn *conn, size_t payload_bytes);

/* A reply that `may_wait` goes with a later one. */
void conn_queue_reply(struct conn *conn, struct request *request, bool may_wait);
void conn_sendable(struct conn *conn);

/* Packs the replies that have gathered into as few messages as it can. Returns how many replies. */
int conns_send_replies(struct reactor *reactor);

/* Requests in flight run to their end, and the rest are dropped. The connection outlives the call. */
void conn_close(struct conn *conn);
void conn_closed(struct conn *conn);
