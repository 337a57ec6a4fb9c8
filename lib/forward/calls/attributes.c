/* Attributes and extended attributes. */
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include "forward/calls/walk.h"

int
forward_describe(const struct forward *forward, int fd, struct bb_attr *attr)
{
	struct stat st;

	if (fstat(fd, &st) != 0) {
		return -errno;
	}
	*attr = bb_attr_from_stat(&st);
	attr->ino = descriptors_ino(&forward->descriptors, &st);
	return 0;
}

static int
tell_attributes(struct forward_call *call, int fd)
{
	int rc = forward_describe(call->forward, fd, call->result);

	request_set_result(call->request, rc == 0 ? sizeof(struct bb_attr) : 0);
	return rc;
}

int
forward_stat(struct forward_call *call)
{
	return walk_and(call, tell_attributes);
}

int
forward_statfs(struct forward_call *call)
{
	struct bb_statfs *space = call->result;
	struct statfs st;

	if (fstatfs(call->forward->descriptors.root.fd, &st) != 0) {
		return -errno;
	}
	*space = (struct bb_statfs){0, st.f_blocks * st.f_frsize, st.f_bavail * st.f_frsize,
				    st.f_files - bb_min(st.f_ffree, st.f_files), st.f_ffree};
	memcpy(&space->id, &st.f_fsid, sizeof(space->id));
	request_set_result(call->request, sizeof(*space));
	return 0;
}

int
forward_begin_access(struct forward_call *call)
{
	const struct bb_request *wire = call->wire;

	if (wire->arg.flags & BB_ACCESS_REAL) {
		call->job.user.uid = call->session->real_uid;
		call->job.user.gid = call->session->real_gid;
	}
	return wire->arg.mode & ~(R_OK | W_OK | X_OK) ? -EINVAL : 0;
}

static int
check_access(struct forward_call *call, int fd)
{
	int mask = (int)call->wire->arg.mode;
	int rc = bb_status(syscall(SYS_faccessat2, fd, "", mask, AT_EACCESS | AT_EMPTY_PATH));

	/* Before Linux 5.8 the kernel answers only for the process's real ids. */
	return rc == -ENOSYS && call->job.user.uid == getuid()
		       ? bb_status(access(backing_fd_path(fd).text, mask))
		       : rc;
}

int
forward_access(struct forward_call *call)
{
	return walk_and(call, check_access);
}

static struct timespec
from_wire(struct bb_time time, bool given, bool now)
{
	return (struct timespec){time.sec, now ? UTIME_NOW : given ? time.nsec : UTIME_OMIT};
}

static int
change_mode(int fd, mode_t mode)
{
	struct stat st;

	return fstat(fd, &st) == 0 && S_ISLNK(st.st_mode) ? -EOPNOTSUPP
							  : bb_status(chmod(backing_fd_path(fd).text, mode));
}

static int
set_attributes(struct forward_call *call, int fd)
{
	const struct bb_request *wire = call->wire;
	const struct bb_times *given = call->request->payload.arguments;
	uint32_t which = wire->arg.flags;
	const struct timespec times[] = {
		from_wire(given->atime, which & BB_SET_ATIME, which & BB_SET_ATIME_NOW),
		from_wire(given->mtime, which & BB_SET_MTIME, which & BB_SET_MTIME_NOW),
	};
	int rc = 0;

	if (which & (BB_SET_CHOWN | BB_SET_UID | BB_SET_GID)) {
		rc = bb_status(fchownat(fd, "", which & BB_SET_UID ? wire->arg.uid : (uid_t)-1,
					which & BB_SET_GID ? wire->arg.gid : (gid_t)-1, AT_EMPTY_PATH));
	}
	if (rc == 0 && (which & BB_SET_MODE)) {
		rc = change_mode(fd, wire->arg.mode & ALLPERMS);
	}
	if (rc == 0 && (times[0].tv_nsec != UTIME_OMIT || times[1].tv_nsec != UTIME_OMIT)) {
		rc = bb_status(utimensat(AT_FDCWD, backing_fd_path(fd).text, times, 0));
	}
	return rc;
}

int
forward_setattr(struct forward_call *call)
{
	const struct bb_times *times = call->request->payload.arguments;

	if ((call->wire->arg.flags & ~BB_SET_ALL) ||
	    bb_max(times->atime.nsec, times->mtime.nsec) >= BB_NS_PER_SEC) {
		return -EINVAL;
	}
	return walk_and(call, set_attributes);
}

/* ---- Extended attributes ---- */

static size_t
room_of(const struct forward_call *call)
{
	return bb_min(call->wire->size, BB_INLINE_READ_MAX);
}

static const char *
name_of(const struct forward_call *call)
{
	return call->request->payload.strings[1];
}

static int
give_value(struct forward_call *call, ssize_t length)
{
	if (length >= 0) {
		call->request->reply.value = (uint64_t)length;
		request_set_result(call->request, bb_min((size_t)length, room_of(call)));
	}
	return bb_status(length);
}

static int
get_value(struct forward_call *call, int fd)
{
	return give_value(call,
			  getxattr(backing_fd_path(fd).text, name_of(call), call->result, room_of(call)));
}

int
forward_getxattr(struct forward_call *call)
{
	return walk_and(call, get_value);
}

static int
list_names(struct forward_call *call, int fd)
{
	return give_value(call, listxattr(backing_fd_path(fd).text, call->result, room_of(call)));
}

int
forward_listxattr(struct forward_call *call)
{
	return walk_and(call, list_names);
}

static int
set_value(struct forward_call *call, int fd)
{
	const struct bb_payload *payload = &call->request->payload;

	return bb_status(setxattr(backing_fd_path(fd).text, name_of(call), payload->data, payload->data_bytes,
				  (int)call->wire->arg.flags));
}

int
forward_setxattr(struct forward_call *call)
{
	return walk_and(call, set_value);
}

static int
remove_value(struct forward_call *call, int fd)
{
	return bb_status(removexattr(backing_fd_path(fd).text, name_of(call)));
}

int
forward_removexattr(struct forward_call *call)
{
	return walk_and(call, remove_value);
}
