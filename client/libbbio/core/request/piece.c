/* Cuts an operation into the requests that carry it, and makes its result from their replies. */
#include <errno.h>
#include <string.h>

#include "core/client.h"
#include "core/request/piece.h"
#include "util/util.h"

#define MISMATCHES_MAX 3

_Static_assert(sizeof(struct progress) <= sizeof(((struct bbio_io *)NULL)->private_), "progress must fit");

static bool
is_transfer(const struct bbio_io *io)
{
	return io->op == BBIO_READ || io->op == BBIO_WRITE || io->op == OP_APPEND;
}

/*
 * A call keeps its request id when it is referred: it may have taken effect at a target that has since left.
 */
static uint64_t
request_id_for(struct bbio *client, struct bbio_io *io)
{
	if (io->op != OP_CALL) {
		return client_next_request_id(client);
	}
	struct call *call = io->user;

	call->request_id = call->request_id ?: client_next_request_id(client);
	return call->request_id;
}

void
piece_begin(struct bbio *client, struct bbio_io *io)
{
	*progress_of(io) = (struct progress){.request_id = request_id_for(client, io),
					     .good = is_transfer(io) ? io->size : 0};
	io->error = 0;
}

void
piece_rewind(struct bbio_io *io)
{
	struct progress *progress = progress_of(io);

	progress->resent |= progress->started;
	progress->started = progress->mismatched = false;
	progress->issued = progress->in_flight = 0;
	progress->good = is_transfer(io) ? io->size : 0;
	io->error = 0;
}

void
piece_resume(struct bbio_io *io)
{
	if (!resends_by_piece(io)) {
		piece_rewind(io);
	}
}

void
piece_lose(struct piece *piece)
{
	piece->lost = true;
	progress_of(piece->io)->in_flight--;
}

void
piece_split_again(const struct piece *piece)
{
	struct progress *progress = progress_of(piece->io);

	progress->resent = true;
	progress->issued = bb_min(progress->issued, piece->start);
}

void
piece_renew_request_id(struct bbio_io *io)
{
	/* Far beyond what the client's counter will reach. */
	progress_of(io)->request_id += io->op == BBIO_WRITE ? UINT64_C(1) << 60 : 0;
}

bool
piece_next(struct bbio_io *io, uint32_t piece_bytes, struct piece *piece)
{
	const struct progress *progress = progress_of(io);

	if (progress->started && progress->issued >= progress->good) {
		return false;
	}
	*piece = (struct piece){.io = io, .start = progress->issued};
	if (!is_transfer(io)) {
		piece->payload_bytes = io->op == OP_CALL ? call_payload_bytes(io->user) : 0;
		return true;
	}
	uint64_t inline_bytes = io->op == BBIO_READ ? BB_INLINE_READ_MAX : BB_INLINE_WRITE_MAX;
	uint64_t most = progress->inline_only ? inline_bytes : piece_bytes;
	uint64_t left = io->size - progress->issued;

	/* Cuts fall between blocks, so that only the two ends of a write are merged with old data. */
	piece->size = left <= most ? left : most - (io->offset + progress->issued) % BB_BLOCK_SIZE;
	piece->rma = piece->size > inline_bytes;
	piece->payload_bytes = piece->rma || io->op == BBIO_READ ? 0 : piece->size;
	return true;
}

static void
encode_call(const struct call *call, struct bb_request *record)
{
	char *next = (char *)(record + 1);

	*record = call->request;
	for (unsigned i = 0; i < call->part_count; i++) {
		next = mempcpy(next, call->parts[i].iov_base, call->parts[i].iov_len);
	}
}

static void
encode_transfer(const struct piece *piece, struct bb_request *record)
{
	struct bbio_io *io = piece->io;
	const char *data = (const char *)io->buffer + piece->start;

	record->op = io->op == BBIO_READ ? BB_OP_READ : io->op == BBIO_WRITE ? BB_OP_WRITE : BB_OP_APPEND;
	record->offset = io->op == OP_APPEND ? 0 : io->offset + piece->start;
	record->size = piece->size;
	record->flags = piece->start % BB_MIB >= piece->size && piece->start > 0 ? BB_FLAG_CONTINUES : 0;
	if (piece->rma) {
		record->flags |= BB_FLAG_RMA;
		record->rma.address = progress_of(io)->remote_address + piece->start;
		record->rma.key = progress_of(io)->remote_key;
	} else if (piece->payload_bytes > 0) {
		data = memcpy(record + 1, data, piece->size);
	}
	if (io->op != BBIO_READ) {
		record->checksum = bb_checksum(data, record->offset, piece->size, NULL);
	} else if (progress_of(io)->mismatches > 0) {
		record->flags |= BB_FLAG_VERIFY;
	}
}

