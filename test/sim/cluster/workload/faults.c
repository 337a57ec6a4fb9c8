#include "sim/cluster/workload/faults.h"

#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/etcd.h"
#include "sim/cluster/machine/network.h"
#include "sim/cluster/machine/trace.h"
#include "sim/cluster/site/site.h"
#include "sim/cluster/workload/crowd.h"
#include "sim/cluster/workload/plan.h"

#define FAULTS_MAX 8
#define LOOK_AGAIN_NS MILLISECONDS(5)

struct fault {
	const struct fault_kind *kind; /* NULL if the slot is free */
	unsigned calls_left;	       /* before it strikes */
	struct event event;
	struct incident *incident; /* NULL until it has struck */

	struct host *host;
	struct process *process;
	uint32_t from_nodes;
	uint32_t to_nodes;
	bool is_one_way;
	unsigned start_count;
};

struct fault_kind {
	const char *name;
	unsigned weight;
	enum incident_kind incident;
	bool (*begin)(struct fault *fault); /* false if it finds nothing to strike */
	bool (*end)(
		struct fault *fault); /* false if it is to be called again soon; NULL if it is over at once */
};

static struct fault faults[FAULTS_MAX];

/* ---- Victims ---- */

/* A target has one fault of its own at a time. One that is still starting may be struck. */
static bool
pick_host(struct fault *fault)
{
	struct host *host = &g_site.hosts[chance_below(g_site.host_count)];

	for (const struct fault *other = faults; other < faults + FAULTS_MAX; other++) {
		if (other->kind != NULL && other->host == host) {
			return false;
		}
	}
	fault->host = host;
	TRACE(TRACE_CALLS, "fault: %s: %s", fault->kind->name, host->node->name);
	return host_process(host) != NULL;
}

static struct node *
pick_node(void)
{
	return chance_one_in(2) ? g_site.hosts[chance_below(g_site.host_count)].node
				: crowd_pick()->process->node;
}

/* ---- Targets ---- */

static bool
kill_target(struct fault *fault)
{
	if (!pick_host(fault)) {
		return false;
	}
	host_kill(fault->host, false);
	return true;
}

static bool
cut_power(struct fault *fault)
{
	if (!pick_host(fault)) {
		return false;
	}
	host_kill(fault->host, true);
	return true;
}

static bool
stop_target(struct fault *fault)
{
	if (!pick_host(fault) || !host_is_ready(fault->host)) {
		return false;
	}
	host_stop(fault->host);
	return true;
}

/* Now and then it dies again while it starts. */
static bool
restart_target(struct fault *fault)
{
	struct host *host = fault->host;

	if (fault->start_count == 1 && host_process(host) != NULL && !host_is_ready(host) &&
	    chance_one_in(16)) {
		TRACE(TRACE_CALLS, "fault: %s dies again", host->node->name);
		history_add_incident(INCIDENT_CRASH, 0)->ended_ns = g_now_ns;
		host_kill(host, chance_one_in(2));
	}
	if (host_process(host) == NULL && !host->has_left) {
		fault->start_count++;
		host_start(host);
	}
	return host->has_left || host_is_ready(host);
}

/* One target must stay. */
static bool
drain_target(struct fault *fault)
{
	unsigned staying_count = 0;

	EACH_HOST(host) {
		staying_count += !host->was_drained;
	}
	if (staying_count == 1 || !pick_host(fault) || !host_is_ready(fault->host)) {
		return false;
	}
	host_drain(fault->host);
	return true;
}

/* ---- Drives ---- */

static struct disk *
pick_disk(const struct fault *fault)
{
	return &fault->host->disks[chance_below(fault->host->disk_count)];
}

static bool
stall_drive(struct fault *fault)
{
	if (!pick_host(fault)) {
		return false;
	}
	pick_disk(fault)->stalled_until_ns = fault->event.due_ns;
	return true;
}

static bool
await_end(struct fault *fault)
{
	(void)fault;
	return true;
}

static bool
fail_drive(struct fault *fault)
{
	if (!pick_host(fault)) {
		return false;
	}
	struct disk *disk = pick_disk(fault);

	disk->failing_ops = chance_between(1, 7);
	disk->fail_one_in = chance_of_any_scale(1, 16);
	disk->failure_count = 0;
	return true;
}

