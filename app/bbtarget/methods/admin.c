/* The methods whose work is an admin task. Each is answered when its task ends. */
#include "spdk/rpc.h"

#include "admin/directories.h"
#include "admin/removal.h"
#include "admin/usage.h"
#include "bdev/fairshare/rpc_params.h"
#include "lifecycle.h"
#include "util/util.h"

#define ID_MAX (UINT32_MAX - 1) /* of a user or a group */
#define AGE_SEC_MAX (UINT64_C(100) * 365 * 24 * 3600)

#define PATH_PARAM(owner) \
	.name = "path", .type = RPC_PARAM_TEXT, .offset = offsetof(owner, walk.path), .min = 1, \
	.max = BB_PATH_MAX - 1

#define TAG_PARAM \
	.name = "tag", .type = RPC_PARAM_COUNT, .offset = offsetof(struct removal, task.tag), .max = INT64_MAX

/*
 * Runs a copy of the structure of `size` bytes that `task` begins. Its `done` answers the request, which is
 * its context, and frees the copy.
 */
static void
submit(struct spdk_jsonrpc_request *request, const struct admin_task *task, size_t size)
{
	struct bb_error error;

	/* The namespace of an I/O node is the backing file system, which is no operator's to purge. */
	int rc = lifecycle_check_store(&error);
	struct admin_task *copy = rc == 0 ? malloc(size) : NULL;

	if (copy == NULL) {
		rpc_reply(request, rc ?: bb_fail(&error, -ENOMEM, "the target is short of memory"), &error);
		return;
	}
	memcpy(copy, task, size);
	copy->context = request;
	admin_submit(g_target.admin, copy);
}

/*
 * Answers with the task's error, or else with an object whose members `write` gives, or without that with
 * `true`.
 */
static void
answer(struct admin_task *task, int status,
       void (*write)(struct admin_task *task, struct spdk_json_write_ctx *json))
{
	if (status != 0 || write == NULL) {
		rpc_reply(task->context, status, &task->error);
		return;
	}
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(task->context);

	spdk_json_write_object_begin(json);
	write(task, json);
	spdk_json_write_object_end(json);
	spdk_jsonrpc_end_result(task->context, json);
}

/* As NAME, a list, and NAME_count. */
static void
write_notes(struct spdk_json_write_ctx *json, const char *name, struct notes *notes)
{
	char key[64];

	spdk_json_write_named_array_begin(json, name);
	for (unsigned i = 0; i < notes->kept; i++) {
		rpc_mend_utf8(notes->lines[i]);
		spdk_json_write_string(json, notes->lines[i]);
	}
	spdk_json_write_array_end(json);
	snprintf(key, sizeof(key), "%s_count", name);
	spdk_json_write_named_uint64(json, key, notes->count);
}

static void
write_walk(struct spdk_json_write_ctx *json, struct walk *walk)
{
	write_notes(json, "failures", &walk->failures);
	write_notes(json, "caches", &walk->caches);
}

/* Answers the request and returns false unless the path is /NAME. */
static bool
check_top_level(struct spdk_jsonrpc_request *request, const char *path)
{
	size_t length = strcspn(path + 1, "/");
	struct bb_error error;

	if (path[0] == '/' && (length > 2 || strspn(path + 1, ".") < length) &&
	    path[1 + length + strspn(path + 1 + length, "/")] == '\0') {
		return true;
	}
	rpc_reply(request,
		  bb_fail(&error, -EINVAL,
			  "\"%.300s\" is not a top-level directory; give one as /project for /bb/project",
			  path),
		  &error);
	return false;
}

/* ---- Top-level directories ---- */

static void
on_ordered(struct admin_task *task, int status)
{
	answer(task, status, NULL);
	free(task);
}

static void
rpc_bbtarget_make_directory(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {
		{RPC_TEXT(struct directory_order, path, 1), .required = true},
		{RPC_COUNT(struct directory_order, uid, 0, ID_MAX), .required = true},
		{RPC_COUNT(struct directory_order, gid, 0, ID_MAX), .required = true},
		{RPC_COUNT(struct directory_order, mode, 1, ALLPERMS)},
	};
	struct directory_order order = {.task = {.run = directories_make, .done = on_ordered}};

	if (rpc_params_read(request, params, table, BB_COUNT_OF(table), &order, NULL) &&
	    check_top_level(request, order.path)) {
		submit(request, &order.task, sizeof(order));
	}
}
SPDK_RPC_REGISTER("bbtarget_make_directory", rpc_bbtarget_make_directory, SPDK_RPC_RUNTIME)

static void
rpc_bbtarget_set_root_mode(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {
		{RPC_COUNT(struct directory_order, mode, 0, ALLPERMS), .required = true}};
	struct directory_order order = {.task = {.run = directories_set_root_mode, .done = on_ordered}};

	if (rpc_params_read(request, params, table, BB_COUNT_OF(table), &order, NULL)) {
		submit(request, &order.task, sizeof(order));
	}
}
SPDK_RPC_REGISTER("bbtarget_set_root_mode", rpc_bbtarget_set_root_mode, SPDK_RPC_RUNTIME)

/* ---- Usage ---- */

