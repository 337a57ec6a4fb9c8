/* A request as the services' handlers see it. On the store's reactor. */
#pragma once

#include "rpc/request.h"
#include "rpc/session.h"

/* One run of a request's handlers. The request's own handle has been checked. */
struct call {
	struct request *request;
	const struct bb_request *wire;
	struct session *session;
	struct bbfs *fs;
	struct bbfs_caller caller;
	uint64_t ino; /* of the request's own file, or of the object that it names */
	void *result; /* the request's buffer */
	/* The request was resent, and its change had been made. `earlier_result` is as in bbfs_recall(). */
	bool repeated;
	uint64_t earlier_result;
};

/* A handler returns its status, or this if it will call request_return() itself. */
#define OP_PENDING 1

typedef int op_handler(struct call *call);

/* The caller has no request id yet. */
struct call call_of(struct request *request);

/* Returns the request with success once all changes so far are durable. Gives OP_PENDING. */
int call_sync(struct call *call);

/* Makes the reply a referral of the first or second path. An empty `rest` refers the request's own file. */
int call_refer(struct call *call, uint32_t shard, unsigned which, const char *rest);

/* The request's own bbfs_io, set up for the range that it names of call->ino. */
struct bbfs_io *call_prepare_io(struct call *call, void (*done)(struct bbfs_io *io, int status));

static inline struct request *
request_of_io(struct bbfs_io *io)
{
	return BB_CONTAINER_OF(io, struct buffer, io)->request;
}

/* A `done` that returns the request with that status. */
void call_end_io(struct bbfs_io *io, int status);

static inline bool
is_for_stripe(const struct bb_request *wire)
{
	return (wire->flags & BB_FLAG_STRIPE) || (wire->file.handle & BB_HANDLE_STRIPE);
}

static inline bool
is_in_range(const struct bb_request *wire)
{
	return wire->offset <= INT64_MAX && wire->size <= INT64_MAX - wire->offset;
}

struct bb_attr call_attr_to_wire(const struct bbfs_attr *attr);
struct bbfs_attr call_attr_from_wire(const struct bb_attr *attr);
