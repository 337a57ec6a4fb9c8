/* The operations on a file's data. A write's is in the request's buffer already, and a read's is left there.
 */
#include "bbfs/shard.h"
#include "ops/handlers.h"
#include "serve/conn.h"
#include "spread/spread.h"
#include "storage/loan.h"
#include "util/crc32c.h"
#include "util/util.h"

static struct bbfs_io *
prepare(struct call *call, void (*done)(struct bbfs_io *io, int status))
{
	struct buffer *buffer = call->request->buffer;
	struct bbfs_io *io = &buffer->io;

	io->ino = call->ino;
	io->offset = call->wire->offset;
	io->length = call->wire->size;
	io->buffer = buffer->bytes;
	io->crcs = buffer->crcs;
	io->uid = call->caller.uid;
	io->token = call->caller.token;
	io->origin = call->request->conn->reactor;
	io->done = done;
	return io;
}

static void
on_done(struct bbfs_io *io, int status)
{
	request_return(request_of_io(io), status);
}

static void
on_written(struct bbfs_io *io, int status)
{
	struct request *request = request_of_io(io);

	request->moved_bytes = status == 0 ? (uint32_t)request->wire.size : 0;
	if (is_for_stripe(&request->wire)) {
		request->reply.value = bbfs_blocks_gained(io);
	} else if (request->wire.op == BB_OP_APPEND) {
		request->reply.value = io->offset;
	}
	request_return(request, status);
}

static bool
in_range(const struct bb_request *wire)
{
	return wire->offset <= INT64_MAX && wire->size <= INT64_MAX - wire->offset;
}

int
op_read(struct call *call)
{
	int rc = in_range(call->wire) ? placing_check_plain(call) : -EINVAL;
	struct bbfs_io *io = prepare(call, on_done);

	/* An object that has not been made is a hole. */
	if (rc != 0 || (call->ino == 0 && is_for_stripe(call->wire))) {
		io->length = 0;
		return rc;
	}
	call->request->buffer->loan = loan_take(io, call->request->conn->reactor);
	if (call->request->buffer->loan != NULL) {
		return 0;
	}
	bbfs_read(call->fs, io);
	return OP_PENDING;
}

/*
 * A client uses a tag again only when it has the answer, so the last write under this one will not be resent.
 * A control socket carries one request at a time. A resent write is kept, since its original may yet arrive.
 */
static uint64_t
take_spent_token(const struct call *call)
{
	struct conn *conn = call->request->conn;
	uint64_t *latest = &conn->write_tokens[conn->is_control ? 0 : call->wire->tag % BB_CREDIT_REQUESTS];
	uint64_t spent = *latest;

	*latest = call->wire->flags & BB_FLAG_RESENT ? 0 : call->caller.token;
	return spent;
}

uint32_t
witness_of_write(const struct bb_request *wire)
{
	const uint64_t words[] = {wire->token, wire->offset};

	return bb_crc32c(0, words, sizeof(words));
}

int
op_write(struct call *call)
{
	struct bbfs_attr before;
	uint64_t size = bbfs_getattr(call->fs, call->ino, &before) == 0 ? before.size : UINT64_MAX;

	if (call->repeated) {
		call->request->reply.value = is_for_stripe(call->wire) ? call->earlier_result : size;
		return 0;
	}
	int rc = in_range(call->wire) ? placing_check_plain(call) : -EINVAL;

	if (rc != 0) {
		return rc;
	}
	struct bbfs_io *io = prepare(call, on_written);

	call->request->reply.value = size;
	io->witness = witness_of_write(call->wire);
	io->spent_token = take_spent_token(call);
	bbfs_write(call->fs, io);
	return OP_PENDING;
}

int
op_append(struct call *call)
{
	int rc = placing_check_plain(call);

	if (rc == 0) {
		bbfs_append(call->fs, prepare(call, on_written));
	}
	return rc ?: OP_PENDING;
}

int
op_reserve(struct call *call)
{
	return in_range(call->wire) ? bbfs_reserve_append(call->fs, call->wire->file.ino, call->wire->size,
							  call->caller.token, &call->request->reply.value)
				    : -EINVAL;
}

void
call_truncate(struct call *call, uint64_t ino, uint64_t size, void (*done)(struct bbfs_io *io, int status))
{
	struct bbfs_io *io = prepare(call, done);

	io->ino = ino;
	io->offset = size;
	io->length = 0;
	layout_truncate(call->fs, io);
}

static int
may_truncate(struct call *call, uint64_t ino)
{
	struct bbfs_attr attr;
	int rc = bbfs_getattr(call->fs, ino, &attr);

	if (rc == 0 && call->request->payload.strings[0][0] == '\0' &&
	    (call->wire->file.handle & BB_HANDLE_OPEN)) {
		return call->wire->file.handle & BB_HANDLE_WRITE ? 0 : -EINVAL;
	}
	if (rc == 0 && !S_ISREG(attr.mode)) {
		return S_ISDIR(attr.mode) ? -EISDIR : -EINVAL;
	}
	return rc ?: bbfs_access(call->fs, &call->caller, ino, W_OK);
}

int
op_truncate(struct call *call)
{
	uint64_t ino = 0;
	int rc = call->wire->offset > INT64_MAX ? -EINVAL : call_find(call, &ino) ?: may_truncate(call, ino);

	if (rc == 0) {
		call_truncate(call, ino, call->wire->offset, on_done);
	}
	return rc ?: OP_PENDING;
}

/* If the file is not just as the failed write left it, others have made it theirs. */
int
op_retract(struct call *call)
{
	struct bbfs_attr attr;
	int rc = bbfs_getattr(call->fs, call->wire->file.ino, &attr);

	if (rc != 0 || attr.size != call->wire->size || call->wire->offset >= attr.size ||
	    bbfs_changes_under_way(call->fs, attr.ino) > 0) {
		return rc;
	}
	call_truncate(call, attr.ino, call->wire->offset, on_done);
	return OP_PENDING;
}

int
op_allocate(struct call *call)
{
	struct bb_statfs space;
	struct bbfs_attr attr;
	uint64_t size = call->wire->offset;
	int rc = size > INT64_MAX ? -EINVAL : bbfs_getattr(call->fs, call->wire->file.ino, &attr);

	if (rc != 0 || size <= attr.size) {
		return rc;
	}
	if (size - attr.size > bbfs_quota_room(call->fs, attr.ino)) {
		return -EDQUOT;
	}
	spread_get_space(&space);
	if (size - attr.size > space.free_bytes) {
		return -ENOSPC;
	}
	bbfs_extend(call->fs, prepare(call, on_done));
	return OP_PENDING;
}

int
op_sync(struct call *call)
{
	return call_sync(call);
}

int
op_seek(struct call *call)
{
	int whence = (int)call->wire->arg.flags;

	if (whence != SEEK_DATA && whence != SEEK_HOLE) {
		return -EINVAL;
	}
	if (call->ino == 0 && is_for_stripe(call->wire)) {
		return -ENXIO;
	}
	return placing_check_plain(call)
		       ?: bbfs_seek(call->fs, call->ino, call->wire->offset, whence,
				    &call->request->reply.value);
}
