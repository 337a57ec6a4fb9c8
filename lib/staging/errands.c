#include "staging/staging.h"

#include "legacy.h"
#include "meta/ops/ops.h"
#include "rpc/session.h"
#include "staging/mover.h"

#define MOVERS_MAX 64
#define MOVERS_PER_USER_MAX 16 /* so that one user's slow job leaves some for the others */
#define ERRANDS_MAX 1024       /* with those that have ended and are yet to be asked about */

#define ANSWER_WITHIN_NS (200 * BB_NS_PER_MS)
#define LOOK_EVERY_NS (50 * BB_NS_PER_MS)
#define KEEP_MOVER_NS BB_NS_PER_SEC
#define KEEP_RESULT_NS (60 * BB_NS_PER_SEC)
#define STOP_WITHIN_NS (2 * BB_NS_PER_SEC)

/* It outlives its answer for a while, since the next errand of its session can use its mover. */
struct errand {
	struct backing_job job;
	TAILQ_ENTRY(errand) link;
	uint64_t session_id;
	enum {
		RUNNING,
		ENDED,
		ANSWERED,
		RETIRING
	} state;
	int status;
	uint64_t since_ns;
	struct request_list waiters;
	struct mover *mover;
	uint32_t groups[BB_GROUPS_MAX];
	_Alignas(BB_RECORD_ALIGN) char steps[BB_STEPS_BYTES_MAX];
	struct errand_work work;
};

static struct {
	struct backing_pool *pool;
	struct backing_pool *retiring_pool;
	struct backing_port *port;
	struct backing_port *retiring_port;
	struct backing_user self;
	TAILQ_HEAD(, errand) errands;
	unsigned count;
	struct request_list short_of_movers;
	uint64_t next_look_ns;
	uint64_t stop_by_ns;
	step_done_fn stopped;
} staging = {.errands = TAILQ_HEAD_INITIALIZER(staging.errands),
	     .short_of_movers = TAILQ_HEAD_INITIALIZER(staging.short_of_movers)};

static int
open_port(const char *name, unsigned threads, struct backing_pool **pool, struct backing_port **port)
{
	if (*pool == NULL) {
		*pool = backing_pool_create(g_options.backing, name, threads);
	}
	if (*pool == NULL) {
		return -ENOMEM;
	}
	return *port != NULL ? 0 : backing_port_create(*pool, g_target.env->wake_fd, port);
}

/* Clients are closed by a thread of their own, which a hung backing store cannot take. */
static int
start_once(void)
{
	staging.self = (struct backing_user){geteuid(), getegid(), 0, NULL};
	return open_port("bb-retire", 1, &staging.retiring_pool, &staging.retiring_port)
		       ?: open_port("bb-mover", MOVERS_MAX, &staging.pool, &staging.port);
}

static struct errand *
errand_of(struct backing_job *job)
{
	return BB_CONTAINER_OF(job, struct errand, job);
}

static void
enter_state(struct errand *errand, int state)
{
	errand->state = state;
	errand->since_ns = g_target.env->now_ns;
}

/* ---- An errand's life ---- */

static int
run(struct backing_job *job)
{
	return mover_run(&errand_of(job)->mover, &errand_of(job)->work);
}

static void
on_run(struct backing_job *job, int status)
{
	struct errand *errand = errand_of(job);

	errand->status = status;
	enter_state(errand, ENDED);
	wait_queue_wake_all(&errand->waiters, 0);
	wait_queue_wake_all(&staging.short_of_movers, 0);
}

static int
destroy_mover(struct backing_job *job)
{
	mover_destroy(errand_of(job)->mover);
	return 0;
}

static void
on_retired(struct backing_job *job, int status)
{
	(void)status;
	TAILQ_REMOVE(&staging.errands, errand_of(job), link);
	staging.count--;
	free(errand_of(job));
}

static void
retire(struct errand *errand)
{
	enter_state(errand, RETIRING);
	errand->job = (struct backing_job){.user = staging.self, .run = destroy_mover, .done = on_retired};
	backing_submit(staging.retiring_port, &errand->job);
}

/* ---- The request ---- */

static bool
may_stand_in(const struct session *session, uint32_t uid)
{
	uint32_t asker = session->caller.uid;

	return g_options.auth == AUTH_NONE || asker == 0 || asker == uid ||
	       (asker == g_options.stager_uid && uid != 0);
}

static int
check(const struct call *call, const struct bb_errand *wire)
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
	return !(wire->flags & BB_ERRAND_AS_OTHER) || may_stand_in(call->session, wire->uid) ? 0 : -EPERM;
}

static uint32_t
uid_for(const struct call *call, const struct bb_errand *wire)
{
	return wire->flags & BB_ERRAND_AS_OTHER ? wire->uid : call->caller.uid;
}

static bool
have_one_identity(const struct bb_errand *a, const struct bb_errand *b)
{
	return memcmp(&a->timeout_ns, &b->timeout_ns, sizeof(*a) - offsetof(struct bb_errand, timeout_ns)) ==
	       0;
}

