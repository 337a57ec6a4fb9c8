/* The extended attributes by which a cache is made, asked about and undone (proto/stage.h). */
#include <stdio.h>
#include <stdlib.h>

#include "bdev/fairshare/service.h"
#include "cache/model.h"
#include "serve/entry/session.h"
#include "spread/drain/drain.h"

#define ANSWER_WITHIN_NS (200 * BB_NS_PER_MS)
#define FAILURES_TOLD_MAX 20
#define RELEASES_AT_ONCE 1024

const char *
cache_strerror(int status)
{
	return status == -ESTALE    ? "Something else has changed it on the backing file system"
	       : status == -EUCLEAN ? "Its data in the burst buffer is damaged"
				    : bb_stage_strerror(status, BB_SIDE_BACKING);
}

void
node_describe(const struct node *node, char path[BB_PATH_MAX])
{
	const char *top = node->cache->record.path;
	char whole[BBFS_PATH_MAX];

	if (bbfs_path_of(store_fs(), node->ino, whole) == 0 &&
	    bbfs_path_of(store_fs(), node->cache->top->ino, path) == 0) {
		const char *below = whole + strlen(path);

		if (snprintf(path, BB_PATH_MAX, "%s%s", top, below) > 0) {
			return;
		}
	}
	if (spot_path(node->home, top, path) != 0) {
		memcpy(path, top, BB_PATH_MAX);
	}
}

static int
save(uint64_t top, const struct cache_record *record)
{
	return bbfs_set_private(store_fs(), top, CACHE_ATTRIBUTE, record,
				offsetof(struct cache_record, groups) +
					record->group_count * sizeof(uint32_t));
}

/* ---- Making ---- */

static bool
note_entry(void *found, const char *name, uint64_t ino, uint32_t mode, uint64_t cookie)
{
	(void)name;
	(void)ino;
	(void)mode;
	(void)cookie;
	*(bool *)found = true;
	return false;
}

static int
check_directory(const struct call *call, uint64_t ino)
{
	struct bbfs_attr attr;
	bool has_entries = false;
	int rc = bbfs_getattr(call->fs, ino, &attr)
			 ?: bbfs_readdir(call->fs, ino, BBFS_AFTER_DOTS, note_entry, &has_entries);

	if (rc == 0 && (ino == BBFS_ROOT || (attr.uid != call->caller.uid && call->caller.uid != 0))) {
		return -EPERM;
	}
	return rc ?: has_entries ? -ENOTEMPTY : cluster_self() != 0 && drain_is_on() ? -EBUSY : 0;
}

static void
take_job(const struct call *call, struct cache_record *record)
{
	struct fairshare_job_report report;

	fairshare_report_job(fairshare_service(), call->session->job, &report);
	memcpy(record->job_id, report.effective.id, sizeof(record->job_id));
	memcpy(record->labels, report.effective.labels, sizeof(record->labels));
	record->job_size = report.effective.size > 1 ? (uint32_t)report.effective.size : 0;
}

static int
fill_record(const struct call *call, struct cache_record *record)
{
	const struct bb_payload *payload = &call->request->payload;

	if (payload->data_bytes >= sizeof(record->path) || call->caller.group_count > CACHE_GROUPS_MAX) {
		return -E2BIG;
	}
	*record = (struct cache_record){
		.uid = call->caller.uid, .gid = call->caller.gid, .group_count = call->caller.group_count};
	memcpy(record->path, payload->data, payload->data_bytes);
	memcpy(record->groups, call->caller.groups, record->group_count * sizeof(uint32_t));
	take_job(call, record);
	if (g_options.backing == NULL || backing_below(g_options.backing, record->path) == NULL) {
		return g_options.backing == NULL ? -ENODEV : -EXDEV;
	}
	return backing_may_act_for(record->uid) ? 0 : -EPERM;
}

