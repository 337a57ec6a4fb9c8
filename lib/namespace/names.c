/* The calls on names and attributes. */
#include <fcntl.h>
#include <string.h>

#include "namespace/internal.h"
#include "proto/calls.h"

int
ns_open(struct ns *ns, const struct ns_at *at, int flags, mode_t mode, struct ns_file *file, struct stat *st)
{
	struct bb_opened opened = {0};
	struct peer_call call = {.request = {.op = BB_OP_OPEN,
					     .flags = flags & O_NOFOLLOW ? BB_FLAG_NOFOLLOW : 0,
					     .arg = {.flags = bb_open_flags(flags), .mode = mode}},
				 .result = {&opened, sizeof(opened)}};

	/* A mistyped target must be found before a file has been made or emptied. */
	int rc = flags & (O_CREAT | O_TRUNC) ? ns_check_targets(ns) : 0;

	rc = rc ?: ns_call_at(ns, at, &call, &file->shard);
	if (rc != 0) {
		return rc;
	}
	file->wire = opened.file;
	bb_attr_to_stat(&opened.attr, st);
	if (S_ISREG(st->st_mode) && st->st_size == 0 && (file->wire.handle & BB_HANDLE_WRITE) &&
	    (rc = ns_fix_layout(ns, file)) != 0) {
		ns_close(ns, file);
	}
	return rc;
}

int
ns_close(struct ns *ns, const struct ns_file *file)
{
	return ns_call_file(ns, file, &(struct peer_call){.request.op = BB_OP_CLOSE});
}

/* ---- Attributes ---- */

int
ns_stat(struct ns *ns, const struct ns_at *at, struct stat *st)
{
	struct bb_attr attr = {0};
	struct peer_call call = {.request.op = BB_OP_STAT, .result = {&attr, sizeof(attr)}};
	int rc = ns_call_at(ns, at, &call, NULL);

	if (rc == 0) {
		bb_attr_to_stat(&attr, st);
	}
	return rc;
}

static int
set_attributes(struct ns *ns, const struct ns_at *at, struct bb_request request, struct bb_times times)
{
	request.op = BB_OP_SETATTR;
	return ns_call_at(
		ns, at, &(struct peer_call){.request = request, .arguments = {&times, sizeof(times)}}, NULL);
}

int
ns_chmod(struct ns *ns, const struct ns_at *at, mode_t mode)
{
	return set_attributes(ns, at, (struct bb_request){.arg = {.flags = BB_SET_MODE, .mode = mode}},
			      (struct bb_times){0});
}

int
ns_chown(struct ns *ns, const struct ns_at *at, uint32_t uid, uint32_t gid)
{
	const struct bb_request request = {
		.arg = {.flags = BB_SET_CHOWN | BB_SET_UID | BB_SET_GID, .uid = uid, .gid = gid}};

	return set_attributes(ns, at, request, (struct bb_times){0});
}

int
ns_set_times(struct ns *ns, const struct ns_at *at, const struct timespec times[2])
{
	const struct bb_times wire = {{.sec = times[0].tv_sec, .nsec = (uint32_t)times[0].tv_nsec},
				      {.sec = times[1].tv_sec, .nsec = (uint32_t)times[1].tv_nsec}};

	return set_attributes(ns, at, (struct bb_request){.arg.flags = BB_SET_ATIME | BB_SET_MTIME}, wire);
}

int
ns_truncate(struct ns *ns, const struct ns_at *at, uint64_t size)
{
	return ns_call_at(ns, at, &(struct peer_call){.request = {.op = BB_OP_TRUNCATE, .offset = size}},
			  NULL);
}

ssize_t
ns_getxattr(struct ns *ns, const struct ns_at *at, const char *name, void *value, size_t size)
{
	struct peer_call call = {
		.request = {.op = BB_OP_GETXATTR, .size = size}, .strings[1] = name, .result = {value, size}};

	return ns_call_at(ns, at, &call, NULL) ?: (ssize_t)call.reply.value;
}

int
ns_setxattr(struct ns *ns, const struct ns_at *at, const char *name, const void *value, size_t size)
{
	struct peer_call call = {
		.request.op = BB_OP_SETXATTR, .strings[1] = name, .data = {(void *)value, size}};

	assert(size <= BB_XATTR_MAX);
	return ns_call_at(ns, at, &call, NULL);
}

/* ---- Directories and their entries ---- */

int
ns_mkdir(struct ns *ns, const struct ns_at *at, mode_t mode)
{
	return ns_call_at(ns, at, &(struct peer_call){.request = {.op = BB_OP_MKDIR, .arg.mode = mode}},
			  NULL);
}

int
ns_rmdir(struct ns *ns, const struct ns_at *at)
{
	return ns_call_at(ns, at, &(struct peer_call){.request.op = BB_OP_RMDIR}, NULL);
}

int
ns_symlink(struct ns *ns, const char *target, const struct ns_at *at)
{
	if (strnlen(target, BB_PATH_MAX) == BB_PATH_MAX) {
		return -ENAMETOOLONG;
	}
	return ns_call_at(ns, at, &(struct peer_call){.request.op = BB_OP_SYMLINK, .strings[1] = target},
			  NULL);
}

ssize_t
ns_readlink(struct ns *ns, const struct ns_at *at, char *target, size_t size)
{
	struct peer_call call = {.request = {.op = BB_OP_READLINK, .flags = BB_FLAG_NOFOLLOW},
				 .result = {target, size}};

	return ns_call_at(ns, at, &call, NULL) ?: (ssize_t)bb_min(call.reply.value, size);
}

int
ns_unlink(struct ns *ns, const struct ns_at *at, const struct stat *unchanged)
{
	struct peer_call call = {.request.op = BB_OP_UNLINK};

	if (unchanged != NULL) {
		call.request.offset = unchanged->st_ino;
		call.request.size = (uint64_t)unchanged->st_mtim.tv_sec * BB_NS_PER_SEC +
				    (uint64_t)unchanged->st_mtim.tv_nsec;
	}
	return ns_call_at(ns, at, &call, NULL);
}

int
ns_path_of(struct ns *ns, const struct ns_at *at, char path[BB_PATH_MAX])
{
	struct peer_call call = {.request.op = BB_OP_PATH_OF, .result = {path, BB_PATH_MAX}};
	int rc = ns_call_at(ns, at, &call, NULL);

	if (rc == 0) {
		path[bb_min(call.reply.value, BB_PATH_MAX - 1)] = '\0';
	}
	return rc;
}

ssize_t
ns_readdir(struct ns *ns, const struct ns_file *directory, uint64_t *cookie, void *buffer, size_t size)
{
	struct peer_call call = {.request = {.op = BB_OP_READDIR, .offset = *cookie, .size = size},
				 .result = {buffer, size}};
	int rc = ns_call_file(ns, directory, &call);

	if (rc != 0) {
		return rc;
	}
	*cookie = call.reply.value;
	return (ssize_t)bb_min(call.reply.length - sizeof(call.reply), size);
}
