/*
 * Changes to a file's data. Each claims its blocks, completes those that it covers in part, writes all to
 * fresh blocks, and only then logs and maps them. The next in line starts at that point, without waiting
 * for the commit. The bytes of a file's last block that lie beyond its end are always zero, unless
 * that block fails its CRC.
 */
#include "bbfs/calls/access.h"
#include "bbfs/calls/op.h"
#include "bbfs/mirror.h"

/* Recorded for a block that must never pass for good. Data matches it by chance only, as it may any CRC. */
#define SPOILT_CRC 0xbadb10c5

static void start(struct op *op);

/* ---- Claims ---- */

static struct change_bucket *
bucket_of(struct bbfs *fs, uint64_t ino)
{
	return &fs->change_buckets[ino % CHANGE_BUCKETS];
}

static bool
conflict(const struct op *a, const struct op *b)
{
	return a->inode == b->inode && (a->exclusive || b->exclusive) && a->claim_first <= b->claim_last &&
	       b->claim_first <= a->claim_last;
}

/* Waiting on the nearest makes a chain, so that each change that ends wakes few. */
static void
start_or_wait(struct op *op)
{
	if (bucket_of(op->fs, op->inode->state.ino)->exclusive_count > 0) {
		for (struct op *earlier = op; (earlier = TAILQ_PREV(earlier, op_list, link)) != NULL;) {
			if (conflict(op, earlier)) {
				TAILQ_INSERT_TAIL(&earlier->held_up, op, waiting);
				return;
			}
		}
	}
	start(op);
}

static void
claim(struct op *op, uint64_t first, uint64_t last, bool exclusive)
{
	struct change_bucket *bucket = bucket_of(op->fs, op->inode->state.ino);

	op->claim_first = first;
	op->claim_last = last;
	op->exclusive = exclusive;
	op->started = false;
	op->spoils_edge = false;
	op->crcs = op->kind == OP_TRUNCATE ? &op->truncation_crc : io_of(op)->crcs;
	op->edge_count = 0;
	op->promised_blocks = 0;
	op->accounts[0] = op->accounts[1] = NULL;
	TAILQ_INIT(&op->held_up);
	STAILQ_INIT(&op->runs);
	TAILQ_INSERT_TAIL(&bucket->ops, op, link);
	bucket->exclusive_count += exclusive;
	start_or_wait(op);
}

unsigned
bbfs_changes_under_way(struct bbfs *fs, uint64_t ino)
{
	const struct op *op;
	unsigned count = 0;

	TAILQ_FOREACH(op, &bucket_of(fs, ino)->ops, link) {
		count += op->inode->state.ino == ino;
	}
	return count;
}

static void
promise(struct op *op, int64_t blocks)
{
	op->promised_blocks += blocks;
	op->fs->space.promised_blocks += blocks;
	for (size_t i = 0; i < BB_COUNT_OF(op->accounts); i++) {
		if (op->accounts[i] != NULL) {
			op->accounts[i]->promised_blocks += blocks;
		}
	}
}

/* Gives back all that the change holds. Those that it held up go on at the next poll. */
static void
conclude(struct op *op, int status)
{
	struct bbfs *fs = op->fs;
	struct change_bucket *bucket = bucket_of(fs, op->inode->state.ino);

	for (uint32_t i = 0; i < op->edge_count; i++) {
		if (op->edges[i].old != NULL) {
			bbfs_spare_put(fs, op->edges[i].old);
		}
	}
	for (struct run *run = STAILQ_FIRST(&op->runs), *next; run != NULL; run = next) {
		next = STAILQ_NEXT(run, link);
		if (status != 0) {
			bbfs_space_free(fs, run);
		}
		bb_pool_put(&fs->run_pool, run);
	}
	promise(op, -(int64_t)op->promised_blocks);
	TAILQ_REMOVE(&bucket->ops, op, link);
	bucket->exclusive_count -= op->exclusive;
	TAILQ_CONCAT(&fs->let_through, &op->held_up, waiting);
	if (status != 0) {
		bbfs_op_end_later(op, status);
	} else {
		bbfs_sync(fs, &op->waiter);
	}
}

/* ---- The last step: logging ---- */

static uint64_t
chunks_spanned(const struct op *op)
{
	return (op->first_block % CHUNK_BLOCKS + op->block_count + CHUNK_BLOCKS - 1) / CHUNK_BLOCKS;
}

