#include "admin/removal.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "util/util.h"

static struct removal *
removal_of(struct walk *walk)
{
	return BB_CONTAINER_OF(walk, struct removal, walk);
}

static int
remove_entry(const struct removal *removal, const struct walk_entry *entry)
{
	if (S_ISDIR(entry->st.st_mode)) {
		return ns_rmdir(removal->task.ns, &entry->at);
	}
	/* A job may have rewritten or replaced the file since the purge found it old. */
	return ns_unlink(removal->task.ns, &entry->at, removal->limit_sec != 0 ? &entry->st : NULL);
}

static bool
take(struct walk *walk, const struct walk_entry *entry)
{
	struct removal *removal = removal_of(walk);
	bool directory = S_ISDIR(entry->st.st_mode);

	if (!entry->emptied) {
		return false;
	}
	int rc = removal->dry_run ? 0 : remove_entry(removal, entry);

	if (rc != 0) {
		walk_note_failure(walk, rc);
	} else if (directory) {
		removal->directories++;
	} else {
		notes_add(&removal->files, walk->path);
		removal->freed_bytes +=
			entry->st.st_nlink == 1 ? (uint64_t)entry->st.st_blocks * S_BLKSIZE : 0;
	}
	return rc == 0 || rc == -ENOENT;
}

void
removal_free_notes(struct removal *removal)
{
	notes_free(&removal->files);
	walk_free_notes(&removal->walk);
}

/* ---- Purging ---- */

/* A name such as run[1] is also taken as it is spelt. */
static bool
matches(const char *keep, const char *path)
{
	size_t length = strlen(keep);

	return fnmatch(keep, path, FNM_LEADING_DIR) == 0 ||
	       (strncmp(keep, path, length) == 0 && (path[length] == '\0' || path[length] == '/'));
}

/* An entry whose path is too long to hold is kept, since the whole path might match the pattern. */
static bool
is_unprotected(struct walk *walk, const struct walk_entry *entry)
{
	(void)entry;
	if (strlen(walk->path) == sizeof(walk->path) - 1) {
		walk_note_failure(walk, -ENAMETOOLONG);
		return false;
	}
	return !matches(removal_of(walk)->keep, walk->path);
}

struct search {
	struct walk walk;
	const char *keep;
	bool has_matched;
};

/* Goes only where the pattern's plain beginning leads, and only until the first match. */
static bool
seek_match(struct walk *walk, const struct walk_entry *entry)
{
	struct search *search = BB_CONTAINER_OF(walk, struct search, walk);
	size_t plain = bb_min(strcspn(search->keep, "*?[\\"), strlen(walk->path));

	(void)entry;
	search->has_matched |= matches(search->keep, walk->path);
	return !search->has_matched && strncmp(search->keep, walk->path, plain) == 0;
}

/* A pattern that matches nothing is likely mistyped, and the purge would remove what it was to keep. */
static int
check_keep(struct removal *removal)
{
	struct search search = {.walk = {.path = "/", .enter = seek_match}, .keep = removal->keep};
	int rc = walk_run(&search.walk, &removal->task);

	walk_free_notes(&search.walk);
	if (rc != 0 || search.has_matched) {
		return rc;
	}
	return bb_fail(&removal->task.error, -ENOENT,
		       "keep: \"%s\" matches no path, so nothing was removed; spell it from the store's "
		       "root, as /project for /bb/project, or pass --allow-unmatched",
		       removal->keep);
}

/* The top stays, and so do top-level directories, which carry quotas. */
static bool
take_if_old(struct walk *walk, const struct walk_entry *entry)
{
	const struct removal *removal = removal_of(walk);
	const struct stat *st = &entry->st;
	bool old = st->st_mtime <= removal->limit_sec &&
		   (removal->by == REMOVAL_BY_MTIME || st->st_ctime <= removal->limit_sec);
	bool stays = S_ISDIR(st->st_mode) &&
		     (entry->depth == 0 || strchr(walk->path + strspn(walk->path, "/"), '/') == NULL);

	return old && !stays && (removal->uid == REMOVAL_ANY_UID || removal->uid == st->st_uid) &&
	       take(walk, entry);
}

int
removal_purge(struct admin_task *task)
{
	struct removal *removal = BB_CONTAINER_OF(task, struct removal, task);
	char *keep = removal->keep;

	if (keep[0] != '\0' && keep[0] != '/' && keep[0] != '*') {
		return bb_fail(
			&task->error, -EINVAL,
			"keep: \"%s\" can match no path; start it with / or *, as /project for /bb/project",
			keep);
	}
	removal->walk.enter = keep[0] != '\0' ? is_unprotected : NULL;
	removal->walk.visit = take_if_old;
	for (size_t length = strlen(keep); length > 0 && keep[length - 1] == '/';) {
		keep[--length] = '\0';
	}
	removal->limit_sec = (time_t)(env_clock_ns(task->env, CLOCK_REALTIME) / BB_NS_PER_SEC) -
			     (time_t)removal->older_than_sec - 1;

	int rc = keep[0] == '\0' || removal->allow_unmatched ? 0 : check_keep(removal);

	return rc != 0 ? rc : walk_run(&removal->walk, task);
}

/* ---- Whole trees ---- */

static bool
is_the_owners(struct walk *walk, const struct walk_entry *entry)
{
	struct removal *removal = removal_of(walk);

	if (entry->depth == 0 && removal->uid != REMOVAL_ANY_UID && removal->uid != entry->st.st_uid) {
		removal->refused = true;
		bb_error_set(&removal->task.error, "%.300s belongs to uid %u, not to uid %" PRIu64,
			     walk->path, entry->st.st_uid, removal->uid);
	}
	return !removal->refused;
}

int
removal_remove_tree(struct admin_task *task)
{
	struct removal *removal = BB_CONTAINER_OF(task, struct removal, task);

	removal->walk.enter = is_the_owners;
	removal->walk.visit = take;

	int rc = walk_run(&removal->walk, task);

	return removal->refused ? -EPERM : rc;
}
