#include "bdev/fairshare/service.h"

#include <errno.h>

#include "bdev/fairshare/rpc.h"
#include "fairshare/control.h"
#include "spdk/bdev_module.h"
#include "spdk/env.h"
#include "spdk/thread.h"
#include "util/util.h"

#define TICK_US 1000

static struct fairshare *instance;
static struct spdk_poller *ticker;
/* In 32.32 fixed point. Set once, before any reactor has a queue. */
static uint64_t ns_per_tick;

struct fairshare *
fairshare_service(void)
{
	return instance;
}

static uint64_t
to_ns(uint64_t ticks)
{
	uint64_t scale = ns_per_tick ?: (BB_NS_PER_SEC << 32) / spdk_get_ticks_hz();

	return (uint64_t)(((unsigned __int128)ticks * scale) >> 32);
}

uint64_t
fairshare_service_now_ns(void)
{
	return to_ns(spdk_get_ticks());
}

uint64_t
fairshare_service_poll_ns(void)
{
	return to_ns(spdk_thread_get_last_tsc(spdk_get_thread()));
}

static int
fairshare_control(void *unused)
{
	(void)unused;
	return fairshare_tick(instance, fairshare_service_now_ns()) > 0 ? SPDK_POLLER_BUSY : SPDK_POLLER_IDLE;
}

static void
stop(void)
{
	spdk_poller_unregister(&ticker);
	fairshare_destroy(instance);
	instance = NULL;
}

/* A thread made on a reactor would be pinned to the reactor's core. */
static void *
start_solver(void *fs)
{
	return fairshare_start_solver(fs) == 0 ? fs : NULL;
}

static int
start(void)
{
	ns_per_tick = (BB_NS_PER_SEC << 32) / spdk_get_ticks_hz();
	instance = fairshare_create();
	ticker = SPDK_POLLER_REGISTER(fairshare_control, NULL, TICK_US);
	if (instance == NULL || ticker == NULL || spdk_call_unaffinitized(start_solver, instance) == NULL) {
		stop();
		return -ENOMEM;
	}
	return 0;
}

static int
write_config(struct spdk_json_write_ctx *w)
{
	fairshare_rpc_write_config(w);
	return 0;
}

static struct spdk_bdev_module module = {
	.name = "fairshare",
	.module_init = start,
	.module_fini = stop,
	.config_json = write_config,
};

SPDK_BDEV_MODULE_REGISTER(fairshare, &module)
