/*
 * Nodes that cannot be written back, and conflicts.
 *
 * A conflict is a failure like any other: nothing is stored of it, and each new try finds it again, until
 * either side has made way. A node that only lacks a free name needs no help, since it goes wherever it is
 * renamed to. One whose backing file has become another's must *disown* that. It does so when a user removes
 * or renames it, or orders a refresh.
 */
#pragma once

#include "cache/state/node.h"

/* It cannot be written back now. That is logged, and it is tried again in a while. */
void node_fail(struct node *node, int status);

/* Whether a user has had it give up its backing file, and it can. Then conflict_resolve() has it do so. */
bool conflict_may_resolve(const struct node *node);
int conflict_resolve(struct node *node);

/* Unless it is removed, it is from now on a new file, all of which has yet to be written back. */
int node_disown_backing_file(struct node *node);

/* Gives up the removal of one backing file, or all the removals that have conflicts below a directory. */
int conflict_forgo_removal(struct node *node);
int conflicts_forgo_removals(struct node *directory);
