/* The JSON-RPC methods for capacity quotas. The store keeps them, so save_config does not. */
#include <json-c/json.h>

#include "spdk/rpc.h"
#include "spdk/string.h"

#include "bdev/fairshare/rpc_params.h"
#include "cluster/cluster.h"
#include "cluster/settings.h"
#include "legacy.h"
#include "lifecycle.h"
#include "methods/cluster.h"
#include "store/store.h"
#include "util/util.h"

#define NO_UID UINT64_MAX

struct setting {
	uint64_t uid;
	char directory[BBFS_NAME_MAX + 3]; /* with a slash at either end */
	uint64_t limit_bytes;
	struct spdk_jsonrpc_request *request;
	struct bbfs_waiter waiter;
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
static void
ask_root(const struct setting *setting)
{
	json_object *params = json_object_new_object();

	json_object_object_add(params, "directory", json_object_new_string(setting->directory));
	json_object_object_add(params, "limit_bytes", json_object_new_int64((int64_t)setting->limit_bytes));
	cluster_rpc_forward(setting->request, cluster_root(g_target.cluster), "bbtarget_set_quota",
			    json_object_to_json_string(params));
	json_object_put(params);
}

static void
finish(struct bbfs_waiter *waiter, int status)
{
	struct setting *setting = BB_CONTAINER_OF(waiter, struct setting, waiter);
	struct bb_error error;

	if (status == -ENOENT && cluster_root(g_target.cluster) != cluster_self(g_target.cluster)) {
		ask_root(setting);
		free(setting);
		return;
	}
	if (status == -ENOENT || status == -ENOTDIR) {
		bb_error_set(&error,
			     "\"%s\" is not a top-level directory of the store; give one as /project for "
			     "/bb/project",
			     setting->directory);
	} else if (status == -E2BIG) {
		bb_error_set(&error, "there are %d quotas of this kind, which is the most; clear one",
			     BBFS_QUOTAS_MAX);
	} else {
		bb_error_set(&error, "the store cannot record the quota: %s", spdk_strerror(-status));
	}
	rpc_reply(setting->request, status, &error);
	free(setting);
}

static int
set_for_directory(struct setting *setting)
{
	char name[sizeof(setting->directory)];
	size_t length = (size_t)snprintf(name, sizeof(name), "%s",
					 setting->directory + strspn(setting->directory, "/"));

	while (length > 0 && name[length - 1] == '/') {
		name[--length] = '\0';
	}
	int rc = bbfs_set_directory_quota(g_target.store->fs, name, setting->limit_bytes);

	if (rc == 0) {
		settings_share_quota(g_target.cluster, name, 0, setting->limit_bytes, &setting->waiter);
	}
	return rc;
}

static int
set_for_user(struct setting *setting)
{
	int rc = bbfs_set_user_quota(g_target.store->fs, setting->uid, setting->limit_bytes);

	if (rc == 0) {
		settings_share_quota(g_target.cluster, NULL, setting->uid, setting->limit_bytes,
				     &setting->waiter);
	}
	return rc;
}

static void
apply(struct bbfs_waiter *waiter, int status)
{
	struct setting *setting = BB_CONTAINER_OF(waiter, struct setting, waiter);

	waiter->done = finish;
	if (status == 0 && !g_lifecycle.ready) {
		status = -ESHUTDOWN;
	} else if (status == 0) {
		status = setting->uid != NO_UID ? set_for_user(setting) : set_for_directory(setting);
	}
	if (status == -EAGAIN) {
		waiter->done = apply;
		bbfs_sync(g_target.store->fs, waiter);
	} else if (status != 0) {
		finish(waiter, status);
	}
}

static void
rpc_bbtarget_set_quota(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {
		{RPC_COUNT(struct setting, uid, 0, UINT32_MAX - 1)},
		{RPC_TEXT(struct setting, directory, 1)},
		{RPC_COUNT(struct setting, limit_bytes, 0, INT64_MAX), .required = true},
	};
	struct setting given = {.uid = NO_UID, .request = request};
	struct bb_error error;

	if (!rpc_params_read(request, params, table, BB_COUNT_OF(table), &given, NULL) ||
	    !is_serving(request)) {
		return;
	}
	if ((given.uid != NO_UID) == (given.directory[0] != '\0')) {
		rpc_reply(request, bb_fail(&error, -EINVAL, "give either uid or directory"), &error);
		return;
	}
	struct setting *setting = malloc(sizeof(*setting));

	if (setting == NULL) {
		rpc_reply(request, bb_fail(&error, -ENOMEM, "the target is short of memory"), &error);
		return;
	}
	*setting = given;
	apply(&setting->waiter, 0);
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
