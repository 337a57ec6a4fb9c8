/* Calling a member of the cluster, through restarts and busy spells. On a fiber of the store's reactor. */
#pragma once

#include "cluster/cluster.h"
#include "rpc/peer.h"

/*
 * Tries again while the member cannot be reached or says that it is busy, and returns the reply's status.
 * After `timeout_ns` with no progress it gives -EIO. A member that is known to be down gives -EHOSTDOWN at
 * once. A referral is not followed.
 */
int cluster_call(struct cluster *cluster, struct peer_caller *caller, uint32_t shard, uint64_t timeout_ns,
		 struct peer_call *call);

/*
 * The same for work that a user waits for, which like a client also waits for a member that is down, and goes
 * to the successor of one that has been retired.
 */
int cluster_call_waiting(struct cluster *cluster, struct peer_caller *caller, uint32_t shard,
			 uint64_t timeout_ns, struct peer_call *call);
