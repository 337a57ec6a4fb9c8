/*
 * The clients that run the random workload, each on a node of its own. They keep their files from round to *
 * round.
 */
#pragma once

#include "sim/cluster/workload/client.h"

void crowd_create(void);
void crowd_run(void (*program)(struct client *client));
bool crowd_is_idle(void);

/* Any of them, and as a rule one that is in a call. */
struct client *crowd_pick(void);

/* Kills the client. Another process takes its place, from the next round on or at once. */
void crowd_replace(struct client *client);

/* They all exit, with whatever files and locks they have. */
void crowd_end(void);
