#include "cache/state/context.h"

static void
on_log_free(struct commit *commit, int result)
{
	struct caches *caches = BB_CONTAINER_OF(commit, struct caches, log_wait);

	(void)result;
	caches->is_log_busy = false;
	caches_wake(caches);
}

void
caches_await_log(struct caches *caches)
{
	if (!caches->is_log_busy) {
		caches->is_log_busy = true;
		caches->log_wait = (struct commit){.done = on_log_free};
		store_commit(caches->store, &caches->log_wait);
	}
}