/* A store that has gone read-only stays so until its next start. */
static bool
mend_drive(struct fault *fault)
{
	struct host *host = fault->host;

	for (struct disk *disk = host->disks; disk < host->disks + host->disk_count; disk++) {
		bool has_failed = disk->failing_ops != 0 && disk->failure_count > 0;

		disk->failing_ops = 0;
		if (has_failed && host_process(host) != NULL) {
			TRACE(TRACE_CALLS, "fault: %s is killed, to start again", host->node->name);
			history_add_incident(INCIDENT_CRASH, 0)->ended_ns = g_now_ns;
			host_kill(host, chance_one_in(2));
		}
	}
	return restart_target(fault);
}

/* ---- The network ---- */

static void
for_each_link(const struct fault *fault, void (*change)(unsigned from, unsigned to))
{
	for (unsigned from = 0; from < NODES_MAX; from++) {
		for (unsigned to = 0; to < NODES_MAX; to++) {
			bool is_forward = (fault->from_nodes >> from & 1) && (fault->to_nodes >> to & 1);
			bool is_back = (fault->from_nodes >> to & 1) && (fault->to_nodes >> from & 1);

			if (is_forward || (is_back && !fault->is_one_way)) {
				change(from, to);
			}
		}
	}
}

/* One node or two are cut off, from all the others or from some. */
static bool
partition(struct fault *fault)
{
	uint32_t side = 1u << pick_node()->index;

	side |= chance_one_in(4) ? 1u << pick_node()->index : 0;

	uint32_t others = ~side & (chance_one_in(2) ? UINT16_MAX : chance_below(UINT16_MAX));
	bool is_outward = chance_one_in(2);

	fault->from_nodes = is_outward ? side : others;
	fault->to_nodes = is_outward ? others : side;
	fault->is_one_way = chance_one_in(3);
	fault->incident->nodes = side | others;
	TRACE(TRACE_CALLS, "fault: partition from the nodes %#x to %#x%s", fault->from_nodes, fault->to_nodes,
	      fault->is_one_way ? "" : ", and back");
	for_each_link(fault, network_cut);
	return true;
}

static bool
heal_partition(struct fault *fault)
{
	for_each_link(fault, network_mend);
	return true;
}

static bool
break_connections(struct fault *fault)
{
	const struct node *node = pick_node();

	TRACE(TRACE_CALLS, "fault: %s: %s", fault->kind->name, node->name);
	network_break(node, chance_between(1, 3));
	return true;
}

static bool
take_etcd_away(struct fault *fault)
{
	TRACE(TRACE_CALLS, "fault: %s", fault->kind->name);
	etcd_server_leave();
	return true;
}

static bool
bring_etcd_back(struct fault *fault)
{
	(void)fault;
	etcd_server_return(chance_one_in(3));
	return true;
}

/* ---- Processes ---- */

static bool
pause_target(struct fault *fault)
{
	if (!pick_host(fault)) {
		return false;
	}
	fault->process = host_process(fault->host);
	loops_pause(fault->process);
	return true;
}

static bool
pause_client(struct fault *fault)
{
	fault->process = crowd_pick()->process;
	TRACE(TRACE_CALLS, "fault: %s: %s", fault->kind->name, fault->process->name);
	if (fault->process->is_paused) {
		return false;
	}
	loops_pause(fault->process);
	return true;
}

static bool
resume(struct fault *fault)
{
	loops_resume(fault->process);
	return true;
}

static bool
kill_client(struct fault *fault)
{
	struct client *client = crowd_pick();

	TRACE(TRACE_CALLS, "fault: %s: %s", fault->kind->name, client->process->name);
	crowd_replace(client);
	return true;
}

