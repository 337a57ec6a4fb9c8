#include "cache/tasks/refresh.h"

#include <stdlib.h>

#include "cache/backing/errors.h"
#include "cache/conflicts.h"
#include "cache/state/location.h"
#include "cache/state/records.h"
#include "cache/tasks/kinds.h"
#include "cache/tasks/list.h"

struct refresh {
	struct intake intake;
	bool comes_again;     /* to this directory, after those in it */
	uint64_t cookie;      /* among the directory's entries in the store */
	struct node *emptied; /* the directory that it is to drop next */
};

void
refresh_add(struct node *directory, enum refresh_flag flags)
{
	struct refresh_step *step = env_must_alloc(directory->caches->env, sizeof(*step));

	*step = (struct refresh_step){.ino = directory->ino, .flags = flags};
	SLIST_INSERT_HEAD(&directory->cache->refresh_steps, step, link);
	caches_wake(directory->caches);
}

void
refresh_modes(struct cache *cache)
{
	cache->is_surveyed = cache->is_surveying = false;
	cache->wants_survey = true;
	caches_wake(cache->caches);
}

void
refresh_go_on(struct cache *cache)
{
	if (cache->wants_survey && !cache_is_refreshing(cache)) {
		cache->wants_survey = false;
		cache->is_surveying = true;
		cache->refresh_status = 0;
		refresh_add(cache->top, REFRESH_FIRST | REFRESH_MODES_ONLY);
	}
	for (struct refresh_step *step;
	     cache->refresh_task == NULL && (step = SLIST_FIRST(&cache->refresh_steps)) != NULL; free(step)) {
		struct node *directory = node_find(cache->caches, step->ino);

		SLIST_REMOVE_HEAD(&cache->refresh_steps, link);
		if (directory != NULL && !directory->is_removed && !cache->record.closing) {
			cache->refresh_task = cache_task_add(directory, TASK_REFRESH);
			cache->refresh_task->refresh_flags = step->flags;
		}
	}
	if (!cache_is_refreshing(cache) && cache->is_surveying && cache->refresh_status == 0 &&
	    !cache->record.closing) {
		cache->is_surveyed = true;
		cache->is_surveying = cache_save(cache) == -EAGAIN;
	}
}

void
refresh_note_result(const struct cache_task *task, int status)
{
	struct cache *cache = task->cache;
	/*
	 * Nothing can be fetched below a directory that the cache's owner may no longer read, and its mode
	 * says so.
	 */
	bool is_closed_off = status == -EACCES && !(task->refresh_flags & REFRESH_FIRST);

	if (status != 0 && !is_closed_off && cache->refresh_status == 0) {
		cache->refresh_status = status;
		node_describe(task->node, cache->refresh_path);
	}
}

static bool
changes_names(const struct cache_task *task)
{
	return !(task->refresh_flags & REFRESH_MODES_ONLY);
}

/* ---- Dropping ---- */

static bool
may_drop(const struct node *node)
{
	return !node->is_removed && node->location != NULL && !location_is_temporary(node->location) &&
	       node->next_location == NULL && node->task == NULL && node->pending == NULL &&
	       !bbfs_has_entries(node->caches->fs, node->ino) && node->location_count == 0 &&
	       !(S_ISREG(node->type) && (node->flags & NODE_DATA_DIRTY));
}

/*
 * It leaves the store, and its backing file stays. Those who have it open must not write to nowhere: they get
 * ESTALE.
 */
