#include "repair/janitor.h"

#include "spdk/env.h"

#include "cluster/cluster.h"
#include "legacy.h"
#include "store/store.h"
#include "util/clock.h"

#define JANITORS_MAX 4

/* So that a large cluster does not keep a session between every two targets. */
#define CLIENT_KEPT_NS (10 * BB_NS_PER_SEC)

static struct {
	struct janitor *each[JANITORS_MAX];
	unsigned started;
	unsigned running;
	_Atomic bool stopping;
	step_done_fn stopped;
} janitors;

uint64_t
janitor_now_ns(void)
{
	return bb_clock_ns(CLOCK_MONOTONIC);
}

static struct timespec
as_timespec(uint64_t ns)
{
	return (struct timespec){(time_t)(ns / BB_NS_PER_SEC), (long)(ns % BB_NS_PER_SEC)};
}

int
janitor_pause(uint64_t duration_ns)
{
	struct timespec duration = as_timespec(duration_ns);

	if (janitors.stopping) {
		return -ESHUTDOWN;
	}
	nanosleep(&duration, NULL);
	return 0;
}

/* ---- Steps on the store's reactor ---- */

struct visit {
	struct task task;
	struct bbfs_waiter waiter;
	int (*step)(void *argument);
	void *argument;
	bool durably;
	int result;
	sem_t over;
};

static void take_step(struct task *task);

static void
on_synced(struct bbfs_waiter *waiter, int status)
{
	struct visit *visit = BB_CONTAINER_OF(waiter, struct visit, waiter);

	if (status == 0 && visit->result == -EAGAIN) {
		take_step(&visit->task);
	} else {
		visit->result = status ?: visit->result;
		sem_post(&visit->over);
	}
}

static void
take_step(struct task *task)
{
	struct visit *visit = BB_CONTAINER_OF(task, struct visit, task);

	visit->result = janitors.stopping ? -ESHUTDOWN : visit->step(visit->argument);
	if (visit->result == -EAGAIN || (visit->durably && visit->result >= 0)) {
		visit->waiter.done = on_synced;
		bbfs_sync(g_target.store->fs, &visit->waiter);
	} else {
		sem_post(&visit->over);
	}
}

static int
pay_visit(int (*step)(void *argument), void *argument, bool durably)
{
	struct visit visit = {.step = step, .argument = argument, .durably = durably};

	sem_init(&visit.over, 0, 0);
	env_post(g_target.env, &visit.task, take_step);
	while (sem_wait(&visit.over) != 0) {
	}
	sem_destroy(&visit.over);
	return visit.result;
}

int
janitor_look(int (*step)(void *argument), void *argument)
{
	return pay_visit(step, argument, false);
}

int
janitor_change(int (*step)(void *argument), void *argument)
{
	return pay_visit(step, argument, true);
}

/* ---- Calling other targets ---- */

struct bbio *
janitor_client(struct janitor *janitor)
{
	if (janitor->client == NULL) {
		janitor->client = cluster_client(&(struct cluster_identity){
			.job_id = janitor->name, .timeout_ns = janitor->timeout_ns});
	}
	janitor->client_used_ns = janitor_now_ns();
	return janitor->client;
}

static int
check_up(void *shard)
{
	const struct cluster_member *member = cluster_find(g_target.cluster, *(uint32_t *)shard);

	return member != NULL && (member->up || member->shard == cluster_self(g_target.cluster)) ? 0
												 : -EHOSTDOWN;
}

int
janitor_call(struct janitor *janitor, uint32_t shard, struct bbio_raw *raw)
{
	int rc = janitor_look(check_up, &shard);

	if (rc != 0 || janitor_client(janitor) == NULL) {
		return rc ?: -ENOMEM;
	}
	return bbio_call(janitor->client, shard, raw);
}

/* ---- The threads ---- */

static void
bury(struct task *task)
{
	BB_CONTAINER_OF(task, struct janitor, farewell)->running = false;
	if (--janitors.running == 0) {
		janitors.stopped(0, NULL);
	}
}

static void *
keep_house(void *argument)
{
	struct janitor *janitor = argument;

	spdk_unaffinitize_thread();
	while (!janitors.stopping) {
		janitor->is_woken = false;

		uint64_t rest_ns = janitor->work(janitor);
		struct timespec until = as_timespec(janitor_now_ns() + rest_ns);

		if (janitor_now_ns() - janitor->client_used_ns > CLIENT_KEPT_NS) {
			cluster_client_destroy(janitor->client);
			janitor->client = NULL;
		}
		sem_clockwait(&janitor->woken, CLOCK_MONOTONIC, &until);
	}
	cluster_client_destroy(janitor->client);
	env_post(g_target.env, &janitor->farewell, bury);
	return NULL;
}

int
janitor_start(struct janitor *janitor, struct bb_error *error)
{
	assert(janitors.started < JANITORS_MAX);
	sem_init(&janitor->woken, 0, 0);
	janitor->running = pthread_create(&janitor->thread, NULL, keep_house, janitor) == 0;
	if (!janitor->running) {
		return bb_fail(error, -EAGAIN, "cannot start the thread %s; raise the limit on processes",
			       janitor->name);
	}
	pthread_setname_np(janitor->thread, janitor->name);
	pthread_detach(janitor->thread);
	janitors.each[janitors.started++] = janitor;
	janitors.running++;
	return 0;
}

void
janitor_wake(struct janitor *janitor)
{
	if (janitor->running && !atomic_exchange(&janitor->is_woken, true)) {
		sem_post(&janitor->woken);
	}
}

void
janitors_stop(step_done_fn done)
{
	janitors.stopped = done;
	janitors.stopping = true;
	for (unsigned i = 0; i < janitors.started; i++) {
		sem_post(&janitors.each[i]->woken);
	}
	if (janitors.running == 0) {
		done(0, NULL);
	}
}
