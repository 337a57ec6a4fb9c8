/* The extended attributes by which a cache is made, asked about and undone (proto/stage.h). */
#include "cache/backing/errors.h"
#include "cache/calls/calls.h"
#include "cache/exclusion.h"
#include "cache/load.h"
#include "cache/state/queue.h"
#include "cache/state/records.h"
#include "cache/tasks/refresh.h"
#include "cluster/cluster.h"
#include "meta/meta.h"
#include "rpc/server.h"
#include "rpc/session.h"

#define ANSWER_WITHIN_NS (200 * BB_NS_PER_MS)
#define FAILURES_TOLD_MAX 200

/* ---- Making ---- */

static int
check_directory(struct caches *caches, const struct call *call, uint64_t ino)
{
	struct bbfs_attr attr;
	int rc = bbfs_getattr(call->fs, ino, &attr);

	if (rc != 0 || !S_ISDIR(attr.mode)) {
		return rc ?: -ENOTDIR;
	}
	if (ino == BBFS_ROOT || (attr.uid != call->caller.uid && call->caller.uid != 0)) {
		return -EPERM;
	}
	if (bbfs_has_entries(call->fs, ino)) {
		return -ENOTEMPTY;
	}
	/* A cache cannot move to another target, so none is made on one that is being emptied. */
	return meta_is_draining(caches->meta) ? -EBUSY : 0;
}

static void
take_job(struct caches *caches, const struct call *call, struct cache_record *record)
{
	struct fairshare_job_report report;

	fairshare_report_job(caches->server->fairshare, call->session->job, &report);
	memcpy(record->job_id, report.effective.id, sizeof(record->job_id));
	memcpy(record->labels, report.effective.labels, sizeof(record->labels));
	record->job_size = report.effective.size > 1 ? (uint32_t)report.effective.size : 0;
}

static int
fill_record(struct caches *caches, const struct call *call, struct cache_record *record)
{
	const struct bb_payload *payload = &call->request->payload;

	if (payload->data_bytes >= sizeof(record->path) || call->caller.group_count > CACHE_GROUPS_MAX) {
		return -E2BIG;
	}
	*record = (struct cache_record){
		.uid = call->caller.uid, .gid = call->caller.gid, .group_count = call->caller.group_count};
	memcpy(record->path, payload->data, payload->data_bytes);
	memcpy(record->groups, call->caller.groups, record->group_count * sizeof(uint32_t));
	take_job(caches, call, record);
	if (caches->backing == NULL || backing_below(caches->backing, record->path) == NULL) {
		return caches->backing == NULL ? -ENODEV : -EXDEV;
	}
	return backing_may_act_for(record->uid) ? 0 : -EPERM;
}

/* Making the same cache again hands it to the job that asks. */
static int
remake(const struct call *call, const struct node *node, const struct cache_record *record, bool read_only)
{
	struct cache *cache = node->cache;

	if (node_is_stale(node) || node != cache->top || cache->record.uid != record->uid ||
	    cache->read_only != read_only || strcmp(cache->record.path, record->path) != 0) {
		return -EEXIST;
	}
	take_job(cache->caches, call, &cache->record);
	return cache_save(cache);
}

/*
 * Others' reads are fetched with the owner's rights. So the top must keep out everyone who could not reach
 * the backing directory by its path.
 */
static int
establish(struct caches *caches, uint64_t ino, const struct cache_record *record, bool read_only,
	  const struct backing_survey *survey)
{
	struct bbfs_attr attr;
	int rc = bbfs_getattr(caches->fs, ino, &attr)
			 ?: bbfs_begin(caches->fs, CACHE_RECORD_BYTES + 2 * NODE_RECORD_BYTES,
				       CACHE_RECORD_BYTES);

	if (rc != 0) {
		return rc;
	}
	struct cache *cache = cache_add(caches, ino, record);

	memcpy(cache->real_path, survey->path, sizeof(cache->real_path));
	cache->read_only = read_only;
	cache->is_surveyed = true;
	cache->top->flags = NODE_UNLISTED;
	bbfs_bar(caches->fs, ino, true);
	cache_save(cache);
	node_save(cache->top);
	node_restrict(cache->top, survey->allowed, attr.gid);
	bbfs_end(caches->fs);
	return 0;
}

