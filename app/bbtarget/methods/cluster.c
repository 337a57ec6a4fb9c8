/* The JSON-RPC method that shows the cluster. */
#include "spdk/rpc.h"

#include "bdev/fairshare/rpc_params.h"
#include "cluster/cluster.h"
#include "lifecycle.h"

static void
write_shard_name(struct spdk_json_write_ctx *json, const char *key, uint32_t shard)
{
	if (shard != 0 && cluster_find(g_target.cluster, shard) != NULL) {
		spdk_json_write_named_string(json, key, cluster_find(g_target.cluster, shard)->name);
	}
}

static void
write_member(struct spdk_json_write_ctx *json, const struct cluster_member *member)
{
	const struct target_stats *stats = &member->stats;

	spdk_json_write_object_begin(json);
	spdk_json_write_named_string(json, "name", member->name);
	spdk_json_write_named_uint32(json, "shard", member->shard);
	spdk_json_write_named_string(
		json, "address",
		member->address.any.sa_family != 0 ? bb_address_format(&member->address).text : "");
	spdk_json_write_named_bool(json, "up", member->up);
	spdk_json_write_named_string(json, "state", cluster_state_names[member->state]);
	spdk_json_write_named_string(json, "health", health_names[stats->health]);
	write_shard_name(json, "heir", member->successor);
	spdk_json_write_named_uint32(json, "incarnation", stats->incarnation);
	spdk_json_write_named_uint64(json, "total_bytes", stats->total_bytes);
	spdk_json_write_named_uint64(json, "free_bytes", stats->free_bytes);
	spdk_json_write_named_uint64(json, "files", stats->inodes);
	spdk_json_write_named_uint64(json, "write_bytes_per_sec", stats->write_bytes_per_sec);
	spdk_json_write_named_uint64(json, "read_bytes_per_sec", stats->read_bytes_per_sec);
	spdk_json_write_named_uint64(json, "taking_bytes_per_sec", stats->taking_bytes_per_sec);
	spdk_json_write_named_uint32(json, "busy_permille", stats->busy_permille);
	spdk_json_write_named_uint32(json, "queue_delay_us", stats->queue_delay_us);
	spdk_json_write_object_end(json);
}

/* A target that is alone has no members. */
static void
rpc_bbtarget_get_cluster(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	if (!rpc_params_read(request, params, NULL, 0, NULL, NULL)) {
		return;
	}
	struct cluster_status status = cluster_get_status(g_target.cluster);
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);

	spdk_json_write_object_begin(json);
	write_shard_name(json, "name", cluster_self(g_target.cluster));
	write_shard_name(json, "root", cluster_root(g_target.cluster));
	write_shard_name(json, "hub", status.aggregator);
	if (status.uses_etcd) {
		spdk_json_write_named_bool(json, "etcd_connected", status.etcd_connected);
	}
	spdk_json_write_named_uint64(json, "rounds", status.rounds);
	spdk_json_write_named_uint64(json, "fabric_messages", status.fabric_messages);
	spdk_json_write_named_uint64(json, "control_messages", status.control_messages);
	spdk_json_write_named_array_begin(json, "members");
	for (unsigned i = 0;
	     cluster_self(g_target.cluster) != 0 && i < cluster_member_count(g_target.cluster); i++) {
		write_member(json, cluster_member_at(g_target.cluster, i));
	}
	spdk_json_write_array_end(json);
	spdk_json_write_object_end(json);
	spdk_jsonrpc_end_result(request, json);
}
SPDK_RPC_REGISTER("bbtarget_get_cluster", rpc_bbtarget_get_cluster, SPDK_RPC_RUNTIME)
