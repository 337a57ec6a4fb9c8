/* The JSON-RPC methods that take a target out of its cluster: by emptying it, or by writing it off. */
#include "spdk/rpc.h"

#include "bdev/fairshare/rpc_params.h"
#include "lifecycle.h"
#include "methods/method.h"
#include "repair/repair.h"

static int
check_member(struct bb_error *error)
{
	int rc = lifecycle_check_store(error);

	if (rc == 0 && cluster_self(g_target.cluster) == 0) {
		return bb_fail(error, -EINVAL, "this target is alone, so its files have nowhere to go");
	}
	return rc;
}

static void
rpc_bbtarget_get_drain(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct drain_report report;
	struct bb_error error;

	if (!rpc_params_read(request, params, NULL, 0, NULL, NULL)) {
		return;
	}
	int rc = check_member(&error);

	if (rc != 0) {
		rpc_reply(request, rc, &error);
		return;
	}
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);

	repair_get_drain(g_target.repair, &report);
	rpc_mend_utf8(report.note.text);
	spdk_json_write_object_begin(json);
	spdk_json_write_named_string(json, "state", cluster_state_names[report.state]);
	spdk_json_write_named_uint64(json, "held_bytes", report.held_bytes);
	spdk_json_write_named_uint64(json, "copied_bytes", report.copied_bytes);
	spdk_json_write_named_string(json, "note", report.note.text);
	spdk_json_write_object_end(json);
	spdk_jsonrpc_end_result(request, json);
}
SPDK_RPC_REGISTER("bbtarget_get_drain", rpc_bbtarget_get_drain, SPDK_RPC_RUNTIME)

struct drain_params {
	int action; /* 0 to start, and 1 to stop */
};

static int
run_drain(struct spdk_jsonrpc_request *request, void *arguments, struct bb_error *error)
{
	const struct drain_params *params = arguments;
	int rc = check_member(error);

	(void)request;
	if (rc != 0) {
		return rc;
	}
	return params->action == 0 ? repair_start_drain(g_target.repair, error)
				   : repair_stop_drain(g_target.repair, error);
}

static void
rpc_bbtarget_drain(struct spdk_jsonrpc_request *request, const struct spdk_json_val *json)
{
	static const char *const actions[] = {"start", "stop", NULL};
	static const struct rpc_param table[] = {
		{RPC_CHOICE(struct drain_params, action, actions), .required = true}};
	struct drain_params params;

	if (rpc_params_read(request, json, table, BB_COUNT_OF(table), &params, NULL)) {
		method_start(request, run_drain, &params, sizeof(params));
	}
}
SPDK_RPC_REGISTER("bbtarget_drain", rpc_bbtarget_drain, SPDK_RPC_RUNTIME)

struct write_off_params {
	char name[CLUSTER_NAME_MAX + 1];
	bool force;
};

static int
run_write_off(struct spdk_jsonrpc_request *request, void *arguments, struct bb_error *error)
{
	const struct write_off_params *params = arguments;

	(void)request;
	return check_member(error) ?: repair_write_off(g_target.repair, params->name, params->force, error);
}

static void
rpc_bbtarget_write_off(struct spdk_jsonrpc_request *request, const struct spdk_json_val *json)
{
	static const struct rpc_param table[] = {
		{RPC_TEXT(struct write_off_params, name, 1), .required = true},
		{RPC_BOOL(struct write_off_params, force)}};
	struct write_off_params params = {0};

	if (rpc_params_read(request, json, table, BB_COUNT_OF(table), &params, NULL)) {
		method_start(request, run_write_off, &params, sizeof(params));
	}
}
SPDK_RPC_REGISTER("bbtarget_write_off", rpc_bbtarget_write_off, SPDK_RPC_RUNTIME)