/* Making the same cache again hands it to the job that asks. */
static int
remake(const struct call *call, const struct node *node, struct cache_record *record)
{
	struct cache *cache = node->cache;

	if (is_stale(node) || node != cache->top || cache->record.uid != record->uid ||
	    strcmp(cache->record.path, record->path) != 0) {
		return -EEXIST;
	}
	take_job(call, &cache->record);
	return save(node->ino, &cache->record);
}

static int
make(struct call *call, uint64_t ino, const struct node *node)
{
	static struct cache_record record;
	int rc = fill_record(call, &record);

	if (rc != 0 || node != NULL) {
		return rc ?: remake(call, node, &record);
	}
	rc = check_directory(call, ino)
		     ?: bbfs_begin(call->fs, sizeof(record) + 2 * NODE_RECORD_BYTES, sizeof(record));
	if (rc != 0) {
		return rc;
	}
	struct node *top = cache_add(ino, &record)->top;

	top->flags = NODE_UNLISTED;
	bbfs_bar(call->fs, ino, true);
	save(ino, &record);
	node_save(top);
	bbfs_end(call->fs);
	return 0;
}

/* ---- Undoing ---- */

/* Files that were removed while open are let go first, so that nothing is left aside. */
static bool
has_work_left(struct cache *cache)
{
	struct node *node;

	if (!cache_is_busy(cache) && cache->queued_count == 0) {
		TAILQ_FOREACH(node, &cache->lingering, queue_link) {
			node->abandoned = true;
		}
		cache_requeue(&cache->lingering);
	}
	return cache_is_busy(cache) || cache->queued_count > 0 || cache->change_count > 0;
}

static int
take_order(struct call *call, struct cache *cache)
{
	const struct bb_payload *payload = &call->request->payload;
	uint8_t order = payload->data_bytes == 1 ? *(const uint8_t *)payload->data : 0;

	if (order == BB_CACHE_RETRY) {
		cache_requeue(&cache->failed);
		cache_requeue(&cache->lingering);
		return 0;
	}
	if (order != BB_CACHE_UNDO && order != BB_CACHE_DISCARD) {
		return -EINVAL;
	}
	if (!may_change(cache, call) || cache->record.closing) {
		return may_change(cache, call) ? 0 : -EPERM;
	}
	if (order == BB_CACHE_UNDO && has_work_left(cache)) {
		return -EBUSY;
	}
	cache->record.closing = true;

	int rc = save(cache->top->ino, &cache->record);

	cache->record.closing = rc == 0;
	g_caches.stirred = true;
	return rc;
}

/* The spots go first, since they point to other nodes. */
static int
release_some(struct cache *cache)
{
	struct node *node;

	for (int count = 0; count < RELEASES_AT_ONCE; count++) {
		node = TAILQ_FIRST(&cache->nodes);
		if (node == cache->top && (node = TAILQ_NEXT(node, cache_link)) == NULL) {
			return 0;
		}
		int rc = node_clear_grave(node);

		if (rc != 0) {
			return rc;
		}
		/* One that was never drained has no record yet, by which a restart would know it. */
		if (node_would_be_stale(node) && node_save(node) == -EAGAIN) {
			return -EAGAIN;
		}
		spot_leave(&node->home);
		spot_leave(&node->next);
		if (node->spot_count == 0) {
			node_release(node);
		} else {
			TAILQ_REMOVE(&cache->nodes, node, cache_link);
			TAILQ_INSERT_TAIL(&cache->nodes, node, cache_link);
		}
	}
	return -EAGAIN;
}

void
control_close_some(struct cache *cache)
{
	uint64_t top = cache->top->ino;
	int rc = cache->claim_count > 0 ? -EAGAIN : cache->emptied ? 0 : bbfs_clear(store_fs(), top);

	cache->emptied = rc == 0;
	rc = rc ?: release_some(cache) ?: bbfs_begin(store_fs(), 2 * BBFS_CALL_BYTES, 0);
	if (rc != 0) {
		caches_await_log();
		return;
	}
	bbfs_set_private(store_fs(), top, NODE_ATTRIBUTE, NULL, 0);
	bbfs_set_private(store_fs(), top, CACHE_ATTRIBUTE, NULL, 0);
	bbfs_end(store_fs());
	bbfs_bar(store_fs(), top, false);
	bbfs_anchor(store_fs(), top, false);
	node_release(cache->top);
	aside_wake_all(&cache->awaiting_rest, 0);
	TAILQ_REMOVE(&g_caches.all, cache, link);
	g_caches.count--;
	free(cache);
}

