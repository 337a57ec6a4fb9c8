/*
 * The duty that drains a node's data and attributes. A *bulk* drain has lanes write to the home, which the
 * planner has moved aside. Any other gathers what little was appended, and one job does the rest under the
 * file's name.
 */
#include <stdlib.h>

#include "cache/duties/home.h"
#include "legacy.h"

/* If all that the file has to drain is a short append, or nothing, this gives the size that results. */
static bool
is_short_append(const struct node *node, uint64_t *size)
{
	struct bbfs_attr attr;
	struct range dirty;

	if (!node->version.is_known || node->version.size != node->backed_bytes ||
	    bbfs_getattr(g_target.store->fs, node->ino, &attr) != 0 ||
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
has_data_to_drain(const struct node *node)
{
	return S_ISREG(node->type) && (node->flags & NODE_REWRITTEN);
}

bool
drain_needs_aside(const struct node *node)
{
	uint64_t size;

	return has_data_to_drain(node) && !is_aside(node->home) && !node->stays_put &&
	       !is_short_append(node, &size);
}

/* ---- Ending ---- */

static void
end_ranges(struct duty *duty, const struct range *ranges, unsigned count, uint64_t written_end, int status)
{
	if (status == 0 && written_end > 0) {
		duty->node->backed_bytes =
			bb_min(bb_max(duty->backed_bytes, written_end), duty->node->cut_to);
	}
	for (unsigned i = 0; i < count; i++) {
		slices_end_drain(duty->node, ranges[i], status == 0);
	}
	g_caches.stirred = true;
}

/* The home may grant less than the store does: by an ACL that it has inherited, or with another group. */
static void
follow_rights(const struct duty *duty)
{
	struct node *node = duty->node;
	struct bbfs_attr attr;

	/* The file's other names are separate inodes here, and nothing leads from this one to them. */
	if ((duty->flags & NODE_LINKED) && (duty->flags & (NODE_REMODED | NODE_REGROUPED))) {
		refresh_modes(node->cache);
		cache_save(node->cache);
	}
	if (duty->has_rights && bbfs_getattr(g_target.store->fs, node->ino, &attr) == 0 &&
	    attr.mode == duty->attr.mode && attr.gid == duty->attr.gid) {
		node->flags &= ~(duty->flags & NODE_REMODED);
		node_restrict(node, duty->home_mode, duty->home_gid);
	}
}

static void
record(struct duty *duty)
{
	struct node *node = duty->node;
	int status = duty->status;
	int rc = bbfs_begin(g_target.store->fs,
			    NODE_RECORD_BYTES + BBFS_CALL_BYTES +
				    (node->flags & NODE_LINKED ? CACHE_RECORD_BYTES : 0),
			    0);

	if (rc == -EAGAIN) {
		duty_sync(duty, record);
		return;
	}
	end_ranges(duty, duty->ranges, duty->range_count, duty->written_end, status);
	if (status == 0 && duty->takes_all && S_ISREG(node->type) && (duty->flags & NODE_REWRITTEN)) {
		node->backed_bytes = bb_min(duty->attr.size, node->cut_to);
	}
	node->changed = node->changed || status != 0 || !duty->takes_all;
	node->may_move = node->may_move && status == 0;
	node->is_shut = node->is_shut && (status != 0 || duty->shuts);
	node->stays_put = false;
	node->version = duty->version;
	if (!duty->is_unaccounted) {
		node_set_intent(node, NULL);
	}
	if (rc == 0) {
		if (status == 0) {
			follow_rights(duty);
		}
		node_save(node);
		bbfs_end(g_target.store->fs);
	}
	/* A file must not stay out of sight for as long as, say, its file system is full. */
	node->setback = is_aside(node->home) && !node->gone ? status : 0;
	duty_end(duty, node->setback != 0 ? 0 : status ?: rc);
}

static void
on_drained(struct backing_job *job, int status)
{
	struct duty *duty = duty_of(job);

	duty->status = status;
	duty->is_writing = false;
	duty->cache->drained_bytes += status == 0 ? duty->text_bytes : 0;
	record(duty);
}

/* ---- A bulk drain ---- */

/* The attributes and the ranges are of one moment. */
static void
take_ranges(struct duty *duty)
{
	struct node *node = duty->node;

	bbfs_getattr(g_target.store->fs, node->ino, &duty->attr);
	duty->flags = node->flags;
	duty->range_count = duty->range_index = 0;
	slices_begin_drain(duty);
	node->changed = false;
	node->may_move = duty->takes_all;
}

static void go_on(struct duty *duty);

static void
on_synced(struct backing_io *io, ssize_t result)
{
	struct duty *duty = BB_CONTAINER_OF(io, struct duty, sync);

	duty->status = duty->status ?: (int)result;
	end_ranges(duty, duty->synced_ranges, duty->synced_count, duty->synced_end, (int)result);
	duty->synced_count = 0;
	if (duty->awaits_sync) {
		go_on(duty);
	}
}

/* A drain keeps its file open for more, unless that would hold up other work. */
static bool
may_go_on(const struct duty *duty)
{
	const struct cache *cache = duty->cache;
	const struct node *node = duty->node;

	return duty->status == 0 && !duty->takes_all && duty->range_count > 0 && !node->gone &&
	       !node->truncating && node->cut_to == UINT64_MAX && !cache->record.closing &&
	       TAILQ_EMPTY(&cache->work) && TAILQ_EMPTY(&cache->waiting_duties);
}

/* The ranges have been written. The backing file system is kept busy with the next while they are synced. */
static void
go_on(struct duty *duty)
{
	duty->awaits_sync = duty->synced_count > 0;
	if (duty->awaits_sync) {
		return;
	}
	if (!may_go_on(duty)) {
		/*
		 * What a failed round has written may have holes, and is dirty still, so none of it is kept.
		 */
		duty->kept_size = duty->status != 0 ? duty->node->backed_bytes
						    : bb_max(duty->backed_bytes, duty->written_end);
		duty_submit(duty, home_finish, on_drained);
		return;
	}
	memcpy(duty->synced_ranges, duty->ranges, sizeof(duty->ranges));
	duty->synced_count = duty->range_count;
	duty->synced_end = duty->written_end;
	duty->sync = (struct backing_io){
		.user = duty->job.user, .op = BACKING_FDATASYNC, .fd = duty->fd, .done = on_synced};
	backing_transfer(g_caches.port, &duty->sync);
	take_ranges(duty);
	lanes_move(duty, go_on);
}

static void
on_opened_to_write(struct backing_job *job, int status)
{
	struct duty *duty = duty_of(job);

	duty->status = status;
	duty->is_writing = status == 0;
	g_caches.stirred = true;
	lanes_move(duty, go_on);
}

/* ---- Beginning ---- */

static void
submit(struct duty *duty)
{
	if (duty->is_bulk) {
		duty_submit(duty, home_open_to_write, on_opened_to_write);
	} else {
		duty_submit(duty, home_update, on_drained);
	}
}

static void
save_intent(struct duty *duty)
{
	int rc = duty->status ?: bbfs_begin(g_target.store->fs, NODE_RECORD_BYTES, 0);

	if (rc == -EAGAIN) {
		duty_sync(duty, save_intent);
		return;
	}
	if (rc != 0) {
		duty->status = rc;
		record(duty);
		return;
	}
	duty->intent.append_bytes = duty->is_bulk ? INTENT_ANYTHING : duty->text_bytes;
	duty->intent.mtime = duty->attr.mtime;
	if (!duty->is_bulk) {
		intent_describe(&duty->intent, duty->backed_bytes, duty->text);
	}
	node_set_intent(duty->node, &duty->intent);
	node_save(duty->node);
	bbfs_end(g_target.store->fs);
	duty_sync(duty, submit);
}

void
duty_drain(struct duty *duty)
{
	struct node *node = duty->node;
	uint64_t size = node->backed_bytes;

	/* It may have been written to since the planner looked. */
	if (node->gone || drain_needs_aside(node)) {
		duty_end(duty, 0);
		return;
	}
	duty->is_bulk = has_data_to_drain(node) && !is_short_append(node, &size);
	node->cut_to = UINT64_MAX;
	take_ranges(duty);
	if (S_ISDIR(node->type)) {
		submit(duty);
	} else if (duty->is_bulk || size == node->backed_bytes) {
		duty->attr.size = duty->is_bulk ? duty->attr.size : size;
		save_intent(duty);
	} else {
		duty->attr.size = size;
		duty->text_bytes = size - node->backed_bytes;
		duty->text = cache_must(calloc(1, duty->text_bytes));
		lanes_move(duty, save_intent);
	}
}

/* ---- After a drain whose end is not known ---- */

static void
on_checked(struct backing_job *job, int status)
{
	struct duty *duty = duty_of(job);

	if (status == 0) {
		duty->node->version = duty->version;
		duty->node->unsaved = true;
		node_set_intent(duty->node, NULL);
	}
	duty_end(duty, status);
}

void
duty_check(struct duty *duty)
{
	duty->intent = *duty->node->intent;
	duty_submit(duty, home_check, on_checked);
}
