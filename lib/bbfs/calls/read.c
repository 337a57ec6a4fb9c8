/*
 * Reading. A read waits for nothing: it sees the blocks that were mapped when it began, and they outlast it.
 */
#include <unistd.h>

#include "bbfs/calls/op.h"

#define SEEK_CHUNKS_MAX 16384

uint64_t
bbfs_oldest_read(const struct bbfs *fs)
{
	return bb_min(TAILQ_EMPTY(&fs->readers) ? UINT64_MAX : TAILQ_FIRST(&fs->readers)->sequence,
		      TAILQ_EMPTY(&fs->zero_copy_reads) ? UINT64_MAX
							: TAILQ_FIRST(&fs->zero_copy_reads)->sequence);
}

static void
blocks_read(struct bbfs *fs, struct group *group)
{
	struct op *op = BB_CONTAINER_OF(group, struct op, group);

	TAILQ_REMOVE(&fs->readers, op, link);
	if (group->status != 0) {
		io_of(op)->buffer_is_lost = group->status == BBFS_DEVICE_HUNG;
		bbfs_op_complain_of_device(op, "read");
	}
	bbfs_op_end(op, group->status != 0 ? -EIO : 0);
}

/* One device read for each run of blocks that lie in a row. */
static void
read_blocks(struct bbfs *fs, struct op *op)
{
	struct bbfs_io *io = io_of(op);
	const struct chunk *chunk = NULL;
	char *buffer = io->buffer;
	uint64_t address = 0, count = 0;

	for (uint64_t i = 0; i < op->block_count; i++, buffer += BLOCK) {
		unsigned slot = (op->first_block + i) % CHUNK_BLOCKS;

		if (i == 0 || slot == 0) {
			chunk = chunk_at(op->inode, op->first_block + i);
		}
		if (count > 0 && (!chunk_has(chunk, slot) || chunk_address(chunk, slot) != address + count)) {
			bbfs_submit(fs, &op->group, BBFS_DEVICE_READ, buffer - count * BLOCK, address, count);
			count = 0;
		}
		if (chunk_has(chunk, slot)) {
			address = chunk_address(chunk, slot) - count++;
			io->crcs[i] = chunk->crcs[slot];
		} else {
			memset(buffer, 0, BLOCK);
			io->crcs[i] = fs->zero_crc;
		}
	}
	if (count > 0) {
		bbfs_submit(fs, &op->group, BBFS_DEVICE_READ, buffer - count * BLOCK, address, count);
	}
}

void
bbfs_read(struct bbfs *fs, struct bbfs_io *io)
{
	struct op *op = bbfs_op_begin(fs, io, OP_READ);

	if (op == NULL) {
		return;
	}
	uint64_t size = op->inode->state.size;

	io->length = bb_min(io->length, size - bb_min(io->offset, size));
	op->first_block = io->offset / BLOCK;
	op->block_count = io->length > 0 ? blocks_for(io->offset % BLOCK + io->length) : 0;
	op->group.done = blocks_read;
	read_blocks(fs, op);
	if (op->group.pending == 0) {
		bbfs_op_end_later(op, 0);
		return;
	}
	op->sequence = fs->log.sequence;
	TAILQ_INSERT_TAIL(&fs->readers, op, link);
}

/* ---- Lending ---- */

/*
 * Of the first of `count` blocks, whose CRCs it copies; or 0, which is a label's, if they are not in a row.
 */
static uint64_t
address_of_row(const struct bbfs *fs, const struct inode *inode, uint64_t first, uint64_t count,
	       uint32_t *crcs)
{
	const struct chunk *chunk = NULL;
	uint64_t address = 0;

	for (uint64_t i = 0; i < count; i++) {
		unsigned slot = (first + i) % CHUNK_BLOCKS;

		if (i == 0 || slot == 0) {
			chunk = chunk_at(inode, first + i);
		}
		if (!chunk_has(chunk, slot)) {
			return 0;
		}
		address = i == 0 ? chunk_address(chunk, slot) : address;
		if (chunk_address(chunk, slot) != address + i ||
		    fs->members[address_member(address)].device->memory == NULL) {
			return 0;
		}
		crcs[i] = chunk->crcs[slot];
	}
	return address;
}