/* ---- Asking ---- */

static int
answer(struct call *call, size_t size)
{
	call->request->reply.value = size;
	request_set_result(call->request, call->wire->size >= size ? size : 0);
	return call->wire->size != 0 && call->wire->size < size ? -ERANGE : 0;
}

static char *
tell_failures(const struct cache *cache, char *end, const char *limit)
{
	const struct node *node = TAILQ_FIRST(&cache->failed);
	char path[BB_PATH_MAX];

	for (int told = 0; node != NULL && told < FAILURES_TOLD_MAX;
	     told++, node = TAILQ_NEXT(node, queue_link)) {
		const char *cause = cache_strerror(node->failure);

		node_describe(node, path);
		if (strlen(path) + strlen(cause) + 2 > (size_t)(limit - end)) {
			break;
		}
		end = stpcpy(stpcpy(end, path) + 1, cause) + 1;
	}
	return end;
}

static int
tell_status(struct call *call, const struct node *node, bool waits)
{
	struct cache *cache = node->cache;
	struct bb_cache_status *status = call->result;
	bool closing = cache->record.closing;

	if (waits && (closing || cache_is_busy(cache)) && !call->request->aside.timed_out) {
		return aside_wait(&cache->awaiting_rest, call->request, ANSWER_WITHIN_NS);
	}
	*status = (struct bb_cache_status){
		.flags = (node == cache->top ? BB_CACHE_TOP : 0) |
			 (cache_is_busy(cache) ? BB_CACHE_BUSY : 0) | (closing ? BB_CACHE_CLOSING : 0),
		.uid = cache->record.uid,
		.dirty_bytes = cache->dirty_bytes,
		.drained_bytes = cache->drained_bytes,
		.fetched_bytes = cache->fetched_bytes,
		.evicted_bytes = cache->evicted_bytes,
		.pending = cache->queued_count + cache->outward_count,
		.failed = cache->failed_count,
	};

	char *end = stpcpy(status->text, cache->record.path) + 1;

	if (may_change(cache, call) && !closing) {
		end = tell_failures(cache, end, (char *)status + BB_CACHE_STATUS_MAX);
	}
	return answer(call, (size_t)(end - (char *)status));
}

bool
control_is_meant(const struct call *call)
{
	return (call->wire->op == BB_OP_GETXATTR || call->wire->op == BB_OP_SETXATTR) &&
	       strncmp(call->request->payload.strings[1], BB_CACHE_XATTR, strlen(BB_CACHE_XATTR)) == 0;
}

int
control_serve(struct call *call, uint64_t ino)
{
	const char *name = call->request->payload.strings[1];
	const struct node *node = node_find(ino);
	bool sets = call->wire->op == BB_OP_SETXATTR;

	if (sets && strcmp(name, BB_CACHE_XATTR) == 0) {
		return make(call, ino, node);
	}
	if (node == NULL || node->cache == NULL) {
		return -ENODATA;
	}
	if (sets) {
		return strcmp(name, BB_CACHE_XATTR_ORDER) == 0 ? take_order(call, node->cache) : -EOPNOTSUPP;
	}
	if (strcmp(name, BB_CACHE_XATTR) == 0 && node == node->cache->top) {
		return answer(call, (size_t)(stpcpy(call->result, node->cache->record.path) -
					     (char *)call->result));
	}
	bool waits = strcmp(name, BB_CACHE_XATTR_SETTLED) == 0;

	return waits || strcmp(name, BB_CACHE_XATTR_STATUS) == 0 ? tell_status(call, node, waits) : -ENODATA;
}
