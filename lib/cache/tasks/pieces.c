#include "cache/tasks/pieces.h"

#include "cache/backing/contents.h"
#include "cache/space.h"
#include "cache/tasks/kinds.h"
#include "rpc/server.h"
#include "util/crc32c.h"

struct file_copy {
	struct pump_copy copy;
	struct cache_task *task;
	struct backing_file *file;
	const struct range *ranges; /* those that are left */
	unsigned range_count;
	uint64_t cursor; /* in the first of them */
	uint64_t written_end;
	char *gathered;
};

static struct file_copy *
file_copy_of(struct pump_copy *copy)
{
	return BB_CONTAINER_OF(copy, struct file_copy, copy);
}

/* The store moves whole blocks, so a piece that starts inside one starts as far inside its buffer. */
static char *
bytes_of(const struct pump_piece *piece)
{
	return piece->buffer + piece->offset % BBFS_BLOCK_SIZE;
}

static ssize_t
transfer(const struct file_copy *copy, enum backing_op op, const struct pump_piece *piece)
{
	const struct cache *cache = copy->task->cache;
	const struct backing_user owner = cache_user(&cache->record);

	return pump_transfer(cache->caches->pump, &owner, op, copy->file->fd, bytes_of(piece), piece->size,
			     piece->offset);
}

/* ---- The store's side ---- */

struct store_transfer {
	struct own_request request;
	LIST_ENTRY(store_transfer) link; /* while it waits for its turn */
	struct cache *cache;
	struct bbfs_io io;
	struct completion ended;
};

static void
on_transferred(struct bbfs_io *io, int status)
{
	struct store_transfer *transfer = BB_CONTAINER_OF(io, struct store_transfer, io);
	struct caches *caches = transfer->cache->caches;

	fairshare_complete(store_reactor(caches->server)->queue, &transfer->request.scheduled,
			   status == 0 ? io->length : 0, caches->env->now_ns);
	completion_finish(&transfer->ended, status);
}

static void
on_picked(struct own_request *request)
{
	struct store_transfer *transfer = BB_CONTAINER_OF(request, struct store_transfer, request);
	struct cache *cache = transfer->cache;

	LIST_REMOVE(transfer, link);
	if (request->scheduled.kind == FAIRSHARE_READ) {
		bbfs_read(cache->caches->fs, &transfer->io);
	} else {
		space_make(cache->caches, transfer->io.ino, cache->pieces[INWARD].pieces * CACHE_PIECE_BYTES);
		bbfs_fill(cache->caches->fs, &transfer->io);
	}
}

/*
 * Reads the piece from the store, or fills the store with it, in the turn of the cache's job. Returns the
 * bytes moved, which for a file that has been truncated meanwhile are fewer than the piece has.
 */
static ssize_t
transfer_in_turn(const struct cache_task *task, const struct pump_piece *piece, uint32_t *crcs)
{
	struct caches *caches = task->cache->caches;
	struct store_transfer transfer = {
		.request = {.scheduled = {.job = task->cache->job,
					  .kind = task->kind == TASK_FETCH ? FAIRSHARE_WRITE : FAIRSHARE_READ,
					  .bytes = piece->size},
			    .start = on_picked},
		.cache = task->cache,
		.io = {.ino = task->node->ino,
		       .offset = piece->offset,
		       .length = piece->size,
		       .buffer = piece->buffer,
		       .crcs = crcs,
		       .done = on_transferred},
		.ended.env = caches->env};
	int rc = caches->is_stopping ? -ESHUTDOWN
				     : own_request_enqueue(store_reactor(caches->server), &transfer.request);

	if (rc != 0) {
		return rc;
	}
	LIST_INSERT_HEAD(&caches->queued_transfers, &transfer, link);
	rc = completion_wait(&transfer.ended);
	return rc != 0 ? rc : (ssize_t)transfer.io.length;
}

void
pieces_cancel(struct caches *caches)
{
	for (struct store_transfer *transfer; (transfer = LIST_FIRST(&caches->queued_transfers)) != NULL;) {
		LIST_REMOVE(transfer, link);
		fairshare_cancel(store_reactor(caches->server)->queue, &transfer->request.scheduled);
		completion_finish(&transfer->ended, -ESHUTDOWN);
	}
}

/*
 * The next run of data to write back, or of holes to fetch, within one aligned buffer's worth of the file.
 */
static int
next_piece(struct pump_copy *pump_copy, struct pump_piece *piece)
{
	struct file_copy *copy = file_copy_of(pump_copy);
	const struct node *node = copy->task->node;
	bool wants_data = copy->task->kind != TASK_FETCH;
	uint64_t limit = wants_data ? copy->file->attr.size : node->fetch_limit;

	while (copy->range_count > 0 && piece->size == 0) {
		uint64_t start = bb_max(copy->cursor, copy->ranges->start);
		uint64_t end = bb_min(copy->ranges->end, limit);
		bool is_data;

		if (start >= end) {
			copy->ranges++;
			copy->range_count--;
			copy->cursor = 0;
			continue;
		}
		end = bb_min(end, bb_round_down(start, CACHE_PIECE_BYTES) + CACHE_PIECE_BYTES);
		copy->cursor = bbfs_run_end(node->caches->fs, node->ino, start, end, &is_data);
		if (is_data == wants_data) {
			piece->offset = start;
			piece->size = copy->cursor - start;
		}
	}
	return 0;
}

