/* How other JSON-RPC methods reach the other members. */
#pragma once

#include "spdk/jsonrpc.h"

#include "util/error.h"

/* For a change that this store cannot keep. The request succeeds if another target's has kept it. */
void cluster_rpc_keep_elsewhere(struct spdk_jsonrpc_request *request);

/* The end of a method_fn: answers the request with what one member says to this call. `params` is JSON. */
int cluster_rpc_forward(struct spdk_jsonrpc_request *request, uint32_t shard, const char *method,
			const char *params, struct bb_error *error);
