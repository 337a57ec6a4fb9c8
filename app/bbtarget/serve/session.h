/*
 * A session: one client process, with its identity, its job and its open files. It lasts as long as its
 * control socket. On the store's reactor.
 */
#pragma once

#include <uthash.h>

#include "bbfs/bbfs.h"
#include "ops/locks.h"
#include "serve/gate.h"

struct session {
	struct bb_session_key key;
	UT_hash_handle hh;
	struct fairshare_job *job;
	bool ended;
	LIST_HEAD(, conn) conns;
	unsigned conn_count;
	struct file_use *files;
	struct lock_holder locks;
	struct bbfs_caller caller;
	uint32_t groups[];
};

/* `message` is a refusal's reason, or what the client should be told, or empty. */
int session_open(const struct arrival *arrival, struct session **session, struct bb_error *message);

/* NULL unless it exists, has not ended, and has this secret. */
struct session *session_find(const struct bb_session_key *key);

/* Its files and locks go at once. It is freed, and leaves its job, when its last connection has gone. */
void session_end(struct session *session);
void session_conn_gone(struct session *session);

void sessions_end_all(step_done_fn done);
unsigned session_count(void);
