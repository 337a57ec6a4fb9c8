/*
 * The calls that make, remove and move names. Their checks come in Linux's order, so that the errno is the
 * same.
 */
#include <stdio.h>

#include "bbfs/calls/access.h"

#define LINKS_MAX 65000

/* A place, looked up afresh, so that one kept across a wait for the log can do no harm. */
struct spot {
	const char *name;
	bool slash;
	bool special; /* ".", ".." or the root */
	struct inode *parent;
	struct entry *entry;
	struct inode *inode;
};

static int
locate(struct bbfs *fs, const struct bbfs_place *place, struct spot *spot)
{
	const char *name = place->name;

	*spot = (struct spot){
		.name = name,
		.slash = place->trailing_slash,
		.special = name[0] == '/' || strcmp(name, ".") == 0 || strcmp(name, "..") == 0,
		.parent = bbfs_inode(fs, place->parent),
	};
	if (spot->parent == NULL) {
		return place->parent == 0 ? -ENOENT : -ESTALE;
	}
	spot->entry = bbfs_names_find(&fs->names, spot->parent, name, strlen(name));
	spot->inode = spot->entry != NULL ? spot->entry->inode : NULL;
	return 0;
}

static int
may_add_to(const struct bbfs_caller *caller, const struct inode *parent)
{
	if (parent->state.nlink == 0) {
		return -ENOENT;
	}
	return may(caller, parent, W_OK | X_OK) ? 0 : -EACCES;
}

static int
may_remove(const struct bbfs_caller *caller, const struct spot *spot, bool as_directory)
{
	if (!may(caller, spot->parent, W_OK | X_OK)) {
		return -EACCES;
	}
	if ((spot->parent->state.mode & S_ISVTX) && !may_own(caller, spot->inode) &&
	    !may_own(caller, spot->parent)) {
		return -EPERM;
	}
	if (as_directory != is_directory(spot->inode)) {
		return as_directory ? -ENOTDIR : -EISDIR;
	}
	return spot->inode->pinned ? -EBUSY : 0;
}

static bool
has_entries(const struct inode *inode)
{
	return is_directory(inode) && (inode->contents.root != NULL || inode->anchored);
}

/* Whether the two count against one directory's quota, or against none. */
static bool
in_same_tree(const struct bbfs *fs, const struct inode *a, const struct inode *b)
{
	return a->tree == b->tree || (bbfs_account_room(bbfs_tree_account(fs, a)) == UINT64_MAX &&
				      bbfs_account_room(bbfs_tree_account(fs, b)) == UINT64_MAX);
}

/* ---- Emitting ---- */

static void
emit_changed(struct bbfs *fs, const struct inode *inode, unsigned times, int links)
{
	struct inode_record state = inode->state;

	state.nlink += links;
	bbfs_touch(fs, &state, times);
	bbfs_emit_inode(fs, &state);
}

static void
emit_new_name(struct bbfs *fs, const struct spot *spot, const struct inode_record *child)
{
	struct inode_record parent = spot->parent->state;

	bbfs_emit_entry(fs, parent.ino, parent.next_cookie++, child->ino, spot->name);
	parent.nlink += S_ISDIR(child->mode);
	bbfs_touch(fs, &parent, MODIFIED);
	bbfs_emit_inode(fs, &parent);
}

/* For the inode of a spot whose entry has gone, or names another now. */
static void
emit_name_lost(struct bbfs *fs, const struct spot *spot)
{
	struct inode_record state = spot->inode->state;

	state.nlink--;
	if (S_ISDIR(state.mode)) {
		state.nlink = 0;
		state.last_parent = spot->parent->state.ino;
		bbfs_limit_tree(fs, spot->inode, 0);
	}
	if (state.nlink == 0 && spot->inode->holds == 0) {
		bbfs_emit_drop(fs, RECORD_INODE_GONE, state.ino, 0);
	} else {
		bbfs_touch(fs, &state, CHANGED);
		bbfs_emit_inode(fs, &state);
	}
}

/* ---- Making ---- */

/* A file that came from another store may have the next one. */
static uint64_t
take_number(struct bbfs *fs)
{
	while (bbfs_inode(fs, fs->next_ino) != NULL) {
		fs->next_ino++;
	}
	return fs->next_ino++;
}

static struct inode_record
newborn(struct bbfs *fs, const struct bbfs_caller *caller, const struct inode *parent, uint32_t mode)
{
	bool inherits = parent->state.mode & S_ISGID;
	struct inode_record state = {
		.ino = take_number(fs),
		.mode = mode & (S_IFMT | ALLPERMS),
		.nlink = 1,
		.uid = caller->uid,
		.gid = inherits ? parent->state.gid : caller->gid,
	};

	if (S_ISDIR(mode)) {
		state.mode = (state.mode & ~(S_ISUID | S_ISGID)) | (inherits ? S_ISGID : 0);
		state.nlink = 2;
		state.next_cookie = FIRST_COOKIE;
	} else if (S_ISLNK(mode)) {
		state.mode = S_IFLNK | ACCESSPERMS;
	} else if (runs_as_group(mode) && !may_act_for_group(caller, state.gid)) {
		state.mode &= ~S_ISGID;
	}
	bbfs_touch(fs, &state, BORN);
	return state;
}

