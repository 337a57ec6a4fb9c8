/* Throwing a job out, and letting it back in. */
#include "spdk/rpc.h"
#include "spdk/string.h"

#include "bdev/fairshare/rpc_params.h"
#include "lifecycle.h"
#include "meta/clients/client.h"
#include "store/commit.h"

#define DURATION_SEC_DEFAULT 600
#define DURATION_SEC_MAX (UINT64_C(365) * 24 * 3600)

struct command {
	char id[FAIRSHARE_NAME_MAX + 1];
	uint64_t duration_sec;
	unsigned slot;
	unsigned ended_clients;
	struct spdk_jsonrpc_request *request;
	struct store_waiter mounted;
	struct commit commit;
};

static void
answer(struct commit *commit, int status)
{
	struct command *command = BB_CONTAINER_OF(commit, struct command, commit);
	struct bb_error error;

	if (status != 0) {
		bb_error_set(&error, "it is in force, but the store cannot keep that over a restart: %s",
			     spdk_strerror(-status));
		rpc_reply(command->request, status, &error);
	} else {
		struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(command->request);

		spdk_json_write_object_begin(json);
		spdk_json_write_named_uint32(json, "clients", command->ended_clients);
		spdk_json_write_named_uint64(json, "duration_sec", command->duration_sec);
		spdk_json_write_object_end(json);
		spdk_jsonrpc_end_result(command->request, json);
	}
	free(command);
}

static int
save(struct commit *commit)
{
	if (g_lifecycle.has_served && !g_lifecycle.ready) {
		return -ESHUTDOWN;
	}
	return evictions_save(&g_target.clients->evictions, g_target.store,
			      BB_CONTAINER_OF(commit, struct command, commit)->slot);
}

static void
evict(struct store_waiter *waiter, bool mounted)
{
	struct command *command = BB_CONTAINER_OF(waiter, struct command, mounted);
	struct bb_error error;
	int slot = evictions_set(&g_target.clients->evictions, g_target.env, command->id,
				 command->duration_sec, &error);

	if (slot < 0) {
		rpc_reply(command->request, slot, &error);
		free(command);
		return;
	}
	command->slot = (unsigned)slot;
	if (command->duration_sec > 0) {
		command->ended_clients = clients_end_job(g_target.clients, command->id);
	}
	if (command->ended_clients > 0) {
		env_log(g_target.env, "job %s is evicted for %" PRIu64 " s", command->id,
			command->duration_sec);
	}
	if (mounted) {
		store_commit(g_target.store, &command->commit);
	} else {
		answer(&command->commit, g_target.forward != NULL ? 0 : -ESHUTDOWN);
	}
}

static void
rpc_bbtarget_evict_job(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {
		{RPC_TEXT(struct command, id, 1), .required = true},
		{RPC_COUNT(struct command, duration_sec, 0, DURATION_SEC_MAX)},
	};
	struct command given = {.duration_sec = DURATION_SEC_DEFAULT,
				.request = request,
				.mounted.done = evict,
				.commit = {.apply = save, .done = answer}};

	if (!rpc_params_read(request, params, table, BB_COUNT_OF(table), &given, NULL)) {
		return;
	}
	struct command *command = malloc(sizeof(*command));

	if (command == NULL) {
		rpc_reply(request, -ENOMEM, &(struct bb_error){"the target is short of memory"});
		return;
	}
	*command = given;
	lifecycle_await_store(&command->mounted);
}
SPDK_RPC_REGISTER("bbtarget_evict_job", rpc_bbtarget_evict_job, SPDK_RPC_RUNTIME)
