/* The JSON-RPC methods for capacity quotas. The store keeps them, so save_config does not. */
#include <json-c/json.h>

#include "spdk/rpc.h"
#include "spdk/string.h"

#include "bdev/fairshare/rpc_params.h"
#include "cluster/cluster.h"
#include "cluster/settings.h"
#include "lifecycle.h"
#include "methods/method.h"
#include "methods/relay.h"
#include "store/commit.h"
#include "util/util.h"

#define NO_UID UINT64_MAX

struct setting {
	uint64_t uid;
	char directory[BBFS_NAME_MAX + 3]; /* with a slash at either end */
	uint64_t limit_bytes;
};

static bool
is_serving(struct spdk_jsonrpc_request *request)
{
	struct bb_error error;
	int rc = lifecycle_check_store(&error);

	if (rc != 0) {
		rpc_reply(request, rc, &error);
	}
	return rc == 0;
}

/* Only the root knows every top-level directory. */
static int
ask_root(struct spdk_jsonrpc_request *request, const struct setting *setting, struct bb_error *error)
{
	json_object *params = json_object_new_object();

	json_object_object_add(params, "directory", json_object_new_string(setting->directory));
	json_object_object_add(params, "limit_bytes", json_object_new_int64((int64_t)setting->limit_bytes));

	int rc = cluster_rpc_forward(request, cluster_root(g_target.cluster), "bbtarget_set_quota",
				     json_object_to_json_string(params), error);

	json_object_put(params);
	return rc;
}

static int
explain(const struct setting *setting, int status, struct bb_error *error)
{
	if (status == -ENOENT || status == -ENOTDIR) {
		return bb_fail(error, status,
			       "\"%s\" is not a top-level directory of the store; give one as /project for "
			       "/bb/project",
			       setting->directory);
	}
	if (status == -E2BIG) {
		return bb_fail(error, status,
			       "there are %d quotas of this kind, which is the most; clear one",
			       BBFS_QUOTAS_MAX);
	}
	return bb_fail(error, status, "the store cannot record the quota: %s", spdk_strerror(-status));
}

/* `name` is NULL for a user's. The target may have begun to stop while this waited for the log. */
static int
set_in_store(const struct setting *setting, const char *name)
{
	if (!g_lifecycle.ready) {
		return -ESHUTDOWN;
	}
	if (name != NULL) {
		return bbfs_set_directory_quota(g_target.store->fs, name, setting->limit_bytes);
	}
	return bbfs_set_user_quota(g_target.store->fs, (uint32_t)setting->uid, setting->limit_bytes);
}

static int
set_quota(struct spdk_jsonrpc_request *request, void *arguments, struct bb_error *error)
{
	const struct setting *setting = arguments;
	char bare[sizeof(setting->directory)];
	const char *name = setting->uid == NO_UID ? bare : NULL;
	size_t length = (size_t)snprintf(bare, sizeof(bare), "%s",
					 setting->directory + strspn(setting->directory, "/"));

	while (length > 0 && bare[length - 1] == '/') {
		bare[--length] = '\0';
	}
	int rc = STORE_APPLY(g_target.store, set_in_store(setting, name));

	rc = rc ?: cluster_share_quota(g_target.cluster, name, (uint32_t)setting->uid, setting->limit_bytes);
	if (rc == -ENOENT && cluster_root(g_target.cluster) != cluster_self(g_target.cluster)) {
		return ask_root(request, setting, error);
	}
	return explain(setting, rc, error);
}

static void
rpc_bbtarget_set_quota(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {
		{RPC_COUNT(struct setting, uid, 0, UINT32_MAX - 1)},
		{RPC_TEXT(struct setting, directory, 1)},
		{RPC_COUNT(struct setting, limit_bytes, 0, INT64_MAX), .required = true},
	};
	struct setting given = {.uid = NO_UID};
	struct bb_error error;

	if (!rpc_params_read(request, params, table, BB_COUNT_OF(table), &given, NULL) ||
	    !is_serving(request)) {
		return;
	}
	if ((given.uid != NO_UID) == (given.directory[0] != '\0')) {
		rpc_reply(request, bb_fail(&error, -EINVAL, "give either uid or directory"), &error);
		return;
	}
	method_start(request, set_quota, &given, sizeof(given));
}
SPDK_RPC_REGISTER("bbtarget_set_quota", rpc_bbtarget_set_quota, SPDK_RPC_RUNTIME)

static void
write_quota(void *json, const struct bbfs_quota *quota)
{
	char path[BBFS_NAME_MAX + 2];

	spdk_json_write_object_begin(json);
	if (quota->directory != NULL) {
		snprintf(path, sizeof(path), "/%s", quota->directory);
		rpc_mend_utf8(path);
		spdk_json_write_named_string(json, "directory", path);
	} else {
		spdk_json_write_named_uint32(json, "uid", quota->uid);
	}
	spdk_json_write_named_uint64(json, "used_bytes", quota->used_bytes);
	spdk_json_write_named_uint64(json, "limit_bytes", quota->limit_bytes);
	spdk_json_write_object_end(json);
}

static void
rpc_bbtarget_get_quotas(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	if (!rpc_params_read(request, params, NULL, 0, NULL, NULL) || !is_serving(request)) {
		return;
	}
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);

	spdk_json_write_array_begin(json);
	bbfs_each_quota(g_target.store->fs, write_quota, json);
	spdk_json_write_array_end(json);
	spdk_jsonrpc_end_result(request, json);
}
SPDK_RPC_REGISTER("bbtarget_get_quotas", rpc_bbtarget_get_quotas, SPDK_RPC_RUNTIME)
