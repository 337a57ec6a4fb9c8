/*
 * SETTLE, which follows each of a client's calls on a striped file. The home says whether the layout that the
 * call used still holds, and takes in what a write has done to the size, the times and the quotas.
 */
#include "meta/layout/shrink.h"

/* Whether the write exceeds a quota. A repeated one gains no blocks, but its first try may have done so. */
static bool
passes_quota(struct meta *meta, const struct call *call, const struct bbfs_attr *attr)
{
	return (uint64_t)call->wire->arg.mode * BBFS_BLOCK_SIZE > bbfs_quota_room(meta->fs, call->ino) ||
	       (call->wire->offset > bb_round_up(attr->size, BBFS_BLOCK_SIZE) &&
		bbfs_is_over_quota(meta->fs, call->ino));
}

/* What has been written beyond the end is truncated away. What has filled a hole stays, and is charged. */
static int
settle_over_quota(struct meta *meta, struct call *call, struct layout *layout, const struct bbfs_attr *attr)
{
	int rc = bbfs_begin(meta->fs, BBFS_ALONG_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	if (call->wire->offset > attr->size) {
		rc = layout_shrink(meta, call->ino, layout, attr->size);
	} else {
		bbfs_wrote_elsewhere(meta->fs, call->ino, 0, call->wire->arg.mode, call->caller.uid);
	}
	bbfs_end(meta->fs);
	return rc ?: -EDQUOT;
}

static int
settle_write(struct meta *meta, struct call *call, const struct bbfs_attr *attr)
{
	uint64_t gained = call->wire->arg.mode, end = call->wire->offset;
	int rc = bbfs_wrote_elsewhere(meta->fs, call->ino, end, gained, call->caller.uid);

	if (rc != 0) {
		return rc;
	}
	/* The first copy of the request may have added the same blocks. */
	if (gained > 0 && (call->wire->flags & BB_FLAG_RESENT)) {
		garbage_doubt_count(&meta->garbage, call->ino);
	}
	call->request->reply.value = bb_max(attr->size, end);
	/* An overwrite waits too, or a crash would leave its data in place under the old mtime. */
	return call_sync(call);
}

/* One stripe's target was full. Later stripes may have landed on others, and are truncated away. */
static int
settle_short_write(struct meta *meta, struct call *call, struct layout *layout, const struct bbfs_attr *attr)
{
	uint64_t gained = call->wire->arg.mode, end = call->wire->offset, size = attr->size;
	int rc = bbfs_begin(meta->fs, BBFS_ALONG_BYTES + BBFS_CALL_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	if (call->wire->arg.flags & BB_SETTLE_WROTE) {
		rc = bbfs_wrote_elsewhere(meta->fs, call->ino, end, gained, call->caller.uid);
		size = rc == 0 ? bb_max(size, end) : size;
	}
	int shrunk = layout_shrink(meta, call->ino, layout, size);

	bbfs_end(meta->fs);
	call->request->reply.value = size;
	return rc ?: shrunk ?: call_sync(call);
}

int
op_settle(struct meta *meta, struct call *call)
{
	const struct bb_request *wire = call->wire;
	uint64_t generation_used = wire->size;
	bool wrote = wire->arg.flags != 0;
	struct layout layout;
	struct bbfs_attr attr;

	if (wire->arg.flags & ~(BB_SETTLE_WROTE | BB_SETTLE_FELL_SHORT)) {
		return -EINVAL;
	}
	int rc = bbfs_getattr(meta->fs, call->ino, &attr);

	if (rc != 0 || (wrote && !(wire->file.handle & BB_HANDLE_WRITE))) {
		return rc ?: -EBADF;
	}
	rc = layout_load(meta, call->ino, &layout);
	if (rc == -ENODATA) {
		call->request->reply.value = attr.size;
		return wrote || generation_used != 0 ? -BB_EELSEWHERE : 0;
	}
	if (rc != 0) {
		return rc;
	}
	if (generation_used != 0 && generation_used != layout.generation) {
		/*
		 * The client will write again. If the blocks of this try have stayed, that write reports
		 * none.
		 */
		if (wrote && wire->arg.mode > 0) {
			garbage_doubt_count(&meta->garbage, call->ino);
		}
		return -BB_EELSEWHERE;
	}
	if (!wrote) {
		call->request->reply.value = attr.size;
	} else if (passes_quota(meta, call, &attr)) {
		rc = settle_over_quota(meta, call, &layout, &attr);
	} else if (wire->arg.flags & BB_SETTLE_FELL_SHORT) {
		rc = settle_short_write(meta, call, &layout, &attr);
	} else {
		rc = settle_write(meta, call, &attr);
	}
	return layout_without_waiting(rc);
}
