#include "sim/cluster/workload/crowd.h"

#include <stdio.h>

#include "proto/cluster.h"
#include "sim/cluster/machine/chance.h"
#include "sim/cluster/site/site.h"
#include "sim/cluster/workload/plan.h"
#include "sim/cluster/workload/programs.h"

static struct client *clients[CLIENTS_MAX];

static struct client *
start_on(struct node *node)
{
	struct bbio_options options;

	client_default_options(&options);
	options.timeout_ns = g_plan.timeout_ns;
	snprintf(options.job_id, sizeof(options.job_id), "job%u", (unsigned)chance_below(2));
	if (chance_below(4) < g_plan.striping_clients) {
		options.stripe_bytes = BB_STRIPE_BYTES_UNIT;
	}
	return client_start(node, &options);
}

void
crowd_create(void)
{
	for (unsigned i = 0; i < g_plan.client_count; i++) {
		clients[i] = start_on(plan_create_node('n', i));
	}
}

void
crowd_run(void (*program)(struct client *client))
{
	for (unsigned i = 0; i < g_plan.client_count; i++) {
		client_run(clients[i], program);
	}
}

bool
crowd_is_idle(void)
{
	for (unsigned i = 0; i < g_plan.client_count; i++) {
		if (clients[i]->program != NULL) {
			return false;
		}
	}
	return true;
}

struct client *
crowd_pick(void)
{
	struct client *client = clients[chance_below(g_plan.client_count)];

	return client->op != NULL ? client : clients[chance_below(g_plan.client_count)];
}

void
crowd_replace(struct client *client)
{
	struct client **slot = clients;

	while (*slot != client) {
		slot++;
	}
	client_kill(client);
	*slot = start_on(client->process->node);
	if (client->program != NULL && chance_one_in(2)) {
		client_run(*slot, program_random);
	}
}

void
crowd_end(void)
{
	for (unsigned i = 0; i < g_plan.client_count; i++) {
		client_kill(clients[i]);
	}
}