static int
run_copy(struct file_copy *copy)
{
	enum direction direction = cache_task_direction(copy->task);
	struct cache *cache = copy->task->cache;

	copy->copy.buffers = cache->caches->buffers[direction];
	copy->copy.limit = &cache->pieces[direction];
	copy->copy.next = next_piece;
	return pump_copy(&copy->copy);
}

/* ---- Outward ---- */

static int
read_from_store(struct pump_copy *copy, struct pump_piece *piece)
{
	uint32_t crcs[CACHE_PIECE_BYTES / BBFS_BLOCK_SIZE];
	ssize_t size = transfer_in_turn(file_copy_of(copy)->task, piece, crcs);

	if (size < 0) {
		return (int)size;
	}
	piece->size = (uint64_t)size;
	for (uint64_t at = 0; size > 0 && at < piece->offset % BBFS_BLOCK_SIZE + piece->size;
	     at += BBFS_BLOCK_SIZE) {
		if (bb_crc32c(0, piece->buffer + at, BBFS_BLOCK_SIZE) != crcs[at / BBFS_BLOCK_SIZE]) {
			return -EUCLEAN;
		}
	}
	return 0;
}

static int
write_to_backing(struct pump_copy *pump_copy, const struct pump_piece *piece)
{
	struct file_copy *copy = file_copy_of(pump_copy);
	ssize_t size = transfer(copy, BACKING_WRITE, piece);

	if (size < 0) {
		return (int)size;
	}
	copy->task->cache->drained_bytes += piece->size;
	copy->written_end = bb_max(copy->written_end, piece->offset + piece->size);
	return 0;
}

int
pieces_write(struct cache_task *task, struct backing_file *file, const struct dirty_batch *batch,
	     uint64_t *written_end)
{
	struct file_copy copy = {.copy = {.read = read_from_store, .write = write_to_backing},
				 .task = task,
				 .file = file,
				 .ranges = batch->ranges,
				 .range_count = batch->count};
	int rc = run_copy(&copy);

	*written_end = bb_max(*written_end, copy.written_end);
	return rc;
}

static int
write_to_memory(struct pump_copy *pump_copy, const struct pump_piece *piece)
{
	const struct file_copy *copy = file_copy_of(pump_copy);

	assert(piece->offset >= copy->file->backed_bytes);
	memcpy(copy->gathered + (piece->offset - copy->file->backed_bytes), bytes_of(piece), piece->size);
	return 0;
}

int
pieces_gather(struct cache_task *task, struct backing_file *file, const struct dirty_batch *batch,
	      char *bytes)
{
	struct file_copy copy = {.copy = {.read = read_from_store, .write = write_to_memory},
				 .task = task,
				 .file = file,
				 .ranges = batch->ranges,
				 .range_count = batch->count,
				 .gathered = bytes};

	return run_copy(&copy);
}

/* ---- Inward ---- */

/*
 * A writer outside sets the file's times before its data. So if they are still the version's after the read,
 * all that was read is of that version.
 */
static int
read_from_backing(struct pump_copy *pump_copy, struct pump_piece *piece)
{
	struct file_copy *copy = file_copy_of(pump_copy);
	ssize_t size = transfer(copy, BACKING_READ, piece);

	if (size != (ssize_t)piece->size) {
		return size < 0 ? (int)size : -ESTALE;
	}
	return call_backing(copy->task, backing_file_check_version, copy->file);
}

static int
write_to_store(struct pump_copy *copy, const struct pump_piece *piece)
{
	const struct cache_task *task = file_copy_of(copy)->task;
	uint32_t crcs[CACHE_PIECE_BYTES / BBFS_BLOCK_SIZE];

	bb_crc32c_blocks(piece->buffer, piece->size / BBFS_BLOCK_SIZE, crcs);

	ssize_t size = transfer_in_turn(task, piece, crcs);

	if (size < 0) {
		return (int)size;
	}
	slices_note_present(task->node, piece->offset, piece->offset + (uint64_t)size, true);
	task->cache->fetched_bytes += (uint64_t)size;
	return 0;
}

int
pieces_fetch(struct cache_task *task, struct backing_file *file)
{
	struct file_copy copy = {.copy = {.read = read_from_backing, .write = write_to_store},
				 .task = task,
				 .file = file,
				 .ranges = &task->range,
				 .range_count = 1};

	return run_copy(&copy);
}
