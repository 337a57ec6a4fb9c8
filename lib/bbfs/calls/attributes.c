/* An inode's own attributes, and its extended ones. */
#include <sys/xattr.h>

#include "bbfs/calls/access.h"

#define XATTRS_MAX 255 /* so that their names fit in the 64 KiB that Linux will list */
#define PRIVATE_NAME_MAX 200
#define SET_TIMES (BBFS_SET_ATIME | BBFS_SET_MTIME | BBFS_SET_ATIME_NOW | BBFS_SET_MTIME_NOW)

void
bbfs_touch(struct bbfs *fs, struct inode_record *state, unsigned which)
{
	uint64_t now_ns = fs->env.now_ns(fs->env.context);

	for (unsigned time = 0; time < TIMES; time++) {
		if (which >> time & 1) {
			state->sec[time] = (int64_t)(now_ns / BB_NS_PER_SEC);
			state->nsec[time] = now_ns % BB_NS_PER_SEC;
		}
	}
}

int
bbfs_getattr(struct bbfs *fs, uint64_t ino, struct bbfs_attr *attr)
{
	const struct inode *inode = bbfs_inode(fs, ino);

	if (inode == NULL) {
		return -ESTALE;
	}
	const struct inode_record *state = &inode->state;

	*attr = (struct bbfs_attr){
		.ino = ino,
		.size = is_directory(inode) ? BLOCK : state->size,
		.allocated_bytes = bbfs_charged_blocks(inode) * BLOCK,
		.mode = state->mode,
		.nlink = state->nlink,
		.uid = state->uid,
		.gid = state->gid,
		.atime = {state->sec[ATIME], state->nsec[ATIME]},
		.mtime = {state->sec[MTIME], state->nsec[MTIME]},
		.ctime = {state->sec[CTIME], state->nsec[CTIME]},
	};
	return 0;
}

int
bbfs_access(struct bbfs *fs, const struct bbfs_caller *caller, uint64_t ino, int mask)
{
	const struct inode *inode = bbfs_inode(fs, ino);

	if (inode == NULL) {
		return -ESTALE;
	}
	return may(caller, inode, mask) ? 0 : -EACCES;
}

/* ---- Setting. Each of these changes a copy of the state, or refuses. ---- */

struct setting {
	const struct bbfs_caller *caller;
	const struct inode *inode;
	uint32_t which;
	const struct bbfs_attr *attr;
	struct inode_record state;
};

static int
set_owner(struct setting *setting)
{
	const struct bbfs_caller *caller = setting->caller;
	const struct inode_record *old = &setting->inode->state;
	struct inode_record *state = &setting->state;

	state->uid = setting->which & BBFS_SET_UID ? setting->attr->uid : old->uid;
	state->gid = setting->which & BBFS_SET_GID ? setting->attr->gid : old->gid;
	if (!S_ISDIR(old->mode)) {
		state->mode =
			without_set_id(old->mode) & ~(may_act_for_group(caller, old->gid) ? 0 : S_ISGID);
	}
	if (!(setting->which & (BBFS_SET_UID | BBFS_SET_GID)) && state->mode == old->mode) {
		return 0;
	}
	if (!may_own(caller, setting->inode) || (state->uid != old->uid && !is_root(caller))) {
		return -EPERM;
	}
	return state->gid == old->gid || may_act_for_group(caller, state->gid) ? 0 : -EPERM;
}

static int
set_mode(struct setting *setting)
{
	struct inode_record *state = &setting->state;

	if (S_ISLNK(state->mode)) {
		return -EOPNOTSUPP;
	}
	state->mode = (state->mode & S_IFMT) | (setting->attr->mode & ALLPERMS);
	if (!may_act_for_group(setting->caller, state->gid)) {
		state->mode &= ~S_ISGID;
	}
	return may_own(setting->caller, setting->inode) ? 0 : -EPERM;
}

static bool
set_time(struct setting *setting, unsigned time, uint32_t flag, struct bbfs_time value)
{
	if (setting->which & flag) {
		setting->state.sec[time] = value.sec;
		setting->state.nsec[time] = value.nsec;
	}
	return setting->state.nsec[time] < BB_NS_PER_SEC;
}

