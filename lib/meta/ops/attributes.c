/* The operations on what a file has beside its name and its data: attributes and extended attributes. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "meta/meta.h"
#include "meta/ops/ops.h"

_Static_assert((int)BB_SET_MODE == BBFS_SET_MODE && (int)BB_SET_UID == BBFS_SET_UID &&
		       (int)BB_SET_GID == BBFS_SET_GID && (int)BB_SET_ATIME == BBFS_SET_ATIME &&
		       (int)BB_SET_MTIME == BBFS_SET_MTIME && (int)BB_SET_ATIME_NOW == BBFS_SET_ATIME_NOW &&
		       (int)BB_SET_MTIME_NOW == BBFS_SET_MTIME_NOW && (int)BB_SET_CHOWN == BBFS_SET_CHOWN,
	       "the flags are passed through");

int
call_describe(struct call *call, uint64_t ino, struct bb_attr *result)
{
	struct bbfs_attr attr;
	int rc = bbfs_getattr(call->fs, ino, &attr);

	if (rc == 0) {
		*result = call_attr_to_wire(&attr);
	}
	return rc;
}

int
op_stat(struct meta *meta, struct call *call)
{
	uint64_t ino;
	int rc = call_find(meta, call, &ino) ?: call_describe(call, ino, call->result);

	if (rc == 0) {
		request_set_result(call->request, sizeof(struct bb_attr));
	}
	return rc;
}

int
op_statfs(struct meta *meta, struct call *call)
{
	meta_get_space(meta, call->result);
	request_set_result(call->request, sizeof(struct bb_statfs));
	return 0;
}

int
op_access(struct meta *meta, struct call *call)
{
	uint64_t ino;

	if (call->wire->arg.mode & ~(R_OK | W_OK | X_OK)) {
		return -EINVAL;
	}
	if (call->wire->arg.flags & BB_ACCESS_REAL) {
		call->caller.uid = call->session->real_uid;
		call->caller.gid = call->session->real_gid;
	}
	return call_find(meta, call, &ino)
		       ?: bbfs_access(call->fs, &call->caller, ino, (int)call->wire->arg.mode);
}

int
op_setattr(struct meta *meta, struct call *call)
{
	const struct bb_times *times = call->request->payload.arguments;
	const struct bbfs_attr attr = {
		.mode = call->wire->arg.mode & 07777,
		.uid = call->wire->arg.uid,
		.gid = call->wire->arg.gid,
		.atime = {times->atime.sec, times->atime.nsec},
		.mtime = {times->mtime.sec, times->mtime.nsec},
	};
	uint32_t which = call->wire->arg.flags;
	uint64_t ino;

	if ((which & ~BB_SET_ALL) || attr.atime.nsec >= BB_NS_PER_SEC || attr.mtime.nsec >= BB_NS_PER_SEC) {
		return -EINVAL;
	}
	int rc = call_find(meta, call, &ino);

	if (rc != 0 || which == 0) {
		return rc;
	}
	return bbfs_setattr(call->fs, &call->caller, ino, which, &attr);
}

static size_t
room_for_value(const struct call *call)
{
	return bb_min(call->wire->size, BB_INLINE_READ_MAX);
}

static int
set_value_result(struct call *call, int length)
{
	if (length >= 0) {
		call->request->reply.value = (uint64_t)length;
		request_set_result(call->request, bb_min((size_t)length, room_for_value(call)));
	}
	return length < 0 ? length : 0;
}

int
op_getxattr(struct meta *meta, struct call *call)
{
	const char *name = call->request->payload.strings[1];
	size_t room = room_for_value(call);
	uint64_t ino;
	int rc = call_find(meta, call, &ino);

	if (rc != 0) {
		return rc;
	}
	if (strcmp(name, LAYOUT_XATTR) == 0) {
		return set_value_result(call, layout_describe(meta, ino, call->result, room));
	}
	return set_value_result(call, bbfs_getxattr(call->fs, &call->caller, ino, name, call->result, room));
}

int
op_listxattr(struct meta *meta, struct call *call)
{
	uint64_t ino;

	return call_find(meta, call, &ino)
		       ?: set_value_result(call,
					   bbfs_listxattr(call->fs, ino, call->result, room_for_value(call)));
}

int
op_setxattr(struct meta *meta, struct call *call)
{
	const struct bb_payload *payload = &call->request->payload;
	uint64_t ino;

	return call_find(meta, call, &ino)
		       ?: bbfs_setxattr(call->fs, &call->caller, ino, payload->strings[1], payload->data,
					payload->data_bytes, (int)call->wire->arg.flags);
}

int
op_removexattr(struct meta *meta, struct call *call)
{
	uint64_t ino;

	return call_find(meta, call, &ino)
		       ?: bbfs_removexattr(call->fs, &call->caller, ino, call->request->payload.strings[1]);
}