static void
write_tally(struct spdk_json_write_ctx *json, const struct usage_tally *tally)
{
	spdk_json_write_named_uint64(json, "files", tally->files);
	spdk_json_write_named_uint64(json, "used_bytes", tally->used_bytes);
}

static void
write_rows(struct spdk_json_write_ctx *json, const char *name, struct usage_row *row)
{
	spdk_json_write_named_array_begin(json, name);
	for (; row != NULL; row = row->hh.next) {
		spdk_json_write_object_begin(json);
		if (row->path[0] != '\0') {
			rpc_mend_utf8(row->path);
			spdk_json_write_named_string(json, "path", row->path);
		}
		spdk_json_write_named_uint32(json, "uid", row->uid);
		write_tally(json, &row->tally);
		spdk_json_write_object_end(json);
	}
	spdk_json_write_array_end(json);
}

static void
write_usage(struct admin_task *task, struct spdk_json_write_ctx *json)
{
	struct usage *usage = BB_CONTAINER_OF(task, struct usage, task);

	write_tally(json, &usage->total);
	write_rows(json, "users", usage->users);
	write_rows(json, "directories", usage->directories);
	write_walk(json, &usage->walk);
}

static void
on_counted(struct admin_task *task, int status)
{
	answer(task, status, write_usage);
	usage_free_rows(BB_CONTAINER_OF(task, struct usage, task));
	free(task);
}

static void
rpc_bbtarget_get_usage(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {{PATH_PARAM(struct usage)}};
	struct usage usage = {.task = {.run = usage_count, .done = on_counted}, .walk.path = "/"};

	if (rpc_params_read(request, params, table, BB_COUNT_OF(table), &usage, NULL)) {
		submit(request, &usage.task, sizeof(usage));
	}
}
SPDK_RPC_REGISTER("bbtarget_get_usage", rpc_bbtarget_get_usage, SPDK_RPC_RUNTIME)

/* ---- Removals ---- */

static void
write_removal(struct admin_task *task, struct spdk_json_write_ctx *json)
{
	struct removal *removal = BB_CONTAINER_OF(task, struct removal, task);

	spdk_json_write_named_bool(json, "dry_run", removal->dry_run);
	write_notes(json, "files", &removal->files);
	spdk_json_write_named_uint64(json, "directories_count", removal->directories);
	spdk_json_write_named_uint64(json, "freed_bytes", removal->freed_bytes);
	write_walk(json, &removal->walk);
}

static void
on_removed(struct admin_task *task, int status)
{
	answer(task, status, write_removal);
	removal_free_notes(BB_CONTAINER_OF(task, struct removal, task));
	free(task);
}

static void
rpc_bbtarget_purge(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const char *const ages[] = {[REMOVAL_BY_CTIME] = "ctime", [REMOVAL_BY_MTIME] = "mtime", NULL};
	static const struct rpc_param table[] = {
		{RPC_COUNT(struct removal, older_than_sec, 0, AGE_SEC_MAX), .required = true},
		{PATH_PARAM(struct removal)},
		{RPC_COUNT(struct removal, uid, 0, ID_MAX)},
		{RPC_CHOICE(struct removal, by, ages)},
		{RPC_TEXT(struct removal, keep, 1)},
		{RPC_BOOL(struct removal, allow_unmatched)},
		{RPC_BOOL(struct removal, dry_run)},
		{TAG_PARAM},
	};
	struct removal removal = {
		.task = {.run = removal_purge, .done = on_removed}, .walk.path = "/", .uid = REMOVAL_ANY_UID};

	if (rpc_params_read(request, params, table, BB_COUNT_OF(table), &removal, NULL)) {
		submit(request, &removal.task, sizeof(removal));
	}
}
SPDK_RPC_REGISTER("bbtarget_purge", rpc_bbtarget_purge, SPDK_RPC_RUNTIME)

static void
rpc_bbtarget_remove_directory(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {
		{PATH_PARAM(struct removal), .required = true},
		{RPC_COUNT(struct removal, uid, 0, ID_MAX)},
		{RPC_BOOL(struct removal, dry_run)},
		{TAG_PARAM},
	};
	struct removal removal = {.task = {.run = removal_remove_tree, .done = on_removed},
				  .uid = REMOVAL_ANY_UID};

	if (rpc_params_read(request, params, table, BB_COUNT_OF(table), &removal, NULL) &&
	    check_top_level(request, removal.walk.path)) {
		submit(request, &removal.task, sizeof(removal));
	}
}
SPDK_RPC_REGISTER("bbtarget_remove_directory", rpc_bbtarget_remove_directory, SPDK_RPC_RUNTIME)

static void
rpc_bbtarget_cancel_removal(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {
		{RPC_COUNT(struct admin_task, tag, 1, INT64_MAX), .required = true}};
	struct admin_task wanted;

	if (rpc_params_read(request, params, table, BB_COUNT_OF(table), &wanted, NULL)) {
		admin_cancel(g_target.admin, wanted.tag);
		rpc_reply(request, 0, NULL);
	}
}
SPDK_RPC_REGISTER("bbtarget_cancel_removal", rpc_bbtarget_cancel_removal, SPDK_RPC_RUNTIME)
