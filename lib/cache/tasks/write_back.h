/* What the planner must know of a write-back before it adds one. */
#pragma once

#include "cache/state/node.h"

/*
 * Whether the node's next write-back is more than a short append, and its backing file still has its own
 * name.
 */
bool write_back_needs_temporary_name(const struct node *node);
