#include "serve/neighbour.h"

#include "serve/reactor.h"

#define POLL_GROUP_PREFIX "nvmf_tgt_poll_group"

static step_done_fn on_found;

static void
introduce(void *unused)
{
	const struct spdk_thread *thread = spdk_get_thread();

	(void)unused;
	if (strncmp(spdk_thread_get_name(thread), POLL_GROUP_PREFIX, strlen(POLL_GROUP_PREFIX)) == 0) {
		reactor_here()->neighbour.thread_id = spdk_thread_get_id(thread);
	}
}

static void
on_introduced(void *unused)
{
	(void)unused;
	on_found(0, NULL);
}

void
neighbours_find(step_done_fn done)
{
	on_found = done;
	spdk_for_each_thread(introduce, NULL, on_introduced);
}

uint64_t
neighbour_quiet_ns(struct neighbour *neighbour, uint64_t now_ns)
{
	/* By its id, because it ends before the reactor does. */
	struct spdk_thread *thread =
		neighbour->thread_id != 0 ? spdk_thread_get_by_id(neighbour->thread_id) : NULL;
	struct spdk_thread *own = spdk_get_thread();
	struct spdk_thread_stats stats;

	if (thread == NULL) {
		return UINT64_MAX;
	}
	spdk_set_thread(thread);
	spdk_thread_get_stats(&stats);
	spdk_set_thread(own);
	if (stats.busy_tsc != neighbour->busy_ticks) {
		neighbour->busy_ticks = stats.busy_tsc;
		neighbour->busy_at_ns = now_ns;
	}
	return now_ns - neighbour->busy_at_ns;
}
