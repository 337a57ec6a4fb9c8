#include "cluster/cluster.h"
#include "repair/repair.h"
#include "sim/cluster/machine/trace.h"
#include "sim/cluster/site/daemon.h"

struct site g_site;

struct host *
host_on(const struct node *node)
{
	EACH_HOST(host) {
		if (host->node == node) {
			return host;
		}
	}
	sim_fail("%s has no target", node->name);
}

void
host_start(struct host *host)
{
	assert(host->running == NULL);
	host->node->is_off = false;
	host->running = daemon_create(host);
}

bool
host_is_ready(const struct host *host)
{
	return host->running != NULL && host->running->is_ready;
}

struct process *
host_process(const struct host *host)
{
	return host->running != NULL ? host->running->process : NULL;
}

void
host_kill(struct host *host, bool cuts_power)
{
	host->node->is_off = cuts_power;
	process_end(host->running->process);
	host->running = NULL;
	for (unsigned i = 0; i < host->disk_count; i++) {
		disk_abandon(&host->disks[i], cuts_power);
	}
}

void
host_stop(struct host *host)
{
	daemon_signal(host->running);
}

static void
start_drain(void *argument)
{
	struct daemon *daemon = argument;
	struct bb_error error;

	if (daemon->is_ready && repair_start_drain(daemon->target.repair, &error) != 0) {
		TRACE(TRACE_CALLS, "refuses the drain: %s", error.text);
	}
}

void
host_drain(struct host *host)
{
	host->was_drained = true;
	loop_start_fiber(host->running->cores[0].loop, start_drain, host->running);
}
