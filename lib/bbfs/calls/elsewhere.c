/* Stripes: the objects that hold them here, and the files that have them in other stores. */
#include "bbfs/calls/access.h"
#include "bbfs/calls/hidden.h"
#include "bbfs/calls/op.h"

/* ---- Objects ---- */

uint64_t
bbfs_find_object(struct bbfs *fs, const char *name)
{
	return bbfs_find_hidden(fs, BBFS_OBJECTS, name);
}

int
bbfs_make_object(struct bbfs *fs, const char *name, uint64_t *ino)
{
	return bbfs_make_hidden(fs, BBFS_OBJECTS, name, ino);
}

int
bbfs_remove_object(struct bbfs *fs, const char *name)
{
	return bbfs_remove_hidden(fs, BBFS_OBJECTS, name);
}

/* ---- Files ---- */

uint64_t
bbfs_blocks_elsewhere(struct bbfs *fs, uint64_t ino)
{
	const struct inode *inode = bbfs_inode(fs, ino);

	return inode != NULL ? bbfs_charged_blocks(inode) - inode->blocks : 0;
}

#define COUNT_BYTES XATTR_BYTES(strlen(ELSEWHERE_NAME), sizeof(uint64_t))

/* It is admitted as no growth, since the write that it counts has been made. */
static void
emit_count(struct bbfs *fs, uint64_t ino, uint64_t blocks)
{
	if (blocks != bbfs_blocks_elsewhere(fs, ino)) {
		bbfs_emit_xattr(fs, blocks != 0 ? RECORD_XATTR : RECORD_XATTR_GONE, ino, ELSEWHERE_NAME,
				&blocks, blocks != 0 ? sizeof(blocks) : 0);
	}
}

int
bbfs_set_blocks_elsewhere(struct bbfs *fs, uint64_t ino, uint64_t blocks)
{
	struct inode *inode;
	int status = bbfs_find_file(fs, ino, &inode) ?: bbfs_log_admit(fs, COUNT_BYTES, 0);

	if (status == 0) {
		emit_count(fs, ino, blocks);
	}
	return status;
}

int
bbfs_wrote_elsewhere(struct bbfs *fs, uint64_t ino, uint64_t end, uint64_t blocks_gained, uint32_t uid)
{
	struct inode *inode;
	int status = end > BBFS_FILE_SIZE_MAX ? -EFBIG : bbfs_find_file(fs, ino, &inode);

	status = status ?: bbfs_log_admit(fs, sizeof(struct inode_record) + COUNT_BYTES, 0);
	if (status != 0) {
		return status;
	}
	struct inode_record state = inode->state;

	state.size = bb_max(state.size, end);
	state.mode = uid != 0 ? without_set_id(state.mode) : state.mode;
	bbfs_touch(fs, &state, MODIFIED);
	bbfs_emit_inode(fs, &state);

	/* A report may come twice, but a file cannot have more than its size needs. */
	uint64_t most = blocks_for(state.size) - bb_min(inode->blocks, blocks_for(state.size));

	emit_count(fs, ino, bb_min(bbfs_blocks_elsewhere(fs, ino) + bb_min(blocks_gained, most), most));
	return 0;
}

bool
bbfs_is_pinned(struct bbfs *fs, uint64_t ino)
{
	const struct inode *inode = bbfs_inode(fs, ino);

	return inode != NULL && inode->pinned;
}

/* By bisection, since the map can only be searched forwards. */
static uint64_t
end_of_chunks(const struct inode *inode)
{
	const struct chunk *last = bbfs_radix_next(&inode->contents, 0);

	if (last == NULL) {
		return 0;
	}
	for (uint64_t beyond = BBFS_FILE_SIZE_MAX / BLOCK / CHUNK_BLOCKS; last->index + 1 < beyond;) {
		uint64_t middle = (last->index + 1 + beyond) / 2;
		const struct chunk *later = bbfs_radix_next(&inode->contents, middle);

		if (later != NULL) {
			last = later;
		} else {
			beyond = middle;
		}
	}
	return ((last->index + 1) * CHUNK_BLOCKS - __builtin_clz(last->present)) * BLOCK;
}

uint64_t
bbfs_data_end(struct bbfs *fs, uint64_t ino)
{
	struct inode *inode;
	struct op *op;

	if (bbfs_find_file(fs, ino, &inode) != 0) {
		return 0;
	}
	uint64_t end = end_of_chunks(inode);
	uint64_t size = bb_max(inode->state.size, inode->state.append_end);
	uint64_t appended = 0;

	TAILQ_FOREACH(op, &fs->change_buckets[ino % CHANGE_BUCKETS].ops, link) {
		const struct bbfs_io *io = io_of(op);

		if (op->inode == inode && op->kind == OP_WRITE) {
			end = bb_max(end, io->offset + io->length);
		} else if (op->inode == inode && op->kind == OP_APPEND) {
			appended += io->length;
		} else if (op->inode == inode) {
			size = bb_max(size, io->offset);
		}
	}
	return appended > 0 ? bb_max(end, size) + appended : end;
}

int
bbfs_shed(struct bbfs *fs, uint64_t ino, uint64_t offset)
{
	struct inode *inode;
	int status = bbfs_find_file(fs, ino, &inode);

	if (status != 0 || bbfs_changes_under_way(fs, ino) > 0) {
		return status ?: -EBUSY;
	}
	if (end_of_chunks(inode) <= offset) {
		return 0;
	}
	status = bbfs_log_admit(fs, sizeof(struct drop_record), 0);
	if (status == 0) {
		bbfs_emit_drop(fs, RECORD_TRUNCATE, ino, blocks_for(offset));
	}
	return status;
}
