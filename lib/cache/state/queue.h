/* The queues in which nodes wait for the planner. A node is in at most one. */
#pragma once

#include "cache/state/node.h"

/* Takes it out of the queue that it is in, and puts it at the end of this one, if any. */
void node_enqueue(struct node *node, struct node_list *queue);

/*
 * Has the planner look at it, and at those that wait for it. One that has a task is looked at when that ends.
 */
void node_schedule(struct node *node);

/* Has the planner look at all the nodes of a queue again. */
void node_queue_retry(struct node_list *queue);
