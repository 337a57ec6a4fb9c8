/* What happens to a client's process. */
#include "sim/cluster/faults/fault.h"
#include "sim/cluster/machine/trace.h"
#include "sim/cluster/workload/crowd.h"

static bool
pause_client(struct fault *fault)
{
	fault->process = fault_pick_client(fault)->process;
	if (fault->process->is_paused) {
		return false;
	}
	TRACE(TRACE_CALLS, "fault: %s: %s", fault->kind->name, fault->process->name);
	loops_pause(fault->process);
	return true;
}

static bool
resume_client(struct fault *fault)
{
	loops_resume(fault->process);
	return true;
}

static bool
kill_client(struct fault *fault)
{
	struct client *client = fault_pick_client(fault);

	TRACE(TRACE_CALLS, "fault: %s: %s", fault->kind->name, client->process->name);
	crowd_replace(client);
	return true;
}

const struct fault_kind fault_pause_client = {"pause a client", 1, INCIDENT_OUTAGE, pause_client,
					      resume_client};
const struct fault_kind fault_kill_client = {"kill a client", 4, INCIDENT_OUTAGE, kill_client, NULL};
