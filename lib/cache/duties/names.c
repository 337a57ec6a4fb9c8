/* The duties that make, move and remove a name on the backing file system, and reopen a directory there. */
#include <stdlib.h>

#include "cache/duties/home.h"
#include "legacy.h"

#define EPLANNED_AGAIN 1901 /* the move is dropped, which is no failure */

/* After these the change may or may not have been made, so the record keeps its intent. */
static bool
is_doubtful(int status)
{
	return status == -EIO || status == -ETIMEDOUT || status == -ENOTCONN || status == -ESTALE ||
	       status == -ENOMEM || status == -ECONNABORTED || status == -ESHUTDOWN || status == -EINTR;
}

/* Another file has been moved over its home. */
static void
displace(struct node *node)
{
	node->failure = 0;
	spot_leave(&node->home);
	node_clear_grave(node);
	node_schedule(node);
}

/* The spot that it leaves is free only together with the record that says so. */
static void
record(struct duty *duty)
{
	struct node *node = duty->node;
	int rc = is_doubtful(duty->status) ? duty->status
					   : bbfs_begin(g_target.store->fs, 6 * NODE_RECORD_BYTES, 0);

	if (rc == -EAGAIN) {
		duty_sync(duty, record);
		return;
	}
	node->in_doubt = rc != 0;
	if (rc != 0) {
		duty_end(duty, rc);
		return;
	}
	node->version = duty->version;
	if (node->next != NULL && node->next->twin != NULL && duty->status != 0) {
		node->next->twin->owner->version = duty->replaced;
		node_save(node->next->twin->owner);
	}
	if (duty->status == 0) {
		if (node->home != NULL) {
			node_note_entries_changed(node->home->directory);
		}
		if (node->next != NULL) {
			node_note_entries_changed(node->next->directory);
		}
		if (node->next != NULL && node->next->twin != NULL) {
			displace(node->next->twin->owner);
		}
		if (node->home == NULL || S_ISDIR(node->type)) {
			node->flags |= NODE_DIRTY;
			node->changed = true;
		}
		if (node->home == NULL && S_ISREG(node->type)) {
			node->flags |= is_aside(node->next) ? NODE_DRAFT : 0;
			node->flags |= duty->attr.mode & (S_ISUID | S_ISGID) ? NODE_REMODED : 0;
		}
		node->flags &= ~(is_aside(node->next) ? 0 : NODE_DRAFT);
		spot_leave(&node->home);
		node->home = node->next;
		node->next = NULL;
	}
	spot_leave(&node->next);
	node_save(node);
	bbfs_end(g_target.store->fs);
	cache_requeue(&node->dependents); /* even if it has failed, it is no longer in their way */
	duty_end(duty, duty->status == -EPLANNED_AGAIN ? 0 : duty->status);
}

static void
on_run(struct backing_job *job, int status)
{
	struct duty *duty = duty_of(job);

	/* A user may be allowed to write a file, and not to rename it. */
	if (duty->precedes_drain && status != 0 && !is_doubtful(status) && !bb_stage_is_conflict(status)) {
		duty->node->stays_put = true;
		status = -EPLANNED_AGAIN;
	}
	duty->status = status;
	record(duty);
}

static void
submit(struct duty *duty)
{
	const struct spot *twin = duty->node->next != NULL ? duty->node->next->twin : NULL;
	const struct node *victim = twin != NULL ? twin->owner : duty->node;

	duty->replaces = twin != NULL;
	duty->replaced = victim->version;
	duty->victim_ino = victim->ino;
	duty->victim_type = victim->type;
	duty_submit(duty, home_change_name, on_run);
}

/* The user's removal is durable first. */
void
duty_remove(struct duty *duty)
{
	duty_sync(duty, submit);
}

static void
on_reopened(struct backing_job *job, int status)
{
	struct duty *duty = duty_of(job);

	duty->node->is_shut = status != 0;
	duty->node->changed = true;
	duty_end(duty, status);
}

static void
submit_reopening(struct duty *duty)
{
	duty_submit(duty, home_reopen, on_reopened);
}

/* The record that it is dirty is durable first. */
void
duty_reopen(struct duty *duty)
{
	duty_sync(duty, submit_reopening);
}

static void
disown(struct duty *duty)
{
	int rc = node_disown_home(duty->node);

	if (rc == -EAGAIN) {
		duty_sync(duty, disown);
	} else {
		duty_end(duty, rc);
	}
}

static void
on_returned(struct backing_job *job, int status)
{
	struct duty *duty = duty_of(job);

	if (status != 0 && duty->cache->record.closing) {
		log_line("cannot give %s its name back: %s", duty->path, cache_strerror(status));
	}
	if (status != 0 || duty->cache->record.closing) {
		duty_end(duty, status);
	} else {
		disown(duty);
	}
}

/* For a node that gives up its home, and for all that are aside when their cache is undone. */
void
duty_return(struct duty *duty)
{
	const struct node *node = duty->node;

	duty->discards = duty->cache->record.closing &&
			 (node->gone || node->home == NULL || (node->flags & NODE_DRAFT));
	duty->text =
		cache_must(strdup(name_to_return_to(is_aside(node->home) ? node->home : node->next).text));
	duty_submit(duty, home_return, on_returned);
}

/* Another directory's move, which was planned earlier, may have put the spot under this one. */
static bool
would_hold_itself(const struct node *node)
{
	const struct spot *spot = node->next;

	while (spot != NULL && spot->directory != node) {
		spot = spot->directory->home;
	}
	return spot != NULL;
}

/* The record of its intent is durable first. */
void
duty_place(struct duty *duty)
{
	if (would_hold_itself(duty->node)) {
		duty->status = -EPLANNED_AGAIN;
		record(duty);
		return;
	}
	if (S_ISLNK(duty->attr.mode) && duty->node->home == NULL) {
		duty->text = cache_must(calloc(1, BBFS_PATH_MAX));
		/* One that is gone is made only to be removed. */
		if (bbfs_readlink(g_target.store->fs, duty->node->ino, duty->text) <= 0) {
			duty->text[0] = '.';
		}
	}
	duty_sync(duty, submit);
}
