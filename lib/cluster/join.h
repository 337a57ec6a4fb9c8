/*
 * How a target comes to be a member and ceases to be one, and the ways in for the other members. On the
 * store's reactor, unless it says otherwise.
 */
#pragma once

#include "cluster/cluster.h"
#include "fabric/fabric.h"
#include "rpc/server.h"

/* Also gives the server its shard and its key. `config` is copied. */
struct cluster *cluster_create(struct server *server, const struct cluster_config *config);

/* Harmless for NULL. */
void cluster_destroy(struct cluster *cluster);

/* Before cluster_start(), for a target that learns its address only when it has taken its port. */
void cluster_set_own_address(struct cluster *cluster, const union bb_address *address);

/* On a fiber, once the store is mounted: refuses one that is not this target's, and recalls the members. */
int cluster_start(struct cluster *cluster, struct bb_error *error);

/* On a fiber, once no more connections are accepted. */
void cluster_stop(struct cluster *cluster);

/*
 * On a fiber, once connections are accepted: looks for the others for a moment, and learns the settings from
 * them.
 */
int cluster_join(struct cluster *cluster, struct bb_error *error);

/* The target is stopping, so cluster_join() is to return 0 at once, without having joined. */
void cluster_give_up(struct cluster *cluster);

/* ---- Any thread ---- */

/* Until then the root may be another than it seems, so no client is let in. */
bool cluster_has_joined(const struct cluster *cluster);

/* These two may be called from the end of cluster_start() until cluster_stop(). */

/*
 * Takes over a socket whose greeting is BB_OP_MEMBERSHIP. False, and the socket stays the caller's, on a lone
 * target.
 */
bool cluster_accept_link(struct cluster *cluster, int fd, const struct bb_request *greeting);

/* Takes over a knock whose magic is BB_MEMBERSHIP_MAGIC. */
void cluster_accept_knock(struct cluster *cluster, struct fabric_knock *knock,
			  const struct bb_connect *greeting);
