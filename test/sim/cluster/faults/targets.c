/* What happens to a target's process or node. */
#include "sim/cluster/faults/fault.h"
#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/trace.h"

#define DIES_AGAIN_ONE_IN 16

void
fault_crash_host(struct fault *fault)
{
	bool cuts_power = chance_one_in(2);

	TRACE(TRACE_CALLS, "fault: %s %s", fault->host->node->name, cuts_power ? "loses power" : "is killed");
	history_add_incident(INCIDENT_CRASH, 0)->ended_ns = g_now_ns;
	host_kill(fault->host, cuts_power);
}

bool
fault_restart_host(struct fault *fault)
{
	struct host *host = fault->host;
	bool is_starting = fault->start_count == 1 && host_process(host) != NULL && !host_is_ready(host);

	if (is_starting && chance_one_in(DIES_AGAIN_ONE_IN)) {
		fault_crash_host(fault);
	}
	if (host_process(host) == NULL && !host->has_left) {
		fault->start_count++;
		host_start(host);
	}
	return host->has_left || host_is_ready(host);
}

static bool
kill_target(struct fault *fault)
{
	if (!fault_pick_host(fault)) {
		return false;
	}
	host_kill(fault->host, fault->kind == &fault_cut_power);
	return true;
}

static bool
stop_target(struct fault *fault)
{
	if (!fault_pick_host(fault) || !host_is_ready(fault->host)) {
		return false;
	}
	host_stop(fault->host);
	return true;
}

static bool
pause_target(struct fault *fault)
{
	if (!fault_pick_host(fault)) {
		return false;
	}
	fault->process = host_process(fault->host);
	loops_pause(fault->process);
	return true;
}

static bool
resume_target(struct fault *fault)
{
	loops_resume(fault->process);
	return true;
}

/* One target must stay. The drain goes on through later faults and rounds. */
static bool
drain_target(struct fault *fault)
{
	unsigned staying_count = 0;

	EACH_HOST(host) {
		staying_count += !host->was_drained;
	}
	if (staying_count == 1 || !fault_pick_host(fault) || !host_is_ready(fault->host)) {
		return false;
	}
	host_drain(fault->host);
	return true;
}

const struct fault_kind fault_kill_target = {"kill a target", 3, INCIDENT_CRASH, kill_target,
					     fault_restart_host};
const struct fault_kind fault_cut_power = {"cut the power", 4, INCIDENT_CRASH, kill_target,
					   fault_restart_host};
const struct fault_kind fault_stop_target = {"stop a target", 1, INCIDENT_OUTAGE, stop_target,
					     fault_restart_host};
const struct fault_kind fault_pause_target = {"pause a target", 1, INCIDENT_OUTAGE, pause_target,
					      resume_target};
const struct fault_kind fault_drain_target = {"drain a target", 2, INCIDENT_DRAIN, drain_target, NULL};
