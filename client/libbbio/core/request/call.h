/* A call: any request but a transfer of data. It belongs to the thread that sends it. */
#pragma once

#include <sys/uio.h>

#include "bbio.h"
#include "proto/proto.h"

/* Operations beyond enum bbio_op. */
#define OP_APPEND ((enum bbio_op)100) /* at most one piece; sets `offset` */
#define OP_CALL ((enum bbio_op)101)   /* `user` is a struct call */

/* `parts` are its payload. */
struct call {
	struct bb_request request;
	struct iovec parts[4];
	unsigned part_count;
	struct iovec *paths[2]; /* those of its parts that are paths to resolve */
	struct bb_file second_base;
	uint32_t shards[2];  /* of the two bases. Afterwards the first is the one that answered */
	struct iovec result; /* receives the payload of a success */
	char *escapes[2];
	char *referral;
	uint64_t request_id; /* 0 until it is first sent */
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
		.ino = wire->ino, .handle = wire->handle, .ticket = wire->capability, .shard = shard};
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
