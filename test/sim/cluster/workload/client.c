#include "sim/cluster/workload/client.h"

#include <stdio.h>

#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/trace.h"
#include "sim/cluster/site/site.h"

static struct client *by_node[NODES_MAX];
static unsigned started_count;

void
client_default_options(struct bbio_options *options)
{
	unsigned first = chance_below(g_site.host_count);
	size_t length = 0;

	*options = (struct bbio_options){.mount = "/bb", .reactors = 4, .timeout_ns = SECONDS(60)};
	for (unsigned i = 0; i < g_site.host_count; i++) {
		union bb_address address =
			node_address(g_site.hosts[(first + i) % g_site.host_count].node, CONTROL_PORT);

		length += snprintf(options->servers + length, sizeof(options->servers) - length, "%s%s",
				   i > 0 ? "," : "", bb_address_format(&address).text);
	}
}

struct client *
client_start(struct node *node, const struct bbio_options *options)
{
	struct client *client = sim_alloc(sizeof(*client));
	char name[8];

	assert(by_node[node->index] == NULL);
	snprintf(name, sizeof(name), "c%u", started_count++ % 1000);
	client->process = process_create(node, name);
	client->loop = loop_create(client->process);
	client->caller = (struct caller){client->process, options->timeout_ns, NEVER};
	by_node[node->index] = client;

	g_process = client->process;
	TRACE(TRACE_CALLS, "starts on %s, with stripes of %u bytes", node->name, options->stripe_bytes);
	client->bbio = bbio_create(options);
	g_process = NULL;
	return client;
}

static void
run_program(void *argument)
{
	struct client *client = argument;

	client->program(client);
	client->program = NULL;
}

void
client_run(struct client *client, void (*program)(struct client *client))
{
	assert(client->program == NULL);
	client->program = program;
	loop_start_fiber(client->loop, run_program, client);
}

void
client_kill(struct client *client)
{
	if (client->op != NULL) {
		history_kill(client->op);
	}
	client->caller.ended_ns = g_now_ns;
	by_node[client->process->node->index] = NULL;
	process_end(client->process);
}

struct client *
client_on(const struct node *node)
{
	return by_node[node->index];
}
