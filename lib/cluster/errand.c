#include "cluster/errand.h"

#include "legacy.h"
#include "store/store.h"
#include "util/util.h"

#define ERRANDS_PER_TURN 32

static struct {
	STAILQ_HEAD(, errand) waiting;
	bool running; /* a turn is posted, or waits for the store */
	struct task turn;
	struct bbfs_waiter waiter;
} errands = {.waiting = STAILQ_HEAD_INITIALIZER(errands.waiting)};

static void take_turn(struct task *task);

static void
on_synced(struct bbfs_waiter *waiter, int status)
{
	(void)waiter;
	STAILQ_FIRST(&errands.waiting)->sync_status = status;
	take_turn(&errands.turn);
}

static void
take_turn(struct task *task)
{
	for (unsigned done = 0; done < ERRANDS_PER_TURN && !STAILQ_EMPTY(&errands.waiting); done++) {
		struct errand *errand = STAILQ_FIRST(&errands.waiting);

		STAILQ_REMOVE_HEAD(&errands.waiting, link);
		if (errand->run(errand) == -EAGAIN) {
			STAILQ_INSERT_HEAD(&errands.waiting, errand, link);
			errands.waiter.done = on_synced;
			bbfs_sync(g_target.store->fs, &errands.waiter);
			return;
		}
	}
	errands.running = !STAILQ_EMPTY(&errands.waiting);
	if (errands.running) {
		env_post(g_target.env, task, take_turn);
	}
}

static void
arrive(struct task *task)
{
	struct errand *errand = BB_CONTAINER_OF(task, struct errand, task);

	STAILQ_INSERT_TAIL(&errands.waiting, errand, link);
	if (!errands.running) {
		errands.running = true;
		env_post(g_target.env, &errands.turn, take_turn);
	}
}

void
errand_for_store(struct errand *errand, int (*run)(struct errand *errand))
{
	errand->run = run;
	errand->sync_status = 1;
	env_post(g_target.env, &errand->task, arrive);
}

void *
must_alloc(size_t size)
{
	void *memory = calloc(1, size);

	if (memory == NULL) {
		log_line("out of memory");
		abort();
	}
	return memory;
}
