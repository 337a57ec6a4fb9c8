/*
 * A refresh lists each directory again that has been listed, and brings the store into line with it. What has
 * changed outside is dropped, and taken in as a new file, unless the cache has data for it that has not
 * drained.
 *
 * Its duty runs alone, and nothing is planned meanwhile, so the homes are as the nodes have them. Users go
 * on.
 */
#include <stdlib.h>

#include "cache/duties/listing.h"
#include "legacy.h"

void
refresh_add(struct node *directory, enum refresh_flag flags)
{
	struct refresh_step *step = cache_must(malloc(sizeof(*step)));

	*step = (struct refresh_step){.ino = directory->ino, .flags = flags};
	SLIST_INSERT_HEAD(&directory->cache->refresh_steps, step, link);
	g_caches.stirred = true;
}

void
refresh_modes(struct cache *cache)
{
	cache->is_surveyed = cache->is_surveying = false;
	cache->wants_survey = true;
	g_caches.stirred = true;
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
	     cache->refresh_duty == NULL && (step = SLIST_FIRST(&cache->refresh_steps)) != NULL; free(step)) {
		struct node *directory = node_find(step->ino);

		SLIST_REMOVE_HEAD(&cache->refresh_steps, link);
		if (directory != NULL && !directory->gone && !cache->record.closing) {
			cache->refresh_duty = duty_add(directory, DUTY_REFRESH);
			cache->refresh_duty->refresh_flags = step->flags;
		}
	}
	if (!cache_is_refreshing(cache) && cache->is_surveying && cache->refresh_status == 0 &&
	    !cache->record.closing) {
		cache->is_surveyed = true;
		cache->is_surveying = cache_save(cache) == -EAGAIN;
	}
}

static bool
changes_names(const struct duty *duty)
{
	return !(duty->refresh_flags & REFRESH_MODES_ONLY);
}

/* ---- Dropping ---- */

static bool
may_drop(const struct node *node)
{
	return !node->gone && node->home != NULL && !is_aside(node->home) && node->next == NULL &&
	       node->duty == NULL && node->intent == NULL &&
	       !bbfs_has_entries(g_target.store->fs, node->ino) && node->spot_count == 0 &&
	       !(S_ISREG(node->type) && (node->flags & NODE_REWRITTEN));
}

/*
 * It leaves the store, and its home stays. Those who have it open must not write to nowhere: they get ESTALE.
 */
