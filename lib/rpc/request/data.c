/* File data between a client's memory and a request's buffer, with its checksums. */
#include "rpc/request/steps.h"

#include <inttypes.h>

#include "rpc/zero_copy.h"
#include "util/crc32c.h"

_Static_assert(BB_BLOCK_SIZE == BBFS_BLOCK_SIZE, "one checksum serves the wire and the store");

static void on_pulled(struct fabric_transfer *transfer, int status);
static void check_data(struct request *request);
static void on_pushed(struct fabric_transfer *transfer, int status);

/* ---- A write's ---- */

/* An append's place in the file is not known yet, so its data lies at the start of the buffer. */
static size_t
data_start(const struct request *request)
{
	return request->wire.op == BB_OP_WRITE ? request->wire.offset % BBFS_BLOCK_SIZE : 0;
}

void
request_fetch_data(struct request *request)
{
	struct buffer *buffer = request->buffer;
	struct conn *conn = request->conn;
	char *data = buffer->bytes + data_start(request);

	if (!uses_rma(request)) {
		memcpy(data, request->payload.data, request->wire.size);
		check_data(request);
		return;
	}
	begin_awaiting(request);
	buffer->transfer.done = on_pulled;
	conn->transport->pull(conn, &buffer->transfer, conn->reactor->buffer_region, data, request->wire.size,
			      (struct fabric_remote){request->wire.rma.address, request->wire.rma.key});
}

static void
on_pulled(struct fabric_transfer *transfer, int status)
{
	struct request *request = BB_CONTAINER_OF(transfer, struct buffer, transfer)->request;

	end_awaiting(request);
	if (status == 0) {
		check_data(request);
	} else {
		request_reply(request, status);
	}
}

static void
check_data(struct request *request)
{
	struct buffer *buffer = request->buffer;
	size_t start = data_start(request);

	if (bb_checksum(buffer->bytes + start, start, request->wire.size, buffer->crcs) ==
	    request->wire.checksum) {
		request_go_to_store(request);
	} else {
		request_reply(request, -BB_ECHECKSUM);
	}
}

/* ---- A read's ---- */

static char *
blocks_read(const struct buffer *buffer)
{
	return buffer->zero_copy != NULL ? (char *)buffer->zero_copy->lent.blocks : buffer->bytes;
}

/*
 * Leaves in `crcs` those of the parts that the client gets. The client checks whole blocks against the stored
 * CRCs, so they are checked here only when it has found a mismatch and asks where the fault lies.
 */
static bool
check_blocks(struct buffer *buffer, bool all)
{
	size_t start = buffer->io.offset % BBFS_BLOCK_SIZE;
	size_t end = start + buffer->io.length;

	for (size_t at = 0; at < end && start < end; at += BBFS_BLOCK_SIZE) {
		uint32_t *crc = &buffer->crcs[at / BBFS_BLOCK_SIZE];
		size_t from = bb_max(at, start);
		size_t size = bb_min(at + BBFS_BLOCK_SIZE, end) - from;

		if ((all || size < BBFS_BLOCK_SIZE) &&
		    bb_crc32c(0, blocks_read(buffer) + at, BBFS_BLOCK_SIZE) != *crc) {
			buffer->io.offset += at - start;
			return false;
		}
		*crc = size == BBFS_BLOCK_SIZE ? *crc : bb_crc32c(0, blocks_read(buffer) + from, size);
	}
	return true;
}

static void
report_damage(struct task *task)
{
	struct request *request = BB_CONTAINER_OF(task, struct request, task);
	struct server *server = request_server(request);
	char path[BBFS_PATH_MAX];

	env_log(server->env, "damaged data at byte %" PRIu64 " of %s", request->buffer->io.offset,
		bbfs_path_of(server->store->fs, request->buffer->io.ino, path) >= 0 ? path
										    : "a file with no name");
	request_return(request, -EIO);
}

void
request_deliver_data(struct request *request)
{
	struct buffer *buffer = request->buffer;
	struct conn *conn = request->conn;
	size_t start = buffer->io.offset % BBFS_BLOCK_SIZE;
	size_t size = buffer->io.length;
	size_t blocks = size > 0 ? bb_round_up(start + size, BBFS_BLOCK_SIZE) / BBFS_BLOCK_SIZE : 0;

	if (!check_blocks(buffer, request->wire.flags & BB_FLAG_VERIFY)) {
		env_post(conn->reactor->server->env, &request->task, report_damage);
		return;
	}
	request->reply.checksum = bb_crc32c(0, buffer->crcs, blocks * sizeof(buffer->crcs[0]));
	request->reply.value = request->moved_bytes = (uint32_t)size;
	if (size <= BB_INLINE_READ_MAX) {
		request->reply_payload = blocks_read(buffer) + start;
		request->reply_payload_bytes = (uint32_t)size;
		request_reply(request, 0);
		return;
	}
	begin_awaiting(request);
	buffer->transfer.done = on_pushed;
	conn->transport->push(conn, &buffer->transfer,
			      buffer->zero_copy != NULL ? zero_copy_region(buffer->zero_copy, conn->reactor)
							: conn->reactor->buffer_region,
			      blocks_read(buffer) + start, size,
			      (struct fabric_remote){request->wire.rma.address, request->wire.rma.key});
}

static void
on_pushed(struct fabric_transfer *transfer, int status)
{
	struct request *request = BB_CONTAINER_OF(transfer, struct buffer, transfer)->request;

	request->moved_bytes = status == 0 ? request->moved_bytes : 0;
	request_reply(request, status);
}
