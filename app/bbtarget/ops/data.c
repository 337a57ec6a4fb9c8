/* The operations on a file's data. A write's is in the request's buffer already, and a read's is left there.
 */
#include "ops/handlers.h"
#include "serve/conn.h"
#include "util/util.h"

static struct bbfs_io *
prepare(struct call *call, void (*done)(struct bbfs_io *io, int status))
{
	struct buffer *buffer = call->request->buffer;
	struct bbfs_io *io = &buffer->io;

	io->ino = call->wire->file.ino;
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
	request->reply.value = io->offset;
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
	if (!in_range(call->wire)) {
		return -EINVAL;
	}
	bbfs_read(call->fs, prepare(call, on_done));
	return OP_PENDING;
}

int
op_write(struct call *call)
{
	if (!in_range(call->wire)) {
		return -EINVAL;
	}
	struct bbfs_io *io = prepare(call, on_written);

	/* All the pieces of a write have one token, and a piece that is resent only writes the same again. */
	io->token = 0;
	bbfs_write(call->fs, io);
	return OP_PENDING;
}

int
op_append(struct call *call)
{
	bbfs_append(call->fs, prepare(call, on_written));
	return OP_PENDING;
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
	bbfs_truncate(call->fs, io);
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

int
op_allocate(struct call *call)
{
	struct bbfs_info info;
	struct bbfs_attr attr;
	uint64_t size = call->wire->offset;
	int rc = size > INT64_MAX ? -EINVAL : bbfs_getattr(call->fs, call->wire->file.ino, &attr);

	if (rc != 0 || size <= attr.size) {
		return rc;
	}
	if (size - attr.size > bbfs_quota_room(call->fs, attr.ino)) {
		return -EDQUOT;
	}
	bbfs_get_info(call->fs, &info);
	if (size - attr.size > info.free_bytes) {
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
	return bbfs_seek(call->fs, call->wire->file.ino, call->wire->offset, whence,
			 &call->request->reply.value);
}