size_t
piece_encode(const struct piece *piece, uint32_t tag, struct bb_request *record)
{
	struct bbio_io *io = piece->io;
	struct progress *progress = progress_of(io);

	if (io->op == OP_CALL) {
		encode_call(io->user, record);
	} else {
		*record = (struct bb_request){.op = BB_OP_SYNC, .file = wire_file(&io->file)};
	}
	if (is_transfer(io)) {
		encode_transfer(piece, record);
	}
	record->length = sizeof(*record) + piece->payload_bytes;
	record->tag = tag;
	record->request_id = progress->request_id;
	record->flags |= progress->flags | (progress->resent || piece->lost ? BB_FLAG_RESENT : 0);
	memset((char *)record + record->length, 0, bb_record_span(record->length) - record->length);

	progress->started = true;
	progress->issued += piece->lost ? 0 : piece->size;
	progress->in_flight++;
	return bb_record_span(record->length);
}

static int
answer_call(struct call *call, const struct bb_reply *reply)
{
	size_t size = reply->length - sizeof(*reply);
	char *rest = reply->status == -BB_EESCAPED		  ? call->escapes[reply->value & 1]
		     : reply->status == -BB_EREFERRED && size > 0 ? call->referral
								  : NULL;

	call->reply = *reply;
	if (rest != NULL) {
		*(char *)mempcpy(rest, reply + 1, bb_min(size, BB_PATH_MAX - 1)) = '\0';
	} else if (reply->status == 0 && call->result.iov_len > 0) {
		memcpy(call->result.iov_base, reply + 1, bb_min(size, call->result.iov_len));
	}
	return reply->status;
}

/* Returns the bytes that arrived, or a negative status. */
static int64_t
answer_read(const struct piece *piece, const struct bb_reply *reply)
{
	struct bbio_io *io = piece->io;
	char *data = (char *)io->buffer + piece->start;
	size_t inline_bytes = reply->length - sizeof(*reply);

	if (reply->value > piece->size ||
	    (inline_bytes != reply->value && (inline_bytes != 0 || !piece->rma))) {
		return -EIO;
	}
	if (inline_bytes > 0) {
		data = memcpy(data, reply + 1, inline_bytes);
	}
	/*
	 * Inline bytes are checked where they arrived: the program may be reading into one buffer many times
	 * over.
	 */
	const void *arrived = inline_bytes > 0 ? (const void *)(reply + 1) : data;

	if (bb_checksum(arrived, io->offset + piece->start, reply->value, NULL) != reply->checksum) {
		memset(data, 0, reply->value);
		return -BB_ECHECKSUM;
	}
	return (int64_t)reply->value;
}

void
piece_answer(const struct piece *piece, const struct bb_reply *reply)
{
	struct bbio_io *io = piece->io;
	struct progress *progress = progress_of(io);
	int64_t moved = reply->status;

	progress->in_flight--;
	if (reply->status == -BB_EREFERRED) {
		progress->referred = (uint32_t)(reply->value >> 32);
	} else if (reply->status == -BB_EBUSY && reply->value != 0) {
		progress->busy_since_ns = 0;
	} else if (reply->status == 0 && io->op == BBIO_WRITE) {
		progress->blocks_gained += (uint32_t)reply->value;
		progress->size_before = progress->written_end > 0
						? bb_min(progress->size_before, reply->value)
						: reply->value;
		progress->written_end =
			bb_max(progress->written_end, io->offset + piece->start + piece->size);
	}
	if (!is_transfer(io)) {
		io->error = io->op == OP_CALL ? answer_call(io->user, reply) : reply->status;
		return;
	}
	if (reply->status == 0) {
		moved = io->op == BBIO_READ ? answer_read(piece, reply) : piece->size;
		io->offset = io->op == OP_APPEND ? (off_t)reply->value : io->offset;
	}
	progress->mismatched |= moved == -BB_ECHECKSUM;

	uint64_t end = piece->start + (moved > 0 ? moved : 0);

	if (moved != piece->size && end <= progress->good) {
		progress->good = end;
		io->error = moved < 0 ? (int)moved : 0;
	}
}

bool
piece_conclude(struct bbio_io *io)
{
	struct progress *progress = progress_of(io);

	/* The likely cause is a buffer that changed under the transfer, which a copy cures. */
	if (progress->mismatched && ++progress->mismatches < MISMATCHES_MAX) {
		progress->inline_only |= io->op != OP_APPEND;
		piece_renew_request_id(io);
		piece_rewind(io);
		return false;
	}
	io->error = io->error == -BB_ECHECKSUM ? -EIO : io->error;
	io->result = progress->good > 0 ? (ssize_t)progress->good : io->error;
	return true;
}

void
piece_fail(struct bbio_io *io, int status)
{
	io->result = io->error = status;
}
