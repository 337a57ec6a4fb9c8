/* The scrubber's methods. */
#include "spdk/rpc.h"

#include "bdev/fairshare/rpc_params.h"
#include "lifecycle.h"
#include "repair/scrub.h"

static void
rpc_bbtarget_get_scrub(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	if (!rpc_params_read(request, params, NULL, 0, NULL, NULL)) {
		return;
	}
	const struct scrub_status *status = scrubber_status(g_target.scrubber);
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);

	spdk_json_write_object_begin(json);
	spdk_json_write_named_bool(json, "running", status->is_running);
	spdk_json_write_named_uint64(json, "passes", status->passes);
	spdk_json_write_named_uint64(json, "checked_bytes", status->checked_bytes);
	spdk_json_write_named_uint64(json, "damaged_blocks", status->damaged_blocks);
	spdk_json_write_named_uint64(json, "damaged_files", status->damaged_files);
	spdk_json_write_object_end(json);
	spdk_jsonrpc_end_result(request, json);
}
SPDK_RPC_REGISTER("bbtarget_get_scrub", rpc_bbtarget_get_scrub, SPDK_RPC_RUNTIME)

struct command {
	int action;
};

static void
rpc_bbtarget_scrub(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const char *const actions[] = {"start", "stop", NULL};
	static const struct rpc_param table[] = {
		{RPC_CHOICE(struct command, action, actions), .required = true}};
	struct command command;
	struct bb_error error;
	int rc = 0;

	if (!rpc_params_read(request, params, table, BB_COUNT_OF(table), &command, NULL)) {
		return;
	}
	if (lifecycle_check_store(&error) != 0) {
		rc = -EBUSY;
	} else if (command.action != 0) {
		scrubber_abandon_pass(g_target.scrubber);
	} else {
		rc = scrubber_begin_pass(g_target.scrubber, &error);
	}
	rpc_reply(request, rc, &error);
}
SPDK_RPC_REGISTER("bbtarget_scrub", rpc_bbtarget_scrub, SPDK_RPC_RUNTIME)
