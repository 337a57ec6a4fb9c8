/* The methods that remove old files, and whole trees. */
#include <fnmatch.h>

#include "spdk/rpc.h"

#include "admin/walk.h"
#include "bdev/fairshare/rpc_params.h"
#include "core/raw.h"
#include "methods/directories.h"
#include "util/util.h"

#define NO_UID UINT64_MAX
#define AGE_SEC_MAX (UINT64_C(100) * 365 * 24 * 3600)

enum age {
	AGE_CHANGED,
	AGE_MODIFIED
};

struct removal {
	struct walk walk;
	uint64_t uid;
	uint64_t older_than_sec;
	int by; /* enum age */
	char keep[256];
	bool allow_unmatched;
	bool dry_run;

	time_t limit_sec; /* 0 if age does not count */
	bool keep_matched;
	bool refused;
	struct notes files;
	uint64_t directories;
	uint64_t freed_bytes;
};

#define PATH_PARAM \
	.name = "path", .type = RPC_PARAM_TEXT, .offset = offsetof(struct walk, path), .min = 1, \
	.max = BBIO_PATH_MAX - 1

#define TAG_PARAM \
	.name = "tag", .type = RPC_PARAM_COUNT, .offset = offsetof(struct walk, chore.tag), .max = INT64_MAX

static struct removal *
removal_of(struct walk *walk)
{
	return BB_CONTAINER_OF(walk, struct removal, walk);
}

/* A job may have rewritten or replaced it since it was judged old. */
static int
unlink_unchanged(struct bbio *client, const struct walk_entry *entry)
{
	const struct timespec *time = &entry->st.st_mtim;
	struct bbio_raw raw = {
		.request = {.op = BB_OP_UNLINK,
			    .offset = entry->st.st_ino,
			    .size = (uint64_t)time->tv_sec * BB_NS_PER_SEC + (uint64_t)time->tv_nsec}};

	return bbio_call_at(client, &entry->at, &raw);
}

