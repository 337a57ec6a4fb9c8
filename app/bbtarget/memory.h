/* How much memory SPDK is started with, and of what kind. */
#pragma once

#include "spdk/event.h"

#include "lifecycle.h"
#include "util/error.h"

/*
 * Fills in what the command line left open. Refuses RAM devices of `ram_bytes` that the machine cannot hold.
 */
int memory_plan(struct spdk_app_opts *spdk, uint64_t ram_bytes, bool needs_pci, struct bb_error *error);

/* A step of the stop: from then on, SPDK's memory is left for the process's end to take back. */
void memory_stop_freeing(void);
