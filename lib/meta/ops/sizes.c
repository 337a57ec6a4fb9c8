/* The operations that set a file's size, or wait for it to be durable. */
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bbfs/shard.h"
#include "meta/meta.h"
#include "meta/ops/ops.h"

int
op_reserve(struct meta *meta, struct call *call)
{
	if (!is_in_range(call->wire)) {
		return -EINVAL;
	}
	return bbfs_reserve_append(meta->store->fs, call->wire->file.ino, call->wire->size,
				   call->caller.request_id, &call->request->reply.value);
}

void
call_truncate(struct meta *meta, struct call *call, uint64_t ino, uint64_t size,
	      void (*done)(struct bbfs_io *io, int status))
{
	struct bbfs_io *io = call_prepare_io(call, done);

	io->ino = ino;
	io->offset = size;
	io->length = 0;
	layout_truncate(meta, io);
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
op_truncate(struct meta *meta, struct call *call)
{
	uint64_t ino = 0;

	if (call->wire->offset > INT64_MAX) {
		return -EINVAL;
	}
	int rc = call_find(meta, call, &ino) ?: may_truncate(call, ino);

	if (rc == 0) {
		call_truncate(meta, call, ino, call->wire->offset, call_end_io);
	}
	return rc ?: OP_PENDING;
}

/*
 * A client's write has failed after some of its pieces had extended the file, and the client takes that back.
 * If the size is not what those pieces left, or a change is under way, another writer's data may lie there.
 */
int
op_retract(struct meta *meta, struct call *call)
{
	struct bbfs_attr attr;
	int rc = bbfs_getattr(call->fs, call->wire->file.ino, &attr);

	if (rc != 0 || attr.size != call->wire->size || call->wire->offset >= attr.size ||
	    bbfs_changes_under_way(call->fs, attr.ino) > 0) {
		return rc;
	}
	call_truncate(meta, call, attr.ino, call->wire->offset, call_end_io);
	return OP_PENDING;
}

int
op_allocate(struct meta *meta, struct call *call)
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
	meta_get_space(meta, &space);
	if (size - attr.size > space.free_bytes) {
		return -ENOSPC;
	}
	bbfs_extend(call->fs, call_prepare_io(call, call_end_io));
	return OP_PENDING;
}

int
op_sync(struct meta *meta, struct call *call)
{
	(void)meta;
	return call_sync(call);
}
