/* Attributes and extended attributes. */
#include <sys/statfs.h>
#include <sys/xattr.h>

#include "forward/calls/walk.h"
#include "rpc/session.h"

int
forward_describe(int fd, struct bb_attr *attr)
{
	struct stat st;

	if (fstat(fd, &st) != 0) {
		return -errno;
	}
	*attr = bb_attr_from_stat(&st);
	attr->ino = descriptors_ino(&st);
	return 0;
}

static int
tell_attributes(struct visit *visit, int fd)
{
	int rc = forward_describe(fd, visit->result);

	request_set_result(visit->request, rc == 0 ? sizeof(struct bb_attr) : 0);
	return rc;
}

int
forward_stat(struct visit *visit)
{
	return walk_and(visit, tell_attributes);
}

int
forward_statfs(struct visit *visit)
{
	struct bb_statfs *space = visit->result;
	struct statfs st;

	if (fstatfs(descriptors_root()->fd, &st) != 0) {
		return -errno;
	}
	*space = (struct bb_statfs){0, st.f_blocks * st.f_frsize, st.f_bavail * st.f_frsize,
				    st.f_files - bb_min(st.f_ffree, st.f_files), st.f_ffree};
	memcpy(&space->id, &st.f_fsid, sizeof(space->id));
	request_set_result(visit->request, sizeof(*space));
	return 0;
}

int
forward_begin_access(struct visit *visit)
{
	const struct bb_request *wire = visit->wire;

	if (wire->arg.flags & BB_ACCESS_REAL) {
		visit->job.user.uid = visit->session->real_uid;
		visit->job.user.gid = visit->session->real_gid;
	}
	return wire->arg.mode & ~(R_OK | W_OK | X_OK) ? -EINVAL : 0;
}

static int
check_access(struct visit *visit, int fd)
{
	int mask = (int)visit->wire->arg.mode;
	int rc = bb_status(syscall(SYS_faccessat2, fd, "", mask, AT_EACCESS | AT_EMPTY_PATH));

	/* Before Linux 5.8 the kernel answers only for the process's real ids. */
	return rc == -ENOSYS && visit->job.user.uid == getuid() ? bb_status(access(fd_path(fd).text, mask))
								: rc;
}

int
forward_access(struct visit *visit)
{
	return walk_and(visit, check_access);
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
							  : bb_status(chmod(fd_path(fd).text, mode));
}

static int
set_attributes(struct visit *visit, int fd)
{
	const struct bb_request *wire = visit->wire;
	const struct bb_times *given = visit->request->payload.arguments;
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
		rc = bb_status(utimensat(AT_FDCWD, fd_path(fd).text, times, 0));
	}
	return rc;
}

int
forward_setattr(struct visit *visit)
{
	const struct bb_times *times = visit->request->payload.arguments;

	if ((visit->wire->arg.flags & ~BB_SET_ALL) ||
	    bb_max(times->atime.nsec, times->mtime.nsec) >= BB_NS_PER_SEC) {
		return -EINVAL;
	}
	return walk_and(visit, set_attributes);
}

/* ---- Extended attributes ---- */

static size_t
room_of(const struct visit *visit)
{
	return bb_min(visit->wire->size, BB_INLINE_READ_MAX);
}

static const char *
name_of(const struct visit *visit)
{
	return visit->request->payload.strings[1];
}

static int
give_value(struct visit *visit, ssize_t length)
{
	if (length >= 0) {
		visit->request->reply.value = (uint64_t)length;
		request_set_result(visit->request, bb_min((size_t)length, room_of(visit)));
	}
	return bb_status(length);
}

static int
get_value(struct visit *visit, int fd)
{
	return give_value(visit, getxattr(fd_path(fd).text, name_of(visit), visit->result, room_of(visit)));
}

int
forward_getxattr(struct visit *visit)
{
	return walk_and(visit, get_value);
}

static int
list_names(struct visit *visit, int fd)
{
	return give_value(visit, listxattr(fd_path(fd).text, visit->result, room_of(visit)));
}

int
forward_listxattr(struct visit *visit)
{
	return walk_and(visit, list_names);
}

static int
set_value(struct visit *visit, int fd)
{
	const struct bb_payload *payload = &visit->request->payload;

	return bb_status(setxattr(fd_path(fd).text, name_of(visit), payload->data, payload->data_bytes,
				  (int)visit->wire->arg.flags));
}

int
forward_setxattr(struct visit *visit)
{
	return walk_and(visit, set_value);
}

static int
remove_value(struct visit *visit, int fd)
{
	return bb_status(removexattr(fd_path(fd).text, name_of(visit)));
}

int
forward_removexattr(struct visit *visit)
{
	return walk_and(visit, remove_value);
}
