/* The requests on names, attributes and extended attributes. */
#include <linux/limits.h>

#include "bbmount.h"

#define SET_OWNER (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)
#define SET_TIMES (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME)

/* Answers with what `at` names, unless `rc` says that it could not be made. */
static void
reply_entry(fuse_req_t request, int rc, const struct bbio_at *at)
{
	struct fuse_entry_param entry;

	rc = rc ?: node_look_up(client_of(request), at, &entry);
	if (rc != 0) {
		reply_status(request, rc);
	} else if (fuse_reply_entry(request, &entry) != 0) {
		node_forget(entry.ino, 1);
	}
}

static void
on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	reply_entry(request, 0, AT_NAME(parent, name));
}

static void
on_forget(fuse_req_t request, fuse_ino_t id, uint64_t lookups)
{
	node_forget(id, lookups);
	fuse_reply_none(request);
}

static void
on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
	const struct bbio_at *at = AT_NAME(parent, name);

	(void)device;
	reply_entry(request, bbio_mknod(client_of(request), at, mode), at);
}

static void
on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
	const struct bbio_at *at = AT_NAME(parent, name);

	reply_entry(request, bbio_mkdir(client_of(request), at, mode), at);
}

static void
on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
	const struct bbio_at *at = AT_NAME(parent, name);

	reply_entry(request, bbio_symlink(client_of(request), target, at), at);
}

static void
on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
	reply_entry(request, bbio_link(client_of(request), AT_NODE(id), AT_NAME(parent, name)), AT_NODE(id));
}

static void
on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	reply_status(request, bbio_unlink(client_of(request), AT_NAME(parent, name)));
}

static void
on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	reply_status(request, bbio_rmdir(client_of(request), AT_NAME(parent, name)));
}

static void
on_rename(fuse_req_t request, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
	  const char *new_name, unsigned flags)
{
	reply_status(request, bbio_rename(client_of(request), AT_NAME(parent, name),
					  AT_NAME(new_parent, new_name), flags));
}

static void
on_readlink(fuse_req_t request, fuse_ino_t id)
{
	char target[BBIO_PATH_MAX];
	ssize_t length = bbio_readlink(client_of(request), AT_NODE(id), target, sizeof(target) - 1);

	if (length < 0) {
		reply_status(request, length);
		return;
	}
	target[length] = '\0';
	fuse_reply_readlink(request, target);
}

static void
reply_attributes(fuse_req_t request, int rc, fuse_ino_t id)
{
	struct stat st;

	rc = rc ?: bbio_stat(client_of(request), AT_NODE(id), &st);
	if (rc != 0) {
		reply_status(request, rc);
	} else {
		fuse_reply_attr(request, &st, 0);
	}
}

static void
on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	(void)info;
	reply_attributes(request, 0, id);
}

static struct timespec
time_to_set(struct timespec given, bool wanted, bool now)
{
	return wanted && !now ? given : (struct timespec){.tv_nsec = wanted ? UTIME_NOW : UTIME_OMIT};
}

static int
set_times(struct bbio *client, const struct bbio_at *at, const struct stat *st, int which)
{
	const struct timespec times[] = {
		time_to_set(st->st_atim, which & FUSE_SET_ATTR_ATIME, which & FUSE_SET_ATTR_ATIME_NOW),
		time_to_set(st->st_mtim, which & FUSE_SET_ATTR_MTIME, which & FUSE_SET_ATTR_MTIME_NOW),
	};

	return bbio_utimens(client, at, times);
}

/*
 * Each system call changes one thing. What the kernel sends beside a size or an owner (the time, the loss of
 * set-id bits) the target does by itself, also for a caller who could not ask for it.
 */
static int
set_attributes(struct bbio *client, const struct bbio_at *at, const struct stat *st, int which)
{
	if (which & FUSE_SET_ATTR_SIZE) {
		return bbio_truncate(client, at, st->st_size);
	}
	if (which & SET_OWNER) {
		return bbio_chown(client, at, which & FUSE_SET_ATTR_UID ? st->st_uid : (uid_t)-1,
				  which & FUSE_SET_ATTR_GID ? st->st_gid : (gid_t)-1);
	}
	int rc = which & FUSE_SET_ATTR_MODE ? bbio_chmod(client, at, st->st_mode) : 0;

	return rc == 0 && (which & SET_TIMES) ? set_times(client, at, st, which) : rc;
}

static void
on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *st, int which, struct fuse_file_info *info)
{
	const struct bbio_file *file = info != NULL ? &handle_of(info)->file : &node_of(id)->file;

	reply_attributes(request, set_attributes(client_of(request), BBIO_FILE(file), st, which), id);
}

static void
on_access(fuse_req_t request, fuse_ino_t id, int mask)
{
	reply_status(request, bbio_access(client_of(request), AT_NODE(id), mask, false));
}

static void
on_statfs(fuse_req_t request, fuse_ino_t id)
{
	struct statfs space;
	int rc = bbio_statfs(client_of(request), &space);

	(void)id;
	if (rc != 0) {
		reply_status(request, rc);
		return;
	}
	fuse_reply_statfs(request, &(struct statvfs){
					   .f_bsize = space.f_bsize,
					   .f_frsize = space.f_frsize,
					   .f_blocks = space.f_blocks,
					   .f_bfree = space.f_bfree,
					   .f_bavail = space.f_bavail,
					   .f_files = space.f_files,
					   .f_ffree = space.f_ffree,
					   .f_namemax = space.f_namelen,
				   });
}

/* A request with no room asks for the length. */
static void
reply_value(fuse_req_t request, const char *value, size_t room, ssize_t length)
{
	if (length < 0) {
		reply_status(request, length);
	} else if (room == 0) {
		fuse_reply_xattr(request, (size_t)length);
	} else {
		fuse_reply_buf(request, value, (size_t)length);
	}
}

static void
on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t room)
{
	char value[XATTR_SIZE_MAX];

	reply_value(request, value, room,
		    bbio_getxattr(client_of(request), AT_NODE(id), name, value, bb_min(room, sizeof(value))));
}

static void
on_listxattr(fuse_req_t request, fuse_ino_t id, size_t room)
{
	char names[XATTR_LIST_MAX];

	reply_value(request, names, room,
		    bbio_listxattr(client_of(request), AT_NODE(id), names, bb_min(room, sizeof(names))));
}

static void
on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value, size_t size, int flags)
{
	reply_status(request, bbio_setxattr(client_of(request), AT_NODE(id), name, value, size, flags));
}

static void
on_removexattr(fuse_req_t request, fuse_ino_t id, const char *name)
{
	reply_status(request, bbio_removexattr(client_of(request), AT_NODE(id), name));
}

void
names_add_operations(struct fuse_lowlevel_ops *operations)
{
	operations->lookup = on_lookup;
	operations->forget = on_forget;
	operations->mknod = on_mknod;
	operations->mkdir = on_mkdir;
	operations->symlink = on_symlink;
	operations->link = on_link;
	operations->unlink = on_unlink;
	operations->rmdir = on_rmdir;
	operations->rename = on_rename;
	operations->readlink = on_readlink;
	operations->getattr = on_getattr;
	operations->setattr = on_setattr;
	operations->access = on_access;
	operations->statfs = on_statfs;
	operations->getxattr = on_getxattr;
	operations->listxattr = on_listxattr;
	operations->setxattr = on_setxattr;
	operations->removexattr = on_removexattr;
}
