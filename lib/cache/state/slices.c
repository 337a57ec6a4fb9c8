#include "cache/state/slices.h"

#include <stdlib.h>
#include <unistd.h>

/* One batch frees about this part of the cache's room, so that waiting writers go on in small steps. */
#define BATCH_DIVISOR 64
#define BATCH_SLICES_MIN 4

static bool
is_dirty(const struct slice *slice)
{
	return slice->dirty_end > 0;
}

static struct slice *
find(struct node *node, uint64_t offset)
{
	const struct slice_key key = {node, offset / SLICE_BYTES};
	struct slice *slice;

	HASH_FIND(hh, node->caches->slices, &key, sizeof(key), slice);
	return slice;
}

/* A slice's state changes between these two. */
static void
take_out(struct slice *slice)
{
	struct node *node = slice->key.node;

	node->cache->dirty_bytes -= slice->dirty_end - slice->dirty_start + slice->writing_bytes;
	if (is_dirty(slice) || slice->writing_bytes == 0) {
		TAILQ_REMOVE(is_dirty(slice) ? &node->dirty_slices : &node->cache->clean_slices, slice, link);
	}
}

static void
put_back(struct slice *slice)
{
	struct node *node = slice->key.node;

	node->cache->dirty_bytes += slice->dirty_end - slice->dirty_start + slice->writing_bytes;
	slice->used_ns = node->caches->env->now_ns;
	if (is_dirty(slice) || slice->writing_bytes == 0) {
		TAILQ_INSERT_TAIL(is_dirty(slice) ? &node->dirty_slices : &node->cache->clean_slices, slice,
				  link);
	}
}

static struct slice *
find_or_add(struct node *node, uint64_t offset)
{
	struct slice *slice = find(node, offset);

	if (slice != NULL) {
		return slice;
	}
	slice = bb_pool_get(&node->caches->slice_pool);
	if (slice == NULL) {
		/* The write is in the store by now, and only a restart would find it dirty. */
		env_log(node->caches->env, "out of memory for the caches");
		abort();
	}
	*slice = (struct slice){.key = {node, offset / SLICE_BYTES}};
	HASH_ADD(hh, node->caches->slices, key, sizeof(slice->key), slice);
	LIST_INSERT_HEAD(&node->slices, slice, node_link);
	put_back(slice);
	return slice;
}

void
slice_forget(struct slice *slice)
{
	struct caches *caches = slice->key.node->caches;

	take_out(slice);
	LIST_REMOVE(slice, node_link);
	HASH_DEL(caches->slices, slice);
	bb_pool_put(&caches->slice_pool, slice);
}

void
slices_forget(struct node *node)
{
	while (!LIST_EMPTY(&node->slices)) {
		slice_forget(LIST_FIRST(&node->slices));
	}
}

static uint64_t
next_slice(uint64_t offset)
{
	return bb_round_down(offset, SLICE_BYTES) + SLICE_BYTES;
}

void
slices_note_written(struct node *node, uint64_t start, uint64_t end)
{
	for (uint64_t at = start; at < end && !node->is_removed; at = next_slice(at)) {
		struct slice *slice = find_or_add(node, at);
		uint64_t from = at % SLICE_BYTES;
		uint64_t to = from + bb_min(end, next_slice(at)) - at;

		take_out(slice);
		slice->dirty_start = is_dirty(slice) ? bb_min(slice->dirty_start, from) : from;
		slice->dirty_end = bb_max(slice->dirty_end, to);
		put_back(slice);
	}
}

void
slices_note_present(struct node *node, uint64_t start, uint64_t end, bool awaited)
{
	for (uint64_t at = start; at < end && !node->is_removed; at = next_slice(at)) {
		struct slice *slice = find_or_add(node, at);

		take_out(slice);
		slice->awaited = awaited;
		put_back(slice);
	}
}

void
slices_note_read(struct node *node, uint64_t start, uint64_t end)
{
	for (uint64_t at = start; at < end; at = next_slice(at)) {
		struct slice *slice = find(node, at);

		if (slice != NULL && !is_dirty(slice)) {
			take_out(slice);
			slice->awaited = false;
			put_back(slice);
		}
	}
}

void
slices_note_stored(struct node *node, bool is_dirty)
{
	struct bbfs_attr attr;

	if (!S_ISREG(node->type) || bbfs_getattr(node->caches->fs, node->ino, &attr) != 0) {
		return;
	}
	for (uint64_t at = 0, end; bbfs_seek(node->caches->fs, node->ino, at, SEEK_DATA, &at) == 0;
	     at = end) {
		end = bb_min(next_slice(at), attr.size);
		if (is_dirty) {
			slices_note_written(node, at, end);
		} else {
			slices_note_present(node, at, end, false);
		}
	}
}

/* ---- Writing back ---- */

bool
slices_find_dirty(const struct node *node, uint64_t bytes_max, struct range *range)
{
	const struct slice *slice;

	*range = (struct range){UINT64_MAX, 0};
	TAILQ_FOREACH(slice, &node->dirty_slices, link) {
		range->start = bb_min(range->start, slice->key.index * SLICE_BYTES + slice->dirty_start);
		range->end = bb_max(range->end, slice->key.index * SLICE_BYTES + slice->dirty_end);
		if (range->end - range->start > bytes_max) {
			return false;
		}
	}
	return true;
}

static uint64_t
slices_per_batch(const struct node *node)
{
	struct bbfs *fs = node->caches->fs;
	struct bbfs_info info;

	bbfs_get_info(fs, &info);

	uint64_t room = node->cache->dirty_bytes + bb_min(bbfs_quota_room(fs, node->ino), info.total_bytes);
	uint64_t count = bb_min(room, info.total_bytes) / BATCH_DIVISOR / SLICE_BYTES;

	return bb_min(bb_max(count, BATCH_SLICES_MIN), BATCH_SLICES_MAX);
}

/*
 * A slice that was written to again while the previous batch has it ends this one, and waits for the next.
 */
void
slices_begin_write_back(struct node *node, struct dirty_batch *batch)
{
	uint64_t count_max = slices_per_batch(node);
	struct slice *slice;

	batch->count = 0;
	while (batch->count < count_max && (slice = TAILQ_FIRST(&node->dirty_slices)) != NULL &&
	       slice->writing_bytes == 0) {
		uint64_t base = slice->key.index * SLICE_BYTES;

		batch->ranges[batch->count++] =
			(struct range){base + slice->dirty_start, base + slice->dirty_end};
		take_out(slice);
		slice->writing_bytes = slice->dirty_end - slice->dirty_start;
		slice->dirty_start = slice->dirty_end = 0;
		put_back(slice);
	}
	batch->is_last = TAILQ_EMPTY(&node->dirty_slices);
}

void
slices_end_write_back(struct node *node, const struct dirty_batch *batch, bool is_synced)
{
	for (unsigned i = 0; i < batch->count; i++) {
		struct slice *slice = find(node, batch->ranges[i].start);

		if (slice != NULL) {
			take_out(slice);
			slice->writing_bytes = 0;
			put_back(slice);
		}
		if (!is_synced) {
			slices_note_written(node, batch->ranges[i].start, batch->ranges[i].end);
		}
	}
}
