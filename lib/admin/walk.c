#include "admin/walk.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/stage.h"

#define NOTES_MAX 1000
#define DEPTH_MAX 2048
#define LISTING_BYTES 4096

void
notes_add(struct notes *notes, const char *line)
{
	notes->count++;
	if (notes->lines == NULL) {
		notes->lines = calloc(NOTES_MAX, sizeof(*notes->lines));
	}
	if (notes->lines != NULL && notes->kept < NOTES_MAX &&
	    (notes->lines[notes->kept] = strdup(line)) != NULL) {
		notes->kept++;
	}
}

void
notes_free(struct notes *notes)
{
	for (unsigned i = 0; i < notes->kept; i++) {
		free(notes->lines[i]);
	}
	free((void *)notes->lines);
}

void
walk_note_failure(struct walk *walk, int status)
{
	struct bb_error line;

	if (status != -ENOENT && status != -ESTALE) {
		bb_error_set(&line, "%.400s: %s", walk->path, strerror(-status));
		notes_add(&walk->failures, line.text);
	}
}

void
walk_free_notes(struct walk *walk)
{
	notes_free(&walk->failures);
	notes_free(&walk->caches);
}

/* ---- The top ---- */

/* Returns 0 if the directory is certainly not the top of a cache, and 1 if it is. */
static int
check_cache(struct ns *ns, const struct ns_at *directory)
{
	ssize_t size = ns_getxattr(ns, directory, BB_CACHE_XATTR, NULL, 0);

	if (size == -ENODATA || size == -EOPNOTSUPP) {
		return 0;
	}
	return size >= 0 ? 1 : (int)size;
}

/* By way of its directory, since a file may have other names. */
static int
spell_file(const struct walk *walk, char path[BB_PATH_MAX])
{
	const char *slash = strrchr(walk->path, '/');
	const char *name = slash != NULL ? slash + 1 : walk->path;
	char directory[BB_PATH_MAX];

	snprintf(directory, sizeof(directory), "%.*s.", (int)(name - walk->path), walk->path);

	int rc = ns_path_of(walk->task->ns, NS_PATH(directory), path);
	size_t length = rc >= 0 && path[1] != '\0' ? strlen(path) : 0;

	if (rc >= 0 &&
	    (size_t)snprintf(path + length, BB_PATH_MAX - length, "/%s", name) >= BB_PATH_MAX - length) {
		return -ENAMETOOLONG;
	}
	return rc;
}

/*
 * Respells the walk's path with no link, . or .. on the way. Returns 1 if a directory above it is a cache.
 */
static int
resolve_top(struct walk *walk, const struct walk_entry *top)
{
	char path[BB_PATH_MAX];
	int rc = S_ISDIR(top->st.st_mode) ? ns_path_of(walk->task->ns, &top->at, path)
					  : spell_file(walk, path);

	if (rc < 0) {
		return rc;
	}
	snprintf(walk->path, sizeof(walk->path), "%s", path);
	rc = 0;
	for (char *slash; rc == 0 && (slash = strrchr(path, '/')) != NULL && slash != path;) {
		*slash = '\0';
		rc = check_cache(walk->task->ns, NS_PATH(path));
	}
	return rc;
}

/* ---- The tree ---- */

/*
 * A directory that is being listed. These are on the heap, since a fiber's stack has no room for the deepest
 * tree.
 */
struct level {
	struct level *parent;
	struct walk_entry entry; /* its name points into the parent's listing */
	struct ns_file file;
	size_t path_length;

	uint64_t cookie;
	size_t listed_bytes, taken_bytes;
	_Alignas(struct bb_entry) char listing[LISTING_BYTES];
};

/* Returns NULL if the directory cannot or must not be listed. */
static struct level *
open_level(struct walk *walk, struct level *parent, const struct walk_entry *entry)
{
	struct level *level = entry->depth < DEPTH_MAX ? calloc(1, sizeof(*level)) : NULL;
	struct ns *ns = walk->task->ns;
	struct stat st;

	if (level == NULL) {
		walk_note_failure(walk, entry->depth < DEPTH_MAX ? -ENOMEM : -ENAMETOOLONG);
		return NULL;
	}
	int rc = ns_open(ns, &entry->at, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0, &level->file, &st);

	if (rc == 0 && (rc = check_cache(ns, NS_FILE(&level->file))) != 0) {
		ns_close(ns, &level->file);
	}
	if (rc != 0) {
		if (rc > 0) {
			notes_add(&walk->caches, walk->path);
		} else {
			walk_note_failure(walk, rc);
		}
		free(level);
		return NULL;
	}
	level->parent = parent;
	level->entry = *entry;
	level->entry.emptied = true;
	level->path_length = strlen(walk->path);
	return level;
}

