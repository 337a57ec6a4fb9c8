#include "admin/walk.h"

#include "bdev/fairshare/rpc_params.h"
#include "proto/stage.h"
#include "util/util.h"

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
		rpc_mend_utf8(notes->lines[notes->kept++]);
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
notes_write(const struct notes *notes, const char *name, struct spdk_json_write_ctx *json)
{
	char key[64];

	spdk_json_write_named_array_begin(json, name);
	for (unsigned i = 0; i < notes->kept; i++) {
		spdk_json_write_string(json, notes->lines[i]);
	}
	spdk_json_write_array_end(json);
	snprintf(key, sizeof(key), "%s_count", name);
	spdk_json_write_named_uint64(json, key, notes->count);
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
walk_write_notes(const struct walk *walk, struct spdk_json_write_ctx *json)
{
	notes_write(&walk->failures, "failures", json);
	notes_write(&walk->caches, "caches", json);
}

void
walk_free_notes(struct walk *walk)
{
	notes_free(&walk->failures);
	notes_free(&walk->caches);
}

/* Returns 0 if the directory is certainly not the top of a cache, and 1 if it is. */
static int
check_cache(struct bbio *client, const struct bbio_at *directory)
{
	ssize_t size = bbio_getxattr(client, directory, BB_CACHE_XATTR, NULL, 0);

	return size >= 0 ? 1 : size == -ENODATA || size == -EOPNOTSUPP ? 0 : (int)size;
}

/* By way of its directory, since a file may have other names. */
static int
spell_file(const struct walk *walk, char path[BBIO_PATH_MAX])
{
	const char *slash = strrchr(walk->path, '/');
	const char *name = slash != NULL ? slash + 1 : walk->path;
	char directory[BBIO_PATH_MAX];

	snprintf(directory, sizeof(directory), "%.*s.", (int)(name - walk->path), walk->path);

	int rc = bbio_path_of(walk->client, BBIO_PATH(directory), path);
	size_t length = rc >= 0 && path[1] != '\0' ? strlen(path) : 0;

	if (rc >= 0 &&
	    (size_t)snprintf(path + length, BBIO_PATH_MAX - length, "/%s", name) >= BBIO_PATH_MAX - length) {
		return -ENAMETOOLONG;
	}
	return rc;
}

/*
 * The same for the directories above the top. It respells the walk's path with no link, . or .. on the way.
 */
static int
resolve_top(struct walk *walk, const struct walk_entry *top)
{
	char path[BBIO_PATH_MAX];
	int rc = S_ISDIR(top->st.st_mode) ? bbio_path_of(walk->client, &top->at, path)
					  : spell_file(walk, path);

	if (rc < 0) {
		return rc;
	}
	snprintf(walk->path, sizeof(walk->path), "%s", path);
	rc = 0;
	for (char *slash; rc == 0 && (slash = strrchr(path, '/')) != NULL && slash != path;) {
		*slash = '\0';
		rc = check_cache(walk->client, BBIO_PATH(path));
	}
	return rc;
}

static bool walk_entry(struct walk *walk, struct walk_entry *entry);

/* NOLINTBEGIN(misc-no-recursion): DEPTH_MAX bounds it */
static bool
walk_child(struct walk *walk, const struct bbio_file *directory, const char *name, unsigned depth)
{
	struct walk_entry child = {.at = {.base = directory, .path = name, .nofollow = true}, .depth = depth};
	size_t length = strlen(walk->path);

	if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0) {
		return true;
	}
	snprintf(walk->path + length, sizeof(walk->path) - length, "%s%s",
		 walk->path[length - 1] == '/' ? "" : "/", name);

	int rc = bbio_stat(walk->client, &child.at, &child.st);
	bool taken = rc == 0 ? walk_entry(walk, &child) : rc == -ENOENT;

	if (rc != 0) {
		walk_note_failure(walk, rc);
	}
	walk->path[length] = '\0';
	return taken;
}

static bool
walk_children(struct walk *walk, const struct bbio_file *directory, unsigned depth)
{
	_Alignas(struct dirent64) char listing[LISTING_BYTES];
	uint64_t cookie = 0;
	bool emptied = true;
	ssize_t size;

	while ((size = bbio_readdir(walk->client, directory, &cookie, listing, sizeof(listing))) > 0) {
		for (ssize_t at = 0; at < size;) {
			const struct dirent64 *found = (const void *)(listing + at);

			if (chore_check(&walk->chore) != 0) {
				return false;
			}
			emptied &= walk_child(walk, directory, found->d_name, depth);
			at += found->d_reclen;
		}
	}
	if (size < 0) {
		walk_note_failure(walk, (int)size);
	}
	return emptied && size == 0;
}

static bool
walk_directory(struct walk *walk, const struct walk_entry *entry)
{
	struct bbio_file directory;
	bool emptied = false;
	int rc = entry->depth < DEPTH_MAX
			 ? bbio_open(walk->client, &entry->at, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0,
				     &directory, NULL)
			 : -ENAMETOOLONG;

	if (rc != 0) {
		walk_note_failure(walk, rc);
		return false;
	}
	rc = check_cache(walk->client, BBIO_FILE(&directory));
	if (rc < 0) {
		walk_note_failure(walk, rc);
	} else if (rc > 0) {
		notes_add(&walk->caches, walk->path);
	} else {
		emptied = walk_children(walk, &directory, entry->depth + 1);
	}
	bbio_close(walk->client, &directory);
	return emptied;
}

static bool
walk_entry(struct walk *walk, struct walk_entry *entry)
{
	if (walk->enter != NULL && !walk->enter(walk, entry)) {
		return false;
	}
	entry->emptied = !S_ISDIR(entry->st.st_mode) || walk_directory(walk, entry);
	return walk->visit(walk, entry);
}
/* NOLINTEND(misc-no-recursion) */

int
walk_run(struct walk *walk, struct bbio *client)
{
	char path[BBIO_PATH_MAX];
	struct walk_entry top = {.at = {.path = path, .nofollow = true}};

	/* A slash at the end would follow a link. */
	for (size_t length = strlen(walk->path); length > 1 && walk->path[length - 1] == '/';) {
		walk->path[--length] = '\0';
	}
	memcpy(path, walk->path, sizeof(path));
	walk->client = client;

	int rc = path[0] == '/' ? bbio_stat(client, &top.at, &top.st) : -EINVAL;

	rc = rc ?: resolve_top(walk, &top);
	if (rc > 0) {
		return bb_fail(&walk->chore.error, -EINVAL, "%.300s lies in a cache; see bbstage status",
			       path);
	}
	if (rc != 0) {
		return bb_fail(&walk->chore.error, rc,
			       "%.300s: %s; give a path from the store's root, as /project for /bb/project",
			       path, rc == -BBIO_EESCAPED ? "It leads out of the store" : strerror(-rc));
	}
	walk_entry(walk, &top);
	return chore_check(&walk->chore);
}