static int
make(struct caches *caches, struct call *call, uint64_t ino, const struct node *node, bool read_only)
{
	struct cache_record record;
	const struct backing_survey *survey = NULL;
	int rc = fill_record(caches, call, &record);

	if (rc != 0 || node != NULL) {
		return rc ?: remake(call, node, &record, read_only);
	}
	rc = check_directory(caches, call, ino);
	rc = rc ?: exclusion_begin(caches->exclusion, call->request, ino, &record, read_only, &survey);
	rc = rc ?: establish(caches, ino, &record, read_only, survey);

	/* After -EAGAIN this call comes again. After the other two, the candidate may be another user's. */
	if (rc != -EAGAIN && rc != -EEXIST && rc != -EPERM) {
		exclusion_end(caches->exclusion, ino);
	}
	return rc;
}

/* ---- Orders ---- */

/* Files that were removed while open are let go first, so that none is left under a temporary name. */
static bool
has_work_left(struct cache *cache)
{
	struct node *node;

	if (!cache_is_busy(cache) && cache->queued_count == 0) {
		TAILQ_FOREACH(node, &cache->lingering, queue_link) {
			node->is_abandoned = node->is_abandoned || node->fetch_limit > 0;
		}
		node_queue_retry(&cache->lingering);
	}
	return cache_is_busy(cache) || cache->queued_count > 0 || cache->change_count > 0;
}

static int
order_refresh(struct node *directory)
{
	struct cache *cache = directory->cache;

	if (!S_ISDIR(directory->type) || node_is_stale(directory)) {
		return node_is_stale(directory) ? -ESTALE : -ENOTDIR;
	}
	if (!cache_is_refreshing(cache)) {
		cache->refresh_status = 0;
		cache->is_surveying = false;
	}
	cache->is_surveying = cache->is_surveying || (directory == cache->top && !cache->is_surveyed);
	cache->is_refresh_ordered = true;
	refresh_add(directory, REFRESH_FIRST);
	return 0;
}

static int
take_order(struct call *call, struct node *node)
{
	const struct bb_payload *payload = &call->request->payload;
	uint8_t order = payload->data_bytes == 1 ? *(const uint8_t *)payload->data : 0;
	struct cache *cache = node->cache;

	if (order == BB_CACHE_RETRY) {
		node_queue_retry(&cache->failed);
		node_queue_retry(&cache->lingering);
		return 0;
	}
	if (order < BB_CACHE_UNDO || order > BB_CACHE_REFRESH) {
		return -EINVAL;
	}
	if (!cache_may_change(cache, call)) {
		return -EPERM;
	}
	if (order == BB_CACHE_REFRESH || cache->record.closing) {
		return order == BB_CACHE_REFRESH ? order_refresh(node) : 0;
	}
	if (order == BB_CACHE_UNDO && has_work_left(cache)) {
		return -EBUSY;
	}
	cache->record.closing = CLOSING_RESTORING;

	int rc = cache_save(cache);

	cache->record.closing = rc == 0 ? CLOSING_RESTORING : CLOSING_NOT;
	caches_wake(node->caches);
	return rc;
}

/* ---- Asking ---- */

static int
answer(struct call *call, size_t size)
{
	call->request->reply.value = size;
	request_set_result(call->request, call->wire->size >= size ? size : 0);
	return call->wire->size != 0 && call->wire->size < size ? -ERANGE : 0;
}

static int
answer_text(struct call *call, const char *text)
{
	return answer(call, (size_t)(stpcpy(call->result, text) - (char *)call->result));
}

static const char *
cause_of(const struct node *node)
{
	if (is_backing_file_lost(node->failure) && !node->is_removed && (node->flags & NODE_DATA_DIRTY) &&
	    !node_is_whole(node)) {
		return "Conflict: it was changed outside the cache, which has only parts of its own version";
	}
	return cache_strerror(node->failure);
}

