/*
 * The task that writes a node's data and attributes back. In this order:
 *
 *     1. It takes the attributes and a batch of dirty ranges, which are of one moment.
 *     2. It stores what it is about to do, and waits until that is durable.
 *     3. It changes the backing file, and syncs it.
 *     4. It stores the file's new version, and the ranges are clean.
 *
 * A *bulk* write-back has the pump write the ranges, to a file that the planner has given a temporary name.
 * Any other gathers what little was appended, and makes one call that does all of step 3 under the file's own
 * name.
 */
#include "cache/tasks/write_back.h"

#include <stdlib.h>

#include "cache/backing/contents.h"
#include "cache/state/location.h"
#include "cache/state/records.h"
#include "cache/tasks/kinds.h"
#include "cache/tasks/pieces.h"
#include "cache/tasks/refresh.h"

struct write_back {
	struct cache_task *task;
	struct node *node;
	struct backing_file *file;
	struct file_update update;
	uint32_t flags; /* the node's, when the batch was taken */
	struct dirty_batch batch;

	/* The previous batch of a bulk write-back, which is synced while this one is written. */
	struct pump_sync sync;
	struct dirty_batch syncing;
	uint64_t syncing_end;
};

/* If all that the file has to write back is a short append, or nothing, this gives the size that results. */
static bool
is_short_append(const struct node *node, uint64_t *size)
{
	struct bbfs_attr attr;
	struct range dirty;

	if (!node->version.is_known || node->version.size != node->backed_bytes ||
	    bbfs_getattr(node->caches->fs, node->ino, &attr) != 0 ||
	    !slices_find_dirty(node, APPEND_BYTES_MAX, &dirty)) {
		return false;
	}
	/* A write that is under way has made the file longer already, and is not yet among what is dirty. */
	*size = node_is_being_changed(node) ? bb_min(attr.size, bb_max(dirty.end, node->backed_bytes))
					    : attr.size;
	return (dirty.end == 0 || dirty.start >= node->backed_bytes) && *size >= node->backed_bytes &&
	       *size - node->backed_bytes <= APPEND_BYTES_MAX;
}

static bool
has_dirty_data(const struct node *node)
{
	return S_ISREG(node->type) && (node->flags & NODE_DATA_DIRTY);
}

bool
write_back_needs_temporary_name(const struct node *node)
{
	uint64_t size;

	return has_dirty_data(node) && !location_is_temporary(node->location) && !node->writes_in_place &&
	       !is_short_append(node, &size);
}

/* ---- Batches ---- */

static void
take_batch(struct write_back *work)
{
	struct node *node = work->node;

	bbfs_getattr(node->caches->fs, node->ino, &work->file->attr);
	work->flags = node->flags;
	work->update.sets_mode = node->flags & NODE_MODE_SET;
	work->update.sets_group = node->flags & NODE_GROUP_SET;
	slices_begin_write_back(node, &work->batch);
	node->is_changed = false;
	node->may_move = work->batch.is_last;
}

static void
end_batch(struct write_back *work, const struct dirty_batch *batch, uint64_t written_end, int status)
{
	struct node *node = work->node;

	if (status == 0 && written_end > 0) {
		node->backed_bytes =
			bb_min(bb_max(work->file->backed_bytes, written_end), node->truncated_to);
	}
	slices_end_write_back(node, batch, status == 0);
	caches_wake(node->caches);
}

/* ---- Before the backing file is touched ---- */

static int
store_pending(struct write_back *work, bool is_bulk)
{
	struct caches *caches = work->node->caches;
	struct pending_write pending = {.append_bytes =
						is_bulk ? PENDING_ANYTHING : work->update.appended_bytes,
					.mtime = work->file->attr.mtime};
	int rc = STORE_APPLY(caches->store, bbfs_begin(caches->fs, NODE_RECORD_BYTES, 0));

	if (rc != 0) {
		return rc;
	}
	if (!is_bulk) {
		pending_write_describe(&pending, work->file->backed_bytes, work->update.appended);
	}
	node_set_pending(work->node, &pending);
	node_save(work->node);
	bbfs_end(caches->fs);
	return store_sync(caches->store);
}

/* ---- A short append, or only attributes ---- */

static int
write_in_one_call(struct write_back *work, uint64_t size)
{
	struct file_update *update = &work->update;
	int rc = 0;

	work->file->attr.size = size;
	update->appended_bytes = size - work->file->backed_bytes;
	if (update->appended_bytes > 0) {
		update->appended = env_must_alloc(work->node->caches->env, update->appended_bytes);
		rc = pieces_gather(work->task, work->file, &work->batch, update->appended);
	}
	/*
	 * A directory's version is only its inode number, so nothing done to it can be mistaken for another's
	 * work.
	 */
	if (rc == 0 && !S_ISDIR(work->node->type)) {
		rc = store_pending(work, false);
	}
	rc = rc ?: call_backing(work->task, backing_file_update, update);
	if (rc == 0) {
		work->task->cache->drained_bytes += update->appended_bytes;
	}
	free(update->appended);
	return rc;
}

/* ---- A bulk write-back ---- */

/*
 * Writers may be waiting for the room, so the batch is clean at once, and not only when the next one is
 * written.
 */
static void
on_synced(struct pump_sync *sync, int status)
{
	struct write_back *work = BB_CONTAINER_OF(sync, struct write_back, sync);

	end_batch(work, &work->syncing, work->syncing_end, status);
}

/* It keeps its file open for another batch, unless that would hold up other work. */
static bool
may_go_on(const struct write_back *work)
{
	const struct node *node = work->node;
	const struct cache *cache = node->cache;

	return !work->batch.is_last && work->batch.count > 0 && !node->is_removed && !node->is_truncating &&
	       node->truncated_to == UINT64_MAX && !cache->record.closing && TAILQ_EMPTY(&cache->work) &&
	       TAILQ_EMPTY(&cache->waiting_tasks);
}

