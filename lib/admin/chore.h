/*
 * An RPC method's long work on the namespace. It runs on a thread of its own, as root, through a client of
 * the whole cluster, so it is scheduled like any job and never holds up a reactor.
 */
#pragma once

#include "spdk/jsonrpc.h"

#include "bbio.h"
#include "rpc/reactor.h"

/* The start of an allocation, which is freed when the request has been answered. */
struct chore {
	/* On its thread. Returns 0, or a negative errno with `error` filled. */
	int (*run)(struct chore *chore, struct bbio *client);
	/* On the application thread. Without `answer` the result is `true`. */
	void (*answer)(struct chore *chore, struct spdk_json_write_ctx *json);
	void (*release)(struct chore *chore);
	uint64_t tag; /* by which its caller can cancel it, or 0 */
	struct bb_error error;

	_Atomic bool cancelled;
	struct spdk_jsonrpc_request *request;
	STAILQ_ENTRY(chore) link;
	struct task task;
	int status;
};

/* Runs a copy of `chore`, which starts a structure of `size` bytes, and answers the request. */
void chore_submit(struct spdk_jsonrpc_request *request, const struct chore *chore, size_t size);

/* On its thread. Returns 0, or fails if it is to give up. */
int chore_check(struct chore *chore);

void chores_stop(step_done_fn done);