static const struct fault_kind kinds[] = {
	{"kill a target", 3, INCIDENT_CRASH, kill_target, restart_target},
	{"cut a target's power", 4, INCIDENT_CRASH, cut_power, restart_target},
	{"stop a target", 1, INCIDENT_OUTAGE, stop_target, restart_target},
	{"pause a target", 1, INCIDENT_OUTAGE, pause_target, resume},
	{"drain a target", 2, INCIDENT_OUTAGE, drain_target, NULL},
	{"stall a drive", 1, INCIDENT_OUTAGE, stall_drive, await_end},
	{"fail a drive", 1, INCIDENT_DRIVE_FAILURE, fail_drive, mend_drive},
	{"partition", 4, INCIDENT_CUT, partition, heal_partition},
	{"break connections", 4, INCIDENT_OUTAGE, break_connections, NULL},
	{"take etcd away", 3, INCIDENT_OUTAGE, take_etcd_away, bring_etcd_back},
	{"pause a client", 1, INCIDENT_OUTAGE, pause_client, resume},
	{"kill a client", 4, INCIDENT_OUTAGE, kill_client, NULL},
};

_Static_assert(BB_COUNT_OF(kinds) == FAULT_KINDS, "the plan has a weight for each");

/* ---- A fault's life ---- */

unsigned
fault_usual_weight(unsigned kind, bool is_long)
{
	if (kinds[kind].begin == take_etcd_away && g_site.source != SITE_ETCD) {
		return 0;
	}
	/* Only a long partition makes a target give a live process up. */
	return kinds[kind].weight * (is_long && kinds[kind].begin == partition ? 4 : 1);
}

static void
try_to_end(struct event *event)
{
	struct fault *fault = BB_CONTAINER_OF(event, struct fault, event);

	if (fault->kind->end != NULL && !fault->kind->end(fault)) {
		event_set(event, g_now_ns + chance_below(LOOK_AGAIN_NS), try_to_end);
		return;
	}
	if (fault->kind->end != NULL) {
		TRACE(TRACE_CALLS, "fault over: %s", fault->kind->name);
	}
	fault->incident->ended_ns = g_now_ns;
	fault->kind = NULL;
}

static uint64_t
draw_duration_ns(void)
{
	uint64_t most_ns = g_plan.outage_max_ns;

	return chance_one_in(3) ? chance_between(most_ns * 3 / 4, most_ns)
				: chance_of_any_scale(MILLISECONDS(1), most_ns);
}

static void
strike(struct event *event)
{
	struct fault *fault = BB_CONTAINER_OF(event, struct fault, event);

	event_set(event, g_now_ns + (fault->kind->end != NULL ? draw_duration_ns() : 0), try_to_end);
	fault->incident = history_add_incident(fault->kind->incident, 0);
	if (!fault->kind->begin(fault)) {
		TRACE(TRACE_CALLS, "fault: %s: nothing to strike", fault->kind->name);
		g_history.incident_count--;
		event_cancel(event);
		fault->kind = NULL;
	}
}

void
faults_arm(unsigned op_count)
{
	unsigned total = 0, first_call = 1 + chance_below(op_count);

	for (unsigned kind = 0; kind < FAULT_KINDS; kind++) {
		total += g_plan.fault_weights[kind];
	}
	/* Half of the faults strike together with the first. */
	for (unsigned i = 0; i < g_plan.faults_per_round && total > 0; i++) {
		faults[i] =
			(struct fault){.kind = &kinds[chance_weighted(g_plan.fault_weights, FAULT_KINDS)]};
		faults[i].calls_left = chance_one_in(2) ? first_call : 1 + chance_below(op_count);
	}
}

void
faults_note_call(void)
{
	for (struct fault *fault = faults; fault < faults + FAULTS_MAX; fault++) {
		if (fault->calls_left > 0 && --fault->calls_left == 0) {
			event_set(&fault->event,
				  g_now_ns + chance_of_any_scale(MICROSECONDS(10), MILLISECONDS(3)), strike);
		}
	}
}

void
faults_disarm(void)
{
	for (struct fault *fault = faults; fault < faults + FAULTS_MAX; fault++) {
		if (fault->incident == NULL) {
			event_cancel(&fault->event);
			*fault = (struct fault){0};
		}
	}
}

bool
faults_are_over(void)
{
	for (const struct fault *fault = faults; fault < faults + FAULTS_MAX; fault++) {
		if (fault->kind != NULL) {
			return false;
		}
	}
	return true;
}
