#include "serve/session.h"

#include <sodium.h>

#include "bdev/fairshare/service.h"
#include "ops/files.h"
#include "serve/conn.h"

#define SESSIONS_MAX 262144

static struct {
	struct session *live;
	unsigned count; /* with those that have ended and are not yet freed */
	uint64_t next_id;
	step_done_fn on_none_left;
} sessions;

static int
join_job(const struct arrival *arrival, struct fairshare_job **job, struct bb_error *message)
{
	char own_id[FAIRSHARE_NAME_MAX + 1];
	const struct fairshare_claim claim = {
		.id = arrival->hello.job_id[0] != '\0' ? arrival->hello.job_id : own_id,
		.user = arrival->user,
		.group = arrival->group,
		.account = arrival->hello.account,
		.uid = arrival->hello.uid,
		.gid = arrival->hello.gid,
		.size = arrival->hello.job_size ?: 1,
		.bandwidth_bytes_per_sec = arrival->hello.bandwidth_bytes_per_sec,
	};

	snprintf(own_id, sizeof(own_id), "user-%.120s", arrival->user);
	message->text[0] = '\0';
	return fairshare_job_join(fairshare_service(), &claim, fairshare_service_now_ns(), job, message);
}

int
session_open(const struct arrival *arrival, struct session **result, struct bb_error *message)
{
	if (sessions.count >= SESSIONS_MAX) {
		return bb_fail(message, -EUSERS, "it has %d clients, which is the most it takes",
			       SESSIONS_MAX);
	}
	struct session *session = calloc(1, sizeof(*session) + arrival->group_count * sizeof(uint32_t));
	struct session *parent = session_find(&arrival->hello.parent);
	int rc = session != NULL ? 0 : -ENOMEM;

	rc = rc ?: parent != NULL ? files_inherit(session, parent) : 0;
	rc = rc == 0 ? join_job(arrival, &session->job, message)
		     : bb_fail(message, rc, "it is short of memory");
	if (rc != 0) {
		if (session != NULL) {
			files_close_all(session);
		}
		free(session);
		return rc;
	}
	if (parent != NULL && (arrival->hello.flags & BB_HELLO_REPLACE)) {
		locks_move(&parent->locks, &session->locks);
	}
	if (sessions.next_id == 0) {
		sessions.next_id = (uint64_t)randombytes_random() << 16 | 1;
	}
	session->key.id = sessions.next_id++;
	randombytes_buf(&session->key.secret, sizeof(session->key.secret));
	memcpy(session->groups, arrival->groups, arrival->group_count * sizeof(uint32_t));
	session->caller = (struct bbfs_caller){arrival->hello.uid, arrival->hello.gid, arrival->group_count,
					       session->groups, 0};
	HASH_ADD(hh, sessions.live, key.id, sizeof(session->key.id), session);
	sessions.count++;
	*result = session;
	return 0;
}

struct session *
session_find(const struct bb_session_key *key)
{
	struct session *session;

	HASH_FIND(hh, sessions.live, &key->id, sizeof(key->id), session);
	return session != NULL && session->key.secret == key->secret ? session : NULL;
}

void
session_end(struct session *session)
{
	struct conn *conn;

	if (session->ended) {
		return;
	}
	session->ended = true;
	HASH_DEL(sessions.live, session);
	locks_drop_all(&session->locks);
	files_close_all(session);
	LIST_FOREACH(conn, &session->conns, session_link) {
		conn_evict(conn);
	}
}

void
session_conn_gone(struct session *session)
{
	if (--session->conn_count > 0) {
		return;
	}
	fairshare_job_leave(fairshare_service(), session->job, fairshare_service_now_ns());
	free(session);
	if (--sessions.count == 0 && sessions.on_none_left != NULL) {
		sessions.on_none_left(0, NULL);
	}
}

void
sessions_end_all(step_done_fn done)
{
	if (sessions.count == 0) {
		done(0, NULL);
		return;
	}
	sessions.on_none_left = done;
	files_keep_orphans();
	while (sessions.live != NULL) {
		session_end(sessions.live);
	}
}

unsigned
session_count(void)
{
	return HASH_COUNT(sessions.live);
}
