#include "cluster/inbox.h"

#include "util/util.h"

/* A target that returns may be sent thousands of settings at once, which must not hold up its clients. */
#define MESSAGES_PER_POLL 32

static uint64_t
run_messages(struct worker *worker)
{
	struct inbox *inbox = BB_CONTAINER_OF(worker, struct inbox, worker);

	for (unsigned done = 1; !STAILQ_EMPTY(&inbox->waiting); done++) {
		struct inbox_message *message = STAILQ_FIRST(&inbox->waiting);

		STAILQ_REMOVE_HEAD(&inbox->waiting, link);
		message->run(inbox->cluster, message);
		if (done % MESSAGES_PER_POLL == 0) {
			fiber_yield(worker->env);
		}
	}
	return WORKER_IDLE_NS;
}

int
inbox_start(struct inbox *inbox, struct cluster *cluster, struct env *env, struct bb_error *error)
{
	inbox->cluster = cluster;
	STAILQ_INIT(&inbox->waiting);
	return worker_start(&inbox->worker, env, run_messages, error);
}

void
inbox_stop(struct inbox *inbox)
{
	if (inbox->worker.is_running) {
		inbox_drain(inbox);
		worker_stop(&inbox->worker);
	}
}

static void
arrive(struct task *task)
{
	struct inbox_message *message = BB_CONTAINER_OF(task, struct inbox_message, task);

	STAILQ_INSERT_TAIL(&message->inbox->waiting, message, link);
	worker_wake(&message->inbox->worker);
}

void
inbox_post(struct inbox *inbox, struct inbox_message *message,
	   void (*run)(struct cluster *cluster, struct inbox_message *message))
{
	message->inbox = inbox;
	message->run = run;
	env_post(inbox->worker.env, &message->task, arrive);
}

struct marker {
	struct inbox_message message;
	struct completion reached;
};

static void
reach(struct cluster *cluster, struct inbox_message *message)
{
	(void)cluster;
	completion_finish(&BB_CONTAINER_OF(message, struct marker, message)->reached, 0);
}

void
inbox_drain(struct inbox *inbox)
{
	struct marker marker = {.reached.env = inbox->worker.env};

	inbox_post(inbox, &marker.message, reach);
	completion_wait(&marker.reached);
}
