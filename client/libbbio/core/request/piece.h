/* An operation as the requests that carry it, on either way. It belongs to the thread that sends it. */
#pragma once

#include "core/request/call.h"

/* What bbio_io.private_ holds. */
struct progress {
	struct bbio_io *next;
	uint64_t request_id;
	uint64_t issued;      /* bytes that have been split into pieces */
	uint64_t good;	      /* bytes before the first short or failed piece */
	uint64_t written_end; /* in the file, of the furthest piece that has been written */
	uint64_t size_before; /* the least that the file had when one was */
	uint32_t in_flight;
	uint8_t mismatches;
	uint8_t busy_count;
	bool started;
	bool resent;
	bool mismatched;
	bool inline_only;
	bool waiting;		/* it is on its channel's list of what has pieces to send */
	uint16_t flags;		/* for each of its requests */
	uint32_t referred;	/* the shard that a referral named */
	uint32_t blocks_gained; /* by a stripe's object */
	uint64_t busy_since_ns;
	uint64_t again_ns;
	struct flow *flow; /* of which it is a part, or NULL */
	struct slot *lost; /* its channel's, for the pieces of a write that are to be sent again */
	struct fabric_region *region;
	uint64_t remote_address;
	uint64_t remote_key;
} __attribute__((may_alias));

static inline struct progress *
progress_of(struct bbio_io *io)
{
	return (struct progress *)io->private_;
}

/* A part of an operation that one request carries. */
struct piece {
	struct bbio_io *io;
	uint64_t start; /* within the operation */
	uint32_t size;
	uint32_t payload_bytes;
	bool rma;
	bool lost; /* it has been sent before */
};

void piece_begin(struct bbio *client, struct bbio_io *io);

/* Goes back to the first piece. None that was sent will be answered. */
void piece_rewind(struct bbio_io *io);

/*
 * After a lost connection, anything but a write is rewound. A target knows a write's piece again only if it
 * is split the same, and soon forgets one that was answered, so a write sends just its lost pieces again.
 */
static inline bool
resends_by_piece(const struct bbio_io *io)
{
	return io->op == BBIO_WRITE;
}

/* Readies it for the next connection, once each piece that was under way has been lost. */
void piece_resume(struct bbio_io *io);

/* Its reply will not come. It is to be encoded again, or split again. */
void piece_lose(struct piece *piece);

/* Has the operation split afresh from where this lost piece starts. */
void piece_split_again(const struct piece *piece);

/* Makes a write that is split afresh another one, whose pieces get none of the earlier ones' answers. */
void piece_renew_request_id(struct bbio_io *io);

/* The next piece, which is not yet taken. False if there is none. */
bool piece_next(struct bbio_io *io, uint32_t piece_bytes, struct piece *piece);

/* Takes the piece, and writes its request and payload at `record`. Returns their span. */
size_t piece_encode(const struct piece *piece, uint32_t tag, struct bb_request *record);

void piece_answer(const struct piece *piece, const struct bb_reply *reply);

/* When no piece is in flight or left: sets the result, or returns false if the operation must go again. */
bool piece_conclude(struct bbio_io *io);

void piece_fail(struct bbio_io *io, int status);
