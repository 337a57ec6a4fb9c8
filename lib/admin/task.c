#include "admin/task.h"

#include <stdlib.h>

#include "rpc/server.h"
#include "util/util.h"

#define JOB_ID "bbtarget-operator"
#define RUNNING_MAX 8
#define TIMEOUT_NS (10 * BB_NS_PER_SEC)

struct admin {
	struct env *env;
	struct server *server;
	struct cluster *cluster;
	TAILQ_HEAD(, admin_task) tasks; /* oldest first. SPDK bounds the requests that are unanswered */
	unsigned fiber_count;
	bool is_stopping;
	struct condition fiber_ended;
};

struct admin *
admin_create(struct server *server, struct cluster *cluster)
{
	struct admin *admin = malloc(sizeof(*admin));

	if (admin != NULL) {
		*admin = (struct admin){.env = server->env, .server = server, .cluster = cluster};
		TAILQ_INIT(&admin->tasks);
	}
	return admin;
}

void
admin_stop(struct admin *admin)
{
	admin->is_stopping = true;
	while (admin->fiber_count > 0) {
		condition_wait(admin->env, &admin->fiber_ended, UINT64_MAX);
	}
}

void
admin_destroy(struct admin *admin)
{
	assert(admin == NULL || TAILQ_EMPTY(&admin->tasks));
	free(admin);
}

int
admin_check(struct admin_task *task)
{
	if (task->admin->is_stopping) {
		return bb_fail(&task->error, -ESHUTDOWN, "the target is stopping");
	}
	return task->is_cancelled ? bb_fail(&task->error, -ECANCELED, "it has been cancelled") : 0;
}

static int
fail_for_memory(struct admin_task *task)
{
	return bb_fail(&task->error, -ENOMEM, "the target is short of memory");
}

static int
run_task(struct admin *admin, struct admin_task *task)
{
	int rc = admin_check(task);

	if (rc != 0) {
		return rc;
	}
	task->ns = ns_create(admin->server, admin->cluster,
			     &(struct ns_settings){.who.job_id = JOB_ID, .timeout_ns = TIMEOUT_NS});
	rc = task->ns != NULL ? task->run(task) : fail_for_memory(task);
	ns_destroy(task->ns);
	return rc;
}

static struct admin_task *
first_waiting(struct admin *admin)
{
	struct admin_task *task = TAILQ_FIRST(&admin->tasks);

	while (task != NULL && task->has_begun) {
		task = TAILQ_NEXT(task, link);
	}
	return task;
}

/* A fiber, which ends when no task waits. */
static void
run_tasks(void *argument)
{
	struct admin *admin = argument;

	for (struct admin_task *task; (task = first_waiting(admin)) != NULL;) {
		task->has_begun = true;

		int rc = run_task(admin, task);

		TAILQ_REMOVE(&admin->tasks, task, link);
		task->done(task, rc);
	}
	admin->fiber_count--;
	condition_signal(&admin->fiber_ended);
}

void
admin_submit(struct admin *admin, struct admin_task *task)
{
	ASSERT_ON(admin->env);
	task->admin = admin;
	task->env = admin->env;
	task->has_begun = task->is_cancelled = false;

	int rc = admin_check(task);

	if (rc == 0 && admin->fiber_count < RUNNING_MAX && fiber_start(admin->env, run_tasks, admin) == 0) {
		admin->fiber_count++;
	}
	if (rc != 0 || admin->fiber_count == 0) {
		task->done(task, rc ?: fail_for_memory(task));
		return;
	}
	TAILQ_INSERT_TAIL(&admin->tasks, task, link);
}

void
admin_cancel(struct admin *admin, uint64_t tag)
{
	struct admin_task *task;

	ASSERT_ON(admin->env);
	TAILQ_FOREACH(task, &admin->tasks, link) {
		task->is_cancelled |= task->tag == tag;
	}
}