static int
set_times(struct setting *setting)
{
	if (!set_time(setting, ATIME, BBFS_SET_ATIME, setting->attr->atime) ||
	    !set_time(setting, MTIME, BBFS_SET_MTIME, setting->attr->mtime)) {
		return -EINVAL;
	}
	if (may_own(setting->caller, setting->inode)) {
		return 0;
	}
	if ((setting->which & SET_TIMES) != (BBFS_SET_ATIME_NOW | BBFS_SET_MTIME_NOW)) {
		return -EPERM;
	}
	return may(setting->caller, setting->inode, W_OK) ? 0 : -EACCES;
}

int
bbfs_setattr(struct bbfs *fs, const struct bbfs_caller *caller, uint64_t ino, uint32_t which,
	     const struct bbfs_attr *attr)
{
	const struct inode *inode = bbfs_inode(fs, ino);

	if (inode == NULL || which == 0) {
		return inode == NULL ? -ESTALE : 0;
	}
	struct setting setting = {caller, inode, which, attr, inode->state};
	int status = which & (BBFS_SET_UID | BBFS_SET_GID | BBFS_SET_CHOWN) ? set_owner(&setting) : 0;

	status = status ?: which & BBFS_SET_MODE ? set_mode(&setting) : 0;
	status = status ?: which & SET_TIMES ? set_times(&setting) : 0;
	status = status ?: bbfs_log_admit(fs, CHANGE_BYTES, 0);
	if (status != 0) {
		return status;
	}
	bbfs_touch(fs, &setting.state,
		   CHANGED | (which & BBFS_SET_ATIME_NOW ? 1U << ATIME : 0) |
			   (which & BBFS_SET_MTIME_NOW ? 1U << MTIME : 0));
	bbfs_emit_inode(fs, &setting.state);
	bbfs_emit_request_id(fs, caller->request_id, 0);
	return 0;
}

/* ---- Extended attributes ---- */

static int
check_xattr(const struct bbfs_caller *caller, const struct inode *inode, const char *name, int mask)
{
	if (inode == NULL) {
		return -ESTALE;
	}
	if (name[0] == '\0' || strnlen(name, BBFS_NAME_MAX + 1) > BBFS_NAME_MAX) {
		return -ERANGE;
	}
	if (strncmp(name, USER_PREFIX, strlen(USER_PREFIX)) != 0) {
		return -EOPNOTSUPP;
	}
	if (S_ISLNK(inode->state.mode)) {
		return mask == W_OK ? -EPERM : -ENODATA;
	}
	if (mask == W_OK && is_directory(inode) && (inode->state.mode & S_ISVTX) && !may_own(caller, inode)) {
		return -EPERM;
	}
	if (!may(caller, inode, mask)) {
		return -EACCES;
	}
	return name[strlen(USER_PREFIX)] == '\0' ? -EINVAL : 0;
}

static int
copy_value(const struct xattr *xattr, void *value, size_t size)
{
	if (xattr == NULL) {
		return -ENODATA;
	}
	const struct xattr_record *record = &xattr->record;
	size_t length = record->header.size - sizeof(*record) - record->name_size;

	if (size > 0) {
		if (size < length) {
			return -ERANGE;
		}
		memcpy(value, record->name_and_value + record->name_size, length);
	}
	return (int)length;
}

int
bbfs_getxattr(struct bbfs *fs, const struct bbfs_caller *caller, uint64_t ino, const char *name, void *value,
	      size_t size)
{
	struct inode *inode = bbfs_inode(fs, ino);

	return check_xattr(caller, inode, name, R_OK)
		       ?: copy_value(bbfs_xattr(inode, name, strlen(name)), value, size);
}

int
bbfs_listxattr(struct bbfs *fs, uint64_t ino, char *names, size_t size)
{
	const struct inode *inode = bbfs_inode(fs, ino);
	size_t length = 0;

	if (inode == NULL || S_ISLNK(inode->state.mode)) {
		return inode == NULL ? -ESTALE : 0;
	}
	for (const struct xattr *xattr = inode->xattrs; xattr != NULL; xattr = xattr->next) {
		size_t name_size = xattr->record.name_size;

		if (!is_users(xattr)) {
			continue;
		}
		if (size > 0) {
			if (length + name_size >= size) {
				return -ERANGE;
			}
			memcpy(names + length, xattr->record.name_and_value, name_size);
			names[length + name_size] = '\0';
		}
		length += name_size + 1;
	}
	return (int)length;
}

static void
emit_xattr_changed(struct bbfs *fs, const struct bbfs_caller *caller, const struct inode *inode)
{
	struct inode_record state = inode->state;

	bbfs_touch(fs, &state, CHANGED);
	bbfs_emit_inode(fs, &state);
	bbfs_emit_request_id(fs, caller->request_id, 0);
}

