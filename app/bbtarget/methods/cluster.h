/* What other RPC methods need of the cluster. Its own, in cluster.c and relay.c, register themselves. */
#pragma once

#include "spdk/jsonrpc.h"

#include "util/error.h"

/* For a method that takes a target out of its cluster: 0, or why this one is in none now. */
int cluster_rpc_check_member(struct bb_error *error);

/*
 * For a change that this target's store cannot keep. The request succeeds if another target's has kept it.
 */
void cluster_rpc_keep_elsewhere(struct spdk_jsonrpc_request *request);

/* The end of a method_fn: answers the request with what one member says to this call. `params` is JSON. */
int cluster_rpc_forward(struct spdk_jsonrpc_request *request, uint32_t shard, const char *method,
			const char *params, struct bb_error *error);
