/* Setting and listing quotas. memory/accounts.c keeps the counts. */
#include "bbfs/calls/access.h"

static int
log_limit(struct bbfs *fs, struct inode *inode, struct quota_name name, uint64_t limit_bytes)
{
	uint64_t bytes = XATTR_BYTES(strlen(name.text), sizeof(limit_bytes));
	bool is_new = limit_bytes != 0 && bbfs_xattr(inode, name.text, strlen(name.text)) == NULL;
	int status = bbfs_log_admit(fs, bytes, is_new ? bytes : 0);

	if (status == 0) {
		bbfs_emit_xattr(fs, limit_bytes != 0 ? RECORD_XATTR : RECORD_XATTR_GONE, inode->state.ino,
				name.text, &limit_bytes, limit_bytes != 0 ? sizeof(limit_bytes) : 0);
	}
	return status;
}

int
bbfs_set_user_quota(struct bbfs *fs, uint32_t uid, uint64_t limit_bytes)
{
	struct inode *root = bbfs_inode(fs, BBFS_ROOT);
	struct account *user = bbfs_user_account(fs, uid);
	size_t count = 0;

	for (const struct xattr *xattr = root->xattrs; xattr != NULL; xattr = xattr->next) {
		count += is_quota(xattr);
	}
	if (limit_bytes != 0 && user->limit_bytes == 0 && count >= BBFS_QUOTAS_MAX) {
		return -E2BIG;
	}
	int status = log_limit(fs, root, bbfs_quota_name(false, uid), limit_bytes);

	if (status == 0) {
		user->limit_bytes = limit_bytes;
	}
	return status;
}

int
bbfs_set_directory_quota(struct bbfs *fs, const char *name, uint64_t limit_bytes)
{
	struct entry *entry = bbfs_names_find(&fs->names, bbfs_inode(fs, BBFS_ROOT), name, strlen(name));

	if (entry == NULL || !is_directory(entry->inode)) {
		return entry == NULL ? -ENOENT : -ENOTDIR;
	}
	if (limit_bytes != 0 && bbfs_own_tree(fs, entry->inode) == NULL && bbfs_free_tree(fs) == 0) {
		return -E2BIG;
	}
	int status = log_limit(fs, entry->inode, bbfs_quota_name(true, 0), limit_bytes);

	if (status == 0) {
		bbfs_limit_tree(fs, entry->inode, limit_bytes);
	}
	return status;
}

static void
list(struct bbfs *fs, const struct radix *accounts, bbfs_quota_fn each, void *argument)
{
	for (const struct account *account = bbfs_radix_next(accounts, 0); account != NULL;
	     account = bbfs_radix_next(accounts, (uint64_t)account->id + 1)) {
		struct bbfs_quota quota = {.limit_bytes = account->limit_bytes,
					   .used_bytes = account->used_blocks * BLOCK};

		if (account->top != 0) {
			quota.directory = LIST_FIRST(&bbfs_inode(fs, account->top)->names)->name;
			each(argument, &quota);
		} else if (accounts == &fs->users && account->id != BBFS_OBJECT_UID &&
			   (quota.limit_bytes != 0 || quota.used_bytes != 0)) {
			quota.uid = account->id;
			each(argument, &quota);
		}
	}
}

void
bbfs_each_quota(struct bbfs *fs, bbfs_quota_fn each, void *argument)
{
	list(fs, &fs->users, each, argument);
	list(fs, &fs->trees, each, argument);
}

uint64_t
bbfs_quota_room(struct bbfs *fs, uint64_t ino)
{
	const struct inode *inode = bbfs_inode(fs, ino);
	uint64_t blocks = inode == NULL ? 0
					: bb_min(bbfs_account_room(bbfs_user_account(fs, inode->state.uid)),
						 bbfs_account_room(bbfs_tree_account(fs, inode)));

	return blocks == UINT64_MAX ? UINT64_MAX : blocks * BLOCK;
}

static bool
is_over(const struct account *account)
{
	return account != NULL && account->limit_bytes != 0 &&
	       account->used_blocks + account->abroad_blocks > account->limit_bytes / BLOCK;
}

bool
bbfs_is_over_quota(struct bbfs *fs, uint64_t ino)
{
	const struct inode *inode = bbfs_inode(fs, ino);

	return inode != NULL &&
	       (is_over(bbfs_user_account(fs, inode->state.uid)) || is_over(bbfs_tree_account(fs, inode)));
}

void
bbfs_set_user_abroad(struct bbfs *fs, uint32_t uid, uint64_t bytes)
{
	bbfs_user_account(fs, uid)->abroad_blocks = bytes / BLOCK;
}
