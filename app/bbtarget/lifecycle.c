#include "lifecycle.h"

#include <unistd.h>

#include "spdk/event.h"
#include "spdk/rpc.h"

#include "accounting.h"
#include "bdev/fairshare/tenant.h"
#include "devices/devices.h"

struct target g_target;
struct lifecycle g_lifecycle;

int
lifecycle_check_store(struct bb_error *error)
{
	if (g_target.forward != NULL) {
		return bb_fail(error, -EINVAL, "this is an I/O node, which has no store");
	}
	return g_lifecycle.ready ? 0
				 : bb_fail(error, -EBUSY,
					   "the store is not mounted; try again when the target is ready");
}

int
lifecycle_need_store(struct bb_error *error)
{
	if (g_target.forward != NULL) {
		return lifecycle_check_store(error);
	}
	g_lifecycle.store_waiters++;
	condition_signal(&g_lifecycle.changed);
	while (!g_lifecycle.is_loaded && g_lifecycle.phase < STOPPING) {
		condition_wait(g_target.env, &g_lifecycle.changed, UINT64_MAX);
	}
	g_lifecycle.store_waiters--;
	return g_lifecycle.phase < STOPPING ? 0 : bb_fail(error, -ESHUTDOWN, "the target is stopping");
}

void
lifecycle_stop(void)
{
	if (g_lifecycle.phase >= STOPPING) {
		return;
	}
	bool awaited = g_lifecycle.phase == CONFIGURING && g_lifecycle.store_waiters > 0;

	g_lifecycle.phase = STOPPING;
	g_lifecycle.ready = false;
	target_interrupt(&g_target);
	tenants_hurry();
	condition_signal(&g_lifecycle.changed);

	/* A configuration that has been refused stops SPDK, which cannot stop in the middle of one. */
	if (!awaited) {
		spdk_app_stop(0);
	}
}

void
lifecycle_fail(int status, const struct bb_error *error)
{
	env_log(g_target.env, "%s", error->text);
	g_lifecycle.status = status;
	lifecycle_stop();
}
void
lifecycle_abort(void)
{
	accounting_stop();
	spdk_rpc_finish();
	if (!g_lifecycle.has_served) {
		devices_remove_created_files();
	}
	_exit(EXIT_FAILURE);
}