static uint64_t
mapping_bytes(const struct op *op, uint64_t blocks)
{
	return blocks == 0 ? 0 : chunks_spanned(op) * CHUNK_BYTES + blocks * CHUNK_BYTES_PER_BLOCK;
}

static uint64_t
count_holes(const struct op *op)
{
	uint64_t holes = 0;

	for (uint64_t block = op->first_block; block < op->first_block + op->block_count; block++) {
		holes += !chunk_has(chunk_at(op->inode, block), block % CHUNK_BLOCKS);
	}
	return holes;
}

static void
emit_mappings(struct op *op)
{
	const uint32_t *crc = op->crcs;
	uint64_t block = op->first_block;
	struct mapping mapping;
	const struct run *run;

	mapping.mask = 0;
	STAILQ_FOREACH(run, &op->runs, link) {
		for (uint64_t i = 0; i < run->count; i++, block++) {
			unsigned slot = block % CHUNK_BLOCKS;

			mapping.mask |= 1U << slot;
			mapping.addresses[slot] = run->address + i;
			mapping.crcs[slot] = *crc++;
			if (slot == CHUNK_BLOCKS - 1 || block + 1 == op->first_block + op->block_count) {
				bbfs_emit_blocks(op->fs, op->inode->state.ino, block / CHUNK_BLOCKS,
						 &mapping);
				mapping.mask = 0;
			}
		}
	}
}

/*
 * The block still has the bytes that are cut off. If the device read it correctly one day, and the file had
 * grown, they would show in the place of zeros.
 */
static void
spoil_edge(struct op *op)
{
	struct chunk *chunk = bbfs_radix_get(&op->inode->contents, op->first_block / CHUNK_BLOCKS);

	assert(chunk_has(chunk, op->first_block % CHUNK_BLOCKS));
	chunk->crcs[op->first_block % CHUNK_BLOCKS] = SPOILT_CRC;
	bbfs_emit_again(op->fs, &chunk->item);
}

static void
emit_change(struct op *op)
{
	struct bbfs_io *io = io_of(op);
	struct inode_record state = op->inode->state;
	uint64_t blocks_before = op->inode->blocks;

	emit_mappings(op);
	op->gained_blocks = op->inode->blocks - blocks_before;
	if (op->only_fills) {
		return;
	}
	if (op->kind == OP_TRUNCATE) {
		if (io->offset < state.size) {
			bbfs_emit_drop(op->fs, RECORD_TRUNCATE, state.ino, blocks_for(io->offset));
		}
		if (op->spoils_edge) {
			spoil_edge(op);
		}
		state.size = io->offset;
		state.append_end = op->only_grows ? state.append_end : 0;
	} else {
		state.size = bb_max(state.size, io->offset + io->length);
	}
	if (io->uid != 0) {
		state.mode = without_set_id(state.mode);
	}
	bbfs_touch(op->fs, &state, MODIFIED);
	bbfs_emit_inode(op->fs, &state);
	if (op->kind == OP_WRITE) {
		bbfs_emit_write_request_id(op->fs, io, (uint32_t)op->gained_blocks);
	} else {
		bbfs_emit_request_id(op->fs, io->request_id, op->kind == OP_APPEND ? io->offset : state.ino);
	}
}

/* Returns false if it must wait for the log. Holes are counted only when the worst case does not fit. */
static bool
try_to_log(struct op *op)
{
	const struct log *log = &op->fs->log;
	uint64_t bytes = mapping_bytes(op, op->block_count);
	uint64_t growth =
		log->live_bytes + bytes <= log->live_bytes_max ? bytes : mapping_bytes(op, count_holes(op));

	bytes += op->along != NULL ? BBFS_ALONG_BYTES : 0;
	bytes += op->spoils_edge ? CHUNK_BYTES + CHUNK_BLOCKS * CHUNK_BYTES_PER_BLOCK : 0;

	int status = bbfs_begin(op->fs, CHANGE_BYTES + bytes, growth);

	if (status == -EAGAIN) {
		return false;
	}
	if (status == 0) {
		status = op->along != NULL ? op->along(io_of(op)) : 0;
		if (status == 0) {
			emit_change(op);
		}
		bbfs_end(op->fs);
	}
	conclude(op, status);
	return true;
}

