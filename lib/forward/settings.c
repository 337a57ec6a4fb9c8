/* An I/O node's settings: on the command line, by JSON-RPC, and in save_config. */
#include "spdk/rpc.h"

#include "backing/backing.h"
#include "bdev/fairshare/rpc_params.h"
#include "forward/descriptors.h"
#include "forward/forward.h"
#include "forward/order.h"
#include "forward/transfers.h"
#include "util/units.h"

#define WINDOW_US_MAX (ORDER_PATIENCE_NS / BB_NS_PER_US)

struct transfer_settings g_transfer_settings = {
	.order = ORDER_AGGREGATE, .dispatchers = 16, .window_us = 1000};

static bool set_by_option;
static bool set_by_rpc;

int
forward_set_order(const char *value, struct bb_error *error)
{
	set_by_option = true;
	for (int kind = 0; order_names[kind] != NULL; kind++) {
		if (strcmp(value, order_names[kind]) == 0) {
			g_transfer_settings.order = kind;
			return 0;
		}
	}
	return bb_fail(error, -EINVAL, "\"%s\" is not arrival, aggregate or shortest", value);
}

int
forward_set_dispatchers(const char *value, struct bb_error *error)
{
	set_by_option = true;
	return bb_parse_count(value, 1, DISPATCHERS_MAX, &g_transfer_settings.dispatchers, error);
}

int
forward_set_direct(const char *value, struct bb_error *error)
{
	(void)value;
	(void)error;
	set_by_option = g_transfer_settings.direct = true;
	return 0;
}

int
forward_check_options(struct bb_error *error)
{
	if (!forwarding()) {
		return set_by_option
			       ? bb_fail(error, -EINVAL, "the --forward options need --backing and no device")
			       : 0;
	}
	if (g_options.backing == NULL) {
		return bb_fail(
			error, -EINVAL,
			"no device; pass --device, as in --device ram:4G, or only --backing to forward");
	}
	if (g_options.size_bytes != 0 || g_options.format || g_options.slowed || g_options.cluster != NULL) {
		return bb_fail(
			error, -EINVAL,
			"--size, --format, --device-speed and --cluster need --device; without one this is "
			"an I/O node, which stands alone");
	}
	return descriptors_open_root(error);
}

static bool
read_params(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params, size_t count,
	    struct transfer_settings *settings)
{
	static const struct rpc_param table[] = {
		{RPC_CHOICE(struct transfer_settings, order, order_names)},
		{RPC_COUNT(struct transfer_settings, dispatchers, 1, DISPATCHERS_MAX)},
		{RPC_COUNT(struct transfer_settings, window_us, 0, WINDOW_US_MAX)},
		{RPC_BOOL(struct transfer_settings, direct)},
	};

	if (!forwarding()) {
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
	spdk_json_write_named_string(json, "order", order_names[g_transfer_settings.order]);
	spdk_json_write_named_uint64(json, "dispatchers", g_transfer_settings.dispatchers);
	spdk_json_write_named_uint64(json, "window_us", g_transfer_settings.window_us);
	spdk_json_write_named_bool(json, "direct", g_transfer_settings.direct);
}

static void
rpc_bbtarget_get_forwarding(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	char path[PATH_MAX];

	if (!read_params(request, params, 0, NULL)) {
		return;
	}
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);

	snprintf(path, sizeof(path), "%s", backing_path(g_options.backing));
	rpc_mend_utf8(path);
	spdk_json_write_object_begin(json);
	spdk_json_write_named_string(json, "backing", path);
	write_settings(json);
	spdk_json_write_named_uint64(json, "reads", g_transfer_counters.requests[0]);
	spdk_json_write_named_uint64(json, "backing_reads", g_transfer_counters.backing_calls[0]);
	spdk_json_write_named_uint64(json, "writes", g_transfer_counters.requests[1]);
	spdk_json_write_named_uint64(json, "backing_writes", g_transfer_counters.backing_calls[1]);
	spdk_json_write_named_uint64(json, "waiting", transfers_waiting());
	spdk_json_write_named_uint64(json, "under_way", g_transfer_counters.under_way);
	spdk_json_write_object_end(json);
	spdk_jsonrpc_end_result(request, json);
}
SPDK_RPC_REGISTER("bbtarget_get_forwarding", rpc_bbtarget_get_forwarding, SPDK_RPC_RUNTIME)

static void
rpc_bbtarget_set_forwarding(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct transfer_settings settings = g_transfer_settings;

	if (read_params(request, params, SIZE_MAX, &settings)) {
		g_transfer_settings = settings;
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
