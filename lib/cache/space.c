/* A slice is a MiB of a file that has data in the store. It is dirty, being drained, or clean. */
#include <unistd.h>

#include "cache/model.h"
#include "legacy.h"

#define MARGIN_DIVISOR 16 /* clean data leaves this part of the store free */
#define EVICTIONS_PER_TICK 64
#define PASSED_OVER_MAX 64

/* What has been fetched for a reader stays until it is read, or for this long. */
#define AWAITED_NS (200 * BB_NS_PER_MS)

/* One drain frees about this part of the cache's room, so that waiting writers go on in small steps. */
#define DRAIN_DIVISOR 64

struct slice {
	struct slice_key {
		struct node *node;
		uint64_t index;
	} key;
	UT_hash_handle hh;
	LIST_ENTRY(slice) node_link;
	TAILQ_ENTRY(slice) link; /* among its node's dirty ones, or its cache's clean ones */
	uint32_t dirty_start, dirty_end;
	uint32_t draining_bytes;
	bool awaited;
	uint64_t used_ns;
};

static struct slice *slices;
static struct bb_pool pool;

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

	HASH_FIND(hh, slices, &key, sizeof(key), slice);
	return slice;
}

/* A slice's state changes between these two. */
static void
take_out(struct slice *slice)
{
	struct node *node = slice->key.node;

	node->cache->dirty_bytes -= slice->dirty_end - slice->dirty_start + slice->draining_bytes;
	if (is_dirty(slice) || slice->draining_bytes == 0) {
		TAILQ_REMOVE(is_dirty(slice) ? &node->dirty_slices : &node->cache->clean_slices, slice, link);
	}
}

