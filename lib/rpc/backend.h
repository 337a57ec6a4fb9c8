/*
 * What a server calls to have its requests carried out, and to tell of its sessions. lib/target fills it in:
 * for the store, or on an I/O node for the backing file system. On the store's reactor, unless it says
 * otherwise.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/proto.h"
#include "util/error.h"

struct fairshare_job;
struct fairshare_request;
struct request;
struct session;

struct backend {
	/* ---- Sessions ---- */

	/* Refuses a job whose clients may not connect, with what to tell them. */
	int (*check_job)(struct backend *backend, const char *job_id, struct bb_error *why);
	/* Gives a new session its `client` and its incarnations, or refuses it. */
	int (*attach)(struct backend *backend, struct session *session, const struct bb_hello *hello,
		      struct bb_error *why);
	/* Its control socket has closed in a way that shows the client's process to have ended. */
	void (*process_ended)(struct backend *backend, struct session *session);
	void (*session_ended)(struct backend *backend, struct session *session);
	/* Its last request is over, and it is about to be freed. */
	void (*detach)(struct backend *backend, struct session *session);

	/* ---- Requests ---- */

	/* The operations that pass the scheduler by. */
	bool at_once[BB_OP_END];
	/* Those that may change something, so that a resent copy must not run beside the original. */
	bool is_change[BB_OP_END];
	/*
	 * Reads and writes may hang, so some buffers are kept for the requests that pass the scheduler by.
	 */
	bool may_hang;
	/* On any reactor, for each pick: whether it need not count against the budget. May be NULL. */
	bool (*is_off_budget)(struct backend *backend, const struct fairshare_job *job, uint64_t now_ns);
	/* Ends in request_return(). */
	void (*serve)(struct backend *backend, struct request *request);
	/* Has the last word on a request's status. May be NULL. */
	int (*conclude)(struct backend *backend, struct request *request, int status);

	/* ---- Other work ---- */

	/* On any reactor: starts a command of an NVMe-oF host, which shares the reactor's queue. */
	void (*start_exported)(struct fairshare_request *picked);
};