bool
bbfs_zero_copy_begin(struct bbfs *fs, struct bbfs_io *io, struct bbfs_zero_copy *zero_copy)
{
	struct inode *inode;

	if (bbfs_find_file(fs, io->ino, &inode) != 0 || io->offset >= inode->state.size || io->length == 0 ||
	    io->length > BBFS_IO_MAX) {
		return false;
	}
	uint64_t length = bb_min(io->length, inode->state.size - io->offset);
	uint64_t address = address_of_row(fs, inode, io->offset / BLOCK,
					  blocks_for(io->offset % BLOCK + length), io->crcs);

	if (address == 0) {
		return false;
	}
	io->length = length;
	zero_copy->device = fs->members[address_member(address)].device;
	zero_copy->blocks = zero_copy->device->memory + address_block(address) * BLOCK;
	zero_copy->sequence = fs->log.sequence;
	TAILQ_INSERT_TAIL(&fs->zero_copy_reads, zero_copy, link);
	fs->op_count++;
	fs->io_count++;
	return true;
}

void
bbfs_zero_copy_end(struct bbfs *fs, struct bbfs_zero_copy *zero_copy)
{
	TAILQ_REMOVE(&fs->zero_copy_reads, zero_copy, link);
	fs->op_count--;
	fs->awake |= !STAILQ_EMPTY(&fs->space.retired) || fs->unmounted != NULL;
}

bool
bbfs_zero_copy_stalls_writes(const struct bbfs *fs)
{
	return !TAILQ_EMPTY(&fs->short_of_space) && !TAILQ_EMPTY(&fs->zero_copy_reads);
}

/* ---- Seeking. Each returns a block, or UINT64_MAX for none. ---- */

static uint64_t
next_data(const struct inode *inode, uint64_t block)
{
	const struct chunk *chunk = chunk_at(inode, block);
	uint32_t ahead = chunk != NULL ? chunk->present >> block % CHUNK_BLOCKS : 0;

	if (ahead != 0) {
		return block + __builtin_ctz(ahead);
	}
	chunk = bbfs_radix_next(&inode->contents, block / CHUNK_BLOCKS + 1);
	return chunk != NULL ? chunk->index * CHUNK_BLOCKS + __builtin_ctz(chunk->present) : UINT64_MAX;
}

/* A hole may always be passed off as data, which bounds the search. */
static uint64_t
next_hole(const struct inode *inode, uint64_t block)
{
	if (inode->blocks == blocks_for(inode->state.size)) {
		return UINT64_MAX;
	}
	for (unsigned searched = 0; searched < SEEK_CHUNKS_MAX; searched++) {
		const struct chunk *chunk = chunk_at(inode, block);
		uint32_t ahead = chunk != NULL ? ~chunk->present >> block % CHUNK_BLOCKS : 1;

		if (ahead != 0) {
			return block + __builtin_ctz(ahead);
		}
		block += CHUNK_BLOCKS - block % CHUNK_BLOCKS;
	}
	return UINT64_MAX;
}

int
bbfs_seek(struct bbfs *fs, uint64_t ino, uint64_t offset, int whence, uint64_t *found)
{
	struct inode *inode;
	int status = bbfs_find_file(fs, ino, &inode);

	if (status != 0 || (whence != SEEK_DATA && whence != SEEK_HOLE)) {
		return status ?: -EINVAL;
	}
	uint64_t size = inode->state.size;

	if (offset >= size) {
		return -ENXIO;
	}
	uint64_t block = (whence == SEEK_DATA ? next_data : next_hole)(inode, offset / BLOCK);

	*found = block < blocks_for(size) ? bb_max(block * BLOCK, offset) : size;
	return whence == SEEK_DATA && *found == size ? -ENXIO : 0;
}