static void
begin(struct errand *errand, const struct call *call, const struct bb_errand *wire)
{
	const struct bb_payload *payload = &call->request->payload;
	struct errand_work *work = &errand->work;

	errand->session_id = call->session->key.id;
	TAILQ_INIT(&errand->waiters);
	memcpy(errand->groups, call->caller.groups, call->caller.group_count * sizeof(uint32_t));
	memcpy(errand->steps, payload->data, payload->data_bytes);
	memset(work, 0, offsetof(struct errand_work, result));
	work->errand = *wire;
	work->user = (struct backing_user){uid_for(call, wire), call->caller.gid, call->caller.group_count,
					   errand->groups};
	for (size_t at = 0; at < payload->data_bytes; at += work->steps[work->step_count++]->length) {
		work->steps[work->step_count] = (const struct bb_step *)(errand->steps + at);
	}
	enter_state(errand, RUNNING);
	errand->job = (struct backing_job){.user = staging.self, .run = run, .done = on_run};
	backing_submit(staging.port, &errand->job);
}

/* Returns the errand that the request asks about, which it starts if it is new. NULL if there is no room. */
static struct errand *
find_or_begin(const struct call *call, const struct bb_errand *wire)
{
	struct errand *errand, *spare = NULL;
	unsigned running = 0;

	TAILQ_FOREACH(errand, &staging.errands, link) {
		bool is_own = errand->session_id == call->session->key.id;

		if (is_own && errand->state <= ENDED && errand->work.errand.id == wire->id) {
			return errand;
		}
		if (is_own && errand->state == ANSWERED && have_one_identity(&errand->work.errand, wire)) {
			spare = errand;
		}
		running += errand->state == RUNNING && errand->work.user.uid == uid_for(call, wire);
	}
	if (running >= MOVERS_PER_USER_MAX || backing_port_load(staging.port) >= MOVERS_MAX) {
		return NULL;
	}
	if (spare == NULL && staging.count < ERRANDS_MAX && (spare = malloc(sizeof(*spare))) != NULL) {
		spare->mover = NULL;
		TAILQ_INSERT_TAIL(&staging.errands, spare, link);
		staging.count++;
	}
	if (spare != NULL) {
		begin(spare, call, wire);
	}
	return spare;
}

int
op_stage(struct staging *context_, struct call *call)
{
	const struct bb_errand *wire = call->request->payload.arguments;
	struct request *request = call->request;
	int rc = staging.stop_by_ns != 0 ? -ESHUTDOWN : check(call, wire) ?: start_once();

	if (rc != 0) {
		return rc;
	}
	struct errand *errand = find_or_begin(call, wire);

	if (errand != NULL && errand->state == ENDED) {
		enter_state(errand, ANSWERED);
		memcpy(call->result, errand->work.result, errand->work.result_bytes);
		request_set_result(request, errand->status == 0 ? errand->work.result_bytes : 0);
		return errand->status;
	}
	if (request->wait.timed_out) {
		request->reply.value = errand != NULL ? errand->work.moved_bytes : 0;
		return 0;
	}
	return wait_queue_add(errand != NULL ? &errand->waiters : &staging.short_of_movers, request,
			      ANSWER_WITHIN_NS);
}

/* ---- Upkeep ---- */

static void
look_after(struct errand *errand, uint64_t now_ns)
{
	bool unwanted = staging.stop_by_ns != 0 || !session_is_live(g_target.server, errand->session_id);

	if (errand->state == RUNNING && unwanted) {
		errand->work.cancelled = true;
	} else if ((errand->state == ENDED && (unwanted || now_ns - errand->since_ns > KEEP_RESULT_NS)) ||
		   (errand->state == ANSWERED && (unwanted || now_ns - errand->since_ns > KEEP_MOVER_NS))) {
		retire(errand);
	}
}

static void
close_port(struct backing_pool **pool, struct backing_port **port)
{
	if (*port != NULL) {
		backing_port_destroy(*port);
	}
	if (*pool != NULL) {
		backing_pool_destroy(*pool);
	}
	*port = NULL;
	*pool = NULL;
}

static void
finish_stopping(void)
{
	struct errand *errand;

	TAILQ_FOREACH(errand, &staging.errands, link) {
		wait_queue_wake_all(&errand->waiters, 0);
	}
	wait_queue_wake_all(&staging.short_of_movers, 0);
	close_port(&staging.pool, &staging.port);
	close_port(&staging.retiring_pool, &staging.retiring_port);
	staging.stopped(0, NULL);
}

int
staging_poll(uint64_t now_ns)
{
	struct errand *errand;

	if (staging.port == NULL || staging.count == 0) {
		return 0;
	}
	int work = backing_poll(staging.port) + backing_poll(staging.retiring_port);

	if (now_ns >= staging.next_look_ns || staging.stop_by_ns != 0) {
		staging.next_look_ns = now_ns + LOOK_EVERY_NS;
		TAILQ_FOREACH(errand, &staging.errands, link) {
			look_after(errand, now_ns);
		}
	}
	if (staging.stop_by_ns != 0 && (staging.count == 0 || now_ns >= staging.stop_by_ns)) {
		finish_stopping();
	}
	return work;
}

void
staging_stop(step_done_fn done)
{
	staging.stopped = done;
	staging.stop_by_ns = g_target.env->now_ns + STOP_WITHIN_NS;
	if (staging.count == 0) {
		finish_stopping();
	}
}
