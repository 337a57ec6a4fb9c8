#include "methods/directories.h"

#include "spdk/rpc.h"

#include "admin/chore.h"
#include "bdev/fairshare/rpc_params.h"
#include "util/util.h"

bool
directories_check_top_level(struct spdk_jsonrpc_request *request, const char *path)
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

struct making {
	struct chore chore;
	char path[BBIO_PATH_MAX];
	uint64_t uid;
	uint64_t gid;
	uint64_t mode; /* 0 if none is given, and a directory that is there then stays as it is */
};

/* It has no permissions until it is handed over, which tells one that was left half made from root's own. */
static int
run_making(struct chore *chore, struct bbio *client)
{
	struct making *making = (struct making *)chore;
	const struct bbio_at at = {.path = making->path, .nofollow = true};
	struct bbio_file directory;
	struct stat st;

	making->path[1 + strcspn(making->path + 1, "/")] = '\0';

	int rc = bbio_mkdir(client, &at, 0);

	if (rc == 0 || rc == -EEXIST) {
		rc = bbio_open(client, &at, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0, &directory, &st);
	}
	if (rc != 0) {
		return bb_fail(&chore->error, rc, "cannot make %.300s: %s", making->path, strerror(-rc));
	}
	bool unfinished = (st.st_mode & ALLPERMS) == 0 && (st.st_uid == 0 || st.st_uid == making->uid);

	if (unfinished || (making->mode != 0 && st.st_uid == making->uid)) {
		rc = bbio_chown(client, BBIO_FILE(&directory), making->uid, making->gid)
			     ?: bbio_chmod(client, BBIO_FILE(&directory), making->mode ?: S_IRWXU);
	}
	bbio_close(client, &directory);
	if (!unfinished && st.st_uid != making->uid) {
		return bb_fail(&chore->error, -EEXIST, "%.300s exists, and belongs to uid %u", making->path,
			       st.st_uid);
	}
	return rc == 0 ? 0
		       : bb_fail(&chore->error, rc, "cannot hand over %.300s: %s", making->path,
				 strerror(-rc));
}

static void
rpc_bbtarget_make_directory(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {
		{RPC_TEXT(struct making, path, 1), .required = true},
		{RPC_COUNT(struct making, uid, 0, ID_MAX), .required = true},
		{RPC_COUNT(struct making, gid, 0, ID_MAX), .required = true},
		{RPC_COUNT(struct making, mode, 1, ALLPERMS)},
	};
	struct making making = {.chore.run = run_making};

	if (rpc_params_read(request, params, table, BB_COUNT_OF(table), &making, NULL) &&
	    directories_check_top_level(request, making.path)) {
		chore_submit(request, &making.chore, sizeof(making));
	}
}
SPDK_RPC_REGISTER("bbtarget_make_directory", rpc_bbtarget_make_directory, SPDK_RPC_RUNTIME)

static int
run_root_mode(struct chore *chore, struct bbio *client)
{
	int rc = bbio_chmod(client, BBIO_PATH("/"), ((struct making *)chore)->mode);

	return rc == 0 ? 0 : bb_fail(&chore->error, rc, "cannot change the root's mode: %s", strerror(-rc));
}

/* No client can do this where root is squashed. */
static void
rpc_bbtarget_set_root_mode(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {
		{RPC_COUNT(struct making, mode, 0, ALLPERMS), .required = true}};
	struct making making = {.chore.run = run_root_mode};

	if (rpc_params_read(request, params, table, BB_COUNT_OF(table), &making, NULL)) {
		chore_submit(request, &making.chore, sizeof(making));
	}
}
SPDK_RPC_REGISTER("bbtarget_set_root_mode", rpc_bbtarget_set_root_mode, SPDK_RPC_RUNTIME)
