/*
 * A request on its way to a thread of the pool and back, and the steps that each operation has on that way.
 */
#pragma once

#include <sys/stat.h>

#include "backing/backing.h"
#include "forward/descriptors.h"
#include "forward/forward.h"
#include "forward/order.h"
#include "rpc/request.h"

struct visit {
	struct backing_job job;
	const struct visit_steps *steps;
	struct request *request;
	const struct bb_request *wire;
	struct session *session;
	void *result; /* the request's buffer */
	struct descriptor
		*bases[2]; /* the request's file, and its second path's base or a resent open's file */
	bool repeated;	   /* it was resent, and had succeeded */
	bool wants_direct;
	union {
		struct order_item item;	   /* of a read or a write */
		struct descriptor *opened; /* by an open */
		STAILQ_ENTRY(visit) lock_link;
	};
};

/* `begin` has taken the visit over, and will see to visit_submit() or visit_end(). */
#define VISIT_TAKEN 1

typedef int visit_step(struct visit *visit);

/* Each may be NULL, and follows only if the one before gave 0. */
struct visit_steps {
	uint32_t handle_bits; /* that the request's file must have */
	bool once;	      /* if it is resent after it has succeeded, it only succeeds again */
	visit_step *begin;    /* on the reactor */
	visit_step *run;      /* on a thread of the pool, as the user */
	visit_step *finish;   /* on the reactor */
};

visit_step forward_begin_open, forward_open, forward_finish_open, forward_begin_close, forward_close;
visit_step forward_path_of, forward_mkdir, forward_mknod, forward_symlink, forward_link, forward_unlink,
	forward_rmdir, forward_rename, forward_readlink, forward_readdir;
visit_step forward_stat, forward_statfs, forward_begin_access, forward_access, forward_setattr,
	forward_getxattr, forward_listxattr, forward_setxattr, forward_removexattr;
visit_step forward_begin_transfer, forward_append, forward_reserve, forward_truncate, forward_allocate,
	forward_sync, forward_seek;
visit_step forward_begin_lock;

/* ---- On the reactor ---- */

struct backing_port *forward_port(void);

/* Goes on with `run`. */
void visit_submit(struct visit *visit);

/* Answers the request, and frees the visit. */
void visit_end(struct visit *visit, int status);

/* Runs one of the store's handlers that needs no store. */
struct call;
int visit_borrow(struct visit *visit, int (*handler)(struct meta *meta, struct call *call));

/* True if a close must wait for the file's locks to go; forward_go_on_closing() is then called. */
bool forward_await_locks(struct visit *visit);
void forward_go_on_closing(struct visit *visit);

/* ---- On a thread of the pool ---- */

int forward_describe(int fd, struct bb_attr *attr);
