/*
 * What happens to a drive. A store that has failed or hung stays so, and so its target is then started again.
 */
#include "sim/cluster/faults/fault.h"
#include "sim/cluster/machine/chance.h"

#define ALL_OPS (1 << BBFS_DEVICE_READ | 1 << BBFS_DEVICE_WRITE | 1 << BBFS_DEVICE_FLUSH)

static bool
pick_disk(struct fault *fault)
{
	if (!fault_pick_host(fault)) {
		return false;
	}
	fault->disk = &fault->host->disks[chance_below(fault->host->disk_count)];
	return true;
}

static bool
stall(struct fault *fault)
{
	if (!pick_disk(fault)) {
		return false;
	}
	fault->disk->stalled_until_ns = fault->event.due_ns;
	return true;
}

static bool
end_stall(struct fault *fault)
{
	return g_now_ns >= fault->disk->stalled_until_ns;
}

/* A stall that outlasts the store's timeout. The drive may still carry out what the store has given up. */
static bool
hang(struct fault *fault)
{
	event_set(&fault->event, fault->event.due_ns + g_site.drive_timeout_ns, fault->event.run);
	if (!stall(fault)) {
		return false;
	}
	fault->disk->stalled_until_ns -= chance_below(MILLISECONDS(2));
	return true;
}

static bool
kill_and_restart(struct fault *fault)
{
	if (fault->start_count == 0 && host_process(fault->host) != NULL) {
		fault_crash_host(fault);
	}
	return fault_restart_host(fault);
}

static bool
fail(struct fault *fault)
{
	if (!pick_disk(fault)) {
		return false;
	}
	fault->disk->failing_ops = chance_between(1, ALL_OPS);
	fault->disk->fail_one_in = chance_of_any_scale(1, 16);
	fault->disk->failure_count = 0;
	return true;
}

static bool
end_failure(struct fault *fault)
{
	fault->disk->failing_ops = 0;
	return fault->disk->failure_count == 0 || kill_and_restart(fault);
}

const struct fault_kind fault_stall_drive = {"stall a drive", 1, INCIDENT_OUTAGE, stall, end_stall};
const struct fault_kind fault_hang_drive = {"hang a drive", 1, INCIDENT_DRIVE_FAILURE, hang,
					    kill_and_restart};
const struct fault_kind fault_fail_drive = {"fail a drive", 1, INCIDENT_DRIVE_FAILURE, fail, end_failure};
