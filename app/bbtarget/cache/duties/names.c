/* The duties that make, move and remove a name on the backing file system, and reopen a directory there. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cache/model.h"

/* Its directory's own duty may take the permission away again. */
#define LOOSENINGS_MAX 3

#define EPLANNED_AGAIN 1901 /* the move is dropped, which is no failure */

/* One end of a change, on the duty's thread. */
struct end {
	int directory;
	const char *name;
	bool is_in_top;
};

static int
open_end(const struct duty *duty, const char *path, struct end *end)
{
	end->directory = backing_open_parent(g_options.backing, path, &end->name);
	end->is_in_top = (size_t)(end->name - path) <= duty->top_length + (duty->top_length > 0);
	return end->directory < 0 ? end->directory : 0;
}

/* Nobody can sync a directory that they may not read, and some file systems sync none. */
static int
close_end(struct end *end, int status)
{
	int fd = status == 0 && end->directory >= 0 ? backing_open_at(end->directory, "", O_RDONLY, 0) : -1;

	if (fd >= 0) {
		status = fsync(fd) == 0 || errno == EINVAL ? 0 : -EIO;
		close(fd);
	}
	if (end->directory >= 0) {
		close(end->directory);
	}
	return status;
}

/*
 * The store allowed the change when it was made, but a directory may have become read-only since. It gets its
 * mode back when it is next drained, which every change in it brings about.
 */
