/* bdev_fairshare_create and bdev_fairshare_delete. */
#include "spdk/rpc.h"

#include "bdev/fairshare/rpc_params.h"
#include "bdev/fairshare/vbdev.h"
#include "util/util.h"

struct creation {
	struct spdk_jsonrpc_request *request;
	struct vbdev_fairshare_options options;
};

static const struct rpc_param create_params[] = {
	{RPC_TEXT(struct vbdev_fairshare_options, name, 1), .required = true},
	{RPC_TEXT(struct vbdev_fairshare_options, base_bdev_name, 1), .required = true},
	{RPC_TEXT(struct vbdev_fairshare_options, job, 1), .required = true},
	{RPC_COUNT(struct vbdev_fairshare_options, offset_bytes, 0, INT64_MAX)},
	{RPC_COUNT(struct vbdev_fairshare_options, size_bytes, 0, INT64_MAX)},
};

static void
create(void *context)
{
	struct creation *creation = context;
	struct bb_error error;
	int rc = vbdev_fairshare_create(&creation->options, &error);

	tenant_rpc_created(creation->request, creation->options.name, rc, &error);
	free(creation);
}

static void
rpc_bdev_fairshare_create(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct vbdev_fairshare_options options = {0};
	struct bb_error error;

	if (!rpc_params_read(request, params, create_params, BB_COUNT_OF(create_params), &options, NULL)) {
		return;
	}
	struct creation *creation = malloc(sizeof(*creation));

	if (creation != NULL) {
		*creation = (struct creation){request, options};
	}
	/* In a saved configuration, the base may be a logical volume that is still being found. */
	if (creation == NULL || spdk_bdev_wait_for_examine(create, creation) != 0) {
		free(creation);
		rpc_reply(request, bb_fail(&error, -ENOMEM, "memory is short"), &error);
	}
}
SPDK_RPC_REGISTER("bdev_fairshare_create", rpc_bdev_fairshare_create, SPDK_RPC_RUNTIME)

static void
rpc_bdev_fairshare_delete(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	tenant_rpc_delete(&vbdev_fairshare_backend, request, params);
}
SPDK_RPC_REGISTER("bdev_fairshare_delete", rpc_bdev_fairshare_delete, SPDK_RPC_RUNTIME)
