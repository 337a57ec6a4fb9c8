#include "methods/forward.h"

#include "spdk/rpc.h"

#include "bdev/fairshare/rpc_params.h"
#include "forward/forward.h"
#include "lifecycle.h"
#include "options.h"

static bool set_by_rpc;

static bool
read_params(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params, size_t count,
	    struct forward_settings *settings)
{
	static const struct rpc_param table[] = {
		{RPC_CHOICE(struct forward_settings, order, order_names)},
		{RPC_COUNT(struct forward_settings, dispatchers, 1, FORWARD_DISPATCHERS_MAX)},
		{RPC_COUNT(struct forward_settings, window_us, 0, FORWARD_WINDOW_US_MAX)},
		{RPC_BOOL(struct forward_settings, direct)},
	};

	if (g_target.forward == NULL) {
		rpc_reply(request, -EINVAL,
			  &(struct bb_error){
				  "this target has devices; only one with --backing alone forwards"});
		return false;
	}
	return rpc_params_read(request, params, table, bb_min(count, BB_COUNT_OF(table)), settings, NULL);
}

static void
write_settings(struct spdk_json_write_ctx *json)
{
	const struct forward_settings *settings = forward_settings(g_target.forward);

	spdk_json_write_named_string(json, "order", order_names[settings->order]);
	spdk_json_write_named_uint64(json, "dispatchers", settings->dispatchers);
	spdk_json_write_named_uint64(json, "window_us", settings->window_us);
	spdk_json_write_named_bool(json, "direct", settings->direct);
}

static void
rpc_bbtarget_get_forwarding(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	char path[PATH_MAX];

	if (!read_params(request, params, 0, NULL)) {
		return;
	}
	const struct forward_counters counters = forward_counters(g_target.forward);
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);

	snprintf(path, sizeof(path), "%s", backing_path(g_options.backing));
	rpc_mend_utf8(path);
	spdk_json_write_object_begin(json);
	spdk_json_write_named_string(json, "backing", path);
	write_settings(json);
	spdk_json_write_named_uint64(json, "reads", counters.requests[0]);
	spdk_json_write_named_uint64(json, "backing_reads", counters.backing_calls[0]);
	spdk_json_write_named_uint64(json, "writes", counters.requests[1]);
	spdk_json_write_named_uint64(json, "backing_writes", counters.backing_calls[1]);
	spdk_json_write_named_uint64(json, "waiting", counters.waiting);
	spdk_json_write_named_uint64(json, "under_way", counters.under_way);
	spdk_json_write_object_end(json);
	spdk_jsonrpc_end_result(request, json);
}
SPDK_RPC_REGISTER("bbtarget_get_forwarding", rpc_bbtarget_get_forwarding, SPDK_RPC_RUNTIME)

static void
rpc_bbtarget_set_forwarding(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct forward_settings settings = {0};

	if (g_target.forward != NULL) {
		settings = *forward_settings(g_target.forward);
	}
	if (read_params(request, params, SIZE_MAX, &settings)) {
		*forward_settings(g_target.forward) = settings;
		set_by_rpc = true;
		rpc_reply(request, 0, NULL);
	}
}
SPDK_RPC_REGISTER("bbtarget_set_forwarding", rpc_bbtarget_set_forwarding, SPDK_RPC_RUNTIME)

void
forward_write_config(struct spdk_json_write_ctx *json)
{
	if (set_by_rpc) {
		rpc_config_begin(json, "bbtarget_set_forwarding");
		write_settings(json);
		rpc_config_end(json);
	}
}
