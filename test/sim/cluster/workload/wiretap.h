/*
 * Reads the clients' requests and replies off the network: for the trace, for the causes of known faults, and
 * * to time faults.
 */
#pragma once

#include "sim/cluster/machine/network.h"

/* For g_wiretap. */
void wiretap(const struct endpoint *sender, const void *bytes, size_t size);
