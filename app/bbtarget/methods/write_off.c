/*
 * The JSON-RPC method that removes a target which will never return. This one is its heir, and inherits
 * nothing. cluster/fence.h says how the other is stopped if it is in fact running.
 */
#include "spdk/rpc.h"
#include "spdk/thread.h"

#include "bdev/fairshare/rpc_params.h"
#include "cluster/cluster.h"
#include "cluster/fence.h"
#include "cluster/relay.h"
#include "legacy.h"
#include "lifecycle.h"
#include "methods/cluster.h"

#define POLL_US 50000

struct write_off {
	char name[CLUSTER_NAME_MAX + 1];
	bool force;
	struct spdk_jsonrpc_request *request;
	const struct cluster_member *member;
	struct spdk_poller *poller;
	uint64_t fenced_ns;
};

static void
finish(struct write_off *write_off, int status, struct bb_error *error)
{
	rpc_reply(write_off->request, status, error);
	spdk_poller_unregister(&write_off->poller);
	free(write_off);
}

/* ---- The steps, last first ---- */

static int
await_fence(void *context)
{
	struct write_off *write_off = context;
	struct bb_error error;

	if (fence_now_ns(g_target.env) >= write_off->fenced_ns) {
		finish(write_off, 0, &error);
	} else if (!g_lifecycle.ready) {
		finish(write_off, bb_fail(&error, -ESHUTDOWN, "this target is stopping; ask another"),
		       &error);
	}
	return SPDK_POLLER_IDLE;
}

static void
on_retired(void *context, int status)
{
	struct write_off *write_off = context;
	struct bb_error error;

	write_off->fenced_ns = fence_now_ns(g_target.env) + FENCE_WAIT_NS;
	write_off->poller = status == 0 ? SPDK_POLLER_REGISTER(await_fence, write_off, POLL_US) : NULL;
	if (write_off->poller == NULL) {
		status = status ?: -ENOMEM;
		finish(write_off,
		       bb_fail(&error, status, "the cluster cannot record it: %s", strerror(-status)),
		       &error);
	}
}

static int
refuse_as_up(const struct cluster_member *member, struct bb_error *error)
{
	return bb_fail(error, -EBUSY, "%s is up; %s", member->name,
		       health_is_read_only(member->stats.health) ? "stop it first, or restart it and drain it"
								 : "drain it, and nothing is lost");
}

static void
on_counted(void *context, const struct cluster_census *census)
{
	struct write_off *write_off = context;
	struct bb_error error;

	if (census->suspect_answered) {
		finish(write_off, refuse_as_up(write_off->member, &error), &error);
	} else if (2 * census->silent > census->members && !write_off->force) {
		finish(write_off,
		       bb_fail(&error, -EBUSY,
			       "%u of the %u targets do not answer this one, and may be running with %s; ask "
			       "one of those, or pass --force if their nodes are off",
			       census->silent, census->members, write_off->name),
		       &error);
	} else {
		legacy_set_state(g_target.cluster, write_off->member->shard, CLUSTER_RETIRED,
				 cluster_self(g_target.cluster), on_retired, write_off);
	}
}

static int
check_heir(struct bb_error *error)
{
	struct bb_error cause;

	if (cluster_find(g_target.cluster, cluster_self(g_target.cluster))->state != CLUSTER_ACTIVE) {
		return bb_fail(error, -EBUSY, "this target is leaving too; ask another");
	}
	if (store_health(g_target.store, &cause) != HEALTH_OK) {
		return bb_fail(error, -EIO, "this target cannot be an heir (%.300s); ask another",
			       cause.text);
	}
	return 0;
}

static int
begin(struct write_off *write_off, struct bb_error *error)
{
	const struct cluster_member *member =
		cluster_find_name(g_target.cluster, write_off->name, strlen(write_off->name));

	if (member == NULL) {
		return bb_fail(error, -ENOENT, "the cluster has no target named \"%s\"", write_off->name);
	}
	write_off->member = member;
	/* An earlier call may have been interrupted, or may still be waiting. */
	if (member->state == CLUSTER_RETIRED) {
		on_retired(write_off, 0);
		return 0;
	}
	if (member->up) {
		return refuse_as_up(member, error);
	}
	return check_heir(error)
		       ?: legacy_take_census(g_target.cluster, member->shard, on_counted, write_off, error);
}

static void
rpc_bbtarget_write_off(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {{RPC_TEXT(struct write_off, name, 1), .required = true},
						 {RPC_BOOL(struct write_off, force)}};
	struct write_off *write_off = env_must_alloc(g_target.env, sizeof(*write_off));
	struct bb_error error;

	if (!rpc_params_read(request, params, table, BB_COUNT_OF(table), write_off, NULL)) {
		free(write_off);
		return;
	}
	write_off->request = request;

	int rc = cluster_rpc_check_member(&error) ?: begin(write_off, &error);

	if (rc != 0) {
		finish(write_off, rc, &error);
	}
}
SPDK_RPC_REGISTER("bbtarget_write_off", rpc_bbtarget_write_off, SPDK_RPC_RUNTIME)
