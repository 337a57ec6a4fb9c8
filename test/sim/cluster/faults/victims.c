/* Whom a fault strikes. */
#include "sim/cluster/faults/fault.h"
#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/trace.h"
#include "sim/cluster/workload/crowd.h"

static const struct fault *faults_by_host[HOSTS_MAX];

static struct host *
draw_host(const struct fault *fault)
{
	return fault->aimed_host ?: &g_site.hosts[chance_below(g_site.host_count)];
}

bool
fault_pick_host(struct fault *fault)
{
	struct host *host = draw_host(fault);

	if (faults_by_host[host - g_site.hosts] != NULL || host_process(host) == NULL) {
		return false;
	}
	faults_by_host[host - g_site.hosts] = fault;
	fault->host = host;
	TRACE(TRACE_CALLS, "fault: %s: %s", fault->kind->name, host->node->name);
	return true;
}

void
fault_release_host(struct fault *fault)
{
	if (fault->host != NULL) {
		faults_by_host[fault->host - g_site.hosts] = NULL;
	}
}

struct client *
fault_pick_client(const struct fault *fault)
{
	return fault->aimed_node != NULL ? client_on(fault->aimed_node) : crowd_pick();
}

struct node *
fault_pick_node(const struct fault *fault)
{
	return chance_one_in(2) ? draw_host(fault)->node : fault_pick_client(fault)->process->node;
}
