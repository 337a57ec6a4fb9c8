/* What the simulated fabric's listener gives to its connections. */
#pragma once

#include "fabric/fabric.h"
#include "sim/cluster/machine/network.h"

/* Uses up the knock, and returns its connection, or NULL if the caller has given up meanwhile. */
struct endpoint *knock_take(struct fabric_knock *knock);