static void
log_change(struct op *op)
{
	if (!TAILQ_EMPTY(&op->fs->short_of_log) || !try_to_log(op)) {
		TAILQ_INSERT_TAIL(&op->fs->short_of_log, op, waiting);
		op->fs->awake = true;
	}
}

/* ---- Before that: writing fresh blocks ---- */

static void
blocks_written(struct bbfs *fs, struct group *group)
{
	struct op *op = BB_CONTAINER_OF(group, struct op, group);

	(void)fs;
	if (group->status == 0) {
		log_change(op);
		return;
	}
	bbfs_op_complain_of_device(op, "write");
	conclude(op, group->status == -ENOSPC ? -ENOSPC : -EIO);
}

/* Returns false if it must wait for retired blocks. */
static bool
try_to_write(struct op *op)
{
	struct bbfs *fs = op->fs;
	char *buffer = io_of(op)->buffer;
	const struct run *run;

	if (fs->failure != 0) {
		conclude(op, fs->failure);
		return true;
	}
	if (fs->space.free_blocks < op->block_count) {
		return false;
	}
	bbfs_space_allocate(fs, op->block_count, &op->runs);
	op->group.done = blocks_written;
	STAILQ_FOREACH(run, &op->runs, link) {
		bbfs_submit(fs, &op->group, BBFS_DEVICE_WRITE, buffer, run->address, run->count);
		buffer += run->count * BLOCK;
	}
	return true;
}

/* A change that fills no hole always finds room in the end, because some blocks are never given to files. */
static void
write_blocks(struct op *op)
{
	struct space *space = &op->fs->space;
	uint64_t taken = bb_min(space->mapped_blocks + space->promised_blocks, space->capacity_blocks);
	uint64_t room = space->capacity_blocks - taken;

	op->accounts[0] = bbfs_user_account(op->fs, op->inode->state.uid);
	op->accounts[1] = bbfs_tree_account(op->fs, op->inode);

	uint64_t quota_room = bb_min(bbfs_account_room(op->accounts[0]), bbfs_account_room(op->accounts[1]));
	bool is_ample = quota_room == UINT64_MAX && op->block_count + space->promised_blocks <= room / 2;
	uint64_t growth = is_ample ? op->block_count : count_holes(op);

	if (growth > bb_min(room, quota_room)) {
		conclude(op, growth > quota_room ? -EDQUOT : -ENOSPC);
		return;
	}
	promise(op, (int64_t)growth);
	if (!TAILQ_EMPTY(&op->fs->short_of_space) || !try_to_write(op)) {
		TAILQ_INSERT_TAIL(&op->fs->short_of_space, op, waiting);
		op->fs->awake = true;
	}
}

/* ---- Before that: completing the edges ---- */

static bool
merge(struct op *op, const struct edge *edge)
{
	static const char zeros[BLOCK];
	struct bbfs_io *io = io_of(op);
	char *block = (char *)io->buffer + edge->index * BLOCK;
	const char *old = edge->old ?: zeros;

	if (edge->old != NULL && bb_crc32c(0, old, BLOCK) != edge->old_crc) {
		bbfs_op_complain(op, op->first_block + edge->index,
				 "the block fails its checksum; overwrite it whole");
		return false;
	}
	memcpy(block, old, edge->begin);
	memcpy(block + edge->end, op->kind == OP_TRUNCATE ? zeros : old + edge->end, BLOCK - edge->end);
	op->crcs[edge->index] = bb_crc32c(0, block, BLOCK);
	return true;
}

static void
edges_read(struct bbfs *fs, struct group *group)
{
	struct op *op = BB_CONTAINER_OF(group, struct op, group);
	bool sound = group->status == 0;

	(void)fs;
	if (!sound) {
		bbfs_op_complain_of_device(op, "read");
	}
	for (uint32_t i = 0; i < op->edge_count && sound; i++) {
		sound = merge(op, &op->edges[i]);
	}
	if (sound) {
		write_blocks(op);
	} else if (op->kind == OP_TRUNCATE && op->is_forced) {
		op->spoils_edge = true;
		op->block_count = 0;
		log_change(op);
	} else {
		conclude(op, -EIO);
	}
}

