/* Checks a replayed state for what the calls take for granted, and derives what the log does not hold. */
#include "bbfs/disk/mount.h"

static uint64_t
count_subdirectories(const struct inode *directory)
{
	uint64_t count = 0;

	for (const struct entry *entry = bbfs_radix_next(&directory->contents, 0); entry != NULL;
	     entry = bbfs_radix_next(&directory->contents, entry->cookie + 1 - FIRST_COOKIE)) {
		count += is_directory(entry->inode);
	}
	return count;
}

static bool
audit_inode(struct bbfs *fs, struct inode *inode)
{
	const struct entry *name = LIST_FIRST(&inode->names);
	bool has_target = bbfs_xattr(inode, "", 0) != NULL;
	uint32_t name_count = 0;

	for (const struct entry *entry = name; entry != NULL; entry = LIST_NEXT(entry, alias)) {
		name_count++;
	}
	if (inode->state.nlink == 0) {
		inode->holds = 1;
		bbfs_holds_push(&fs->orphans, inode);
	}
	if (has_target != S_ISLNK(inode->state.mode)) {
		return false;
	}
	if (!is_directory(inode)) {
		return inode->contents_type != RECORD_ENTRY && name_count == inode->state.nlink;
	}
	return inode->contents_type != RECORD_BLOCKS && inode->state.next_cookie >= FIRST_COOKIE &&
	       name_count == (inode->state.nlink > 0 && inode->state.ino > ROWS_DIRECTORY) &&
	       (inode->state.nlink == 0 || inode->state.nlink == 2 + count_subdirectories(inode));
}

static bool
audit_chunk(struct bbfs *fs, const struct chunk *chunk)
{
	if (!chunk->scattered && chunk->present == UINT32_MAX) {
		return bbfs_space_claim(fs, chunk->base, CHUNK_BLOCKS);
	}
	for (uint32_t left = chunk->present; left != 0; left &= left - 1) {
		if (!bbfs_space_claim(fs, chunk_address(chunk, __builtin_ctz(left)), 1)) {
			return false;
		}
	}
	return true;
}

static bool
audit_entry(const struct entry *entry)
{
	return entry->parent->state.nlink > 0 && entry->cookie < entry->parent->state.next_cookie;
}

bool
bbfs_audit(struct bbfs *fs)
{
	const struct inode *root = bbfs_inode(fs, BBFS_ROOT);
	uint64_t inode_count = 0;
	struct item *item;

	/* A format gives them far less. With too many, the checkpoint could never finish. */
	if (bbfs_request_ids_bytes(fs) > fs->log.live_bytes_max / 4) {
		return false;
	}
	TAILQ_FOREACH(item, &fs->log.items, link) {
		inode_count += item->type == RECORD_INODE;
		if ((item->type == RECORD_INODE && !audit_inode(fs, (struct inode *)item)) ||
		    (item->type == RECORD_ENTRY && !audit_entry((struct entry *)item)) ||
		    (item->type == RECORD_BLOCKS && !audit_chunk(fs, (struct chunk *)item))) {
			return false;
		}
	}
	/* An inode that was spoken of, but never stated, is no item. */
	return inode_count == fs->inode_count && root != NULL && is_directory(root) && root->state.nlink > 0;
}
