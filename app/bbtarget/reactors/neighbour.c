#include "reactors/neighbour.h"

#include "lifecycle.h"
#include "reactors/reactors.h"
#include "spdk/thread.h"

#define POLL_GROUP_PREFIX "nvmf_tgt_poll_group"

static void
introduce(void *unused)
{
	const struct spdk_thread *thread = spdk_get_thread();

	(void)unused;
	if (strncmp(spdk_thread_get_name(thread), POLL_GROUP_PREFIX, strlen(POLL_GROUP_PREFIX)) == 0) {
		core_of(reactor_here()->env)->neighbour.thread_id = spdk_thread_get_id(thread);
	}
}

static void
on_introduced(void *done)
{
	completion_finish(done, 0);
}

void
neighbours_find(void)
{
	struct completion done = {.env = g_target.env};

	spdk_for_each_thread(introduce, &done, on_introduced);
	completion_wait(&done);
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