static bool
keeps_old_bytes(const struct op *op, const struct edge *edge)
{
	uint64_t block = op->first_block + edge->index;

	return chunk_has(chunk_at(op->inode, block), block % CHUNK_BLOCKS) &&
	       (edge->begin > 0 || block * BLOCK + edge->end < op->inode->state.size);
}

/* The claim keeps the old blocks mapped until they have been read. */
static void
read_edges(struct op *op)
{
	for (uint32_t i = 0; i < op->edge_count; i++) {
		struct edge *edge = &op->edges[i];

		if (keeps_old_bytes(op, edge) && (edge->old = bbfs_spare_get(op->fs)) == NULL) {
			conclude(op, -ENOMEM);
			return;
		}
	}
	op->group.done = edges_read;
	for (uint32_t i = 0; i < op->edge_count; i++) {
		struct edge *edge = &op->edges[i];
		uint64_t block = op->first_block + edge->index;

		if (edge->old != NULL) {
			const struct chunk *chunk = chunk_at(op->inode, block);

			assert(chunk != NULL);
			edge->old_crc = chunk->crcs[block % CHUNK_BLOCKS];
			bbfs_submit(op->fs, &op->group, BBFS_DEVICE_READ, edge->old,
				    chunk_address(chunk, block % CHUNK_BLOCKS), 1);
		}
	}
	if (op->group.pending == 0) {
		edges_read(op->fs, &op->group);
	}
}

static void
add_edge(struct op *op, uint64_t index, uint64_t begin, uint64_t end)
{
	if (end - begin < BLOCK) {
		op->edges[op->edge_count++] = (struct edge){.index = index, .begin = begin, .end = end};
	}
}

/* ---- The first step ---- */

static void
start_write(struct op *op)
{
	const struct bbfs_io *io = io_of(op);
	uint64_t begin = io->offset % BLOCK;
	uint64_t end = begin + io->length;

	op->first_block = io->offset / BLOCK;
	op->block_count = blocks_for(end);
	add_edge(op, 0, begin, bb_min(end, BLOCK));
	if (op->block_count > 1) {
		add_edge(op, op->block_count - 1, 0, end - (op->block_count - 1) * BLOCK);
	}
	read_edges(op);
}

static uint64_t
append_offset(const struct inode *inode)
{
	return bb_max(inode->state.size, inode->state.append_end);
}

static bool
is_too_big(uint64_t offset, uint64_t length)
{
	return offset > BBFS_FILE_SIZE_MAX || length > BBFS_FILE_SIZE_MAX - offset;
}

static void
start_append(struct op *op)
{
	struct bbfs_io *io = io_of(op);
	char *buffer = io->buffer;

	io->offset = append_offset(op->inode);
	if (is_too_big(io->offset, io->length)) {
		conclude(op, -EFBIG);
		return;
	}
	uint64_t begin = io->offset % BLOCK;

	memmove(buffer + begin, buffer, io->length);
	for (uint64_t i = blocks_for(begin); i < (begin + io->length) / BLOCK; i++) {
		io->crcs[i] = bb_crc32c(0, buffer + i * BLOCK, BLOCK);
	}
	start_write(op);
}

static void
start_truncate(struct op *op)
{
	struct bbfs_io *io = io_of(op);
	uint64_t block = io->offset / BLOCK;
	uint64_t kept = io->offset % BLOCK;

	if (op->only_grows && io->offset <= op->inode->state.size) {
		conclude(op, 0);
		return;
	}
	if (op->inode->pinned) {
		conclude(op, -EBUSY);
		return;
	}
	op->first_block = block;
	op->block_count = kept > 0 && io->offset < op->inode->state.size &&
			  chunk_has(chunk_at(op->inode, block), block % CHUNK_BLOCKS);
	if (op->block_count == 0) {
		log_change(op);
		return;
	}
	add_edge(op, 0, kept, kept);
	read_edges(op);
}

static void
start(struct op *op)
{
	static void (*const starts[])(struct op *) = {
		[OP_WRITE] = start_write,
		[OP_APPEND] = start_append,
		[OP_TRUNCATE] = start_truncate,
	};

	op->started = true;
	starts[op->kind](op);
}

/* ---- The calls ---- */

