/* The JSON-RPC methods that empty a target and take it out of its cluster. */
#include "spdk/rpc.h"

#include "bdev/fairshare/rpc_params.h"
#include "legacy.h"
#include "methods/cluster.h"
#include "repair/drain/drain.h"
#include "store/store.h"
#include "util/units.h"

static void
rpc_bbtarget_get_drain(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct bb_error line = drain_last_report();
	struct bb_error error;
	struct bbfs_info info;

	if (!rpc_params_read(request, params, NULL, 0, NULL, NULL)) {
		return;
	}
	int rc = cluster_rpc_check_member(&error);

	if (rc != 0) {
		rpc_reply(request, rc, &error);
		return;
	}
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);

	bbfs_get_info(g_target.store->fs, &info);
	rpc_mend_utf8(line.text);
	spdk_json_write_object_begin(json);
	spdk_json_write_named_string(
		json, "state",
		cluster_state_names[cluster_find(g_target.cluster, cluster_self(g_target.cluster))->state]);
	spdk_json_write_named_uint64(json, "held_bytes", info.total_bytes - info.free_bytes);
	spdk_json_write_named_uint64(json, "copied_bytes", porter_copied_bytes());
	spdk_json_write_named_string(json, "note", line.text);
	spdk_json_write_object_end(json);
	spdk_jsonrpc_end_result(request, json);
}
SPDK_RPC_REGISTER("bbtarget_get_drain", rpc_bbtarget_get_drain, SPDK_RPC_RUNTIME)

static int
check_room(struct bb_error *error)
{
	uint64_t free_bytes = 0;
	unsigned others = 0;
	struct bbfs_info info;

	bbfs_get_info(g_target.store->fs, &info);
	for (unsigned i = 0; i < cluster_member_count(g_target.cluster); i++) {
		const struct cluster_member *member = cluster_member_at(g_target.cluster, i);

		if (member->shard != cluster_self(g_target.cluster) && cluster_takes_data(member)) {
			free_bytes += member->stats.free_bytes;
			others++;
		}
	}
	if (others == 0) {
		return bb_fail(error, -EHOSTDOWN,
			       "no other target is up, active and healthy, to take its files");
	}
	if (free_bytes < info.total_bytes - info.free_bytes) {
		return bb_fail(error, -ENOSPC,
			       "it holds %s and the others have %s free; remove files or add a target",
			       bb_format_size(info.total_bytes - info.free_bytes).text,
			       bb_format_size(free_bytes).text);
	}
	return 0;
}

/* A store that cannot record the hand-over would freeze its trees for it, and never thaw them. */
static int
check_writable(struct bb_error *error)
{
	struct bb_error cause;

	return health_is_read_only(store_health(g_target.store, &cause))
		       ? bb_fail(error, -EIO,
				 "its store is read-only (%.300s); restart "
				 "it first, or stop it and pass --lost",
				 cause.text)
		       : 0;
}

static int
check_change(enum cluster_state wanted, struct bb_error *error)
{
	if (!cluster_serves(g_target.cluster, cluster_self(g_target.cluster)) || handover_is_frozen()) {
		return wanted == CLUSTER_DRAINING ? 1
						  : bb_fail(error, -EBUSY,
							    "it is too late: the target has handed its files "
							    "over, or is doing so");
	}
	if (cluster_find(g_target.cluster, cluster_self(g_target.cluster))->state == wanted) {
		return 1;
	}
	return wanted == CLUSTER_DRAINING ? check_writable(error) ?: drain_check_movable(error) ?: check_room(error) : 0;
}

static void
on_state_set(void *request, int status)
{
	struct bb_error error;

	bb_error_set(&error, "the cluster cannot record it: %s", strerror(-status));
	rpc_reply(request, status, &error);
}

struct command {
	int action;
};

static void
rpc_bbtarget_drain(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const char *const actions[] = {"start", "stop", NULL};
	static const struct rpc_param table[] = {
		{RPC_CHOICE(struct command, action, actions), .required = true}};
	struct command command;
	struct bb_error error;

	if (!rpc_params_read(request, params, table, BB_COUNT_OF(table), &command, NULL)) {
		return;
	}
	enum cluster_state wanted = command.action == 0 ? CLUSTER_DRAINING : CLUSTER_ACTIVE;
	int rc = cluster_rpc_check_member(&error) ?: check_change(wanted, &error);

	if (rc != 0) {
		rpc_reply(request, rc < 0 ? rc : 0, &error);
	} else {
		legacy_set_state(g_target.cluster, cluster_self(g_target.cluster), wanted, 0, on_state_set,
				 request);
	}
}
SPDK_RPC_REGISTER("bbtarget_drain", rpc_bbtarget_drain, SPDK_RPC_RUNTIME)
