#include "rpc/session.h"

#include <errno.h>
#include <stdio.h>

#include "fairshare/control.h"
#include "rpc/conn.h"
#include "rpc/request.h"

#define SESSIONS_MAX 262144
#define PASSES_MAX 1024 /* beyond these, the oldest lapses */

static int
join_job(const struct greeting *greeting, struct fairshare_job **job, struct bb_error *message)
{
	struct server *server = greeting->server;
	char own_id[FAIRSHARE_NAME_MAX + 1];
	struct fairshare_claim claim = {
		.id = greeting->hello.job_id[0] != '\0' ? greeting->hello.job_id : own_id,
		.user = greeting->user,
		.group = greeting->group,
		.account = greeting->hello.account,
		.uid = greeting->hello.uid,
		.gid = greeting->hello.gid,
		.size = greeting->hello.job_size,
		.bandwidth_bytes_per_sec = greeting->hello.bandwidth_bytes_per_sec,
	};

	snprintf(own_id, sizeof(own_id), "user-%.120s", greeting->user);
	message->text[0] = '\0';

	int rc = server->backend->check_job(server->backend, claim.id, message);
	bool pooled = fairshare_is_pooled(server->fairshare, claim.id);

	if (rc == 0 && pooled) {
		claim.id = own_id;
		claim.account = "";
		claim.size = 1;
		claim.bandwidth_bytes_per_sec = 0;
		rc = server->backend->check_job(server->backend, claim.id, message);
	}
	rc = rc ?: fairshare_job_join(server->fairshare, &claim, server->env->now_ns, job, message);
	if (rc == 0 && pooled && greeting->hello.bandwidth_bytes_per_sec > 0) {
		bb_error_set(message,
			     "only a job that the operator has registered can ask for bandwidth here");
	}
	return rc;
}

static struct session *
find(const struct server *server, uint64_t id)
{
	struct session *session;

	HASH_FIND(hh, server->sessions.live, &id, sizeof(id), session);
	return session;
}

/*
 * A client that has given up a session resends its requests in the next. Any that are still queued in the old
 * one must not run after those copies have been answered.
 */
static void
end_previous(const struct session *session, uint64_t id)
{
	struct session *previous = find(session->server, id);

	if (previous != NULL && previous != session && previous->client == session->client) {
		session_end(previous);
	}
}

static int
admit_client(struct session *session, const struct greeting *greeting, struct bb_error *message)
{
	struct server *server = session->server;
	int rc = join_job(greeting, &session->job, message);

	if (rc == 0 &&
	    (rc = server->backend->attach(server->backend, session, &greeting->hello, message)) != 0) {
		fairshare_job_leave(server->fairshare, session->job, server->env->now_ns);
	}
	return rc;
}

static int
admit_operator(struct session *session, struct bb_error *message)
{
	session->own_buffer = calloc(1, sizeof(struct buffer) + BB_INLINE_READ_MAX);
	if (session->own_buffer == NULL) {
		return bb_fail(message, -ENOMEM, "it is short of memory");
	}
	session->own_buffer->bytes = (char *)(session->own_buffer + 1);
	session->server->sessions.operator_count++;
	message->text[0] = '\0';
	return 0;
}

int
session_open(const struct greeting *greeting, struct session **result, struct bb_error *message)
{
	struct server *server = greeting->server;
	const struct bb_hello *hello = &greeting->hello;

	ASSERT_ON(server->env);
	if (server->sessions.count == SESSIONS_MAX) {
		return bb_fail(message, -EUSERS, "it has as many clients as it takes, which is at most %d",
			       SESSIONS_MAX);
	}
	struct session *session = calloc(1, sizeof(*session) + greeting->group_count * sizeof(uint32_t));

	if (session == NULL) {
		return bb_fail(message, -ENOMEM, "it is short of memory");
	}
	session->server = server;

	int rc = hello_is_operator(hello) ? admit_operator(session, message)
					  : admit_client(session, greeting, message);

	if (rc != 0) {
		free(session);
		return rc;
	}
	session->peer = hello->flags & BB_HELLO_PEER;
	session->key.id = server->sessions.next_id++;
	session->key.secret = session->peer ? greeting->peer_answer : env_random64(server->env);
	memcpy(session->groups, greeting->groups, greeting->group_count * sizeof(uint32_t));
	session->caller =
		(struct bbfs_caller){hello->uid, hello->gid, greeting->group_count, session->groups, 0};
	session->real_uid = hello->real_uid;
	session->real_gid = hello->real_gid;
	runs_join(server, &session->runs, hello->runs);
	HASH_ADD(hh, server->sessions.live, key.id, sizeof(session->key.id), session);
	server->sessions.count++;
	end_previous(session, hello->previous_session);
	*result = session;
	return 0;
}

static void
drop_pass(struct session *session, unsigned index)
{
	session->pass_count--;
	memmove(&session->passes[index], &session->passes[index + 1],
		(session->pass_count - index) * sizeof(uint64_t));
}

int
session_give_pass(struct session *session, uint64_t *pass)
{
	if (session->pass_count == PASSES_MAX) {
		drop_pass(session, 0);
	}
	uint64_t *passes = reallocarray(session->passes, session->pass_count + 1, sizeof(*passes));

	if (passes == NULL) {
		return -ENOMEM;
	}
	*pass = env_random64(session->server->env);
	passes[session->pass_count++] = *pass;
	session->passes = passes;
	return 0;
}

struct session *
session_admit_fabric(struct server *server, const struct bb_session_key *key)
{
	struct session *session = find(server, key->id);

	for (unsigned i = 0; session != NULL && i < session->pass_count; i++) {
		if (session->passes[i] == key->secret) {
			drop_pass(session, i);
			return session;
		}
	}
	return session != NULL && !session_is_operator(session) && !server->config.binds_to_user &&
			       session->key.secret == key->secret
		       ? session
		       : NULL;
}

void
session_end(struct session *session)
{
	struct server *server = session->server;
	struct conn *conn;

	if (session->ended) {
		return;
	}
	session->ended = true;
	HASH_DEL(server->sessions.live, session);
	LIST_FOREACH(conn, &session->conns, session_link) {
		conn_evict(conn);
	}
	if (session_is_operator(session)) {
		server->sessions.operator_count--;
	} else {
		server->backend->session_ended(server->backend, session);
	}
}

void
session_conn_gone(struct session *session)
{
	struct server *server = session->server;

	if (--session->conn_count > 0) {
		return;
	}
	assert(session->ended);
	runs_leave(server, &session->runs);
	if (!session_is_operator(session)) {
		fairshare_job_leave(server->fairshare, session->job, server->env->now_ns);
		server->backend->detach(server->backend, session);
	}
	free(session->own_buffer);
	free(session->passes);
	free(session);
	server->sessions.count--;
	condition_signal(&server->sessions.one_freed);
}

void
sessions_end_all(struct server *server)
{
	while (server->sessions.count > 0) {
		while (server->sessions.live != NULL) {
			session_end(server->sessions.live);
		}
		condition_wait(server->env, &server->sessions.one_freed, UINT64_MAX);
	}
}

bool
session_is_live(struct server *server, uint64_t id)
{
	return find(server, id) != NULL;
}

unsigned
session_count(struct server *server)
{
	return HASH_COUNT(server->sessions.live) - server->sessions.operator_count;
}

void
sessions_each(struct server *server, void (*visit)(struct session *session, void *context), void *context)
{
	for (struct session *session = server->sessions.live, *next; session != NULL; session = next) {
		next = session->hh.next;
		if (!session_is_operator(session)) {
			visit(session, context);
		}
	}
}
