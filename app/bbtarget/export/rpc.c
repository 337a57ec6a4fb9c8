/* bdev_bbfs_create and bdev_bbfs_delete. */
#include "spdk/rpc.h"

#include "bdev/fairshare/rpc_params.h"
#include "export/bdev_bbfs.h"
#include "forward/forward.h"
#include "util/util.h"

struct call {
	struct store_waiter waiter;
	struct spdk_jsonrpc_request *request;
	struct bdev_bbfs_options options;
};

static const struct rpc_param create_params[] = {
	{RPC_TEXT(struct bdev_bbfs_options, name, 1), .required = true},
	{RPC_TEXT(struct bdev_bbfs_options, path, 1), .required = true},
	{RPC_TEXT(struct bdev_bbfs_options, job, 1), .required = true},
	{RPC_COUNT(struct bdev_bbfs_options, size_bytes, 0, INT64_MAX)},
	{RPC_BOOL(struct bdev_bbfs_options, must_be_own)},
};

static void
answer(void *context, int status, const struct bb_error *error)
{
	struct call *call = context;

	tenant_rpc_created(call->request, call->options.name, status, error);
	free(call);
}

static void
create(struct store_waiter *waiter, bool mounted)
{
	struct call *call = BB_CONTAINER_OF(waiter, struct call, waiter);
	struct bb_error error;

	if (mounted) {
		bdev_bbfs_create(&call->options, answer, call);
	} else {
		answer(call,
		       forwarding() ? lifecycle_check_store(&error)
				    : bb_fail(&error, -ESHUTDOWN, "the target is stopping"),
		       &error);
	}
}

static void
rpc_bdev_bbfs_create(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct call *call = calloc(1, sizeof(*call));
	struct bb_error error;

	if (call == NULL) {
		rpc_reply(request, bb_fail(&error, -ENOMEM, "the target is short of memory"), &error);
	} else if (rpc_params_read(request, params, create_params, BB_COUNT_OF(create_params), &call->options,
				   NULL)) {
		call->request = request;
		call->waiter.done = create;
		lifecycle_await_store(&call->waiter);
	} else {
		free(call);
	}
}
SPDK_RPC_REGISTER("bdev_bbfs_create", rpc_bdev_bbfs_create, SPDK_RPC_RUNTIME)

static void
rpc_bdev_bbfs_delete(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	tenant_rpc_delete(&bdev_bbfs_backend, request, params);
}
SPDK_RPC_REGISTER("bdev_bbfs_delete", rpc_bdev_bbfs_delete, SPDK_RPC_RUNTIME)
