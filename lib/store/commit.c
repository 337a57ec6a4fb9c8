#include "store/commit.h"

#include "env/fiber.h"
#include "store/store.h"

static void
on_synced(struct bbfs_waiter *waiter, int status)
{
	struct commit *commit = BB_CONTAINER_OF(waiter, struct commit, waiter);

	if (status == 0 && commit->result == -EAGAIN) {
		store_commit(commit->store, commit);
	} else {
		commit->done(commit, status ?: commit->result);
	}
}

void
store_commit(struct store *store, struct commit *commit)
{
	ASSERT_ON(store->env);
	int result = commit->apply != NULL ? commit->apply(commit) : 0;

	if (result < 0 && result != -EAGAIN) {
		commit->done(commit, result);
		return;
	}
	commit->store = store;
	commit->result = result;
	commit->waiter.done = on_synced;
	bbfs_sync(store->fs, &commit->waiter);
}

struct sync {
	struct commit commit;
	struct completion done;
};

static void
end_sync(struct commit *commit, int status)
{
	completion_finish(&BB_CONTAINER_OF(commit, struct sync, commit)->done, status);
}

int
store_sync(struct store *store)
{
	struct sync sync = {{.done = end_sync}, {.env = store->env}};

	store_commit(store, &sync.commit);
	return completion_wait(&sync.done);
}
