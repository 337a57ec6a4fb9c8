/*
 * A session: a client's stay on this target under one identity and one job. It lasts as long as its control
 * socket. On the store's reactor.
 */
#pragma once

#include "rpc/greeting.h"
#include "rpc/totals.h"
#include "util/hash.h"

struct session {
	struct server *server;
	struct bb_session_key key;
	UT_hash_handle hh;
	struct fairshare_job *job; /* NULL in an operator's session */
	struct buffer *own_buffer; /* only there */
	struct runs runs;	   /* they never change, so every reactor reads them */
	bool peer;		   /* its client is a target of this cluster */
	bool ended;
	LIST_HEAD(, conn) conns;
	unsigned conn_count;
	uint64_t *passes; /* given out and not yet used, oldest first */
	unsigned pass_count;
	/* These four are the back end's. */
	struct client *client;
	LIST_ENTRY(session) client_link;
	uint32_t incarnation;
	uint32_t parent_incarnation;
	struct bbfs_caller caller;
	uint32_t real_uid; /* for access(2) */
	uint32_t real_gid;
	uint32_t groups[];
};

/*
 * Such a session brings an operator's calls from another target, as BB_OP_RELAY. An operator must be able to
 * look at a target whose queues are full or whose drives have stalled, without changing what there is to see.
 * So the session is no job's and no client, the back end is not told of it, and its requests, which come one
 * at a time, pass the scheduler by and use a buffer of its own.
 */
static inline bool
session_is_operator(const struct session *session)
{
	return session->own_buffer != NULL;
}

/* `message` is a refusal's reason, or what the client should be told, or empty. */
int session_open(const struct greeting *greeting, struct session **session, struct bb_error *message);

/*
 * Under MUNGE a session's key admits no fabric connection. Each takes a pass, which only the session's own
 * control socket can ask for, and which works once.
 */
int session_give_pass(struct session *session, uint64_t *pass);

/* The live session that a fabric connection with this key may join, or NULL. */
struct session *session_admit_fabric(struct server *server, const struct bb_session_key *key);

/* It is freed, and leaves its job, when its last connection has gone. */
void session_end(struct session *session);
void session_conn_gone(struct session *session);

/* On a fiber: returns when all have been freed. */
void sessions_end_all(struct server *server);

/* This and sessions_each() leave out operators' sessions. */
unsigned session_count(struct server *server);
bool session_is_live(struct server *server, uint64_t id);

/* `visit` may end the session that it is given. */
void sessions_each(struct server *server, void (*visit)(struct session *session, void *context),
		   void *context);