static int
drop(struct node *node)
{
	static const struct bbfs_caller superuser;
	char name[BBFS_NAME_MAX + 1];
	uint64_t directory = bbfs_name_of(node->caches->fs, node->ino, name);
	struct bbfs_place place;
	struct bbfs_attr before;
	int rc = bbfs_getattr(node->caches->fs, directory, &before)
			 ?: bbfs_begin(node->caches->fs, 4 * BBFS_CALL_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	bbfs_look_up(node->caches->fs, directory, name, &place);
	rc = bbfs_remove(node->caches->fs, &superuser, &place, S_ISDIR(node->type));
	if (rc == 0) {
		node->is_abandoned = true;
		node->failure = 0;
		location_leave(&node->location);
		node_mark_removed(node);
		bbfs_mirror_attr(node->caches->fs, directory, &before);
	}
	bbfs_end(node->caches->fs);
	return rc;
}

/* ---- What the listing has found ---- */

/* What a user has set and the cache has yet to write back stays, unless the directory has been replaced. */
static int
take_attributes(struct node *node, const struct listed *listed)
{
	struct bbfs_attr attr, wanted = listed->attr;
	bool is_replaced = node->version.ino != 0 && node->version.ino != listed->st.st_ino;

	if (bbfs_getattr(node->caches->fs, node->ino, &attr) != 0 || node->pending != NULL ||
	    (!is_replaced && (node->flags & (NODE_MODE_SET | NODE_GROUP_SET)))) {
		return 0;
	}
	if (node->flags & NODE_DIRTY) {
		wanted.mode = (attr.mode & ~BACKING_OTHERS) | (wanted.mode & BACKING_OTHERS);
		wanted.atime = attr.atime;
		wanted.mtime = attr.mtime;
	}
	if (wanted.mode == attr.mode && wanted.gid == attr.gid && wanted.uid == attr.uid && !is_replaced &&
	    node->version.ctime.sec == wanted.ctime.sec && node->version.ctime.nsec == wanted.ctime.nsec) {
		return 0;
	}
	int rc = bbfs_begin(node->caches->fs, NODE_RECORD_BYTES + BBFS_CALL_BYTES, 0);

	if (rc == 0) {
		wanted.size = 0;
		bbfs_mirror_attr(node->caches->fs, node->ino, &wanted);
		node->flags &= ~(NODE_MODE_SET | NODE_GROUP_SET | NODE_LINKED);
		node->flags |= S_ISREG(node->type) && wanted.nlink > 1 ? NODE_LINKED : 0;
		node->version = version_of(&listed->st);
		node_save(node);
		bbfs_end(node->caches->fs);
	}
	return rc;
}

static int
take_in(struct intake *intake, const struct listed *listed)
{
	const struct cache_task *task = intake->task;
	const struct location *location = location_find(task->node, listed->strings);

	if (location == NULL) {
		return changes_names(task) ? intake_adopt(intake, listed) : 0;
	}
	struct node *node = location->owner;

	if (location->twin != NULL || location != node->location || location_is_temporary(location)) {
		return 0;
	}
	bool is_same = version_is(&node->version, node->type, &listed->st);

	if (node->is_removed) {
		if (!changes_names(task) || node->pending != NULL || is_same) {
			return 0;
		}
		/*
		 * The file that the user removed has been replaced outside. The new one stays, and is shown.
		 */
		return conflict_forgo_removal(node) ?: intake_adopt(intake, listed);
	}
	if (!changes_names(task)) {
		return node->flags & NODE_MODE_SET ? 0
						   : node_restrict(node, listed->attr.mode, listed->attr.gid);
	}
	/*
	 * A file has taken the place of a directory, which must be emptied before the file can be taken in.
	 */
	if (S_ISDIR(node->type) && !S_ISDIR(listed->attr.mode) && !may_drop(node)) {
		BB_CONTAINER_OF(intake, struct refresh, intake)->comes_again = true;
		return 0;
	}
	node->listed_by = task->serial;
	if (S_ISDIR(node->type) ? S_ISDIR(listed->attr.mode) : is_same) {
		return take_attributes(node, listed);
	}
	if (!may_drop(node)) {
		return 0;
	}
	return drop(node) ?: intake_adopt(intake, listed);
}

static int
take_in_some(struct refresh *refresh)
{
	const struct cache_task *task = refresh->intake.task;
	int rc = intake_some(&refresh->intake, take_in);

	if (rc == 0 && (task->node->flags & NODE_UNLISTED) && changes_names(task)) {
		rc = directory_mark_listed(task->node);
	}
	return rc;
}

/* ---- What the store has ---- */

struct entries {
	unsigned count;
	struct {
		uint64_t ino, cookie;
	} each[LISTED_AT_ONCE];
};

static bool
add_entry(void *argument, const char *name, uint64_t ino, uint32_t mode, uint64_t cookie)
{
	struct entries *entries = argument;

	(void)name;
	(void)mode;
	if (entries->count == BB_COUNT_OF(entries->each)) {
		return false;
	}
	entries->each[entries->count].ino = ino;
	entries->each[entries->count++].cookie = cookie;
	return true;
}

static int
review(const struct cache_task *task, struct node *node)
{
	bool is_missed = node->location != NULL && node->location->directory == task->node &&
			 !location_is_temporary(node->location) && node->next_location == NULL &&
			 node->listed_by != task->serial;
	bool has_vanished = changes_names(task) && is_missed;
	bool is_lost = changes_names(task) && !S_ISDIR(node->type) && is_backing_file_lost(node->failure);

	if ((has_vanished || is_lost) && may_drop(node)) {
		return drop(node);
	}
	if (S_ISDIR(node->type) && !(node->flags & NODE_UNLISTED) &&
	    !(task->refresh_flags & REFRESH_SHALLOW)) {
		refresh_add(node, (task->refresh_flags & REFRESH_MODES_ONLY) |
					  (has_vanished ? REFRESH_VANISHED : 0));
	}
	return 0;
}

/* Once the last of what was in it has gone, a directory that has vanished goes too, and so on upwards. */
static int
drop_emptied(struct refresh *refresh)
{
	char name[BBFS_NAME_MAX + 1];
	struct node *node = refresh->emptied ?: refresh->intake.task->node;
	int rc = 0;

	while (rc == 0 && node->has_vanished && may_drop(node)) {
		struct node *directory =
			node_find(node->caches, bbfs_name_of(node->caches->fs, node->ino, name));

		refresh->emptied = node;
		rc = drop(node);
		node = directory;
	}
	return rc;
}

static int
review_some(struct refresh *refresh)
{
	const struct cache_task *task = refresh->intake.task;
	struct caches *caches = task->cache->caches;
	struct entries entries = {0};

	if (task->cache->record.closing || caches->is_stopping) {
		return -ESTALE;
	}
	if (!task->node->is_removed) {
		bbfs_readdir(caches->fs, task->node->ino, refresh->cookie, add_entry, &entries);
	}
	for (unsigned i = 0; i < entries.count; i++) {
		int rc = review(task, node_find(caches, entries.each[i].ino));

		if (rc != 0) {
			return rc;
		}
		refresh->cookie = entries.each[i].cookie;
	}
	return entries.count == BB_COUNT_OF(entries.each) ? -EAGAIN : drop_emptied(refresh);
}

/* ---- The task ---- */

/* A directory below the top that is missing, or has yet to be made, has an empty listing. */
static int
read_listing(struct intake *intake, struct backing_file *file)
{
	const struct cache_task *task = intake->task;
	struct node *directory = task->node;
	bool is_known_gone = task->refresh_flags & REFRESH_VANISHED;
	bool is_top = directory == task->cache->top;

	if (!is_known_gone && !is_top && directory->location == NULL) {
		return 0;
	}
	int rc = is_known_gone ? -ENOENT : intake_read(intake, file);
	bool is_missing = rc == -ENOENT || rc == -ENOTDIR || rc == -ELOOP;

	if (rc != 0 && (!is_missing || is_top)) {
		return rc;
	}
	directory->has_vanished = is_missing && changes_names(task);
	if (is_missing) {
		intake->listing.size = 0;
	}
	return 0;
}

int
run_refresh_task(struct cache_task *task, struct backing_file *file)
{
	struct store *store = task->cache->caches->store;
	struct refresh refresh = {.intake.task = task, .cookie = BBFS_AFTER_DOTS};
	int rc = 0;

	if ((task->refresh_flags & REFRESH_FIRST) && changes_names(task)) {
		rc = STORE_APPLY(store, conflicts_forgo_removals(task->node));
	}
	rc = rc ?: read_listing(&refresh.intake, file);
	rc = rc ?: STORE_APPLY(store, take_in_some(&refresh));
	free(refresh.intake.listing.records);
	if (rc != 0) {
		return rc;
	}
	/*
	 * The steps are a stack, so this one comes after those that the review adds for the directories in
	 * it.
	 */
	if (refresh.comes_again && !(task->refresh_flags & REFRESH_SHALLOW)) {
		refresh_add(task->node, REFRESH_SHALLOW);
	}
	return STORE_APPLY(store, review_some(&refresh));
}