static void
put_back(struct slice *slice)
{
	struct node *node = slice->key.node;

	node->cache->dirty_bytes += slice->dirty_end - slice->dirty_start + slice->draining_bytes;
	slice->used_ns = caches_now_ns();
	if (is_dirty(slice) || slice->draining_bytes == 0) {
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
	if (pool.object_size == 0) {
		bb_pool_init(&pool, sizeof(*slice));
	}
	slice = cache_must(bb_pool_get(&pool));
	*slice = (struct slice){.key = {node, offset / SLICE_BYTES}};
	HASH_ADD(hh, slices, key, sizeof(slice->key), slice);
	LIST_INSERT_HEAD(&node->slices, slice, node_link);
	put_back(slice);
	return slice;
}

static void
drop(struct slice *slice)
{
	take_out(slice);
	LIST_REMOVE(slice, node_link);
	HASH_DEL(slices, slice);
	bb_pool_put(&pool, slice);
}

static uint64_t
next_slice(uint64_t offset)
{
	return bb_round_down(offset, SLICE_BYTES) + SLICE_BYTES;
}

/* ---- Keeping track. A file that is gone is neither drained nor evicted. ---- */

void
slices_note_written(struct node *node, uint64_t start, uint64_t end)
{
	for (uint64_t at = start; at < end && !node->gone; at = next_slice(at)) {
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
	for (uint64_t at = start; at < end && !node->gone; at = next_slice(at)) {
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
slices_forget(struct node *node)
{
	while (!LIST_EMPTY(&node->slices)) {
		drop(LIST_FIRST(&node->slices));
	}
}

void
slices_note_stored(struct node *node, bool is_dirty)
{
	struct bbfs_attr attr;

	if (!S_ISREG(node->type) || bbfs_getattr(g_target.store->fs, node->ino, &attr) != 0) {
		return;
	}
	for (uint64_t at = 0, end; bbfs_seek(g_target.store->fs, node->ino, at, SEEK_DATA, &at) == 0;
	     at = end) {
		end = bb_min(next_slice(at), attr.size);
		if (is_dirty) {
			slices_note_written(node, at, end);
		} else {
			slices_note_present(node, at, end, false);
		}
	}
}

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
free_bytes(void)
{
	struct bbfs_info info;

	bbfs_get_info(g_target.store->fs, &info);
	return info.free_bytes;
}

static uint64_t
quota_room(uint64_t ino)
{
	return ino != 0 ? bbfs_quota_room(g_target.store->fs, ino) : UINT64_MAX;
}

void
slices_begin_drain(struct duty *duty)
{
	struct node *node = duty->node;
	struct bbfs_info info;

	bbfs_get_info(g_target.store->fs, &info);

	uint64_t room = node->cache->dirty_bytes + bb_min(quota_room(node->ino), info.total_bytes);
	uint64_t count = bb_max(bb_min(room, info.total_bytes) / DRAIN_DIVISOR / SLICE_BYTES, 4);

	for (struct slice *slice; duty->range_count < bb_min(count, DRAIN_SLICES_MAX) &&
				  (slice = TAILQ_FIRST(&node->dirty_slices)) != NULL &&
				  slice->draining_bytes == 0;) {
		uint64_t base = slice->key.index * SLICE_BYTES;

		duty->ranges[duty->range_count++] =
			(struct range){base + slice->dirty_start, base + slice->dirty_end};
		take_out(slice);
		slice->draining_bytes = slice->dirty_end - slice->dirty_start;
		slice->dirty_start = slice->dirty_end = 0;
		put_back(slice);
	}
	duty->takes_all = TAILQ_EMPTY(&node->dirty_slices);
}

void
slices_end_drain(struct node *node, struct range range, bool is_synced)
{
	struct slice *slice = find(node, range.start);

	if (slice != NULL) {
		take_out(slice);
		slice->draining_bytes = 0;
		put_back(slice);
	}
	if (!is_synced) {
		slices_note_written(node, range.start, range.end);
	}
}

/* ---- Eviction ---- */

static bool
is_in_use(const struct slice *slice)
{
	const struct node *node = slice->key.node;
	const struct range range = {slice->key.index * SLICE_BYTES, (slice->key.index + 1) * SLICE_BYTES};
	const struct claim *claim;
	const struct duty *fetch;

	LIST_FOREACH(claim, &node->claims, link) {
		if (overlap(claim->start, claim->end, range)) {
			return true;
		}
	}
	TAILQ_FOREACH(fetch, &node->fetches, fetch_link) {
		if (overlap(range.start, range.end, fetch->ranges[0])) {
			return true;
		}
	}
	return slice->awaited && caches_now_ns() - slice->used_ns < AWAITED_NS;
}

/* The hole must be below the fetch limit from the moment that it is there. */
static int
evict(struct slice *slice)
{
	struct node *node = slice->key.node;
	uint64_t start = slice->key.index * SLICE_BYTES;
	uint64_t limit = bb_min(start + SLICE_BYTES, node->backed_bytes);
	uint64_t free_before = free_bytes();
	int rc = bbfs_begin(g_target.store->fs, NODE_RECORD_BYTES + BBFS_CALL_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	if (limit > node->fetch_limit || node->unsaved) {
		node->fetch_limit = bb_max(limit, node->fetch_limit);
		node_save(node);
	}
	bbfs_evict(g_target.store->fs, node->ino, start, SLICE_BYTES);
	bbfs_end(g_target.store->fs);
	node->cache->evicted_bytes += free_bytes() - free_before;
	drop(slice);
	return 0;
}

static int
evict_from(struct cache *cache)
{
	struct slice *slice = TAILQ_FIRST(&cache->clean_slices);

	for (int passed = 0; slice != NULL && passed < PASSED_OVER_MAX; passed++) {
		if (!is_in_use(slice)) {
			int rc = evict(slice);

			if (rc == -EAGAIN) {
				caches_await_log();
			}
			return rc;
		}
		slice = TAILQ_NEXT(slice, link);
	}
	return -EAGAIN;
}

/* Whether evicting from the cache may help a file that is short of quota: its next victim is as short. */
static bool
shares_quota(const struct cache *cache, uint64_t ino)
{
	const struct node *node = node_find(ino);

	return (node != NULL && node->cache == cache) ||
	       quota_room(TAILQ_FIRST(&cache->clean_slices)->key.node->ino) == quota_room(ino);
}

static int
evict_oldest(uint64_t short_of_quota)
{
	struct cache *oldest = NULL;
	struct cache *cache;

	TAILQ_FOREACH(cache, &g_caches.all, link) {
		const struct slice *slice = TAILQ_FIRST(&cache->clean_slices);

		if (slice != NULL && !cache->record.closing &&
		    (short_of_quota == 0 || shares_quota(cache, short_of_quota)) &&
		    (oldest == NULL || slice->used_ns < TAILQ_FIRST(&oldest->clean_slices)->used_ns)) {
			oldest = cache;
		}
	}
	return oldest != NULL ? evict_from(oldest) : short_of_quota != 0 ? -EDQUOT : -ENOSPC;
}

int
space_make(uint64_t ino, uint64_t bytes)
{
	int rc = 0;

	while (rc == 0 && quota_room(ino) < bytes) {
		rc = evict_oldest(ino);
	}
	while (rc == 0 && free_bytes() < bytes) {
		rc = evict_oldest(0);
	}
	return rc;
}

void
space_keep_margin(void)
{
	struct bbfs_info info;

	bbfs_get_info(g_target.store->fs, &info);
	space_make(0, bb_min(info.total_bytes / MARGIN_DIVISOR,
			     info.free_bytes + EVICTIONS_PER_TICK * SLICE_BYTES));
}

/* ---- Waiting for room ---- */

static bool
is_making_room(const struct cache *cache)
{
	return cache_is_busy(cache) || cache->change_count > 0 || cache->running[INWARD] > 0;
}

static bool
may_get_room(const struct cache *own, int status)
{
	const struct cache *cache;

	TAILQ_FOREACH(cache, &g_caches.all, link) {
		bool helps = status == -ENOSPC || cache == own || cache->record.uid == own->record.uid;

		if (helps && is_making_room(cache) && (cache == own || cache->dirty_bytes > 0)) {
			return status == -ENOSPC || status == -EDQUOT || status == -EAGAIN;
		}
	}
	return status == -EAGAIN;
}

static uint64_t
bytes_for(const struct request *request)
{
	return request->wire.op == BB_OP_READ
		       ? bb_round_up(request->wire.offset % SLICE_BYTES + request->wire.size, SLICE_BYTES)
		       : bb_round_up(request->wire.size, BBFS_BLOCK_SIZE) + BBFS_BLOCK_SIZE;
}

int
space_await(struct request *request, struct node *node, uint64_t bytes)
{
	int rc = space_make(node->ino, bytes);

	return rc != 0 && may_get_room(node->cache, rc)
		       ? wait_queue_add(&node->cache->short_of_space, request, 0)
		       : rc;
}

/* A write outside the caches has clean data evicted, but never waits for the backing file system. */
int
space_retry(struct request *request, struct node *node, int status)
{
	int rc = evict_oldest(status == -EDQUOT ? request->wire.file.ino : 0);

	if (rc == 0) {
		wait_queue_add(&g_caches.deferred, request, 0);
		wait_queue_wake(request, 0);
		return -REQUEST_EWAITING;
	}
	if (node != NULL && may_get_room(node->cache, rc)) {
		return wait_queue_add(&node->cache->short_of_space, request, 0);
	}
	return rc == -EAGAIN ? wait_queue_add(&g_caches.deferred, request, BB_NS_PER_MS) : status;
}

/* In order, and only as many as will fit, since each pulls its data again. */
void
space_wake(struct cache *cache)
{
	uint64_t promised = 0;

	for (struct request *request; (request = TAILQ_FIRST(&cache->short_of_space)) != NULL;) {
		promised += bytes_for(request);

		int rc = space_make(request->wire.file.ino, promised);

		if (rc != 0 && may_get_room(cache, rc)) {
			return;
		}
		wait_queue_wake(request, 0);
	}
}
