/*
 * Users' reads and changes of a file's data: they wait for what must be fetched, and their ranges become
 * dirty.
 */
#include <unistd.h>

#include "cache/calls/calls.h"
#include "cache/space.h"
#include "cache/state/queue.h"
#include "cache/state/slices.h"
#include "cache/state/task.h"

#define READ_AHEAD_BYTES (16 * SLICE_BYTES)
#define FETCH_AHEAD_BYTES (2 * SLICE_BYTES) /* by one task */

/* ---- Keeping track of I/O ---- */

static void
note_change(struct node *node)
{
	node->is_changed = true;
	if (node->task == NULL && node->queue == NULL) {
		node_schedule(node);
	}
}

/* Nothing else has changed the size meanwhile, so this holds whether or not the truncation succeeded. */
static void
end_truncation(struct node *node)
{
	struct bbfs_attr attr;
	uint64_t size = bbfs_getattr(node->caches->fs, node->ino, &attr) == 0 ? attr.size : 0;

	node->is_truncating = false;
	node->truncated_to = bb_min(node->truncated_to, size);
	if (size < node->backed_bytes) {
		node->fetch_limit = bb_min(node->fetch_limit, size);
		node->backed_bytes = size;
		node->is_unsaved = true;
	}
	wait_queue_wake_all(&node->caches->deferred, 0);
}

static void
end_io(struct request *request, int status)
{
	struct cache_io *io = request->cache_io;
	struct node *node = io->node;

	LIST_REMOVE(io, link);
	node->cache->io_count--;
	node->cache->change_count -= io->kind != CACHE_IO_READ;
	if (io->kind == CACHE_IO_WRITE && status == 0) {
		const struct bbfs_io *written = &request->buffer->io;

		slices_note_written(node, written->offset, written->offset + written->length);
	} else if (io->kind == CACHE_IO_TRUNCATE) {
		end_truncation(node);
	}
	if (io->kind != CACHE_IO_READ) {
		note_change(node);
		caches_wake(node->caches);
	}
	request->cache_io = NULL;
	bb_pool_put(&node->caches->io_pool, io);
}

/*
 * The record that the file is dirty is logged before the change itself, so no crash can leave one without the
 * other.
 */
static int
run_tracked(struct call *call, op_handler *handler, struct cache_io wanted)
{
	struct node *node = wanted.node;
	int rc = wanted.kind == CACHE_IO_READ ? 0 : node_mark_dirty(node, NODE_DIRTY | NODE_DATA_DIRTY);
	struct cache_io *io = rc == 0 ? bb_pool_get(&node->caches->io_pool) : NULL;

	if (io == NULL) {
		return rc ?: -ENOMEM;
	}
	*io = wanted;
	LIST_INSERT_HEAD(&node->ios, io, link);
	node->cache->io_count++;
	node->cache->change_count += io->kind != CACHE_IO_READ;
	node->is_truncating = io->kind == CACHE_IO_TRUNCATE;
	call->request->cache_io = io;
	rc = handler(call);
	if (rc != OP_PENDING) {
		end_io(call->request, rc ?: -ECANCELED);
	}
	return rc;
}

int
cache_conclude(struct caches *caches, struct request *request, int status)
{
	struct node *node = request->cache_io != NULL ? request->cache_io->node : NULL;
	bool writes = request->wire.op == BB_OP_WRITE || request->wire.op == BB_OP_APPEND;

	if (node != NULL) {
		end_io(request, status);
	}
	if (caches->count == 0 || !writes || (status != -ENOSPC && status != -EDQUOT)) {
		return status;
	}
	return space_retry(caches, request, node != NULL && !node_is_stale(node) ? node : NULL, status);
}

/* ---- Fetching ---- */

/* The first byte of the range that is only on the backing file system, or UINT64_MAX. */
static uint64_t
first_absent(const struct node *node, uint64_t start, uint64_t end)
{
	bool is_data;

	start = bb_round_down(start, BBFS_BLOCK_SIZE);
	end = bb_min(end, node->fetch_limit);
	if (start >= end) {
		return UINT64_MAX;
	}
	uint64_t run_end = bbfs_run_end(node->caches->fs, node->ino, start, end, &is_data);

	if (!is_data) {
		return start;
	}
	return run_end < end ? run_end : UINT64_MAX;
}

static struct cache_task *
find_fetch(const struct node *node, uint64_t start, uint64_t end)
{
	struct cache_task *fetch;

	TAILQ_FOREACH(fetch, &node->fetches, fetch_link) {
		if (range_overlaps(start, end, fetch->range)) {
			break;
		}
	}
	return fetch;
}

static struct cache_task *
add_fetch(struct node *node, uint64_t start, uint64_t end)
{
	struct cache_task *fetch = cache_task_add(node, TASK_FETCH);

	fetch->range = (struct range){start, end};
	return fetch;
}

/* What a read or a write lacks. */
struct need {
	uint64_t absent;     /* the first byte that must be fetched, or UINT64_MAX */
	struct range slices; /* if there is one: all that must be in the store at the same time */
	uint64_t room_bytes;
};

