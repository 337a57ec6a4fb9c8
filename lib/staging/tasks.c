/* Taking tasks, giving each to a mover, and answering the requests that ask about them. */
#include <stdlib.h>
#include <string.h>

#include "rpc/call.h"
#include "rpc/server.h"
#include "staging/staging.h"
#include "staging/steps.h"

#define RUNNING_MAX 64
#define RUNNING_PER_USER_MAX 16 /* so that one user's slow job leaves some for the others */
#define TASKS_MAX 1024		/* with those that have ended and are yet to be asked about */

#define ANSWER_WITHIN_NS (200 * BB_NS_PER_MS)
#define REVIEW_EVERY_NS (50 * BB_NS_PER_MS)
#define KEEP_MOVER_NS BB_NS_PER_SEC
#define KEEP_RESULT_NS (60 * BB_NS_PER_SEC)

enum task_state {
	RUNNING,
	ENDED,
	ANSWERED, /* it is kept for a while, since the next task of its session can use its mover */
};

/* What one STAGE request asks for, with the mover that carries it out. */
struct staging_task {
	struct staging *staging;
	TAILQ_ENTRY(staging_task) link;
	uint64_t session_id;
	enum task_state state;
	uint64_t since_ns; /* in that state */
	int status;
	struct request_list waiters;
	struct mover mover;
};

struct staging {
	struct env *env;
	struct staging_config config;
	struct mover_shared shared;
	TAILQ_HEAD(, staging_task) tasks;
	unsigned task_count;
	struct request_list short_of_movers;
	struct timer review; /* it runs while there are tasks */
	bool is_stopping;
};

struct staging *
staging_create(struct server *server, struct cluster *cluster, const struct staging_config *config)
{
	const unsigned pieces_max = RUNNING_MAX * MOVER_PIECES_MAX;
	struct staging *staging = calloc(1, sizeof(*staging));

	if (staging == NULL) {
		return NULL;
	}
	struct pump *pump =
		pump_create(server->env, config->backing, "bb-mover", RUNNING_MAX * MOVER_CALLS_MAX);

	staging->env = server->env;
	staging->config = *config;
	staging->shared = (struct mover_shared){
		.server = server,
		.cluster = cluster,
		.backing = config->backing,
		.pump = pump,
		.buffers = pump != NULL ? pump_add_heap_buffers(pump, MOVER_PIECE_BYTES, pieces_max) : NULL};
	TAILQ_INIT(&staging->tasks);
	TAILQ_INIT(&staging->short_of_movers);
	if (staging->shared.buffers == NULL) {
		staging_destroy(staging);
		return NULL;
	}
	return staging;
}

void
staging_destroy(struct staging *staging)
{
	/* A task that is left hangs in a call on a thread, which may yet return and use any of this. */
	if (staging != NULL && staging->task_count == 0) {
		pump_destroy(staging->shared.pump);
		free(staging);
	}
}

/* ---- A task's life ---- */

static void
enter_state(struct staging_task *task, enum task_state state)
{
	task->state = state;
	task->since_ns = task->staging->env->now_ns;
}

static void
end_task(struct staging_task *task, int status)
{
	task->status = status;
	enter_state(task, ENDED);
	wait_queue_wake_all(&task->waiters, 0);
	wait_queue_wake_all(&task->staging->short_of_movers, 0);
}

static void
run_task(void *argument)
{
	struct staging_task *task = argument;

	end_task(task, mover_equip(&task->mover) ?: mover_run_steps(&task->mover));
}

static void
free_task(struct staging *staging, struct staging_task *task)
{
	assert(task->state != RUNNING && TAILQ_EMPTY(&task->waiters));
	TAILQ_REMOVE(&staging->tasks, task, link);
	staging->task_count--;
	mover_fini(&task->mover);
	free(task);
}

/* Cancels the tasks of sessions that have ended, and frees what nobody will ask for again. */
static void
review_tasks(struct timer *timer)
{
	struct staging *staging = BB_CONTAINER_OF(timer, struct staging, review);
	uint64_t now_ns = staging->env->now_ns;

	for (struct staging_task *task = TAILQ_FIRST(&staging->tasks), *next; task != NULL; task = next) {
		bool is_wanted = session_is_live(staging->shared.server, task->session_id);
		uint64_t keep_ns = task->state == ENDED ? KEEP_RESULT_NS : KEEP_MOVER_NS;

		next = TAILQ_NEXT(task, link);
		if (task->state == RUNNING) {
			task->mover.is_cancelled |= !is_wanted;
		} else if (!is_wanted || now_ns - task->since_ns > keep_ns) {
			free_task(staging, task);
		}
	}
	if (staging->task_count > 0) {
		timer_set(staging->env, timer, now_ns + REVIEW_EVERY_NS, review_tasks);
	} else {
		pump_trim_buffers(staging->shared.buffers);
	}
}

void
staging_stop(struct staging *staging)
{
	struct staging_task *task, *next;

	staging->is_stopping = true;
	timer_cancel(staging->env, &staging->review);
	TAILQ_FOREACH(task, &staging->tasks, link) {
		task->mover.is_cancelled = true;
		ns_cancel(task->mover.buffer.ns);
	}
	pump_stop(staging->shared.pump);
	wait_queue_wake_all(&staging->short_of_movers, 0);
	for (task = TAILQ_FIRST(&staging->tasks); task != NULL; task = next) {
		next = TAILQ_NEXT(task, link);
		if (task->state != RUNNING) {
			free_task(staging, task);
			continue;
		}
		/* Its fiber hangs on the backing file system for good, so its sessions can end. */
		wait_queue_wake_all(&task->waiters, 0);
		ns_destroy(task->mover.buffer.ns);
		task->mover.buffer.ns = NULL;
	}
}

