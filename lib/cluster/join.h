/* How the target comes to be a member, and the ways in for the other members. */
#pragma once

#include "fabric/fabric.h"
#include "lifecycle.h"
#include "proto/proto.h"

/* Before the ports are taken: reads the cluster file and the key, and settles the name and the address. */
int cluster_prepare(const char *rpc_socket, struct bb_error *error);

/* Once the store is mounted: refuses one that is not this target's, and recalls the members. */
void cluster_start(step_done_fn done);
void cluster_stop(step_done_fn done);

/* Once the gate is open: looks for the others for a moment, to learn the cluster's settings from them. */
void cluster_join(step_done_fn done);

/* The target is stopping, so that step must end. */
void cluster_give_up(struct cluster *cluster);

/* ---- On the gate's threads ---- */

/* Until then the root may be another than it seems, so no client is let in. */
bool cluster_has_joined(struct cluster *cluster);

/* Takes over a socket whose greeting is BB_OP_ENVOY. */
void cluster_answer(struct cluster *cluster, int fd, const struct bb_request *greeting);

/* Takes over a knock whose magic is BB_ENVOY_MAGIC. */
void cluster_answer_knock(struct cluster *cluster, struct fabric_knock *knock,
			  const struct bb_connect *greeting);