static size_t
count_xattrs(const struct inode *inode)
{
	size_t count = 0;

	for (const struct xattr *xattr = inode->xattrs; xattr != NULL; xattr = xattr->next) {
		count += is_users(xattr);
	}
	return count;
}

int
bbfs_setxattr(struct bbfs *fs, const struct bbfs_caller *caller, uint64_t ino, const char *name,
	      const void *value, size_t size, int flags)
{
	struct inode *inode = bbfs_inode(fs, ino);
	int status =
		flags & ~(XATTR_CREATE | XATTR_REPLACE) ? -EINVAL : check_xattr(caller, inode, name, W_OK);

	if (status != 0 || size > BBFS_XATTR_MAX) {
		return status ?: -E2BIG;
	}
	const struct xattr *old = bbfs_xattr(inode, name, strlen(name));
	uint64_t old_bytes = old != NULL ? bbfs_item_bytes(&old->item) : 0;
	uint64_t bytes = XATTR_BYTES(strlen(name), size);

	if (flags & (old != NULL ? XATTR_CREATE : XATTR_REPLACE)) {
		return old != NULL ? -EEXIST : -ENODATA;
	}
	if (old == NULL && count_xattrs(inode) >= XATTRS_MAX) {
		return -ENOSPC;
	}
	status = bbfs_log_admit(fs, CHANGE_BYTES + bytes, bytes - bb_min(old_bytes, bytes));
	if (status == 0) {
		bbfs_emit_xattr(fs, RECORD_XATTR, ino, name, value, size);
		emit_xattr_changed(fs, caller, inode);
	}
	return status;
}

int
bbfs_removexattr(struct bbfs *fs, const struct bbfs_caller *caller, uint64_t ino, const char *name)
{
	struct inode *inode = bbfs_inode(fs, ino);
	int status = check_xattr(caller, inode, name, W_OK);

	status = status
			 ?: bbfs_xattr(inode, name, strlen(name)) == NULL
			    ? -ENODATA
			    : bbfs_log_admit(fs, CHANGE_BYTES, 0);
	if (status == 0) {
		bbfs_emit_xattr(fs, RECORD_XATTR_GONE, ino, name, NULL, 0);
		emit_xattr_changed(fs, caller, inode);
	}
	return status;
}

/* ---- Private attributes ---- */

/* Returns the length of the name as it is stored, or 0 if it is too long. */
static size_t
private_name(char stored[BBFS_NAME_MAX + 1], const char *name)
{
	return strlen(name) > PRIVATE_NAME_MAX
		       ? 0
		       : (size_t)(stpcpy(stpcpy(stored, PRIVATE_PREFIX), name) - stored);
}

int
bbfs_get_private(struct bbfs *fs, uint64_t ino, const char *name, void *value, size_t size)
{
	struct inode *inode = bbfs_inode(fs, ino);
	char stored[BBFS_NAME_MAX + 1];

	if (inode == NULL || inode->xattrs == NULL) {
		return inode == NULL ? -ESTALE : -ENODATA;
	}
	size_t name_size = private_name(stored, name);

	return name_size == 0 ? -ERANGE : copy_value(bbfs_xattr(inode, stored, name_size), value, size);
}

int
bbfs_set_private(struct bbfs *fs, uint64_t ino, const char *name, const void *value, size_t size)
{
	struct inode *inode = bbfs_inode(fs, ino);
	char stored[BBFS_NAME_MAX + 1];
	size_t name_size = private_name(stored, name);

	if (inode == NULL || name_size == 0) {
		return inode == NULL ? -ESTALE : -ERANGE;
	}
	if (size > BBFS_XATTR_MAX) {
		return -E2BIG;
	}
	const struct xattr *old = bbfs_xattr(inode, stored, name_size);

	if (old == NULL && value == NULL) {
		return 0;
	}
	uint64_t old_bytes = old != NULL ? bbfs_item_bytes(&old->item) : 0;
	uint64_t bytes = XATTR_BYTES(name_size, value != NULL ? size : 0);
	int status = bbfs_log_admit(fs, bytes, bytes - bb_min(old_bytes, bytes));

	if (status == 0) {
		bbfs_emit_xattr(fs, value != NULL ? RECORD_XATTR : RECORD_XATTR_GONE, ino, stored, value,
				value != NULL ? size : 0);
	}
	return status;
}
