/*
 * Joins the scheduler's JSON-RPC methods to the cluster's ledger: the settings that they change are shared,
 * and those from the ledger are replayed through them. On an I/O node, which has no ledger, these do nothing.
 * In the order in which they are called, on the application thread.
 */
#pragma once

#include "cluster/config.h"

/* Before SPDK starts. What its configuration then sets are this target's start values. */
void settings_glue_init(struct cluster_config *config, bool has_config_file);

/* The configuration is over. Changes are shared from now on, and are held until the target has joined. */
void settings_glue_end_config(void);

/* While they are held, the calls that change settings wait. */
void settings_glue_hold(bool holds);