static int
check_create(const struct bbfs_caller *caller, const struct spot *spot, uint32_t mode)
{
	if (spot->special || spot->entry != NULL) {
		return -EEXIST;
	}
	if (spot->slash && !S_ISDIR(mode)) {
		return -ENOENT;
	}
	return may_add_to(caller, spot->parent)
		       ?: S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) ? 0
									  : -EPERM;
}

int
bbfs_create(struct bbfs *fs, const struct bbfs_caller *caller, const struct bbfs_place *place, uint32_t mode,
	    const char *link_target, uint64_t *ino)
{
	size_t target_size = S_ISLNK(mode) && link_target != NULL ? strnlen(link_target, BBFS_PATH_MAX) : 0;
	uint64_t target_bytes = S_ISLNK(mode) ? XATTR_BYTES(0, target_size) : 0;
	uint64_t growth = sizeof(struct inode_record) + ENTRY_BYTES(strlen(place->name)) + target_bytes;
	struct spot spot;

	if (S_ISLNK(mode) && (target_size == 0 || target_size == BBFS_PATH_MAX)) {
		return target_size == 0 ? -ENOENT : -ENAMETOOLONG;
	}
	int status = locate(fs, place, &spot);

	status = status ?: check_create(caller, &spot, mode);
	status = status ?: bbfs_log_admit(fs, CHANGE_BYTES + target_bytes, growth);
	if (status != 0) {
		return status;
	}
	struct inode_record state = newborn(fs, caller, spot.parent, mode);

	if (S_ISLNK(mode)) {
		state.size = target_size;
		bbfs_emit_xattr(fs, RECORD_XATTR, state.ino, "", link_target, target_size);
	}
	bbfs_emit_inode(fs, &state);
	bbfs_set_tree(fs, bbfs_inode(fs, state.ino), spot.parent->tree);
	emit_new_name(fs, &spot, &state);
	bbfs_emit_request_id(fs, caller->request_id, state.ino);
	*ino = state.ino;
	return 0;
}

int
bbfs_create_unnamed(struct bbfs *fs, const struct bbfs_caller *caller, uint64_t directory, uint32_t mode,
		    bool linkable, uint64_t *ino)
{
	const struct inode *parent = bbfs_inode(fs, directory);

	if (parent == NULL || !is_directory(parent)) {
		return parent == NULL ? -ESTALE : -ENOTDIR;
	}
	int status =
		may_add_to(caller, parent) ?: bbfs_log_admit(fs, CHANGE_BYTES, sizeof(struct inode_record));

	if (status != 0) {
		return status;
	}
	struct inode_record state = newborn(fs, caller, parent, S_IFREG | (mode & ALLPERMS));

	state.nlink = 0;
	state.header.flags = linkable ? INODE_LINKABLE : 0;
	bbfs_emit_inode(fs, &state);
	bbfs_set_tree(fs, bbfs_inode(fs, state.ino), parent->tree);
	bbfs_emit_request_id(fs, caller->request_id, state.ino);
	*ino = state.ino;
	return bbfs_hold(fs, state.ino);
}

/* As with Linux's fs.protected_hardlinks, nobody may pin a file of another's that they could not change. */
static bool
may_pin(const struct bbfs_caller *caller, const struct inode *inode)
{
	uint32_t mode = inode->state.mode;

	return may_own(caller, inode) ||
	       (S_ISREG(mode) && without_set_id(mode) == mode && may(caller, inode, R_OK | W_OK));
}

static int
check_link(const struct bbfs_caller *caller, const struct inode *inode, const struct spot *spot)
{
	if (spot->special || spot->entry != NULL) {
		return -EEXIST;
	}
	if (spot->slash || spot->parent->state.nlink == 0) {
		return -ENOENT;
	}
	int status = may_pin(caller, inode) ? may_add_to(caller, spot->parent) : -EPERM;

	if (status != 0 || is_directory(inode)) {
		return status ?: -EPERM;
	}
	if (inode->state.nlink == 0 && !(inode->state.header.flags & INODE_LINKABLE)) {
		return -ENOENT;
	}
	return inode->state.nlink >= LINKS_MAX ? -EMLINK : 0;
}

