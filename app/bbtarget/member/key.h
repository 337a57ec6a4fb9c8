/*
 * The key that the members share: from --cluster-key, or one that a user's targets on this node keep for each
 * other.
 */
#pragma once

#include "cluster/config.h"

/* Sets `key` and `key_is_secret`. */
int key_load(struct cluster_config *config, struct bb_error *error);
