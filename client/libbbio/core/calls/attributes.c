/* What is known about a file, or about the whole namespace. */
#include <linux/limits.h>

#include "core/calls/compose.h"
#include "core/sys.h"
#include "proto/calls.h"

#define STATFS_MAGIC 0x62626673 /* "bbfs" */

static uint32_t
id_here(struct own_id own, uint32_t id)
{
	return id == own.at_target ? own.here : id;
}

static uint32_t
id_at_target(struct own_id own, uint32_t id)
{
	return id == own.here ? own.at_target : id;
}

void
stat_from_attr(struct bbio *client, const struct bb_attr *attr, struct stat *st)
{
	bb_attr_to_stat(attr, st);
	st->st_uid = id_here(client->user, attr->uid);
	st->st_gid = id_here(client->group, attr->gid);
}

int
bbio_stat(struct bbio *client, const struct bbio_at *at, struct stat *st)
{
	struct bb_attr attr = {0};
	int rc = call_run_at(client,
			     &(struct call){.request.op = BB_OP_STAT, .result = {&attr, sizeof(attr)}}, at);

	if (rc == 0) {
		stat_from_attr(client, &attr, st);
	}
	return rc;
}

int
bbio_statfs(struct bbio *client, struct statfs *st)
{
	struct bb_statfs space = {0};
	int rc = call_run(client,
			  &(struct call){.request.op = BB_OP_STATFS, .result = {&space, sizeof(space)}});

	if (rc != 0) {
		return rc;
	}
	*st = (struct statfs){
		.f_type = STATFS_MAGIC,
		.f_bsize = BB_BLOCK_SIZE,
		.f_frsize = BB_BLOCK_SIZE,
		.f_blocks = space.total_bytes / BB_BLOCK_SIZE,
		.f_bfree = space.free_bytes / BB_BLOCK_SIZE,
		.f_bavail = space.free_bytes / BB_BLOCK_SIZE,
		.f_files = space.inodes + space.free_inodes,
		.f_ffree = space.free_inodes,
		.f_namelen = NAME_MAX,
	};
	memcpy(&st->f_fsid, &space.id, sizeof(st->f_fsid));
	return 0;
}

int
bbio_access(struct bbio *client, const struct bbio_at *at, int mask, bool real)
{
	struct call call = {.request = {.op = BB_OP_ACCESS,
					.arg = {.flags = real ? BB_ACCESS_REAL : 0, .mode = (uint32_t)mask}}};

	return call_run_at(client, &call, at);
}

static int
set_attributes(struct bbio *client, const struct bbio_at *at, struct bb_request request,
	       struct bb_times times)
{
	struct call call = {.request = request};

	call.request.op = BB_OP_SETATTR;
	call_add_part(&call, &times, sizeof(times));
	return call_run_at(client, &call, at);
}

int
bbio_chmod(struct bbio *client, const struct bbio_at *at, mode_t mode)
{
	return set_attributes(client, at, (struct bb_request){.arg = {.flags = BB_SET_MODE, .mode = mode}},
			      (struct bb_times){0});
}

int
bbio_chown(struct bbio *client, const struct bbio_at *at, uid_t uid, gid_t gid)
{
	uint32_t flags =
		BB_SET_CHOWN | (uid != (uid_t)-1 ? BB_SET_UID : 0) | (gid != (gid_t)-1 ? BB_SET_GID : 0);
	struct own_id user = client->user, group = client->group;

	/* Only a greeting tells what the target calls the ids that the process has now. */
	if (user.here != (uint32_t)SYS(geteuid, 0) || group.here != (uint32_t)SYS(getegid, 0)) {
		int rc = bbio_connect(client);

		if (rc != 0) {
			return rc;
		}
	}
	const struct bb_request request = {.arg = {.flags = flags,
						   .uid = id_at_target(client->user, uid),
						   .gid = id_at_target(client->group, gid)}};

	return set_attributes(client, at, request, (struct bb_times){0});
}

/* Returns the flag that sets this time, 0 for none, or -EINVAL. */
static int
from_timespec(const struct timespec *given, struct bb_time *time, int set, int set_now)
{
	if (given == NULL || given->tv_nsec == UTIME_NOW) {
		return set_now;
	}
	if (given->tv_nsec == UTIME_OMIT) {
		return 0;
	}
	*time = (struct bb_time){.sec = given->tv_sec, .nsec = (uint32_t)given->tv_nsec};
	return (uint64_t)given->tv_nsec < BB_NS_PER_SEC ? set : -EINVAL;
}

int
bbio_utimens(struct bbio *client, const struct bbio_at *at, const struct timespec given[2])
{
	struct bb_times times = {0};
	int atime = from_timespec(given, &times.atime, BB_SET_ATIME, BB_SET_ATIME_NOW);
	int mtime =
		from_timespec(given != NULL ? &given[1] : NULL, &times.mtime, BB_SET_MTIME, BB_SET_MTIME_NOW);

	if (atime < 0 || mtime < 0) {
		return -EINVAL;
	}
	return set_attributes(client, at, (struct bb_request){.arg.flags = (uint32_t)(atime | mtime)}, times);
}

static bool
is_attribute_name(const char *name)
{
	return name[0] != '\0' && strnlen(name, XATTR_NAME_MAX + 1) <= XATTR_NAME_MAX;
}

ssize_t
bbio_getxattr(struct bbio *client, const struct bbio_at *at, const char *name, void *value, size_t size)
{
	struct call call = {.request = {.op = BB_OP_GETXATTR, .size = size}, .result = {value, size}};

	return is_attribute_name(name) ? call_value_or(&call, call_run_with_text(client, &call, at, name))
				       : -ERANGE;
}

ssize_t
bbio_listxattr(struct bbio *client, const struct bbio_at *at, char *names, size_t size)
{
	struct call call = {.request = {.op = BB_OP_LISTXATTR, .size = size}, .result = {names, size}};

	return call_value_or(&call, call_run_at(client, &call, at));
}

int
bbio_setxattr(struct bbio *client, const struct bbio_at *at, const char *name, const void *value, size_t size,
	      int flags)
{
	struct call call = {.request = {.op = BB_OP_SETXATTR, .arg.flags = (uint32_t)flags}};

	if (!is_attribute_name(name)) {
		return -ERANGE;
	}
	if (size > BB_XATTR_MAX) {
		return size > XATTR_SIZE_MAX ? -E2BIG : -ENOSPC;
	}
	call_aim(&call, at);
	call_add_string(&call, name);
	call_add_part(&call, value, size);
	return call_run(client, &call);
}

int
bbio_removexattr(struct bbio *client, const struct bbio_at *at, const char *name)
{
	struct call call = {.request.op = BB_OP_REMOVEXATTR};

	return is_attribute_name(name) ? call_run_with_text(client, &call, at, name) : -ERANGE;
}
