/*
 * A caller's session with its own target: a connection on the store's reactor, whose transport is memcpy().
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "rpc/conn.h"
#include "rpc/peer/exchange.h"
#include "rpc/session.h"

/* As with a remote one, the caller's job is not kept alive by a session that it no longer uses. */
#define IDLE_NS (10 * BB_NS_PER_SEC)

struct local {
	struct conn conn;
	struct peer_caller *caller;
	struct exchange_list sent;
	struct timer idle;
	_Alignas(BB_RECORD_ALIGN) char replies[BB_REPLY_MAX];
};

static struct local *
local_of(struct conn *conn)
{
	return BB_CONTAINER_OF(conn, struct local, conn);
}

static void *
send_buffer(struct conn *conn)
{
	return local_of(conn)->replies;
}

static void
take_replies(struct conn *conn, size_t size)
{
	struct local *local = local_of(conn);

	for (size_t at = 0; at < size;) {
		const struct bb_reply *reply = (const void *)(local->replies + at);
		struct exchange *exchange = exchanges_take(&local->sent, reply->tag);

		assert(exchange != NULL);
		exchange_answer(exchange, reply);
		at += bb_record_span(reply->length);
	}
}

static void
close_local(struct conn *conn)
{
	struct local *local = local_of(conn);

	for (struct exchange *exchange; (exchange = TAILQ_FIRST(&local->sent)) != NULL;) {
		TAILQ_REMOVE(&local->sent, exchange, link);
		exchange_fail(exchange, ECONNRESET, "it closed the connection");
	}
	timer_cancel(conn->reactor->env, &local->idle);
	local->caller->local = NULL;
	session_end(conn->session);
	conn_closed(conn);
}

/* Once the connection is closing, its exchanges have ended, and their memory may be gone. */
static void
copy(struct conn *conn, struct fabric_transfer *transfer, void *to, const void *from, size_t size)
{
	if (!conn->closing) {
		memcpy(to, from, size);
	}
	transfer->done(transfer, conn->closing ? -ECANCELED : 0);
}

static void
pull(struct conn *conn, struct fabric_transfer *transfer, struct fabric_region *region, void *buffer,
     size_t size, struct fabric_remote remote)
{
	(void)region;
	copy(conn, transfer, buffer, (const void *)remote.address, size);
}

static void
push(struct conn *conn, struct fabric_transfer *transfer, struct fabric_region *region, void *buffer,
     size_t size, struct fabric_remote remote)
{
	(void)region;
	copy(conn, transfer, (void *)remote.address, buffer, size);
}

static const struct transport transport = {send_buffer, take_replies, close_local, pull, push};

static void
close_if_idle(struct timer *timer)
{
	struct local *local = BB_CONTAINER_OF(timer, struct local, idle);
	struct env *env = local->conn.reactor->env;

	if (TAILQ_EMPTY(&local->sent) && !local->caller->holds_files) {
		conn_close(&local->conn);
	} else {
		timer_set(env, timer, env->now_ns + IDLE_NS, close_if_idle);
	}
}

static int
open_local(struct peer_caller *caller, struct bb_error *why)
{
	struct greeting greeting = {
		.server = caller->server, .hello = caller->hello, .group_count = caller->group_count};
	struct local *local = calloc(1, sizeof(*local));
	struct session *session = NULL;

	memcpy(greeting.user, caller->names.user, sizeof(greeting.user));
	memcpy(greeting.group, caller->names.group, sizeof(greeting.group));
	memcpy(greeting.groups, caller->groups, caller->group_count * sizeof(uint32_t));

	/* No fabric connection may join it. */
	greeting.peer_answer = env_random64(caller->server->env);

	int rc = local != NULL ? session_open(&greeting, &session, why)
			       : bb_fail(why, -ENOMEM, "memory is short");

	if (rc != 0) {
		free(local);
		return rc;
	}
	local->caller = caller;
	local->conn.anchors_session = true;
	TAILQ_INIT(&local->sent);
	conn_init(&local->conn, &transport, session, store_reactor(caller->server));
	caller->local = local;
	return 0;
}

void
local_send(struct exchange *exchange)
{
	struct peer_caller *caller = exchange->caller;
	struct env *env = caller->server->env;
	const struct fabric_remote rma = {(uintptr_t)peer_call_rma(exchange->call).iov_base, 0};
	_Alignas(BB_RECORD_ALIGN) char record[BB_REQUEST_MAX];
	struct bb_error why;
	int rc = caller->local != NULL ? 0 : open_local(caller, &why);

	if (rc != 0) {
		exchange_fail(exchange, rc == -EAGAIN ? EAGAIN : EACCES, why.text);
		return;
	}
	TAILQ_INSERT_TAIL(&caller->local->sent, exchange, link);
	timer_set(env, &caller->local->idle, env->now_ns + IDLE_NS, close_if_idle);
	conn_receive(&caller->local->conn, record,
		     exchange_encode(exchange, rma, (struct bb_request *)record));
}

void
local_close(struct peer_caller *caller)
{
	if (caller->local != NULL) {
		conn_close(&caller->local->conn);
	}
}
