/*
 * What a seed is like: its cluster, its clients, and how often it does what. Each seed leaves out some calls
 * and faults and favours others, which finds more than an even mix of everything does.
 */
#pragma once

#include "sim/cluster/model/history.h"

#define CLIENTS_MAX 4

extern struct plan {
	unsigned client_count;
	unsigned round_count;
	unsigned ops_per_round; /* of each client */
	unsigned faults_per_round;
	uint64_t timeout_ns;	 /* BBIO_TIMEOUT */
	uint64_t outage_max_ns;	 /* the longest that a fault lasts */
	uint64_t thought_max_ns; /* between two calls of a client */

	unsigned op_weights[OP_KINDS];
	unsigned file_names; /* in each directory: 1 or 2 */
	unsigned depth_max;  /* of paths */
	uint64_t transfer_max_bytes;
	unsigned striping_clients; /* so many in 4 ask for small stripes; the others' files begin plain */
	bool reaches_far; /* some offsets lie beyond the first MiB, and beyond a layout's first segment */
	bool fills_a_store;
	bool skews_clocks;
} g_plan;

/* Fills in g_plan and g_site. */
void plan_draw(void);

/* The seed's weight for something that usually has this one. */
unsigned plan_vary(unsigned weight);

/* Named by the letter and the number. */
struct node *plan_create_node(char kind, unsigned index);