/*
 * The backing file system is kept busy with the next batch while one is synced. The last is left unsynced.
 */
static int
write_batches(struct write_back *work)
{
	struct caches *caches = work->node->caches;
	const struct backing_user owner = cache_user(&work->task->cache->record);

	for (;;) {
		int rc = pieces_write(work->task, work->file, &work->batch, &work->update.written_end);
		int synced = pump_end_sync(&work->sync);

		if (rc != 0 || synced != 0 || !may_go_on(work)) {
			return rc ?: synced;
		}
		work->syncing = work->batch;
		work->syncing_end = work->update.written_end;
		pump_begin_sync(caches->pump, &work->sync, &owner, BACKING_FDATASYNC, work->file->fd);
		take_batch(work);
	}
}

static int
write_in_bulk(struct write_back *work)
{
	struct file_update *update = &work->update;
	struct cache_task *task = work->task;
	int rc = store_pending(work, true);

	if (rc != 0) {
		return rc;
	}
	rc = call_backing(task, backing_file_open_to_write, update);
	if (rc == 0) {
		/* Fetches of the file may run beside it from now on. */
		task->is_writing = true;
		caches_wake(work->node->caches);
		rc = write_batches(work);
	}
	update->status = rc;
	update->is_whole = rc == 0 && work->batch.is_last;
	/* What a failed batch has written may have holes, and is dirty still, so none of it is kept. */
	update->kept_size =
		rc != 0 ? work->node->backed_bytes : bb_max(work->file->backed_bytes, update->written_end);
	rc = call_backing(task, backing_file_finish, update);
	task->is_writing = false;
	return rc;
}

/* ---- Afterwards ---- */

/*
 * The backing file may grant less than the store does: by an ACL that it has inherited, or with another
 * group.
 */
static void
follow_rights(const struct write_back *work)
{
	const struct backing_rights *rights = &work->update.rights;
	const struct bbfs_attr *written = &work->file->attr;
	struct node *node = work->node;
	struct bbfs_attr attr;

	/* The file's other names are separate inodes here, and nothing leads from this one to them. */
	if ((work->flags & NODE_LINKED) && (work->flags & (NODE_MODE_SET | NODE_GROUP_SET))) {
		refresh_modes(node->cache);
		cache_save(node->cache);
	}
	if (rights->is_known && bbfs_getattr(node->caches->fs, node->ino, &attr) == 0 &&
	    attr.mode == written->mode && attr.gid == written->gid) {
		node->flags &= ~(work->flags & NODE_MODE_SET);
		node_restrict(node, rights->mode, rights->gid);
	}
}

static void
note_outcome(struct write_back *work, int status)
{
	struct node *node = work->node;

	end_batch(work, &work->batch, work->update.written_end, status);
	if (status == 0 && work->batch.is_last && S_ISREG(node->type) && (work->flags & NODE_DATA_DIRTY)) {
		node->backed_bytes = bb_min(work->file->attr.size, node->truncated_to);
	}
	node->is_changed = node->is_changed || status != 0 || !work->batch.is_last;
	node->may_move = node->may_move && status == 0;
	node->is_unsearchable = node->is_unsearchable && (status != 0 || work->task->revokes_search);
	node->writes_in_place = false;
	node->version = work->file->version;
	if (!work->update.is_unaccounted) {
		node_set_pending(node, NULL);
	}
}

static int
store_outcome(struct write_back *work, int status)
{
	struct node *node = work->node;
	struct caches *caches = node->caches;
	uint64_t log_bytes =
		NODE_RECORD_BYTES + BBFS_CALL_BYTES + (work->flags & NODE_LINKED ? CACHE_RECORD_BYTES : 0);
	int rc = STORE_APPLY(caches->store, bbfs_begin(caches->fs, log_bytes, 0));

	note_outcome(work, status);
	if (rc == 0) {
		if (status == 0) {
			follow_rights(work);
		}
		node_save(node);
		bbfs_end(caches->fs);
	}
	/*
	 * A failure may last, as when the file system is full, and the file must not keep its temporary name
	 * for that long. So the planner first gives it its own back, and only then fails the node.
	 */
	node->deferred_failure = location_is_temporary(node->location) && !node->is_removed ? status : 0;
	if (node->deferred_failure != 0) {
		return 0;
	}
	return status ?: rc;
}

int
run_write_back_task(struct cache_task *task, struct backing_file *file)
{
	struct node *node = task->node;
	uint64_t size = node->backed_bytes;

	/* A user may have removed it, or written more to it, since the planner looked. */
	if (node->is_removed || write_back_needs_temporary_name(node)) {
		return 0;
	}
	struct write_back work = {.task = task,
				  .node = node,
				  .file = file,
				  .update = {.file = file, .revokes_search = task->revokes_search},
				  .sync.done = on_synced};
	bool is_bulk = has_dirty_data(node) && !is_short_append(node, &size);

	node->truncated_to = UINT64_MAX;
	take_batch(&work);
	return store_outcome(&work, is_bulk ? write_in_bulk(&work) : write_in_one_call(&work, size));
}

/* After a crash, or a failure that left the backing file's version unknown. */
int
run_check_task(struct cache_task *task, struct backing_file *file)
{
	struct node *node = task->node;
	struct pending_check check = {file, *node->pending};
	int rc = call_backing(task, backing_file_check_pending, &check);

	if (rc == 0) {
		node->version = file->version;
		node->is_unsaved = true;
		node_set_pending(node, NULL);
	}
	return rc;
}
