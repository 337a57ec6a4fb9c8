/*
 * A request on its way to a thread of the pool and back, and the steps that each operation has on that way.
 */
#pragma once

#include "forward/node.h"
#include "meta/clients/requests.h"

struct forward_call {
	struct forward *forward;
	struct backing_job job;
	const struct forward_steps *steps;
	struct request *request;
	const struct bb_request *wire;
	struct session *session;
	void *result; /* the request's buffer */
	/* The request's file, and its second path's base or a resent open's file. */
	struct descriptor *bases[2];
	bool repeated; /* it was resent, and had succeeded */
	bool wants_direct;
	union {
		struct order_item item;	   /* of a read or a write */
		struct descriptor *opened; /* by an open */
		struct {		   /* while it waits at a file's locks */
			STAILQ_ENTRY(forward_call) lock_link;
			void (*go_on_closing)(struct forward_call *call);
		};
	};
};

/* A `begin` may give OP_PENDING: it will see to forward_call_submit() or forward_call_end() itself. */
typedef int forward_step(struct forward_call *call);

/* Each may be NULL, and follows only if the one before gave 0. */
struct forward_steps {
	uint32_t handle_bits; /* that the request's file must have */
	bool once;	      /* if it is resent after it has succeeded, it only succeeds again */
	forward_step *begin;  /* on the reactor */
	forward_step *run;    /* on a thread of the pool, as the user */
	forward_step *finish; /* on the reactor */
};

forward_step forward_begin_open, forward_open, forward_finish_open, forward_begin_close, forward_close;
forward_step forward_path_of, forward_mkdir, forward_mknod, forward_symlink, forward_link, forward_unlink,
	forward_rmdir, forward_rename, forward_readlink, forward_readdir;
forward_step forward_stat, forward_statfs, forward_begin_access, forward_access, forward_setattr,
	forward_getxattr, forward_listxattr, forward_setxattr, forward_removexattr;
forward_step forward_begin_transfer, forward_append, forward_reserve, forward_truncate, forward_allocate,
	forward_sync, forward_seek;
forward_step forward_begin_lock;

/* ---- On the reactor ---- */

/* Whether the request has succeeded before. If so, its reply has the value that it had then. */
bool forward_call_recall(struct forward_call *call);

/* Goes on with `run`. */
void forward_call_submit(struct forward_call *call);

/* Answers the request, and frees the call. */
void forward_call_end(struct forward_call *call, int status);

/* Runs a handler that changes only this node's own tables of open files and locks. */
int forward_call_locally(struct forward_call *call, clients_handler *handler);

/* For a close: calls back, perhaps at once, when the backing file has lost the locks that the close ended. */
void forward_await_locks(struct forward_call *call, void (*go_on_closing)(struct forward_call *call));

/* ---- On a thread of the pool ---- */

int forward_describe(const struct forward *forward, int fd, struct bb_attr *attr);
