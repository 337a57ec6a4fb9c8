/*
 * Joins the scheduler's JSON-RPC methods to the cluster's ledger: the settings that they change are shared,
 * and those from the ledger are replayed through them. On an I/O node, which has no ledger, these do nothing.
 * In the order in which they are called, on the application thread.
 */
#pragma once

#include "cluster/config.h"

/* Before SPDK starts. What its configuration then sets are this target's start values. */
void settings_glue_init(struct cluster_config *config, bool has_config_file);

/* The configuration is over. Calls that change settings wait from now until settings_glue_open(). */
void settings_glue_end_config(void);

/* Before the kept settings are put in force. */
void settings_glue_prepare(void);

/* The target has joined its cluster. */
void settings_glue_open(void);

void settings_glue_close(void);