int
bbfs_link(struct bbfs *fs, const struct bbfs_caller *caller, uint64_t ino, const struct bbfs_place *place)
{
	const struct inode *inode = bbfs_inode(fs, ino);
	struct spot spot;

	if (inode == NULL) {
		return -ESTALE;
	}
	int status = locate(fs, place, &spot);

	status = status ?: check_link(caller, inode, &spot);
	status = status ?: in_same_tree(fs, inode, spot.parent) ? 0 : -EXDEV;
	status = status ?: bbfs_log_admit(fs, CHANGE_BYTES, ENTRY_BYTES(strlen(spot.name)));
	if (status != 0) {
		return status;
	}
	struct inode_record state = inode->state;

	state.nlink++;
	state.header.flags &= ~INODE_LINKABLE;
	bbfs_touch(fs, &state, CHANGED);
	bbfs_emit_inode(fs, &state);
	emit_new_name(fs, &spot, &state);
	bbfs_emit_request_id(fs, caller->request_id, 0);
	return 0;
}

/* ---- Removing ---- */

static int
check_unlink(const struct bbfs_caller *caller, const struct spot *spot)
{
	if (spot->special || spot->entry == NULL) {
		return spot->special ? -EISDIR : -ENOENT;
	}
	if (spot->slash) {
		return is_directory(spot->inode) ? -EISDIR : -ENOTDIR;
	}
	return may_remove(caller, spot, false);
}

static int
check_rmdir(const struct bbfs_caller *caller, const struct spot *spot)
{
	if (spot->name[0] == '/') {
		return -EBUSY;
	}
	if (spot->special) {
		return spot->name[1] == '.' ? -ENOTEMPTY : -EINVAL;
	}
	if (spot->entry == NULL) {
		return -ENOENT;
	}
	return may_remove(caller, spot, true) ?: has_entries(spot->inode) ? -ENOTEMPTY : 0;
}

int
bbfs_remove(struct bbfs *fs, const struct bbfs_caller *caller, const struct bbfs_place *place, bool directory)
{
	struct spot spot;
	int status = locate(fs, place, &spot);

	status = status ?: directory ? check_rmdir(caller, &spot) : check_unlink(caller, &spot);
	status = status ?: bbfs_log_admit(fs, CHANGE_BYTES, 0);
	if (status != 0) {
		return status;
	}
	bbfs_emit_drop(fs, RECORD_ENTRY_GONE, place->parent, spot.entry->cookie);
	emit_changed(fs, spot.parent, MODIFIED, -(int)directory);
	emit_name_lost(fs, &spot);
	bbfs_emit_request_id(fs, caller->request_id, 0);
	return 0;
}

/* ---- Renaming ---- */

static bool
is_within(const struct inode *directory, const struct inode *ancestor)
{
	if (ancestor == NULL || !is_directory(ancestor)) {
		return false;
	}
	while (directory != ancestor && !LIST_EMPTY(&directory->names)) {
		directory = LIST_FIRST(&directory->names)->parent;
	}
	return directory == ancestor;
}

static int
check_rename_names(const struct spot *from, const struct spot *to, uint32_t flags)
{
	bool exchange = flags & RENAME_EXCHANGE;

	if (from->special || to->special) {
		return !from->special && (flags & RENAME_NOREPLACE) ? -EEXIST : -EBUSY;
	}
	if (from->entry == NULL || to->parent->state.nlink == 0 || (exchange && to->entry == NULL)) {
		return -ENOENT;
	}
	if ((flags & RENAME_NOREPLACE) && to->entry != NULL) {
		return -EEXIST;
	}
	if (is_within(to->parent, from->inode)) {
		return -EINVAL;
	}
	if (is_within(from->parent, to->inode)) {
		return exchange ? -EINVAL : -ENOTEMPTY;
	}
	if ((from->slash && !is_directory(from->inode)) ||
	    (to->slash && !is_directory(exchange ? to->inode : from->inode))) {
		return -ENOTDIR;
	}
	return 0;
}

/* A directory that changes parent has its ".." rewritten. */
static bool
may_reparent(const struct bbfs_caller *caller, const struct inode *inode)
{
	return !is_directory(inode) || may(caller, inode, W_OK);
}

static int
check_rename_rights(const struct bbfs_caller *caller, const struct spot *from, const struct spot *to,
		    bool exchange)
{
	int status = may_remove(caller, from, is_directory(from->inode));

	if (to->entry == NULL) {
		status = status ?: may_add_to(caller, to->parent);
	} else {
		status = status ?: may_remove(caller, to, is_directory(exchange ? to->inode : from->inode));
	}
	if (status != 0) {
		return status;
	}
	if (from->parent != to->parent &&
	    (!may_reparent(caller, from->inode) || (exchange && !may_reparent(caller, to->inode)))) {
		return -EACCES;
	}
	return !exchange && to->entry != NULL && has_entries(to->inode) ? -ENOTEMPTY : 0;
}

