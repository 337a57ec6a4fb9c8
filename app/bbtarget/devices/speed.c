#include "devices/speed.h"

#include <math.h>

#include "bdev/fairshare/probe.h"
#include "devices/commands.h"
#include "fairshare/control.h"
#include "lifecycle.h"
#include "reactors/reactors.h"

struct probing {
	struct completion done;
	double *per_ns; /* operations or bytes, summed over the devices */
};

static void
on_probed(void *context, const double *cost_ns)
{
	struct probing *probing = context;

	for (int i = 0; cost_ns != NULL && i < FAIRSHARE_COSTS; i++) {
		probing->per_ns[i] += 1 / fmax(cost_ns[i], 1e-6);
	}
	completion_finish(&probing->done, cost_ns != NULL ? 0 : -EIO);
}

/* If a device fails, the scheduler starts from its own guess, and the store will say what is wrong. */
int
speed_probe(struct bb_error *error)
{
	double per_ns[FAIRSHARE_COSTS] = {0}, cost_ns[FAIRSHARE_COSTS];
	int rc = g_options.device_count > 0 ? 0 : -ENODEV;

	for (unsigned i = 0; i < g_options.device_count && rc == 0; i++) {
		struct probing probing = {{.env = g_target.env}, per_ns};

		commands_watch_start(&g_devices[i]);
		rc = fairshare_probe(g_devices[i].desc, on_probed, &probing)
			     ?: completion_wait(&probing.done);
	}
	commands_watch_start(NULL);
	if (reactors_device() == NULL) {
		return bb_fail(error, -ENOMEM, "no memory for the scheduler");
	}
	if (rc == 0) {
		for (int i = 0; i < FAIRSHARE_COSTS; i++) {
			cost_ns[i] = 1 / per_ns[i];
		}
		fairshare_device_seed(reactors_device(), cost_ns);
	}
	return 0;
}
