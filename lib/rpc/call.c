#include "rpc/call.h"

#include <string.h>

struct call
call_of(struct request *request)
{
	return (struct call){
		.request = request,
		.wire = &request->wire,
		.session = request->conn->session,
		.fs = request_server(request)->store->fs,
		.caller = request->conn->session->caller,
		.ino = request->wire.file.ino,
		.result = request->buffer->bytes,
	};
}

static void
on_durable(struct commit *commit, int status)
{
	request_return(BB_CONTAINER_OF(commit, struct buffer, commit)->request, status);
}

int
call_sync(struct call *call)
{
	struct commit *commit = &call->request->buffer->commit;

	commit->apply = NULL;
	commit->done = on_durable;
	store_commit(call->session->server->store, commit);
	return OP_PENDING;
}

int
call_refer(struct call *call, uint32_t shard, unsigned which, const char *rest)
{
	call->request->reply.value = (uint64_t)shard << 32 | which;
	request_set_result(call->request, (size_t)(stpcpy(call->result, rest) - (char *)call->result));
	return -BB_EREFERRED;
}

struct bbfs_io *
call_prepare_io(struct call *call, void (*done)(struct bbfs_io *io, int status))
{
	struct buffer *buffer = call->request->buffer;
	struct bbfs_io *io = &buffer->io;

	io->ino = call->ino;
	io->offset = call->wire->offset;
	io->length = call->wire->size;
	io->buffer = buffer->bytes;
	io->crcs = buffer->crcs;
	io->uid = call->caller.uid;
	io->request_id = call->caller.request_id;
	io->origin = call->request->conn->reactor->env;
	io->done = done;
	return io;
}

void
call_end_io(struct bbfs_io *io, int status)
{
	request_return(request_of_io(io), status);
}

static struct bb_time
to_wire(struct bbfs_time time)
{
	return (struct bb_time){.sec = time.sec, .nsec = time.nsec};
}

struct bb_attr
call_attr_to_wire(const struct bbfs_attr *attr)
{
	return (struct bb_attr){
		.ino = attr->ino,
		.size = attr->size,
		.allocated_bytes = attr->allocated_bytes,
		.mode = attr->mode,
		.nlink = attr->nlink,
		.uid = attr->uid,
		.gid = attr->gid,
		.atime = to_wire(attr->atime),
		.mtime = to_wire(attr->mtime),
		.ctime = to_wire(attr->ctime),
	};
}

struct bbfs_attr
call_attr_from_wire(const struct bb_attr *attr)
{
	return (struct bbfs_attr){
		.ino = attr->ino,
		.size = attr->size,
		.allocated_bytes = attr->allocated_bytes,
		.mode = attr->mode,
		.nlink = attr->nlink,
		.uid = attr->uid,
		.gid = attr->gid,
		.atime = {attr->atime.sec, attr->atime.nsec},
		.mtime = {attr->mtime.sec, attr->mtime.nsec},
		.ctime = {attr->ctime.sec, attr->ctime.nsec},
	};
}