static int
drop(struct node *node)
{
	static const struct bbfs_caller superuser;
	char name[BBFS_NAME_MAX + 1];
	uint64_t directory = bbfs_name_of(g_target.store->fs, node->ino, name);
	struct bbfs_place place;
	struct bbfs_attr before;
	int rc = bbfs_getattr(g_target.store->fs, directory, &before)
			 ?: bbfs_begin(g_target.store->fs, 4 * BBFS_CALL_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	bbfs_look_up(g_target.store->fs, directory, name, &place);
	rc = bbfs_remove(g_target.store->fs, &superuser, &place, S_ISDIR(node->type));
	if (rc == 0) {
		node->abandoned = true;
		node->failure = 0;
		spot_leave(&node->home);
		node_bury(node);
		bbfs_mirror_attr(g_target.store->fs, directory, &before);
	}
	bbfs_end(g_target.store->fs);
	return rc;
}

/* ---- What the listing has found ---- */

/* What a user has set and the cache has yet to drain stays, unless the directory has been replaced. */
static int
take_attributes(struct node *node, const struct found *found)
{
	struct bbfs_attr attr, wanted = found->attr;
	bool is_replaced = node->version.ino != 0 && node->version.ino != found->st.st_ino;

	if (bbfs_getattr(g_target.store->fs, node->ino, &attr) != 0 || node->intent != NULL ||
	    (!is_replaced && (node->flags & (NODE_REMODED | NODE_REGROUPED)))) {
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
	int rc = bbfs_begin(g_target.store->fs, NODE_RECORD_BYTES + BBFS_CALL_BYTES, 0);

	if (rc == 0) {
		wanted.size = 0;
		bbfs_mirror_attr(g_target.store->fs, node->ino, &wanted);
		node->flags &= ~(NODE_REMODED | NODE_REGROUPED | NODE_LINKED);
		node->flags |= S_ISREG(node->type) && wanted.nlink > 1 ? NODE_LINKED : 0;
		node->version = version_of(&found->st);
		node_save(node);
		bbfs_end(g_target.store->fs);
	}
	return rc;
}

static int
take_in(struct duty *duty, const struct found *found)
{
	const struct spot *spot = spot_find(duty->node, found->strings);
	struct node *node = spot != NULL ? spot->owner : NULL;

	if (node == NULL) {
		return changes_names(duty) ? listing_adopt(duty, found) : 0;
	}
	if (spot->twin != NULL || spot != node->home || is_aside(spot)) {
		return 0;
	}
	if (node->gone) {
		bool is_lost = changes_names(duty) && node->intent == NULL &&
			       !version_is(&node->version, node->type, &found->st);

		return is_lost ? conflict_forgo_removal(node) ?: listing_adopt(duty, found) : 0;
	}
	if (!changes_names(duty)) {
		return node->flags & NODE_REMODED ? 0
						  : node_restrict(node, found->attr.mode, found->attr.gid);
	}
	if (S_ISDIR(node->type) && !S_ISDIR(found->attr.mode) && !may_drop(node)) {
		/*
		 * A file has taken the place of a directory, which must be emptied before that can be taken
		 * in.
		 */
		duty->comes_again = true;
		return 0;
	}
	node->listed_by = duty->serial;
	if (S_ISDIR(node->type) ? S_ISDIR(found->attr.mode)
				: version_is(&node->version, node->type, &found->st)) {
		return take_attributes(node, found);
	}
	return may_drop(node) ? drop(node) ?: listing_adopt(duty, found) : 0;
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
review(struct duty *duty, struct node *node)
{
	bool is_missed = node->home != NULL && node->home->directory == duty->node && !is_aside(node->home) &&
			 node->next == NULL && node->listed_by != duty->serial;
	bool has_vanished = changes_names(duty) && is_missed;
	bool is_lost = changes_names(duty) && !S_ISDIR(node->type) && has_lost_home(node->failure);

	if ((has_vanished || is_lost) && may_drop(node)) {
		return drop(node);
	}
	if (S_ISDIR(node->type) && !(node->flags & NODE_UNLISTED) &&
	    !(duty->refresh_flags & REFRESH_SHALLOW)) {
		refresh_add(node, (duty->refresh_flags & REFRESH_MODES_ONLY) |
					  (has_vanished ? REFRESH_VANISHED : 0));
	}
	return 0;
}

/* Once the last of what was in it has gone, a directory that has vanished goes too, and so on upwards. */
static int
drop_emptied(struct duty *duty)
{
	char name[BBFS_NAME_MAX + 1];
	struct node *node = duty->emptied ?: duty->node;
	int rc = 0;

	while (rc == 0 && node->has_vanished && may_drop(node)) {
		struct node *directory = node_find(bbfs_name_of(g_target.store->fs, node->ino, name));

		duty->emptied = node;
		rc = drop(node);
		node = directory;
	}
	return rc;
}

static void
end(struct duty *duty, int status)
{
	struct cache *cache = duty->cache;

	/*
	 * Nothing can be fetched below a directory that the cache's owner may no longer read, and its mode
	 * says so.
	 */
	if (status == -EACCES && !(duty->refresh_flags & REFRESH_FIRST)) {
		status = 0;
	}
	if (status != 0 && cache->refresh_status == 0) {
		cache->refresh_status = status;
		node_describe(duty->node, cache->refresh_path);
	}
	duty_end(duty, 0);
}

static void
review_some(struct duty *duty)
{
	struct entries entries = {0};
	int rc = duty->cache->record.closing ? -ESTALE : 0;

	if (rc == 0 && !duty->node->gone) {
		bbfs_readdir(g_target.store->fs, duty->node->ino, duty->cookie, add_entry, &entries);
	}
	for (unsigned i = 0; rc == 0 && i < entries.count; i++) {
		rc = review(duty, node_find(entries.each[i].ino));
		duty->cookie = rc == 0 ? entries.each[i].cookie : duty->cookie;
	}
	rc = rc ?: entries.count == BB_COUNT_OF(entries.each) ? -EAGAIN : drop_emptied(duty);
	if (rc == -EAGAIN) {
		duty_sync(duty, review_some);
	} else {
		end(duty, rc);
	}
}

static void
take_in_some(struct duty *duty)
{
	struct node *directory = duty->node;
	int rc = listing_restrict(duty) ?: listing_for_some(duty, take_in);

	if (rc == 0 && (directory->flags & NODE_UNLISTED) && changes_names(duty)) {
		rc = listing_mark_done(directory);
	}
	if (rc == -EAGAIN) {
		duty_sync(duty, take_in_some);
		return;
	}
	if (rc != 0) {
		end(duty, rc);
		return;
	}
	/* The steps are a stack, so this one comes after those of the directories in it. */
	if (duty->comes_again && !(duty->refresh_flags & REFRESH_SHALLOW)) {
		refresh_add(directory, REFRESH_SHALLOW);
	}
	duty->cookie = BBFS_AFTER_DOTS;
	review_some(duty);
}

static void
on_read(struct backing_job *job, int status)
{
	struct duty *duty = duty_of(job);
	bool is_missing = status == -ENOENT || status == -ENOTDIR || status == -ELOOP;

	if (status != 0 && (!is_missing || duty->node == duty->cache->top)) {
		end(duty, status);
		return;
	}
	duty->node->has_vanished = is_missing && changes_names(duty);
	duty->text_bytes = is_missing ? 0 : duty->text_bytes;
	take_in_some(duty);
}

void
duty_refresh(struct duty *duty)
{
	bool forgoes = (duty->refresh_flags & REFRESH_FIRST) && changes_names(duty);
	int rc = duty->status ?: forgoes ? conflicts_forgo_removals(duty->node) : 0;

	if (rc == -EAGAIN) {
		duty_sync(duty, duty_refresh);
	} else if (rc != 0) {
		end(duty, rc);
	} else if (duty->refresh_flags & REFRESH_VANISHED) {
		on_read(&duty->job, -ENOENT);
	} else if (duty->node->home == NULL && duty->node != duty->cache->top) {
		take_in_some(duty);
	} else {
		listing_read(duty, on_read);
	}
}