static char *
tell_failures(const struct cache *cache, char *end, const char *limit)
{
	const struct node *node = TAILQ_FIRST(&cache->failed);
	char path[BB_PATH_MAX], own[BBFS_PATH_MAX];

	for (int told = 0; node != NULL && told < FAILURES_TOLD_MAX;
	     told++, node = TAILQ_NEXT(node, queue_link)) {
		const char *cause = cause_of(node);

		node_describe(node, path);
		if (!bb_stage_is_conflict(node->failure) || node->is_removed ||
		    bbfs_path_of(cache->caches->fs, node->ino, own) != 0) {
			own[0] = '\0';
		}
		if (strlen(path) + strlen(cause) + strlen(own) + 3 > (size_t)(limit - end)) {
			break;
		}
		end = stpcpy(stpcpy(stpcpy(end, path) + 1, cause) + 1, own) + 1;
	}
	return end;
}

static uint64_t
count_conflicts(const struct cache *cache)
{
	const struct node *node;
	uint64_t count = 0;

	TAILQ_FOREACH(node, &cache->failed, queue_link) {
		count += bb_stage_is_conflict(node->failure);
	}
	return count;
}

static int
tell_status(struct call *call, const struct node *node, bool waits)
{
	struct cache *cache = node->cache;
	struct bb_cache_status *status = call->result;
	bool closing = cache->record.closing;

	if (waits && (closing || cache_is_busy(cache) || cache_is_refreshing(cache)) &&
	    !call->request->wait.timed_out) {
		return wait_queue_add(&cache->awaiting_rest, call->request, ANSWER_WITHIN_NS);
	}
	*status = (struct bb_cache_status){
		.flags = (node == cache->top ? BB_CACHE_TOP : 0) |
			 (cache_is_busy(cache) ? BB_CACHE_BUSY : 0) | (closing ? BB_CACHE_CLOSING : 0) |
			 (cache_is_refreshing(cache) ? BB_CACHE_REFRESHING : 0) |
			 (cache->read_only ? BB_CACHE_READ_ONLY : 0),
		.uid = cache->record.uid,
		.dirty_bytes = cache->dirty_bytes,
		.drained_bytes = cache->drained_bytes,
		.fetched_bytes = cache->fetched_bytes,
		.evicted_bytes = cache->evicted_bytes,
		.pending = cache->queued_count + cache->outward_count,
		.failed = cache->failed_count,
		.conflicts = count_conflicts(cache),
		.refresh_status = cache->is_refresh_ordered ? cache->refresh_status : -ECANCELED,
	};

	char *end = stpcpy(status->text, cache->record.path) + 1;

	end = stpcpy(end,
		     cache_may_change(cache, call) && cache->refresh_status != 0 ? cache->refresh_path : "") +
	      1;
	if (cache_may_change(cache, call) && !closing) {
		end = tell_failures(cache, end, (char *)status + BB_CACHE_STATUS_MAX);
	}
	return answer(call, (size_t)(end - (char *)status));
}

bool
cache_is_control(const struct call *call)
{
	return (call->wire->op == BB_OP_GETXATTR || call->wire->op == BB_OP_SETXATTR) &&
	       strncmp(call->request->payload.strings[1], BB_CACHE_XATTR, strlen(BB_CACHE_XATTR)) == 0;
}

int
cache_serve_control(struct caches *caches, struct call *call, uint64_t ino)
{
	const char *name = call->request->payload.strings[1];
	const char *rival = exclusion_rival(caches->exclusion, ino, call->caller.uid);
	struct node *node = node_find(caches, ino);
	bool read_only = strcmp(name, BB_CACHE_XATTR_READ_ONLY) == 0;
	bool sets = call->wire->op == BB_OP_SETXATTR;

	if (sets && (read_only || strcmp(name, BB_CACHE_XATTR) == 0)) {
		return make(caches, call, ino, node, read_only);
	}
	if (!sets && rival != NULL && strcmp(name, BB_CACHE_XATTR_RIVAL) == 0) {
		return answer_text(call, rival);
	}
	if (node == NULL || node->cache == NULL) {
		return -ENODATA;
	}
	if (sets) {
		return strcmp(name, BB_CACHE_XATTR_ORDER) == 0 ? take_order(call, node) : -EOPNOTSUPP;
	}
	if (strcmp(name, BB_CACHE_XATTR) == 0 && node == node->cache->top) {
		return answer_text(call, node->cache->record.path);
	}
	bool waits = strcmp(name, BB_CACHE_XATTR_SETTLED) == 0;

	return waits || strcmp(name, BB_CACHE_XATTR_STATUS) == 0 ? tell_status(call, node, waits) : -ENODATA;
}
