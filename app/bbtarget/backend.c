#include "backend.h"

#include "bdev/fairshare/tenant.h"
#include "cache/cache.h"
#include "forward/forward.h"
#include "ops/ops.h"
#include "staging/staging.h"
#include "storage/scrub.h"
#include "storage/store.h"

struct backend g_backend;

/* ---- The store, with its caches ---- */

/* These belong to transfers that have waited their turn, or will, on other targets. */
static bool
is_part_of_transfer(enum bb_op op)
{
	return op == BB_OP_PLACE || op == BB_OP_SETTLE;
}

static int
tend_store(uint64_t now_ns)
{
	int work = scrub_poll(now_ns);

	work += staging_poll(now_ns);
	return work + caches_poll(now_ns);
}

static void
start_for_store(struct fairshare_request *picked)
{
	if (!scrub_take(picked) && !cache_take(picked)) {
		tenant_io_start(picked); /* a bbfs bdev's */
	}
}

static const struct backend store = {
	.needs_no_turn = is_part_of_transfer,
	.serve = ops_serve,
	.run_handler = cache_serve,
	.conclude = cache_conclude,
	.hold = store_hold,
	.release = store_release,
	.poll = store_poll,
	.tend = tend_store,
	.start_own = start_for_store,
};

/* ---- An I/O node, which has a poller of its own, and queues nothing ---- */

static bool
moves_no_data(enum bb_op op)
{
	return op != BB_OP_READ && op != BB_OP_WRITE && op != BB_OP_APPEND && op != BB_OP_RESERVE &&
	       op != BB_OP_SYNC;
}

static const struct backend io_node = {
	.needs_no_turn = moves_no_data,
	.may_hang = true,
	.is_off_budget = forward_is_alone,
	.serve = forward_serve,
	.release = forward_release,
	.closed = forward_check_locks,
};

void
backend_choose(void)
{
	g_backend = forwarding() ? io_node : store;
	for (int op = 0; op < BB_OP_END; op++) {
		g_backend.at_once[op] = g_backend.needs_no_turn(op);
	}
}
