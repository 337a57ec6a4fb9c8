/*
 * Holds, which keep an inode after its last name has gone. The end of the last hold must be logged. If the
 * log has no room for that, the store keeps the hold itself, and tries again when it is polled.
 */
#include "bbfs/store.h"

void
bbfs_holds_push(struct holds *holds, struct inode *inode)
{
	if (holds->count == holds->capacity) {
		holds->capacity = 2 * holds->capacity + 16;
		holds->inodes = bbfs_must(reallocarray(holds->inodes, holds->capacity, sizeof(inode)));
	}
	holds->inodes[holds->count++] = inode;
}

int
bbfs_hold(struct bbfs *fs, uint64_t ino)
{
	struct inode *inode = bbfs_inode(fs, ino);

	if (inode == NULL) {
		return -ESTALE;
	}
	inode->holds++;
	return 0;
}

int
bbfs_pin(struct bbfs *fs, uint64_t ino)
{
	struct inode *inode = bbfs_inode(fs, ino);

	if (inode == NULL || inode->pinned) {
		return inode == NULL ? -ESTALE : -EBUSY;
	}
	inode->pinned = true;
	return bbfs_hold(fs, ino);
}

void
bbfs_unpin(struct bbfs *fs, uint64_t ino)
{
	bbfs_inode(fs, ino)->pinned = false;
	bbfs_release(fs, ino);
}

/* Returns false, with the hold kept, if the inode should go and the log cannot say so yet. */
static bool
let_go(struct bbfs *fs, struct inode *inode)
{
	if (inode->holds > 1 || inode->state.nlink > 0) {
		inode->holds--;
		return true;
	}
	if (bbfs_log_admit(fs, sizeof(struct drop_record), 0) != 0) {
		return false;
	}
	bbfs_emit_drop(fs, RECORD_INODE_GONE, inode->state.ino, 0);
	return true;
}

void
bbfs_inode_release(struct bbfs *fs, struct inode *inode)
{
	if (!let_go(fs, inode)) {
		bbfs_holds_push(&fs->doomed, inode);
		fs->awake = true;
	}
}

void
bbfs_release(struct bbfs *fs, uint64_t ino)
{
	struct inode *inode = bbfs_inode(fs, ino);

	if (inode != NULL && inode->holds > 0) {
		bbfs_inode_release(fs, inode);
	}
}

static int
let_some_go(struct bbfs *fs, struct holds *holds)
{
	int work = 0;

	while (work < STEPS_PER_POLL && holds->count > 0 && let_go(fs, holds->inodes[holds->count - 1])) {
		holds->count--;
		work++;
	}
	return work;
}

static int
expire_orphans(struct bbfs *fs)
{
	if (fs->orphans.count == 0) {
		return 0;
	}
	fs->awake = true;
	return fs->env.now_ns(fs->env.context) < fs->orphans_expire_ns ? 0 : let_some_go(fs, &fs->orphans);
}

int
bbfs_holds_poll(struct bbfs *fs)
{
	int work = let_some_go(fs, &fs->doomed);

	return work + expire_orphans(fs);
}
