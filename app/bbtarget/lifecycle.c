#include "lifecycle.h"

#include "spdk/event.h"
#include "spdk/thread.h"

#include "bdev/fairshare/service.h"
#include "log.h"
#include "options.h"
#include "serve/control.h"
#include "serve/gate.h"
#include "serve/reactor.h"
#include "serve/session.h"
#include "storage/devices.h"
#include "storage/speed.h"
#include "storage/store.h"
#include "util/units.h"
#include "util/util.h"

struct lifecycle g_lifecycle;

static void
apply_policy(step_done_fn done)
{
	struct bb_error error;

	done(g_options.policy != NULL ? fairshare_set_policy(fairshare_service(), g_options.policy, &error)
				      : 0,
	     &error);
}

/*
 * A step that has begun is undone, even if it failed. Mounting, which may erase, comes after every step that
 * a mistake on the command line can fail.
 */
static const struct {
	void (*run)(step_done_fn done);
	void (*undo)(step_done_fn done);
} steps[] = {
	{apply_policy, NULL},	      {devices_start, devices_stop},
	{speed_probe, NULL},	      {reactors_start, reactors_stop},
	{speed_tell_scheduler, NULL}, {control_start, control_stop},
	{store_mount, store_unmount}, {NULL, sessions_end_all},
	{gate_open, gate_close},
};

static size_t begun;
static bool in_step;
static bool stopping;

static void advance(void *unused);

static void
end_step(int status, const struct bb_error *error)
{
	if (status != 0) {
		lifecycle_fail(status, error);
	}
	spdk_thread_send_msg(spdk_thread_get_app_thread(), advance, NULL);
}

static void
announce(void)
{
	struct bbfs_info info;

	bbfs_get_info(store_fs(), &info);
	if (g_lifecycle.without_hugepages) {
		log_line("running without hugepages%s", geteuid() != 0 ? " or root" : "");
	}
	log_line("ready on %s, fabric %s (msg), %u reactor%s, %s store with %s free of %s", gate_address(),
		 gate_fabric_name(), reactor_count(), reactor_count() == 1 ? "" : "s",
		 info.formatted ? "a new" : "its", bb_format_size(info.free_bytes).text,
		 bb_format_size(info.total_bytes).text);
}

static void
advance(void *unused)
{
	(void)unused;
	in_step = stopping || begun < BB_COUNT_OF(steps);
	if (!in_step) {
		g_lifecycle.ready = g_lifecycle.has_served = true;
		announce();
	} else if (stopping && begun == 0) {
		spdk_app_stop(0);
	} else {
		void (*step)(step_done_fn done) = stopping ? steps[--begun].undo : steps[begun++].run;

		if (step != NULL) {
			step(end_step);
		} else {
			end_step(0, NULL);
		}
	}
}

void
lifecycle_start(void *unused)
{
	if (!stopping) {
		advance(unused);
	}
}

void
lifecycle_stop(void)
{
	stopping = true;
	g_lifecycle.ready = false;
	if (!in_step) {
		advance(NULL);
	}
}

void
lifecycle_fail(int status, const struct bb_error *error)
{
	log_line("%s", error->text);
	g_lifecycle.status = status;
	lifecycle_stop();
}
