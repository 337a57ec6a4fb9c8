/* The operations that set a file's size, or wait for it to be durable. */
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bbfs/shard.h"
#include "meta/meta.h"
#include "meta/ops/ops.h"
#include "store/growth.h"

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
	growth_forget(meta->store, ino);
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
 * The request has that write's id. Whatever others have done to the file since the write began must stay.
 */
int
op_retract(struct meta *meta, struct call *call)
{
	struct bbfs_attr attr;
	int rc = bbfs_getattr(call->fs, call->wire->file.ino, &attr);

	if (rc != 0) {
		return rc;
	}
	uint64_t size =
		bb_max(call->wire->offset, growth_floor(meta->store, attr.ino, call->wire->request_id));

	if (attr.size != call->wire->size || size >= attr.size ||
	    bbfs_changes_under_way(call->fs, attr.ino) > 0) {
		return 0;
	}
	call_truncate(meta, call, attr.ino, size, call_end_io);
	return OP_PENDING;
}

int
op_allocate(struct meta *meta, struct call *call)
{
	struct bb_statfs space;
	struct bbfs_info own;
	struct bbfs_attr attr;
	uint64_t size = call->wire->offset;
	int rc = size > INT64_MAX ? -EINVAL : bbfs_getattr(call->fs, call->wire->file.ino, &attr);

	if (rc != 0) {
		return rc;
	}
	growth_forget(meta->store, attr.ino);
	if (size <= attr.size) {
		return 0;
	}
	if (size - attr.size > bbfs_quota_room(call->fs, attr.ino)) {
		return -EDQUOT;
	}
	meta_get_space(meta, &space);
	bbfs_get_info(call->fs, &own);
	/* The cluster counts no sick target's space. But while all are sick, data still goes to them. */
	if (size - attr.size > bb_max(space.free_bytes, own.free_bytes)) {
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