/* ---- The request ---- */

static bool
may_act_for(const struct staging *staging, uint32_t asker, uint32_t uid)
{
	return staging->config.believes_clients || asker == 0 || asker == uid ||
	       (asker == staging->config.stager_uid && uid != 0);
}

static uint32_t
uid_for(const struct call *call, const struct bb_stage_task *wire)
{
	return wire->flags & BB_STAGE_TASK_AS_OTHER ? wire->uid : call->caller.uid;
}

static int
check_task(const struct staging *staging, const struct call *call, const struct bb_stage_task *wire)
{
	const char *steps = call->request->payload.data;
	size_t left = call->request->payload.data_bytes;

	if (strnlen(wire->job_id, BB_LABEL_MAX) == BB_LABEL_MAX ||
	    strnlen(wire->account, BB_LABEL_MAX) == BB_LABEL_MAX ||
	    strnlen(wire->targets, sizeof(wire->targets)) == sizeof(wire->targets) || left == 0) {
		return -EINVAL;
	}
	for (unsigned count = 0; left > 0; count++) {
		const struct bb_step *step = bb_step_at(steps, left);

		if (step == NULL || count == BB_STEPS_MAX) {
			return -EINVAL;
		}
		steps += step->length;
		left -= step->length;
	}
	return may_act_for(staging, call->caller.uid, uid_for(call, wire)) ? 0 : -EPERM;
}

static bool
have_same_settings(const struct bb_stage_task *a, const struct bb_stage_task *b)
{
	return memcmp(&a->timeout_ns, &b->timeout_ns,
		      sizeof(*a) - offsetof(struct bb_stage_task, timeout_ns)) == 0;
}

/* NULL if there is no room. */
static struct staging_task *
add_task(struct staging *staging, const struct call *call, const struct bb_stage_task *wire)
{
	struct staging_task *task = staging->task_count < TASKS_MAX ? malloc(sizeof(*task)) : NULL;
	const struct backing_user user = {uid_for(call, wire), call->caller.gid, call->caller.group_count,
					  call->caller.groups};

	if (task == NULL) {
		return NULL;
	}
	task->staging = staging;
	task->session_id = call->session->key.id;
	TAILQ_INIT(&task->waiters);
	mover_init(&task->mover, &staging->shared, &user);
	TAILQ_INSERT_TAIL(&staging->tasks, task, link);
	if (staging->task_count++ == 0) {
		timer_set(staging->env, &staging->review, staging->env->now_ns + REVIEW_EVERY_NS,
			  review_tasks);
	}
	return task;
}

static void
begin_task(struct staging_task *task, const struct bb_payload *payload)
{
	mover_give(&task->mover, payload->arguments, payload->data, payload->data_bytes);
	enter_state(task, RUNNING);

	int rc = pump_start_fiber(task->staging->shared.pump, run_task, task);

	if (rc != 0) {
		end_task(task, rc);
	}
}

/*
 * Returns the task that the request asks about, which it begins if it is new. NULL if there is
 * no room.
 */
static struct staging_task *
find_or_begin(struct staging *staging, const struct call *call, const struct bb_stage_task *wire)
{
	struct staging_task *task, *spare = NULL;
	unsigned running = 0, running_for_user = 0;

	TAILQ_FOREACH(task, &staging->tasks, link) {
		bool is_own = task->session_id == call->session->key.id;

		if (is_own && task->state != ANSWERED && task->mover.wire.id == wire->id) {
			return task;
		}
		if (is_own && task->state == ANSWERED && have_same_settings(&task->mover.wire, wire)) {
			spare = task;
		}
		running += task->state == RUNNING;
		running_for_user += task->state == RUNNING && task->mover.user.uid == uid_for(call, wire);
	}
	if (running >= RUNNING_MAX || running_for_user >= RUNNING_PER_USER_MAX) {
		return NULL;
	}
	task = spare ?: add_task(staging, call, wire);
	if (task != NULL) {
		begin_task(task, &call->request->payload);
	}
	return task;
}

int
op_stage(struct staging *staging, struct call *call)
{
	const struct bb_stage_task *wire = call->request->payload.arguments;
	struct request *request = call->request;
	int rc = staging->is_stopping ? -ESHUTDOWN : check_task(staging, call, wire);

	ASSERT_ON(staging->env);
	if (rc != 0) {
		return rc;
	}
	struct staging_task *task = find_or_begin(staging, call, wire);

	if (task != NULL && task->state == ENDED) {
		enter_state(task, ANSWERED);
		memcpy(call->result, task->mover.result, task->mover.result_bytes);
		request_set_result(request, task->status == 0 ? task->mover.result_bytes : 0);
		return task->status;
	}
	if (request->wait.timed_out) {
		request->reply.value = task != NULL ? task->mover.moved_bytes : 0;
		return 0;
	}
	return wait_queue_add(task != NULL ? &task->waiters : &staging->short_of_movers, request,
			      ANSWER_WITHIN_NS);
}
