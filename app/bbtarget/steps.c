#include "steps.h"

#include "accounting.h"
#include "backing/backing.h"
#include "bdev/fairshare/service.h"
#include "devices/devices.h"
#include "devices/speed.h"
#include "export/bdev_bbfs.h"
#include "gate/gate.h"
#include "lifecycle.h"
#include "member/settings.h"
#include "memory.h"
#include "methods/method.h"
#include "reactors/reactors.h"
#include "spdk/bdev_module.h"
#include "spdk/event.h"
#include "systemd.h"
#include "util/units.h"

/* ---- The steps ---- */

static int
apply_policy(struct bb_error *error)
{
	return g_options.policy != NULL ? fairshare_set_policy(fairshare_service(), g_options.policy, error)
					: 0;
}

/* The reactors' channels cannot be closed, nor their buffers freed, while a drive has commands of theirs. */
static void
abort_if_hung(void)
{
	if (store_has_hung(g_target.store)) {
		lifecycle_abort();
	}
}

static int
load(struct bb_error *error)
{
	int rc = devices_hand_to_store(error) ?: target_load(&g_target, error);

	g_lifecycle.is_loaded = rc == 0;
	condition_signal(&g_lifecycle.changed);
	return rc;
}

static void
unload(void)
{
	struct bb_error error;

	methods_wait();
	bdev_bbfs_stop();

	int rc = target_unload(&g_target, &error);

	if (rc != 0) {
		lifecycle_fail(rc, &error);
	}
}

static int
prepare(struct bb_error *error)
{
	neighbours_find();

	/* A kept cap on the store's own device would hold up the start, and the call that lifts the cap. */
	devices_waive_caps(true);
	return target_prepare(&g_target, error);
}

static void
dismiss(void)
{
	settings_glue_hold(true);
	target_dismiss(&g_target);
}

static int
join(struct bb_error *error)
{
	int rc = target_join(&g_target, error);

	if (rc == 0 && !g_target.is_stopping) {
		settings_glue_hold(false);
		devices_waive_caps(false);
	}
	return rc;
}

static void
leave(void)
{
	target_leave(&g_target);
}

/*
 * A step that has begun is undone, even if it failed. Mounting, which may erase, comes after every step that
 * can do without the store.
 */
static const struct step {
	int (*run)(struct bb_error *error);
	void (*undo)(void);
} steps[] = {
	{apply_policy, NULL},
	{accounting_start, accounting_stop},
	{devices_start, devices_stop},
	{speed_probe, NULL},
	{reactors_start, reactors_stop},
	{NULL, memory_stop_freeing},
	{NULL, abort_if_hung},
	{load, unload},
	{prepare, dismiss},
	{gate_open, gate_close},
	{join, leave},
};

/* ---- Going through them ---- */

static void
announce(void)
{
	struct bbfs_info info;

	if (g_lifecycle.without_hugepages) {
		env_log(g_target.env, "running without hugepages%s", geteuid() != 0 ? " or root" : "");
	}
	if (g_target.forward != NULL) {
		env_log(g_target.env, "ready on %s, fabric %s (%s), forwarding to %s", gate_address(),
			gate_fabric_name(), gate_endpoint_name(), backing_path(g_options.backing));
		return;
	}
	bbfs_get_info(g_target.store->fs, &info);
	env_log(g_target.env, "ready on %s, fabric %s (%s), %u reactor%s, %s store with %s free of %s",
		gate_address(), gate_fabric_name(), gate_endpoint_name(), core_count(),
		core_count() == 1 ? "" : "s", info.formatted ? "a new" : "its",
		bb_format_size(info.free_bytes).text, bb_format_size(info.total_bytes).text);
}

static void
let_spdk_stop(void *unused)
{
	(void)unused;
	server_close(g_target.server);
	reactors_leave_first_env();
	spdk_bdev_module_fini_start_done();
}

static void
run_steps(void *unused)
{
	struct bb_error error;
	size_t begun = 0;

	while (g_lifecycle.phase != UNDOING) {
		bool store_is_awaited = g_lifecycle.phase == CONFIGURING && g_lifecycle.store_waiters > 0 &&
					!g_lifecycle.is_loaded;

		if ((g_lifecycle.phase == STARTING || store_is_awaited) && begun < BB_COUNT_OF(steps)) {
			int rc = steps[begun].run != NULL ? steps[begun].run(&error) : 0;

			begun++;
			if (rc != 0) {
				lifecycle_fail(rc, &error);
			}
		} else if (g_lifecycle.phase == STARTING && !g_lifecycle.has_served) {
			g_lifecycle.ready = g_lifecycle.has_served = true;
			announce();
			systemd_notify_ready();
		} else {
			condition_wait(g_target.env, &g_lifecycle.changed, UINT64_MAX);
		}
	}
	while (begun-- > 0) {
		if (steps[begun].undo != NULL) {
			steps[begun].undo();
		}
	}
	spdk_thread_send_msg(spdk_thread_get_app_thread(), let_spdk_stop, unused);
}

void
steps_begin(void)
{
	static bool has_fiber;

	if (!has_fiber) {
		has_fiber = true;
		reactors_poll_first_env();
		if (fiber_start(g_target.env, run_steps, NULL) != 0) {
			env_log(g_target.env, "out of memory");
			lifecycle_abort();
		}
	}
	condition_signal(&g_lifecycle.changed);
}

void
steps_run(void *unused)
{
	(void)unused;
	if (g_lifecycle.phase == CONFIGURING) {
		g_lifecycle.phase = STARTING;
		steps_begin();
		settings_glue_end_config();
	} else {
		spdk_app_stop(0);
	}
}

/*
 * The steps are undone when SPDK comes to stop its bdevs. By then it has disconnected the NVMe-oF hosts,
 * which so see a target go away, and not their namespaces. SPDK also gets there by itself, from a bad
 * configuration.
 */
static void
undo_steps(void)
{
	g_lifecycle.phase = UNDOING;
	g_lifecycle.ready = false;
	steps_begin();
}

static int
init_module(void)
{
	return 0;
}

static struct spdk_bdev_module module = {.name = "bbtarget_lifecycle",
					 .module_init = init_module,
					 .fini_start = undo_steps,
					 .async_fini_start = true};
SPDK_BDEV_MODULE_REGISTER(bbtarget_lifecycle, &module)
