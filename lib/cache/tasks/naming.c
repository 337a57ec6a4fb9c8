/*
 * The tasks that make, move and remove a name on the backing file system, and make a directory there
 * searchable. Each first waits until the record that calls for it is durable, so that a restart knows what
 * may have been done.
 */
#include "cache/backing/errors.h"
#include "cache/backing/rename.h"
#include "cache/conflicts.h"
#include "cache/state/location.h"
#include "cache/state/queue.h"
#include "cache/state/records.h"
#include "cache/tasks/kinds.h"

#define EPLANNED_AGAIN 1901 /* the move is dropped, which is no failure */

/* After these the change may or may not have been made, so the node keeps its next location. */
static bool
is_doubtful(int status)
{
	return status == -EIO || status == -ETIMEDOUT || status == -ENOTCONN || status == -ESTALE ||
	       status == -ENOMEM || status == -ECONNABORTED || status == -ESHUTDOWN || status == -EINTR;
}

/* The node whose backing file is at this node's next location, or NULL. */
static struct node *
replaced_by(const struct node *node)
{
	const struct location *next = node->next_location;

	return next != NULL && next->twin != NULL ? next->twin->owner : NULL;
}

/* Another file has been moved over its backing file. */
static void
displace(struct node *node)
{
	node->failure = 0;
	location_leave(&node->location);
	node_clear_tombstone(node);
	node_schedule(node);
}

/* The backing file is at the node's next location now, or is removed if there is none. */
static void
note_moved(struct node *node, const struct backing_file *file)
{
	bool is_new = node->location == NULL;

	if (node->location != NULL) {
		node_note_entries_changed(node->location->directory);
	}
	if (node->next_location != NULL) {
		node_note_entries_changed(node->next_location->directory);
	}
	if (replaced_by(node) != NULL) {
		displace(replaced_by(node));
	}
	if (is_new || S_ISDIR(node->type)) {
		node->flags |= NODE_DIRTY;
		node->is_changed = true;
	}
	if (!location_is_temporary(node->next_location)) {
		node->flags &= ~NODE_DRAFT;
	} else if (is_new && S_ISREG(node->type)) {
		node->flags |= NODE_DRAFT;
	}
	/*
	 * A file is made without its set-id bits, and only a mode that a user has set is written back in
	 * full.
	 */
	if (is_new && S_ISREG(node->type) && (file->attr.mode & (S_ISUID | S_ISGID))) {
		node->flags |= NODE_MODE_SET;
	}
	location_leave(&node->location);
	node->location = node->next_location;
	node->next_location = NULL;
}

/*
 * The location that the node leaves becomes free in the same change of the store as the record that says so.
 * Otherwise another node could take it, and after a crash two records would name it.
 */
static int
store_outcome(struct node *node, const struct name_change *change, int status)
{
	struct caches *caches = node->caches;
	int rc = is_doubtful(status)
			 ? status
			 : STORE_APPLY(caches->store, bbfs_begin(caches->fs, 6 * NODE_RECORD_BYTES, 0));

	node->is_in_doubt = rc != 0;
	if (rc != 0) {
		return rc;
	}
	node->version = change->file->version;
	if (status == 0) {
		note_moved(node, change->file);
	} else if (change->replaces && replaced_by(node) != NULL) {
		replaced_by(node)->version = change->replaced;
		node_save(replaced_by(node));
	}
	location_leave(&node->next_location);
	node_save(node);
	bbfs_end(caches->fs);
	node_queue_retry(&node->dependents); /* even if it has failed, it is no longer in their way */
	return status == -EPLANNED_AGAIN ? 0 : status;
}

static int
change_name(struct cache_task *task, struct name_change *change)
{
	struct node *node = task->node;
	int rc = store_sync(node->caches->store);

	if (rc != 0) {
		return rc;
	}
	const struct node *victim = replaced_by(node) ?: node;

	change->replaces = victim != node;
	change->replaced = victim->version;
	change->victim = node_name_owner(victim);
	change->victim_type = victim->type;
	rc = call_backing(task, backing_file_change_name, change);

	/* A user may be allowed to write a file, and not to rename it. */
	if (task->precedes_write_back && rc != 0 && !is_doubtful(rc) && !bb_stage_is_conflict(rc)) {
		node->writes_in_place = true;
		rc = -EPLANNED_AGAIN;
	}
	return store_outcome(node, change, rc);
}

/* Another directory's move, which was planned earlier, may have put the next location under this one. */
static bool
would_hold_itself(const struct node *node)
{
	const struct location *location = node->next_location;

	while (location != NULL && location->directory != node) {
		location = location->directory->location;
	}
	return location != NULL;
}

int
run_place_task(struct cache_task *task, struct backing_file *file)
{
	struct node *node = task->node;
	char target[BBFS_PATH_MAX];
	struct name_change change = {.file = file, .link_target = target};

	if (would_hold_itself(node)) {
		return store_outcome(node, &change, -EPLANNED_AGAIN);
	}
	if (S_ISLNK(node->type) && node->location == NULL) {
		memset(target, 0, sizeof(target));
		/*
		 * A link that its user has removed meanwhile is made only to be removed, so any target will
		 * do.
		 */
		if (bbfs_readlink(node->caches->fs, node->ino, target) <= 0) {
			target[0] = '.';
		}
	}
	return change_name(task, &change);
}

int
run_remove_task(struct cache_task *task, struct backing_file *file)
{
	return change_name(task, &(struct name_change){.file = file, .removes = true});
}

/* The planner has marked the directory dirty, so it gets its true mode back even after a crash. */
int
run_grant_search_task(struct cache_task *task, struct backing_file *file)
{
	struct node *node = task->node;
	int rc = store_sync(node->caches->store) ?: call_backing(task, backing_file_grant_search, file);

	node->is_unsearchable = rc != 0;
	node->is_changed = true;
	return rc;
}

/*
 * For a node that gives up its backing file after a conflict, and for each one that has a temporary name when
 * its cache is undone. It changes no record beforehand: after a crash it is simply made again.
 */
int
run_restore_name_task(struct cache_task *task, struct backing_file *file)
{
	const struct cache_record *record = &task->cache->record;
	struct node *node = task->node;
	const struct private_name name = location_former_name(
		location_is_temporary(node->location) ? node->location : node->next_location);
	bool is_unwanted = node->is_removed || node->location == NULL || (node->flags & NODE_DRAFT);
	struct name_change change = {
		.file = file, .restored_name = name.text, .discards = record->closing && is_unwanted};
	int rc = call_backing(task, backing_file_restore_name, &change);

	if (rc != 0 && record->closing && !node->caches->is_stopping) {
		env_log(node->caches->env, "cannot give %s its name back: %s", file->path,
			cache_strerror(rc));
	}
	if (rc != 0 || record->closing) {
		return rc;
	}
	return STORE_APPLY(node->caches->store, node_disown_backing_file(node));
}