static bool
take(struct walk *walk, const struct walk_entry *entry)
{
	struct removal *removal = removal_of(walk);
	bool directory = S_ISDIR(entry->st.st_mode);

	if (!entry->emptied) {
		return false;
	}
	int rc = removal->dry_run	   ? 0
		 : directory		   ? bbio_rmdir(walk->client, &entry->at)
		 : removal->limit_sec != 0 ? unlink_unchanged(walk->client, entry)
					   : bbio_unlink(walk->client, &entry->at);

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

static void
answer(struct chore *chore, struct spdk_json_write_ctx *json)
{
	const struct removal *removal = (struct removal *)chore;

	spdk_json_write_object_begin(json);
	spdk_json_write_named_bool(json, "dry_run", removal->dry_run);
	notes_write(&removal->files, "files", json);
	spdk_json_write_named_uint64(json, "directories_count", removal->directories);
	spdk_json_write_named_uint64(json, "freed_bytes", removal->freed_bytes);
	walk_write_notes(&removal->walk, json);
	spdk_json_write_object_end(json);
}

static void
release(struct chore *chore)
{
	struct removal *removal = (struct removal *)chore;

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

/* A path that has been cut short might match. */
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

/* Goes only where the pattern's plain beginning leads, and only until the first match. */
static bool
seek_match(struct walk *walk, const struct walk_entry *entry)
{
	struct removal *removal = removal_of(walk);
	size_t plain = bb_min(strcspn(removal->keep, "*?[\\"), strlen(walk->path));

	(void)entry;
	removal->keep_matched |= matches(removal->keep, walk->path);
	return !removal->keep_matched && strncmp(removal->keep, walk->path, plain) == 0;
}

static bool
leave(struct walk *walk, const struct walk_entry *entry)
{
	(void)walk;
	(void)entry;
	return false;
}

/* A pattern that matches nothing in the store is likely a slip, and then what it was meant for would go. */
static int
check_keep(struct removal *removal, struct bbio *client)
{
	struct removal search = {.walk = {.path = "/", .enter = seek_match, .visit = leave}};
	struct bb_error *error = &removal->walk.chore.error;

	memcpy(search.keep, removal->keep, sizeof(search.keep));

	int rc = walk_run(&search.walk, client);

	walk_free_notes(&search.walk);
	if (rc != 0) {
		*error = search.walk.chore.error;
	} else if (!search.keep_matched) {
		rc = bb_fail(
			error, -ENOENT,
			"keep: \"%s\" matches no path, so nothing was removed; spell it from the store's "
			"root, as /project for /bb/project, or pass --allow-unmatched",
			removal->keep);
	}
	return rc;
}

/* The top stays, and so do top-level directories, which carry quotas. */
static bool
take_if_old(struct walk *walk, const struct walk_entry *entry)
{
	const struct removal *removal = removal_of(walk);
	const struct stat *st = &entry->st;
	bool old = st->st_mtime <= removal->limit_sec &&
		   (removal->by == AGE_MODIFIED || st->st_ctime <= removal->limit_sec);
	bool stays = S_ISDIR(st->st_mode) &&
		     (entry->depth == 0 || strchr(walk->path + strspn(walk->path, "/"), '/') == NULL);

	return old && !stays && (removal->uid == NO_UID || removal->uid == st->st_uid) && take(walk, entry);
}

static int
run_purge(struct chore *chore, struct bbio *client)
{
	struct removal *removal = (struct removal *)chore;
	char *keep = removal->keep;

	if (keep[0] != '\0' && keep[0] != '/' && keep[0] != '*') {
		return bb_fail(
			&chore->error, -EINVAL,
			"keep: \"%s\" can match no path; start it with / or *, as /project for /bb/project",
			keep);
	}
	for (size_t length = strlen(keep); length > 0 && keep[length - 1] == '/';) {
		keep[--length] = '\0';
	}
	removal->limit_sec = time(NULL) - (time_t)removal->older_than_sec - 1;

	int rc = keep[0] == '\0' || removal->allow_unmatched ? 0 : check_keep(removal, client);

	return rc != 0 ? rc : walk_run(&removal->walk, client);
}

static void
rpc_bbtarget_purge(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const char *const ages[] = {[AGE_CHANGED] = "ctime", [AGE_MODIFIED] = "mtime", NULL};
	static const struct rpc_param table[] = {
		{RPC_COUNT(struct removal, older_than_sec, 0, AGE_SEC_MAX), .required = true},
		{PATH_PARAM},
		{RPC_COUNT(struct removal, uid, 0, ID_MAX)},
		{RPC_CHOICE(struct removal, by, ages)},
		{RPC_TEXT(struct removal, keep, 1)},
		{RPC_BOOL(struct removal, allow_unmatched)},
		{RPC_BOOL(struct removal, dry_run)},
		{TAG_PARAM},
	};
	struct removal removal = {
		.walk = {.chore = {.run = run_purge, .answer = answer, .release = release},
			 .path = "/",
			 .visit = take_if_old},
		.uid = NO_UID,
	};

	if (rpc_params_read(request, params, table, BB_COUNT_OF(table), &removal, NULL)) {
		removal.walk.enter = removal.keep[0] != '\0' ? is_unprotected : NULL;
		chore_submit(request, &removal.walk.chore, sizeof(removal));
	}
}
SPDK_RPC_REGISTER("bbtarget_purge", rpc_bbtarget_purge, SPDK_RPC_RUNTIME)

/* ---- Whole trees ---- */

static bool
is_the_owners(struct walk *walk, const struct walk_entry *entry)
{
	struct removal *removal = removal_of(walk);

	if (entry->depth == 0 && removal->uid != NO_UID && removal->uid != entry->st.st_uid) {
		removal->refused = true;
		bb_error_set(&walk->chore.error, "%.300s belongs to uid %u, not to uid %" PRIu64, walk->path,
			     entry->st.st_uid, removal->uid);
	}
	return !removal->refused;
}

static int
run_removal(struct chore *chore, struct bbio *client)
{
	struct removal *removal = (struct removal *)chore;
	int rc = walk_run(&removal->walk, client);

	return removal->refused ? -EPERM : rc;
}

static void
rpc_bbtarget_remove_directory(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {
		{PATH_PARAM, .required = true},
		{RPC_COUNT(struct removal, uid, 0, ID_MAX)},
		{RPC_BOOL(struct removal, dry_run)},
		{TAG_PARAM},
	};
	struct removal removal = {
		.walk = {.chore = {.run = run_removal, .answer = answer, .release = release},
			 .enter = is_the_owners,
			 .visit = take},
		.uid = NO_UID,
	};

	if (rpc_params_read(request, params, table, BB_COUNT_OF(table), &removal, NULL) &&
	    directories_check_top_level(request, removal.walk.path)) {
		chore_submit(request, &removal.walk.chore, sizeof(removal));
	}
}
SPDK_RPC_REGISTER("bbtarget_remove_directory", rpc_bbtarget_remove_directory, SPDK_RPC_RUNTIME)
