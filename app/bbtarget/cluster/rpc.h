/* What other RPC methods need of the cluster. Its own methods register themselves. */
#pragma once

#include "spdk/jsonrpc.h"

/* Answers the request with what one member says to the same call. `params` is JSON. */
void cluster_rpc_forward(struct spdk_jsonrpc_request *request, uint32_t shard, const char *method,
			 const char *params);