typedef struct need assess_fn(const struct node *node, struct range range);

/* Of a range of whole blocks. */
static uint64_t
hole_bytes(const struct node *node, uint64_t start, uint64_t end)
{
	uint64_t bytes = 0;

	for (uint64_t at = start, run_end; at < end; at = run_end) {
		bool is_data;

		run_end = bbfs_run_end(node->caches->fs, node->ino, at, end, &is_data);
		bytes += is_data ? 0 : run_end - at;
	}
	return bytes;
}

static struct need
need_to_read(const struct node *node, struct range range)
{
	struct need need = {.absent = first_absent(node, range.start, range.end)};

	if (need.absent != UINT64_MAX) {
		need.slices =
			(struct range){bb_round_down(range.start, SLICE_BYTES),
				       bb_min(bb_round_up(bb_min(range.end, node->fetch_limit), SLICE_BYTES),
					      bb_round_up(node->fetch_limit, BBFS_BLOCK_SIZE))};
		need.room_bytes = hole_bytes(node, need.slices.start, need.slices.end);
	}
	return need;
}

/* A block that the write covers in part is completed from the store, so that one must be there. */
static struct need
need_to_write(const struct node *node, struct range range)
{
	const struct range blocks = {bb_round_down(range.start, BBFS_BLOCK_SIZE),
				     bb_round_up(range.end, BBFS_BLOCK_SIZE)};
	bool has_head = range.start != blocks.start && blocks.start < node->fetch_limit;
	bool has_tail = range.end != blocks.end && range.end < node->fetch_limit;
	uint64_t head = has_head ? first_absent(node, range.start, range.start + 1) : UINT64_MAX;
	uint64_t tail = has_tail ? first_absent(node, range.end, range.end + 1) : UINT64_MAX;

	if (head == UINT64_MAX && tail == UINT64_MAX) {
		return (struct need){.absent = UINT64_MAX,
				     .room_bytes = hole_bytes(node, blocks.start, blocks.end)};
	}
	struct need need = need_to_read(node, (struct range){has_head ? blocks.start : range.end,
							     (has_tail ? range.end : range.start) + 1});

	need.absent = bb_min(head, tail);
	need.room_bytes += hole_bytes(node, blocks.start, need.slices.start) +
			   hole_bytes(node, need.slices.end, blocks.end);
	return need;
}

/*
 * Returns 0 if the call may run. Otherwise one task fetches all that it lacks, and keeps what it has from
 * being evicted meanwhile. Making room may evict some of that, so it looks again; that ends, since a call has
 * at most two slices.
 */
static int
await_need(struct request *request, struct node *node, struct range range, assess_fn *assess)
{
	struct need need = assess(node, range), before;
	struct cache_task *fetch;
	int rc;

	do {
		if (need.absent != UINT64_MAX &&
		    (fetch = find_fetch(node, need.absent, need.absent + 1)) != NULL) {
			return wait_queue_add(&fetch->waiters, request, 0);
		}
		if ((fetch = find_fetch(node, need.slices.start, need.slices.end)) != NULL) {
			return wait_queue_add(&fetch->blocked, request, 0);
		}
		rc = space_await(request, node, need.room_bytes);
		if (rc == -REQUEST_EWAITING) {
			return rc;
		}
		before = need;
		need = assess(node, range);
	} while (need.room_bytes != before.room_bytes || need.absent != before.absent);

	/* Whether a write fits is for the store to say. */
	if (need.absent == UINT64_MAX) {
		return 0;
	}
	return rc
		       ?: wait_queue_add(&add_fetch(node, need.slices.start, need.slices.end)->waiters,
					 request, 0);
}

/*
 * Once for each slice that a reader enters in order. It never waits, and never takes the last of the room.
 */
static void
read_ahead(struct node *node, uint64_t start, uint64_t end)
{
	uint64_t slice = start / SLICE_BYTES;
	bool goes_on = slice > node->last_read_slice &&
		       slice <= node->last_read_slice + READ_AHEAD_BYTES / SLICE_BYTES / 2;
	uint64_t first = bb_round_up(end, SLICE_BYTES);
	uint64_t wanted = 0;

	node->last_read_slice = slice;
	for (uint64_t at = first; goes_on && at < bb_min(first + READ_AHEAD_BYTES, node->fetch_limit);
	     at += SLICE_BYTES) {
		uint64_t until = bb_round_down(at, FETCH_AHEAD_BYTES) + FETCH_AHEAD_BYTES;

		if (find_fetch(node, at, until) != NULL ||
		    first_absent(node, at, at + SLICE_BYTES) == UINT64_MAX) {
			continue;
		}
		wanted += until - at;
		if (space_make(node->caches, node->ino, until - first + wanted) != 0) {
			return;
		}
		add_fetch(node, at, until);
	}
}

/* ---- The calls ---- */

