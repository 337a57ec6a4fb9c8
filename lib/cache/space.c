#include "cache/space.h"

#include "cache/state/records.h"
#include "cache/state/slices.h"
#include "cache/state/task.h"

#define MARGIN_DIVISOR 16 /* clean data leaves this part of the store free */
#define EVICTIONS_PER_TICK 64
#define PASSED_OVER_MAX 64

/* What has been fetched for a reader stays until it is read, or for this long. */
#define AWAITED_NS (200 * BB_NS_PER_MS)

static uint64_t
free_bytes(struct caches *caches)
{
	struct bbfs_info info;

	bbfs_get_info(caches->fs, &info);
	return info.free_bytes;
}

static uint64_t
quota_room(struct caches *caches, uint64_t ino)
{
	return ino != 0 ? bbfs_quota_room(caches->fs, ino) : UINT64_MAX;
}

/* ---- Eviction ---- */

static bool
is_in_use(const struct slice *slice)
{
	const struct node *node = slice->key.node;
	const struct range range = {slice->key.index * SLICE_BYTES, (slice->key.index + 1) * SLICE_BYTES};
	const struct cache_io *io;
	const struct cache_task *fetch;

	LIST_FOREACH(io, &node->ios, link) {
		if (range_overlaps(io->start, io->end, range)) {
			return true;
		}
	}
	TAILQ_FOREACH(fetch, &node->fetches, fetch_link) {
		if (range_overlaps(range.start, range.end, fetch->range)) {
			return true;
		}
	}
	return slice->awaited && node->caches->env->now_ns - slice->used_ns < AWAITED_NS;
}

/*
 * The fetch limit rises in the same change of the store that makes the hole. After a crash between the two,
 * the hole would read as zeros.
 */
static int
evict(struct slice *slice)
{
	struct node *node = slice->key.node;
	uint64_t start = slice->key.index * SLICE_BYTES;
	uint64_t limit = bb_min(start + SLICE_BYTES, node->backed_bytes);
	uint64_t free_before = free_bytes(node->caches);
	int rc = bbfs_begin(node->caches->fs, NODE_RECORD_BYTES + BBFS_CALL_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	if (limit > node->fetch_limit || node->is_unsaved) {
		node->fetch_limit = bb_max(limit, node->fetch_limit);
		node_save(node);
	}
	bbfs_evict(node->caches->fs, node->ino, start, SLICE_BYTES);
	bbfs_end(node->caches->fs);
	node->cache->evicted_bytes += free_bytes(node->caches) - free_before;
	slice_forget(slice);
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
				caches_await_log(cache->caches);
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
	const struct node *node = node_find(cache->caches, ino);

	return (node != NULL && node->cache == cache) ||
	       quota_room(cache->caches, TAILQ_FIRST(&cache->clean_slices)->key.node->ino) ==
		       quota_room(cache->caches, ino);
}

/* `short_of_quota` is the inode whose quota is to gain room, or 0 if any room in the store will do. */
static int
evict_oldest(struct caches *caches, uint64_t short_of_quota)
{
	struct cache *oldest = NULL;
	struct cache *cache;

	TAILQ_FOREACH(cache, &caches->all, link) {
		const struct slice *slice = TAILQ_FIRST(&cache->clean_slices);

		if (slice != NULL && !cache->record.closing &&
		    (short_of_quota == 0 || shares_quota(cache, short_of_quota)) &&
		    (oldest == NULL || slice->used_ns < TAILQ_FIRST(&oldest->clean_slices)->used_ns)) {
			oldest = cache;
		}
	}
	if (oldest == NULL) {
		return short_of_quota != 0 ? -EDQUOT : -ENOSPC;
	}
	return evict_from(oldest);
}

int
space_make(struct caches *caches, uint64_t ino, uint64_t bytes)
{
	int rc = 0;

	while (rc == 0 && quota_room(caches, ino) < bytes) {
		rc = evict_oldest(caches, ino);
	}
	while (rc == 0 && free_bytes(caches) < bytes) {
		rc = evict_oldest(caches, 0);
	}
	return rc;
}

void
space_keep_margin(struct caches *caches)
{
	struct bbfs_info info;

	bbfs_get_info(caches->fs, &info);
	space_make(caches, 0,
		   bb_min(info.total_bytes / MARGIN_DIVISOR,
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

	TAILQ_FOREACH(cache, &own->caches->all, link) {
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
	int rc = space_make(node->caches, node->ino, bytes);

	if (rc != 0 && may_get_room(node->cache, rc)) {
		return wait_queue_add(&node->cache->short_of_space, request, 0);
	}
	return rc;
}

/* A write outside the caches has clean data evicted, but never waits for the backing file system. */
int
space_retry(struct caches *caches, struct request *request, struct node *node, int status)
{
	int rc = evict_oldest(caches, status == -EDQUOT ? request->wire.file.ino : 0);

	if (rc == 0) {
		wait_queue_add(&caches->deferred, request, 0);
		wait_queue_wake(request, 0);
		return -REQUEST_EWAITING;
	}
	if (node != NULL && may_get_room(node->cache, rc)) {
		return wait_queue_add(&node->cache->short_of_space, request, 0);
	}
	return rc == -EAGAIN ? wait_queue_add(&caches->deferred, request, BB_NS_PER_MS) : status;
}

/* In order, and only as many as will fit, since each pulls its data from its client again. */
void
space_wake(struct cache *cache)
{
	uint64_t promised = 0;

	for (struct request *request; (request = TAILQ_FIRST(&cache->short_of_space)) != NULL;) {
		promised += bytes_for(request);

		int rc = space_make(cache->caches, request->wire.file.ino, promised);

		if (rc != 0 && may_get_room(cache, rc)) {
			return;
		}
		wait_queue_wake(request, 0);
	}
}
