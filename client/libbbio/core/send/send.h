/*
 * Sending an operation, and waiting for its end. There are two ways: the fabric, by a queue that is borrowed
 * for the while, and the leases' control sockets. Any thread may send.
 */
#pragma once

#include <sys/uio.h>

#include "bbio.h"
#include "proto/proto.h"

/* Operations beyond enum bbio_op. */
#define OP_APPEND ((enum bbio_op)100) /* at most one piece; sets `offset` */
#define OP_CALL ((enum bbio_op)101)   /* `user` is a struct call */

/* Any request but a transfer. `parts` are its payload. */
struct call {
	struct bb_request request;
	struct iovec parts[4];
	unsigned part_count;
	struct iovec *paths[2]; /* those of its parts that are paths to resolve */
	struct bb_file second_base;
	uint32_t shards[2];  /* of the two bases. Afterwards the first is the one that answered */
	struct iovec result; /* receives the payload of a success */
	bool wants_refusal;  /* and that of a failure */
	char *escapes[2];
	char *referral;
	uint64_t token; /* 0 until it is first sent */
	struct bb_reply reply;
};

static inline struct bb_file
wire_file(const struct bbio_file *file)
{
	return (struct bb_file){file->ino, file->handle, file->ticket};
}

static inline struct bbio_file
file_at(const struct bb_file *wire, uint32_t shard)
{
	return (struct bbio_file){
		.ino = wire->ino, .handle = wire->handle, .ticket = wire->ticket, .shard = shard};
}

static inline size_t
call_payload_bytes(const struct call *call)
{
	size_t total = 0;

	for (unsigned i = 0; i < call->part_count; i++) {
		total += call->parts[i].iov_len;
	}
	return total;
}

/* Runs an operation to its end. An append that the open way cannot carry in one piece gives -EMSGSIZE. */
void send_io(struct bbio *client, struct bbio_io *io);

/* Sends a call to one shard, or to the first target for 0, and follows no referral. */
int send_call(struct bbio *client, uint32_t shard, struct call *call);