static bool
loosen(int directory, const char *name, mode_t permission)
{
	struct stat st;

	return fstatat(directory, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(st.st_mode) &&
	       !(st.st_mode & permission) &&
	       fchmodat(directory, name, (st.st_mode & ALLPERMS) | permission, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool
loosen_end(const struct end *end)
{
	return end->directory >= 0 && !end->is_in_top && loosen(end->directory, ".", S_IWUSR);
}

static int
persist(const struct duty *duty, const struct end *from, const struct end *to,
	int (*change)(const struct duty *duty, const struct end *from, const struct end *to))
{
	int rc = change(duty, from, to);

	for (int tries = 0; rc == -EACCES && tries < LOOSENINGS_MAX; tries++) {
		bool loosened = loosen_end(from);

		loosened = loosen_end(to) || loosened;
		if (!loosened && !(from->directory >= 0 && to->directory >= 0 &&
				   loosen(from->directory, from->name, S_IWUSR))) {
			break;
		}
		rc = change(duty, from, to);
	}
	return rc;
}

/* ---- On a thread. Each can be made again. ---- */

static int
create(const struct duty *duty, const struct end *from, const struct end *to)
{
	struct stat st;

	(void)from;
	if (S_ISDIR(duty->attr.mode)) {
		int rc = mkdirat(to->directory, to->name, S_IRWXU) == 0 ? 0 : -errno;

		return rc == -EEXIST && fstatat(to->directory, to->name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
				       S_ISDIR(st.st_mode)
			       ? 0
			       : rc;
	}
	if (unlinkat(to->directory, to->name, 0) != 0 && errno != ENOENT) {
		return -errno;
	}
	if (S_ISLNK(duty->attr.mode)) {
		return symlinkat(duty->text, to->directory, to->name) == 0 ? 0 : -errno;
	}
	int fd = backing_open_at(to->directory, to->name, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);

	return fd < 0 ? fd : close(fd) == 0 ? 0 : -errno;
}

/* If both are names of one file, rename() does nothing. So that is finished here. */
static int
move(const struct duty *duty, const struct end *from, const struct end *to)
{
	struct stat old, new;

	if (renameat(from->directory, from->name, to->directory, to->name) != 0) {
		int cause = errno;

		bool has_left = cause == ENOENT ||
				(fstatat(from->directory, from->name, &old, AT_SYMLINK_NOFOLLOW) != 0 &&
				 errno == ENOENT);

		return has_left && fstatat(to->directory, to->name, &new, AT_SYMLINK_NOFOLLOW) == 0 ? 0
												    : -cause;
	}
	if (!S_ISDIR(duty->attr.mode) && fstatat(to->directory, to->name, &new, AT_SYMLINK_NOFOLLOW) == 0 &&
	    new.st_nlink > 1 && fstatat(from->directory, from->name, &old, AT_SYMLINK_NOFOLLOW) == 0 &&
	    old.st_ino == new.st_ino && unlinkat(from->directory, from->name, 0) != 0) {
		return -errno;
	}
	return 0;
}

/* A directory stays if it has something that the cache never knew. */
static int
remove_home(const struct duty *duty, const struct end *from, const struct end *to)
{
	(void)to;
	if (unlinkat(from->directory, from->name, S_ISDIR(duty->attr.mode) ? AT_REMOVEDIR : 0) == 0) {
		return 0;
	}
	return errno == ENOENT || errno == ENOTEMPTY || errno == EEXIST ? 0 : -errno;
}

static int
run(struct backing_job *job)
{
	struct duty *duty = duty_of(job);
	struct end from = {.directory = -1, .name = ""}, to = from;
	bool has_home = duty->path[0] != '\0';
	bool removes = duty->kind == DUTY_REMOVE;
	int rc = has_home ? open_end(duty, duty->path, &from) : 0;

	if (removes && rc == -ENOENT) {
		return 0;
	}
	rc = rc ?: removes ? 0 : open_end(duty, duty->new_path, &to);
	rc = rc ?: persist(duty, &from, &to, removes ? remove_home : has_home ? move : create);
	return close_end(&from, close_end(&to, rc));
}

/* If this fails, so does what waits for it, which then tells why. */
static int
reopen(struct backing_job *job)
{
	struct duty *duty = duty_of(job);
	struct end end;

	if (open_end(duty, duty->path, &end) == 0) {
		loosen(end.directory, end.name, S_IXUSR);
		close(end.directory);
	}
	return 0;
}

/* ---- On the reactor ---- */

/* Its time has changed on the backing file system, and perhaps its mode. */
static void
restore_later(struct node *directory)
{
	if (directory != directory->cache->top && !directory->gone) {
		node_soil(directory, NODE_DIRTY);
		directory->changed = true;
		if (directory->duty == NULL && directory->queue == NULL) {
			node_schedule(directory);
		}
	}
}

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
	spot_leave(&node->home);
	node_clear_grave(node);
	node_schedule(node);
}

/* The spot that it leaves is free only together with the record that says so. */
static void
record(struct duty *duty)
{
	struct node *node = duty->node;
	int rc = is_doubtful(duty->status) ? duty->status : bbfs_begin(store_fs(), 5 * NODE_RECORD_BYTES, 0);

	if (rc == -EAGAIN) {
		duty_sync(duty, record);
		return;
	}
	if (rc != 0) {
		duty_end(duty, rc);
		return;
	}
	if (duty->status == 0) {
		if (node->home != NULL) {
			restore_later(node->home->directory);
		}
		if (node->next != NULL) {
			restore_later(node->next->directory);
		}
		if (node->next != NULL && node->next->twin != NULL) {
			displace(node->next->twin->owner);
		}
		if (node->home == NULL || S_ISDIR(node->type)) {
			node->flags |= NODE_DIRTY;
			node->changed = true;
		}
		spot_leave(&node->home);
		node->home = node->next;
		node->next = NULL;
	}
	spot_leave(&node->next);
	node_save(node);
	bbfs_end(store_fs());
	cache_requeue(&node->dependents); /* even if it has failed, it is no longer in their way */
	duty_end(duty, duty->status == -EPLANNED_AGAIN ? 0 : duty->status);
}

static void
on_run(struct backing_job *job, int status)
{
	duty_of(job)->status = status;
	record(duty_of(job));
}

static void
submit(struct duty *duty)
{
	duty_submit(duty, run, on_run);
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
	duty_submit(duty, reopen, on_reopened);
}

/* The record that it is dirty is durable first. */
void
duty_reopen(struct duty *duty)
{
	duty_sync(duty, submit_reopening);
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
		if (bbfs_readlink(store_fs(), duty->node->ino, duty->text) <= 0) {
			duty->text[0] = '.';
		}
	}
	duty_sync(duty, submit);
}