static void
write_range(struct bbfs *fs, struct bbfs_io *io, bool only_fills)
{
	struct op *op = bbfs_op_begin(fs, io, OP_WRITE);
	uint64_t end = io->offset + io->length;

	if (op != NULL && (io->length == 0 || is_too_big(io->offset, io->length))) {
		bbfs_op_end_later(op, io->length == 0 ? 0 : -EFBIG);
	} else if (op != NULL) {
		op->only_fills = only_fills;
		claim(op, io->offset / BLOCK, (end - 1) / BLOCK, (io->offset | end) % BLOCK != 0);
	}
}

void
bbfs_write(struct bbfs *fs, struct bbfs_io *io)
{
	write_range(fs, io, false);
}

void
bbfs_fill(struct bbfs *fs, struct bbfs_io *io)
{
	write_range(fs, io, true);
}

void
bbfs_append(struct bbfs *fs, struct bbfs_io *io)
{
	struct op *op = bbfs_op_begin(fs, io, OP_APPEND);

	if (op != NULL && io->length == 0) {
		io->offset = append_offset(op->inode);
		bbfs_op_end_later(op, 0);
	} else if (op != NULL) {
		claim(op, 0, UINT64_MAX, true);
	}
}

enum resizing {
	RESIZE_PLAIN,
	RESIZE_ONLY_UP,
	RESIZE_BY_FORCE
};

static void
resize(struct bbfs *fs, struct bbfs_io *io, enum resizing how, int (*along)(struct bbfs_io *io))
{
	struct op *op = bbfs_op_begin(fs, io, OP_TRUNCATE);

	if (op != NULL && is_too_big(io->offset, 0)) {
		bbfs_op_end_later(op, -EFBIG);
	} else if (op != NULL) {
		op->only_grows = how == RESIZE_ONLY_UP;
		op->is_forced = how == RESIZE_BY_FORCE;
		op->along = along;
		claim(op, io->offset / BLOCK, UINT64_MAX, true);
	}
}

void
bbfs_truncate(struct bbfs *fs, struct bbfs_io *io)
{
	resize(fs, io, RESIZE_PLAIN, NULL);
}

void
bbfs_truncate_along(struct bbfs *fs, struct bbfs_io *io, int (*along)(struct bbfs_io *io))
{
	resize(fs, io, RESIZE_PLAIN, along);
}

void
bbfs_truncate_by_force(struct bbfs *fs, struct bbfs_io *io, int (*along)(struct bbfs_io *io))
{
	resize(fs, io, RESIZE_BY_FORCE, along);
}

void
bbfs_extend(struct bbfs *fs, struct bbfs_io *io)
{
	resize(fs, io, RESIZE_ONLY_UP, NULL);
}

uint64_t
bbfs_blocks_gained(const struct bbfs_io *io)
{
	return ((const struct op *)io->private_)->gained_blocks;
}

int
bbfs_reserve_append(struct bbfs *fs, uint64_t ino, uint64_t length, uint64_t request_id, uint64_t *offset)
{
	struct inode *inode;
	struct op *op;
	int status = bbfs_find_file(fs, ino, &inode);

	if (status != 0) {
		return status;
	}
	struct inode_record state = inode->state;

	*offset = append_offset(inode);
	TAILQ_FOREACH(op, &bucket_of(fs, ino)->ops, link) {
		if (op->inode == inode && (op->kind == OP_WRITE || (op->kind == OP_APPEND && op->started))) {
			*offset = bb_max(*offset, io_of(op)->offset + io_of(op)->length);
		}
	}
	status = is_too_big(*offset, length) ? -EFBIG : bbfs_log_admit(fs, CHANGE_BYTES, 0);
	if (status == 0) {
		state.append_end = *offset + length;
		bbfs_emit_inode(fs, &state);
		bbfs_emit_request_id(fs, request_id, *offset);
	}
	return status;
}

static bool
resume(struct op *op)
{
	start_or_wait(op);
	return true;
}

static int
drain(struct op_list *list, bool (*try_to_go_on)(struct op *op))
{
	int work = 0;

	for (struct op *op; (op = TAILQ_FIRST(list)) != NULL; work++) {
		TAILQ_REMOVE(list, op, waiting);
		if (!try_to_go_on(op)) {
			TAILQ_INSERT_HEAD(list, op, waiting);
			break;
		}
	}
	return work;
}

int
bbfs_writes_poll(struct bbfs *fs)
{
	int work = drain(&fs->short_of_log, try_to_log);

	work += drain(&fs->short_of_space, try_to_write);
	return work + drain(&fs->let_through, resume);
}