static int
serve_read(struct call *call, op_handler *handler, struct node *node)
{
	uint64_t start = bb_min(call->wire->offset, INT64_MAX);
	uint64_t end = start + call->wire->size;
	uint64_t absent = start < node->fetch_limit ? first_absent(node, start, end) : UINT64_MAX;
	int rc = absent != UINT64_MAX
			 ? await_need(call->request, node, (struct range){start, end}, need_to_read)
			 : 0;

	rc = rc ?: run_tracked(call, handler, (struct cache_io){.node = node, start, end, CACHE_IO_READ});
	if (rc >= 0) {
		slices_note_read(node, start, end);
	}
	if (node->fetch_limit > end) {
		read_ahead(node, start, end);
	}
	return rc;
}

static int
serve_write(struct call *call, op_handler *handler, struct node *node)
{
	bool appends = call->wire->op == BB_OP_APPEND;
	struct bbfs_attr attr = {0};

	bbfs_getattr(call->fs, node->ino, &attr);

	uint64_t start = appends ? attr.size : bb_min(call->wire->offset, INT64_MAX);
	uint64_t end = start + call->wire->size;
	const struct cache_io io = {.node = node,
				    bb_round_down(start, BBFS_BLOCK_SIZE),
				    appends ? UINT64_MAX : bb_round_up(end, BBFS_BLOCK_SIZE),
				    CACHE_IO_WRITE};
	struct cache_task *fetch = find_fetch(node, io.start, io.end);

	if (fetch != NULL) {
		return wait_queue_add(&fetch->blocked, call->request, 0);
	}
	return await_need(call->request, node, (struct range){start, end}, need_to_write)
		       ?: run_tracked(call, handler, io);
}

int
cache_serve_truncate(struct call *call, op_handler *handler, struct node *node)
{
	if (node->is_truncating) {
		return wait_queue_add(&node->caches->deferred, call->request, 0);
	}
	if (!TAILQ_EMPTY(&node->fetches)) {
		return wait_queue_add(&TAILQ_FIRST(&node->fetches)->blocked, call->request, 0);
	}
	return run_tracked(call, handler, (struct cache_io){.node = node, 0, UINT64_MAX, CACHE_IO_TRUNCATE});
}

static void
on_extended(struct bbfs_io *io, int status)
{
	request_return(request_of_io(io), status);
}

/* A file in a cache may be larger than the buffer, so the room that is free now does not matter. */
static int
extend(struct call *call)
{
	struct bbfs_io *io = &call->request->buffer->io;

	if (call->wire->offset > INT64_MAX) {
		return -EINVAL;
	}
	*io = (struct bbfs_io){.ino = call->wire->file.ino,
			       .offset = call->wire->offset,
			       .buffer = call->result,
			       .uid = call->caller.uid,
			       .request_id = call->caller.request_id,
			       .done = on_extended};
	bbfs_extend(call->fs, io);
	return OP_PENDING;
}

/* What is only on the backing file system is data. */
static int
serve_seek(struct call *call, op_handler *handler, const struct node *node)
{
	uint64_t *found = &call->request->reply.value;
	int whence = (int)call->wire->arg.flags;

	if (call->wire->offset >= node->fetch_limit || (whence != SEEK_DATA && whence != SEEK_HOLE)) {
		return handler(call);
	}
	if (whence == SEEK_DATA || bbfs_seek(call->fs, node->ino, node->fetch_limit, SEEK_HOLE, found) != 0) {
		*found = whence == SEEK_DATA ? call->wire->offset : node->fetch_limit;
	}
	return 0;
}

/* Outside the caches, clean data makes way for an allocation. */
static int
serve_ordinary(struct caches *caches, struct call *call, op_handler *handler)
{
	struct bbfs_attr attr;
	struct bbfs_info info;

	if (call->wire->op != BB_OP_ALLOCATE || bbfs_getattr(call->fs, call->wire->file.ino, &attr) != 0) {
		return handler(call);
	}
	uint64_t growth = call->wire->offset - bb_min(attr.size, call->wire->offset);

	bbfs_get_info(call->fs, &info);
	if (growth <= info.total_bytes && space_make(caches, attr.ino, growth) == -EAGAIN &&
	    caches->is_log_busy) {
		return -EAGAIN;
	}
	return handler(call);
}

int
cache_serve_data(struct caches *caches, struct call *call, op_handler *handler)
{
	const struct bb_request *wire = call->wire;
	struct node *node = is_for_stripe(wire) ? NULL : node_find(caches, wire->file.ino);

	if (node == NULL || !S_ISREG(node->type)) {
		return serve_ordinary(caches, call, handler);
	}
	if (node_is_stale(node)) {
		return -ESTALE;
	}
	if (node->is_truncating) {
		return wait_queue_add(&caches->deferred, call->request, 0);
	}
	switch (wire->op) {
	case BB_OP_SEEK:
		return serve_seek(call, handler, node);
	case BB_OP_RETRACT:
		return cache_serve_truncate(call, handler, node);
	case BB_OP_ALLOCATE:
		return run_tracked(call, extend, (struct cache_io){.node = node, .kind = CACHE_IO_EXTEND});
	case BB_OP_READ:
		return serve_read(call, handler, node);
	default:
		return wire->size == 0 ? handler(call) : serve_write(call, handler, node);
	}
}
