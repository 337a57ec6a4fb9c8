/* What other RPC methods need of the cluster. Its own methods register themselves. */
#pragma once

#include "spdk/jsonrpc.h"

#include "util/error.h"

/* For a method that takes a target out of its cluster: 0, or why this one is in none now. */
int cluster_rpc_check_member(struct bb_error *error);

/*
 * For a change that this target's store cannot keep. The request succeeds if another target's has kept it.
 */
void cluster_rpc_keep_elsewhere(struct spdk_jsonrpc_request *request);

/* Answers the request with what one member says to the same call. `params` is JSON. */
void cluster_rpc_forward(struct spdk_jsonrpc_request *request, uint32_t shard, const char *method,
			 const char *params);

struct cluster_census {
	unsigned members; /* that have not been removed */
	unsigned silent;  /* of those: they are down, and their nodes have not said that they do not run */
	bool suspect_answered;
};

typedef void (*cluster_census_fn)(void *context, const struct cluster_census *census);

/* Calls each member that is down, `suspect` among them. Returns 0, and calls `done` later, or fails. */
int cluster_take_census(struct cluster *cluster, uint32_t suspect, cluster_census_fn done, void *context,
			struct bb_error *error);