/* Returns NULL at the end of the directory, or if the rest of it must be left. */
static const char *
next_name(struct walk *walk, struct level *level)
{
	if (admin_check(walk->task) != 0) {
		level->entry.emptied = false;
		return NULL;
	}
	if (level->taken_bytes == level->listed_bytes) {
		ssize_t size = ns_readdir(walk->task->ns, &level->file, &level->cookie, level->listing,
					  sizeof(level->listing));

		if (size < 0) {
			walk_note_failure(walk, (int)size);
			level->entry.emptied = false;
		}
		if (size <= 0) {
			return NULL;
		}
		level->listed_bytes = (size_t)size;
		level->taken_bytes = 0;
	}
	const struct bb_entry *found = (const void *)(level->listing + level->taken_bytes);

	level->taken_bytes += found->length;
	return found->name;
}

/* The walk is done with an entry of `level`, which is NULL for the top. Returns `level`. */
static struct level *
return_to(struct walk *walk, struct level *level, bool is_gone)
{
	if (level != NULL) {
		level->entry.emptied &= is_gone;
		walk->path[level->path_length] = '\0';
	}
	return level;
}

static bool
visit(struct walk *walk, const struct walk_entry *entry)
{
	return walk->visit != NULL && walk->visit(walk, entry);
}

/* These three return the level to go on in. */
static struct level *
arrive(struct walk *walk, struct level *parent, struct walk_entry *entry)
{
	if (walk->enter != NULL && !walk->enter(walk, entry)) {
		return return_to(walk, parent, false);
	}
	entry->emptied = !S_ISDIR(entry->st.st_mode);

	struct level *level = entry->emptied ? NULL : open_level(walk, parent, entry);

	return level ?: return_to(walk, parent, visit(walk, entry));
}

static struct level *
go_down(struct walk *walk, struct level *level, const char *name)
{
	struct walk_entry child = {.at = {.base = &level->file, .path = name, .nofollow = true},
				   .depth = level->entry.depth + 1};
	size_t length = level->path_length;

	if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0) {
		return level;
	}
	snprintf(walk->path + length, sizeof(walk->path) - length, "%s%s",
		 walk->path[length - 1] == '/' ? "" : "/", name);

	int rc = ns_stat(walk->task->ns, &child.at, &child.st);

	if (rc != 0) {
		walk_note_failure(walk, rc);
		return return_to(walk, level, rc == -ENOENT);
	}
	return arrive(walk, level, &child);
}

static struct level *
go_up(struct walk *walk, struct level *level)
{
	ns_close(walk->task->ns, &level->file);

	struct level *parent = return_to(walk, level->parent, visit(walk, &level->entry));

	free(level);
	return parent;
}

int
walk_run(struct walk *walk, struct admin_task *task)
{
	char path[BB_PATH_MAX];
	struct walk_entry top = {.at = {.path = path, .nofollow = true}};

	/* A slash at the end would follow a link. */
	for (size_t length = strlen(walk->path); length > 1 && walk->path[length - 1] == '/';) {
		walk->path[--length] = '\0';
	}
	memcpy(path, walk->path, sizeof(path));
	walk->task = task;

	int rc = path[0] == '/' ? ns_stat(task->ns, &top.at, &top.st) : -EINVAL;

	rc = rc ?: resolve_top(walk, &top);
	if (rc > 0) {
		return bb_fail(&task->error, -EINVAL, "%.300s lies in a cache; see bbstage status", path);
	}
	if (rc != 0) {
		return bb_fail(&task->error, rc,
			       "%.300s: %s; give a path from the store's root, as /project for /bb/project",
			       path, rc == -BB_EESCAPED ? "It leads out of the store" : strerror(-rc));
	}
	for (struct level *level = arrive(walk, NULL, &top); level != NULL;) {
		const char *name = next_name(walk, level);

		level = name != NULL ? go_down(walk, level, name) : go_up(walk, level);
	}
	return admin_check(task);
}
