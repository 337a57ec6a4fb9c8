/*
 * Where a file's blocks are. A chunk maps 32 of them, by one address while they lie in a row and by a table
 * once they do not, so that a lookup costs the same however the file was written.
 */
#include "bbfs/store.h"

static struct bb_pool *
pool_of(struct bbfs *fs, bool small)
{
	return small ? &fs->small_chunk_pool : &fs->chunk_pool;
}

/* Returns how many of the blocks in `mask` were mapped. */
static int
unmap(struct bbfs *fs, struct chunk *chunk, uint32_t mask)
{
	uint32_t going = chunk->present & mask;
	int count = 0;

	for (uint32_t left = going; left != 0; left &= left - 1, count++) {
		bbfs_space_retire(fs, chunk_address(chunk, __builtin_ctz(left)), 1);
	}
	chunk->present &= ~going;
	fs->log.live_bytes -= count * CHUNK_BYTES_PER_BLOCK;
	if (chunk->present == 0 && chunk->scattered) {
		bb_pool_put(&fs->address_pool, chunk->addresses);
		chunk->scattered = false;
	}
	return count;
}

static uint64_t
drop(void *argument, void *value)
{
	struct bbfs *fs = argument;
	struct chunk *chunk = value;
	uint64_t count = unmap(fs, chunk, UINT32_MAX);

	fs->log.live_bytes -= CHUNK_BYTES;
	bbfs_item_forget(fs, &chunk->item);
	bb_pool_put(pool_of(fs, chunk->small), chunk);
	return count;
}

static struct chunk *
new_chunk(struct bbfs *fs, const struct blocks_record *record, bool small)
{
	struct chunk *chunk = bbfs_must(bb_pool_get(pool_of(fs, small)));

	*chunk = (struct chunk){.ino = record->ino, .index = record->chunk, .small = small};
	fs->log.live_bytes += CHUNK_BYTES;
	return chunk;
}

static struct chunk *
enlarge(struct bbfs *fs, struct chunk *small)
{
	struct chunk *chunk = bbfs_must(bb_pool_get(&fs->chunk_pool));

	memcpy(chunk, small, sizeof(*small) + SMALL_CHUNK_BLOCKS * sizeof(uint32_t));
	chunk->small = false;
	TAILQ_INSERT_AFTER(&fs->log.items, &small->item, &chunk->item, link);
	bbfs_item_forget(fs, &small->item);
	bb_pool_put(&fs->small_chunk_pool, small);
	return chunk;
}

static void
scatter(struct bbfs *fs, struct chunk *chunk)
{
	uint64_t *addresses = bbfs_must(bb_pool_get(&fs->address_pool));

	for (unsigned slot = 0; slot < CHUNK_BLOCKS; slot++) {
		addresses[slot] = chunk->base + slot;
	}
	chunk->addresses = addresses;
	chunk->scattered = true;
}

/* Returns how many blocks it mapped. */
static int
fill(struct bbfs *fs, struct chunk *chunk, const struct blocks_record *record)
{
	struct mapping mapping;
	int count = 0;

	if (chunk->present == 0) {
		chunk->base = record->addresses[0];
		bbfs_item_renew(fs, &chunk->item, RECORD_BLOCKS);
	}
	if (!chunk->scattered &&
	    ((record->header.flags & BLOCKS_SCATTERED) || chunk->base != record->addresses[0])) {
		scatter(fs, chunk);
	}
	bbfs_decode_blocks(record, &mapping);
	for (uint32_t left = mapping.mask; left != 0; left &= left - 1, count++) {
		unsigned slot = __builtin_ctz(left);

		chunk->crcs[slot] = mapping.crcs[slot];
		if (chunk->scattered) {
			chunk->addresses[slot] = mapping.addresses[slot];
		}
	}
	chunk->present |= mapping.mask;
	fs->log.live_bytes += count * CHUNK_BYTES_PER_BLOCK;
	return count;
}

static void
account(struct bbfs *fs, struct inode *inode, int64_t blocks)
{
	inode->blocks += blocks;
	fs->space.mapped_blocks += blocks;
	bbfs_charge(fs, inode, blocks);
}

void
bbfs_decode_blocks(const struct blocks_record *record, struct mapping *mapping)
{
	bool scattered = record->header.flags & BLOCKS_SCATTERED;
	const uint64_t *address = record->addresses;
	const uint32_t *crc =
		(const uint32_t *)(address + (scattered ? __builtin_popcount(record->mask) : 1));

	mapping->mask = record->mask;
	for (uint32_t left = record->mask; left != 0; left &= left - 1) {
		unsigned slot = __builtin_ctz(left);

		mapping->addresses[slot] = scattered ? *address++ : *address + slot;
		mapping->crcs[slot] = *crc++;
	}
}

void
bbfs_chunks_map(struct bbfs *fs, struct inode *inode, const struct blocks_record *record)
{
	struct chunk *chunk = bbfs_radix_get(&inode->contents, record->chunk);
	bool small = record->mask >> SMALL_CHUNK_BLOCKS == 0;

	if (chunk == NULL) {
		chunk = new_chunk(fs, record, small);
	} else if (chunk->small && !small) {
		chunk = enlarge(fs, chunk);
	}
	int64_t growth = -unmap(fs, chunk, record->mask);

	growth += fill(fs, chunk, record);
	if (growth != 0) { /* as it is for every chunk that is new or enlarged */
		bbfs_radix_set(&fs->forest, &inode->contents, record->chunk, chunk, growth);
		account(fs, inode, growth);
	}
}

void
bbfs_chunks_truncate(struct bbfs *fs, struct inode *inode, uint64_t first_block)
{
	uint64_t index = first_block / CHUNK_BLOCKS;
	uint32_t going = UINT32_MAX << first_block % CHUNK_BLOCKS;
	struct chunk *chunk = bbfs_radix_get(&inode->contents, index);

	if (chunk != NULL && (chunk->present & ~going) != 0) {
		int64_t count = unmap(fs, chunk, going);

		bbfs_radix_set(&fs->forest, &inode->contents, index++, chunk, -count);
		account(fs, inode, -count);
	}
	account(fs, inode, -(int64_t)bbfs_radix_truncate(&fs->forest, &inode->contents, index, drop, fs));
}

void
bbfs_chunks_drop(struct bbfs *fs, struct inode *inode, uint64_t index)
{
	struct chunk *chunk = bbfs_radix_get(&inode->contents, index);

	if (chunk != NULL) {
		bbfs_radix_set(&fs->forest, &inode->contents, index, chunk,
			       -__builtin_popcount(chunk->present));
		bbfs_radix_remove(&fs->forest, &inode->contents, index);
		account(fs, inode, -(int64_t)drop(fs, chunk));
	}
}

bool
bbfs_chunks_reap(struct bbfs *fs)
{
	return bbfs_radix_reap(&fs->forest, drop, fs);
}
