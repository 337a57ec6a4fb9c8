/*
 * The cluster's configuration, from the options: the cluster file or etcd, the key, and this target's
 * address.
 */
#pragma once

#include "cluster/config.h"

/* Before the ports are taken, since the cluster file may be what says where to listen. */
int member_config_read(struct cluster_config *config, struct bb_error *error);

/* After they have been: tells the cluster this target's address, unless the file has. */
int member_config_find_address(struct bb_error *error);

/* After the target has been destroyed. */
void member_config_free(struct cluster_config *config);
