/* Throwing a job out, and letting it back in. */
#include "spdk/rpc.h"
#include "spdk/string.h"

#include "bdev/fairshare/rpc_params.h"
#include "lifecycle.h"
#include "meta/clients/client.h"
#include "methods/method.h"
#include "store/commit.h"

#define DURATION_SEC_DEFAULT 600
#define DURATION_SEC_MAX (UINT64_C(365) * 24 * 3600)

struct command {
	char id[FAIRSHARE_NAME_MAX + 1];
	uint64_t duration_sec;
};

static int
save(unsigned slot)
{
	if (g_lifecycle.has_served && !g_lifecycle.ready) {
		return -ESHUTDOWN;
	}
	return evictions_save(&g_target.clients->evictions, g_target.store, slot);
}

/* It waits for the store first, since mounting loads the earlier evictions into their slots. */
static int
evict(struct spdk_jsonrpc_request *request, void *arguments, struct bb_error *error)
{
	const struct command *command = arguments;
	bool has_store = g_target.forward == NULL;
	int rc = has_store ? lifecycle_need_store(error) : 0;
	int slot = evictions_set(&g_target.clients->evictions, g_target.env, command->id,
				 command->duration_sec, error);

	if (slot < 0) {
		return slot;
	}
	unsigned ended = command->duration_sec > 0 ? clients_end_job(g_target.clients, command->id) : 0;

	if (ended > 0) {
		env_log(g_target.env, "job %s is evicted for %" PRIu64 " s", command->id,
			command->duration_sec);
	}
	if (rc == 0 && has_store) {
		rc = STORE_COMMIT(g_target.store, save((unsigned)slot));
	}
	if (rc != 0) {
		return bb_fail(error, rc, "it is in force, but the store cannot keep that over a restart: %s",
			       spdk_strerror(-rc));
	}
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);

	spdk_json_write_object_begin(json);
	spdk_json_write_named_uint32(json, "clients", ended);
	spdk_json_write_named_uint64(json, "duration_sec", command->duration_sec);
	spdk_json_write_object_end(json);
	spdk_jsonrpc_end_result(request, json);
	return METHOD_ANSWERED;
}

static void
rpc_bbtarget_evict_job(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {
		{RPC_TEXT(struct command, id, 1), .required = true},
		{RPC_COUNT(struct command, duration_sec, 0, DURATION_SEC_MAX)},
	};
	struct command command = {.duration_sec = DURATION_SEC_DEFAULT};

	if (rpc_params_read(request, params, table, BB_COUNT_OF(table), &command, NULL)) {
		method_start(request, evict, &command, sizeof(command));
	}
}
SPDK_RPC_REGISTER("bbtarget_evict_job", rpc_bbtarget_evict_job, SPDK_RPC_RUNTIME)