/* A file with one name takes its charge along. Anything else must be copied, as mv does on EXDEV. */
static int
check_crossing(struct bbfs *fs, const struct spot *from, const struct spot *to, bool exchange)
{
	if (from->parent == to->parent || in_same_tree(fs, from->inode, to->parent)) {
		return 0;
	}
	if (is_directory(from->inode) || from->inode->state.nlink > 1 ||
	    bbfs_changes_under_way(fs, from->inode->state.ino) > 0) {
		return -EXDEV;
	}
	bool displaces =
		to->inode != NULL && to->inode->state.nlink == 1 && (exchange || to->inode->holds == 0);
	uint64_t blocks = bbfs_charged_blocks(from->inode);
	uint64_t growth = blocks - bb_min(displaces ? bbfs_charged_blocks(to->inode) : 0, blocks);

	return growth <= bbfs_account_room(bbfs_tree_account(fs, to->parent)) ? 0 : -EDQUOT;
}

static void
cross(struct bbfs *fs, const struct spot *from, const struct spot *to)
{
	if (from->parent != to->parent) {
		bbfs_set_tree(fs, from->inode, to->parent->tree);
	}
}

static void
emit_exchange(struct bbfs *fs, const struct spot *from, const struct spot *to)
{
	int links = is_directory(from->inode) - is_directory(to->inode);

	bbfs_emit_entry(fs, from->parent->state.ino, from->entry->cookie, to->inode->state.ino, from->name);
	bbfs_emit_entry(fs, to->parent->state.ino, to->entry->cookie, from->inode->state.ino, to->name);
	emit_changed(fs, from->parent, MODIFIED, -links);
	emit_changed(fs, to->parent, MODIFIED, links);
	emit_changed(fs, from->inode, CHANGED, 0);
	emit_changed(fs, to->inode, CHANGED, 0);
}

static void
emit_move(struct bbfs *fs, const struct spot *from, const struct spot *to)
{
	bbfs_emit_drop(fs, RECORD_ENTRY_GONE, from->parent->state.ino, from->entry->cookie);
	emit_changed(fs, from->parent, MODIFIED, -(int)is_directory(from->inode));
	emit_changed(fs, from->inode, CHANGED, 0);
	if (to->entry == NULL) {
		emit_new_name(fs, to, &from->inode->state);
		return;
	}
	bbfs_emit_entry(fs, to->parent->state.ino, to->entry->cookie, from->inode->state.ino, to->name);
	emit_changed(fs, to->parent, MODIFIED, 0);
	emit_name_lost(fs, to);
}

/* Fills in the spots. */
static int
check_rename(struct bbfs *fs, const struct bbfs_caller *caller, const struct bbfs_place *from_place,
	     const struct bbfs_place *to_place, uint32_t flags, struct spot *from, struct spot *to)
{
	bool exchange = flags == RENAME_EXCHANGE;

	if (flags != 0 && flags != RENAME_NOREPLACE && !exchange) {
		return -EINVAL;
	}
	int status = locate(fs, from_place, from);

	status = status ?: locate(fs, to_place, to);
	status = status ?: check_rename_names(from, to, flags);
	if (status != 0 || from->inode == to->inode) {
		return status;
	}
	status = check_rename_rights(caller, from, to, exchange);
	status = status ?: check_crossing(fs, from, to, exchange);
	return status ?: exchange ? check_crossing(fs, to, from, true) : 0;
}

int
bbfs_may_rename(struct bbfs *fs, const struct bbfs_caller *caller, const struct bbfs_place *from_place,
		const struct bbfs_place *to_place, uint32_t flags)
{
	struct spot from, to;

	return check_rename(fs, caller, from_place, to_place, flags, &from, &to);
}

int
bbfs_rename(struct bbfs *fs, const struct bbfs_caller *caller, const struct bbfs_place *from_place,
	    const struct bbfs_place *to_place, uint32_t flags)
{
	struct spot from, to;
	int status = check_rename(fs, caller, from_place, to_place, flags, &from, &to);

	if (status != 0 || from.inode == to.inode) {
		return status;
	}
	uint64_t old_bytes = ENTRY_BYTES(strlen(from.name));
	uint64_t new_bytes = to.entry == NULL ? ENTRY_BYTES(strlen(to.name)) : 0;

	status = bbfs_log_admit(fs, CHANGE_BYTES, new_bytes - bb_min(old_bytes, new_bytes));
	if (status != 0) {
		return status;
	}
	cross(fs, &from, &to);
	if (flags == RENAME_EXCHANGE) {
		assert(from.entry != NULL && to.entry != NULL);
		cross(fs, &to, &from);
	}
	(flags == RENAME_EXCHANGE ? emit_exchange : emit_move)(fs, &from, &to);
	bbfs_emit_request_id(fs, caller->request_id, 0);
	return 0;
}
