/*
 * The operations on what a file has beside its name and its data: attributes, extended attributes and locks.
 */
#include "legacy.h"
#include "meta/clients/client.h"
#include "meta/clients/files.h"
#include "meta/meta.h"
#include "meta/ops/ops.h"
#include "rpc/session.h"
#include "util/util.h"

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
op_stat(struct meta *context_, struct call *call)
{
	uint64_t ino;
	int rc = call_find(g_target.meta, call, &ino) ?: call_describe(call, ino, call->result);

	if (rc == 0) {
		request_set_result(call->request, sizeof(struct bb_attr));
	}
	return rc;
}

int
op_statfs(struct meta *context_, struct call *call)
{
	meta_get_space(g_target.meta, call->result);
	request_set_result(call->request, sizeof(struct bb_statfs));
	return 0;
}

int
op_access(struct meta *context_, struct call *call)
{
	uint64_t ino;

	if (call->wire->arg.mode & ~(R_OK | W_OK | X_OK)) {
		return -EINVAL;
	}
	if (call->wire->arg.flags & BB_ACCESS_REAL) {
		call->caller.uid = call->session->real_uid;
		call->caller.gid = call->session->real_gid;
	}
	return call_find(g_target.meta, call, &ino)
		       ?: bbfs_access(call->fs, &call->caller, ino, (int)call->wire->arg.mode);
}

int
op_setattr(struct meta *context_, struct call *call)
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
	return call_find(g_target.meta, call, &ino)
		       ?: which != 0 ? bbfs_setattr(call->fs, &call->caller, ino, which, &attr)
				     : 0;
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
op_getxattr(struct meta *context_, struct call *call)
{
	const char *name = call->request->payload.strings[1];
	uint64_t ino;

	if (strcmp(name, LAYOUT_XATTR) == 0) {
		return call_find(g_target.meta, call, &ino)
			       ?: set_value_result(call, describe_layout(g_target.meta, ino, call->result,
									 room_for_value(call)));
	}
	return call_find(g_target.meta, call, &ino)
		       ?: set_value_result(call, bbfs_getxattr(call->fs, &call->caller, ino, name,
							       call->result, room_for_value(call)));
}

int
op_listxattr(struct meta *context_, struct call *call)
{
	uint64_t ino;

	return call_find(g_target.meta, call, &ino)
		       ?: set_value_result(call,
					   bbfs_listxattr(call->fs, ino, call->result, room_for_value(call)));
}

int
op_setxattr(struct meta *context_, struct call *call)
{
	const struct bb_payload *payload = &call->request->payload;
	uint64_t ino;

	return call_find(g_target.meta, call, &ino)
		       ?: bbfs_setxattr(call->fs, &call->caller, ino, payload->strings[1], payload->data,
					payload->data_bytes, (int)call->wire->arg.flags);
}

int
op_removexattr(struct meta *context_, struct call *call)
{
	uint64_t ino;

	return call_find(g_target.meta, call, &ino)
		       ?: bbfs_removexattr(call->fs, &call->caller, ino, call->request->payload.strings[1]);
}

static struct lock_holder *
read_lock(struct call *call, struct bb_lock *lock)
{
	*lock = *(const struct bb_lock *)call->request->payload.arguments;
	if (lock->kind == BB_LOCK_FLOCK) {
		lock->start = 0;
		lock->end = INT64_MAX;
	}
	if (lock->kind > BB_LOCK_MAP || lock->type > BB_LOCK_NONE || lock->start > lock->end ||
	    lock->end > INT64_MAX) {
		return NULL;
	}
	return lock->kind == BB_LOCK_PROCESS ? &call->session->client->locks
					     : files_lock_holder(&call->wire->file);
}

int
op_setlk(struct meta *context_, struct call *call)
{
	static const uint32_t needed_bits[] = {
		[BB_LOCK_SHARED] = BB_HANDLE_READ, [BB_LOCK_EXCLUSIVE] = BB_HANDLE_WRITE, [BB_LOCK_NONE] = 0};
	struct bb_lock lock;
	struct lock_holder *holder = read_lock(call, &lock);

	if (holder == NULL) {
		return -EINVAL;
	}
	files_record_for_lock(call->session, &call->wire->file);
	if (call->wire->arg.flags & BB_SETLK_CLAIM) {
		return locks_claim(holder, call->wire->file.ino, lock.kind);
	}
	if (lock.kind != BB_LOCK_FLOCK && (needed_bits[lock.type] & ~call->wire->file.handle)) {
		return -EBADF;
	}
	int rc = locks_set(holder, call->wire->file.ino, &lock);

	call->request->reply.value =
		locks_are_held(holder, call->wire->file.ino, lock.kind) ? BB_HAS_LOCKS : 0;
	return rc;
}

int
op_getlk(struct meta *context_, struct call *call)
{
	struct bb_lock *lock = call->result;
	struct lock_holder *holder = read_lock(call, lock);

	if (holder == NULL || lock->type == BB_LOCK_NONE) {
		return -EINVAL;
	}
	locks_test(holder, call->wire->file.ino, lock);
	request_set_result(call->request, sizeof(*lock));
	return 0;
}
