/*
 * What carries out the requests that serve/ moves: the store, or on an I/O node the backing file system.
 * backend.c has the two side by side. The hooks run on the store's reactor, unless they say otherwise.
 */
#pragma once

#include "proto/proto.h"

struct call;
struct fairshare_job;
struct fairshare_request;
struct request;

struct backend {
	/* ---- A request, in the order of its way ---- */

	/* Whether an operation passes the scheduler by. It is asked once, and the answers are in `at_once`.
	 */
	bool (*needs_no_turn)(enum bb_op op);
	bool at_once[BB_OP_END];
	/* Reads and writes may hang, so the buffers of those others are kept for them alone. */
	bool may_hang;
	/* On any reactor, for each pick: whether it need not count against the budget. May be NULL. */
	bool (*is_off_budget)(const struct fairshare_job *job, uint64_t now_ns);
	/* Ends in request_return(). */
	void (*serve)(struct request *request);
	/* For a `serve` that is ops_serve(): runs an operation's handler, when that can be. */
	int (*run_handler)(struct call *call, int (*handler)(struct call *call));
	/* Has the last word on its status. May be NULL. */
	int (*conclude)(struct request *request, int status);

	/* ---- Open files ---- */

	/* A first session has it open. May be NULL. */
	int (*hold)(const struct bb_file *file);
	/* No session has it open any more. */
	void (*release)(const struct bb_file *file);
	/* A session has closed a file of this inode, which may have ended locks on it. May be NULL. */
	void (*closed)(uint64_t ino);

	/* ---- Its own work. These may be NULL together. The pollers return how much they did ---- */

	/* Takes on what requests and devices have begun. It runs before each sending of replies. */
	int (*poll)(void);
	/* Once in each of the reactor's polls. */
	int (*tend)(uint64_t now_ns);
	/* On any reactor: starts what it has queued by itself, which has a `context`, when that is picked. */
	void (*start_own)(struct fairshare_request *picked);
};

extern struct backend g_backend;

/* By the command line, before SPDK starts. */
void backend_choose(void);
