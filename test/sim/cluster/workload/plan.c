#include "sim/cluster/workload/plan.h"

#include <stdio.h>
#include <string.h>

#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/network.h"
#include "sim/cluster/machine/trace.h"
#include "sim/cluster/site/site.h"

#define DRIVE_BYTES (16 * BB_MIB) /* the least that a store takes */
#define DRIFT_MAX_PPM 50000

struct plan g_plan;

static const unsigned usual_op_weights[OP_KINDS] = {
	[OP_OPEN] = 6,	 [OP_MKDIR] = 3,  [OP_RMDIR] = 2,    [OP_UNLINK] = 2,	[OP_RENAME] = 3,
	[OP_LINK] = 1,	 [OP_STAT] = 2,	  [OP_LIST] = 1,     [OP_FSTAT] = 2,	[OP_READ] = 8,
	[OP_WRITE] = 8,	 [OP_APPEND] = 5, [OP_TRUNCATE] = 2, [OP_ALLOCATE] = 1, [OP_LOCK] = 3,
	[OP_UNLOCK] = 2, [OP_CLOSE] = 2,
};

unsigned
plan_vary(unsigned weight)
{
	static const unsigned factors[] = {0, 1, 1, 4};

	return weight * factors[chance_below(BB_COUNT_OF(factors))];
}

struct node *
plan_create_node(char kind, unsigned index)
{
	char name[8];

	snprintf(name, sizeof(name), "%c%u", kind, index % NODES_MAX);
	return node_create(
		name, g_plan.skews_clocks ? (int64_t)chance_below(2 * DRIFT_MAX_PPM) - DRIFT_MAX_PPM : 0);
}

static void
draw_host(struct host *host)
{
	host->node = plan_create_node('t', host - g_site.hosts);
	host->reactor_count = chance_between(1, 2);
	host->disk_count = chance_one_in(6) && !g_plan.fills_a_store ? 2 : 1;
	for (unsigned i = 0; i < host->disk_count; i++) {
		char name[16];

		snprintf(name, sizeof(name), "%s-%c", host->node->name, 'a' + i);
		disk_init(&host->disks[i], name, DRIVE_BYTES, !chance_one_in(4));
		host->disks[i].is_mapped = !disk_has_cache(&host->disks[i]) && chance_one_in(2);
	}
	TRACE(TRACE_CALLS, "%s has %u reactors and %u drives", host->node->name, host->reactor_count,
	      host->disk_count);
}

static void
draw_site(void)
{
	static const unsigned weights_by_size[HOSTS_MAX] = {2, 4, 4, 1};

	g_site.host_count = 1 + chance_weighted(weights_by_size, HOSTS_MAX);
	g_site.source = chance_one_in(4) ? SITE_ETCD : SITE_FILE;
	if (g_site.host_count == 1 && !chance_one_in(4)) {
		g_site.source = SITE_ALONE;
	}
	g_site.drive_timeout_ns = g_plan.outage_max_ns * 3 / 2 + SECONDS(1);
	g_site.scrub_interval_ns = chance_one_in(8) ? SECONDS(2) : 0;
	EACH_HOST(host) {
		draw_host(host);
	}
	g_history.target_count = g_site.host_count;
	g_late_packet_one_in = chance_one_in(2) ? chance_of_any_scale(10, 300) : 0;
	g_late_wake_one_in = chance_one_in(2) ? chance_of_any_scale(20, 500) : 0;
}

/*
 * What a lock or an allocation promises is tested only if its file lasts, and is used, until a fault has *
 * struck.
 */
static void
contend_for_one_file(enum op_kind favourite)
{
	memset(g_plan.op_weights, 0, sizeof(g_plan.op_weights));
	g_plan.op_weights[OP_OPEN] = g_plan.op_weights[OP_FSTAT] = 1;
	g_plan.op_weights[OP_READ] = 4;
	g_plan.op_weights[OP_WRITE] = g_plan.op_weights[favourite] = 10;
	g_plan.file_names = g_plan.depth_max = 1;
}

void
plan_draw(void)
{
	bool has_long_outages = chance_one_in(8);

	/* One by one, since C does not say in which order an initializer's parts are evaluated. */
	g_plan.client_count = chance_between(2, CLIENTS_MAX);
	g_plan.round_count = chance_between(2, 3);
	g_plan.ops_per_round = chance_between(6, 24);
	g_plan.faults_per_round = chance_between(1, 3);
	g_plan.timeout_ns = has_long_outages ? SECONDS(chance_between(2, 3)) : SECONDS(60);
	g_plan.outage_max_ns =
		has_long_outages ? SECONDS(30) : chance_of_any_scale(MILLISECONDS(50), SECONDS(4));
	g_plan.thought_max_ns = chance_of_any_scale(MICROSECONDS(2), MILLISECONDS(20));
	g_plan.file_names = chance_between(1, 2);
	g_plan.depth_max = chance_between(1, 3);
	g_plan.transfer_max_bytes = chance_one_in(3) ? 8 * BB_KIB : 200 * BB_KIB;
	g_plan.striping_clients = chance_between(0, 4);
	g_plan.reaches_far = chance_one_in(10);
	g_plan.fills_a_store = chance_one_in(12);
	g_plan.skews_clocks = chance_one_in(3);
	for (unsigned kind = 0; kind < OP_KINDS; kind++) {
		g_plan.op_weights[kind] = plan_vary(usual_op_weights[kind]);
	}
	g_plan.op_weights[OP_OPEN] += 1;
	if (has_long_outages && chance_one_in(2)) {
		contend_for_one_file(OP_LOCK);
	} else if (g_plan.fills_a_store && chance_one_in(2)) {
		contend_for_one_file(OP_ALLOCATE);
	}
	draw_site();
	TRACE(TRACE_CALLS, "%u clients with a timeout of %.0f s, %s", g_plan.client_count,
	      seconds(g_plan.timeout_ns),
	      (const char *[]){"a lone target", "a cluster file", "etcd"}[g_site.source]);
}
