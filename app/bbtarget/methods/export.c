/* bdev_bbfs_create and bdev_bbfs_delete. */

#include "bdev/fairshare/rpc_params.h"
#include "export/bdev_bbfs.h"
#include "methods/method.h"
#include "spdk/rpc.h"

static const struct rpc_param create_params[] = {
	{RPC_TEXT(struct bdev_bbfs_options, name, 1), .required = true},
	{RPC_TEXT(struct bdev_bbfs_options, path, 1), .required = true},
	{RPC_TEXT(struct bdev_bbfs_options, job, 1), .required = true},
	{RPC_COUNT(struct bdev_bbfs_options, size_bytes, 0, INT64_MAX)},
	{RPC_BOOL(struct bdev_bbfs_options, must_be_own)},
};

static int
create(struct spdk_jsonrpc_request *request, void *arguments, struct bb_error *error)
{
	const struct bdev_bbfs_options *options = arguments;
	int rc = bdev_bbfs_create(options, error);

	tenant_rpc_created(request, options->name, rc, error);
	return METHOD_ANSWERED;
}

static void
rpc_bdev_bbfs_create(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct bdev_bbfs_options options = {0};

	if (rpc_params_read(request, params, create_params, BB_COUNT_OF(create_params), &options, NULL)) {
		method_start(request, create, &options, sizeof(options));
	}
}
SPDK_RPC_REGISTER("bdev_bbfs_create", rpc_bdev_bbfs_create, SPDK_RPC_RUNTIME)

static void
rpc_bdev_bbfs_delete(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	tenant_rpc_delete(&bdev_bbfs_backend, request, params);
}
SPDK_RPC_REGISTER("bdev_bbfs_delete", rpc_bdev_bbfs_delete, SPDK_RPC_RUNTIME)
