/*
 * The operations on a file's data. A write's is in the request's buffer already, and a read's is left there.
 */
#include <errno.h>
#include <unistd.h>

#include "bbfs/shard.h"
#include "data/data.h"
#include "rpc/conn.h"
#include "rpc/zero_copy.h"
#include "store/growth.h"
#include "util/crc32c.h"
#include "util/util.h"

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

int
op_read(struct data *data, struct call *call)
{
	int rc = is_in_range(call->wire) ? 0 : -EINVAL;
	struct bbfs_io *io = call_prepare_io(call, call_end_io);

	/* An object that has not been made is a hole. */
	if (rc != 0 || (call->ino == 0 && is_for_stripe(call->wire))) {
		io->length = 0;
		return rc;
	}
	call->request->buffer->zero_copy = zero_copy_begin(io, call->request->conn->reactor);
	if (call->request->buffer->zero_copy != NULL) {
		return 0;
	}
	bbfs_read(data->store->fs, io);
	return OP_PENDING;
}

/*
 * The request id of an earlier write, which the store may now forget, or 0. A client uses a tag again only
 * when it has the answer, so the last write under this tag will not be resent. A client's control socket
 * carries one request at a time, whatever its tags, but a target's carries many. The id of a resent write is
 * never given up, since its original may yet arrive.
 */
static uint64_t
take_spent_id(const struct call *call)
{
	struct conn *conn = call->request->conn;
	bool is_serial = conn->is_control && !call->session->peer;
	uint64_t *latest = &conn->write_ids[is_serial ? 0 : call->wire->tag % BB_CREDIT_REQUESTS];
	uint64_t spent = *latest;

	*latest = call->wire->flags & BB_FLAG_RESENT ? 0 : call->caller.request_id;
	return spent;
}

uint32_t
write_fingerprint(const struct bb_request *wire)
{
	const uint64_t words[] = {wire->request_id, wire->offset};

	return bb_crc32c(0, words, sizeof(words));
}

int
op_write(struct data *data, struct call *call)
{
	struct bbfs_attr before;
	uint64_t size = bbfs_getattr(data->store->fs, call->ino, &before) == 0 ? before.size : UINT64_MAX;

	if (call->repeated) {
		call->request->reply.value = is_for_stripe(call->wire) ? call->earlier_result : size;
		return 0;
	}
	if (!is_in_range(call->wire)) {
		return -EINVAL;
	}
	struct bbfs_io *io = call_prepare_io(call, on_written);

	if (size != UINT64_MAX && !is_for_stripe(call->wire)) {
		growth_note_write(data->store, &before, call->wire->request_id, call->wire->offset,
				  call->wire->size);
	}
	call->request->reply.value = size;
	io->fingerprint = write_fingerprint(call->wire);
	io->spent_request_id = take_spent_id(call);
	bbfs_write(data->store->fs, io);
	return OP_PENDING;
}

int
op_append(struct data *data, struct call *call)
{
	growth_forget(data->store, call->ino);
	bbfs_append(data->store->fs, call_prepare_io(call, on_written));
	return OP_PENDING;
}

int
op_seek(struct data *data, struct call *call)
{
	int whence = (int)call->wire->arg.flags;

	if (whence != SEEK_DATA && whence != SEEK_HOLE) {
		return -EINVAL;
	}
	if (call->ino == 0 && is_for_stripe(call->wire)) {
		return -ENXIO;
	}
	return bbfs_seek(data->store->fs, call->ino, call->wire->offset, whence, &call->request->reply.value);
}
