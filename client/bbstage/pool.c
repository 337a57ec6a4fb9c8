/* Workers, each with a session of its own on one target, and the queue of steps that they share. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "bbstage.h"
#include "core/raw.h"

#define WORKERS_MAX 256
#define BATCH_BYTES (16 * BB_MIB)
#define DRAW_EVERY_NS (100 * BB_NS_PER_MS)

/* Directories are read ahead, so that the totals are known early, but no further than this. */
#define READY_MAX 100000

TAILQ_HEAD(item_list, item);

struct worker {
	struct bbio *client;
	uint32_t shard;
	uint64_t tasks;
	struct item_list batch;
	size_t steps_bytes;
	size_t result_bytes;
	uint64_t moving_bytes;
	_Alignas(BB_RECORD_ALIGN) char steps[BB_STEPS_BYTES_MAX];
	_Alignas(BB_RECORD_ALIGN) char result[BB_INLINE_READ_MAX];
};

static struct {
	pthread_mutex_t lock;
	pthread_cond_t has_work;
	pthread_cond_t is_done;
	struct item_list directories; /* to make or to read */
	struct item_list ready;
	uint64_t ready_count;
	uint64_t unfinished;

	struct bbio *first_client;
	uint32_t shards[BB_MEMBERS_MAX];
	bool lost[BB_MEMBERS_MAX];
	unsigned shard_count;
	unsigned lost_count;
	unsigned slots; /* for workers: `parallel` on each target */
	unsigned slots_taken;
	unsigned idle;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER,
	  .has_work = PTHREAD_COND_INITIALIZER,
	  .is_done = PTHREAD_COND_INITIALIZER,
	  .directories = TAILQ_HEAD_INITIALIZER(pool.directories),
	  .ready = TAILQ_HEAD_INITIALIZER(pool.ready)};

__attribute__((noreturn)) static void
die_of(struct bbio *client, int status)
{
	struct bbio_message message;

	if (status == -EPERM && (g_settings.task.flags & BB_STAGE_TASK_AS_OTHER)) {
		die(EXIT_FAILURE, "--user: only root, and the targets' --stager, may stage for another user");
	}
	if (status == -ENOSYS) {
		die(EXIT_FAILURE, "the target does not stage");
	}
	die(EXIT_FAILURE, "%s",
	    status > -BB_EESCAPED && bbio_last_message(client, &message)
		    ? message.text
		    : bb_stage_strerror(status, BB_SIDE_BUFFER));
}

void
pool_start(void)
{
	static struct bb_member members[BB_MEMBERS_MAX];
	struct bbio *client = must(bbio_create(&g_settings.client));
	int count = bbio_connect(client) ?: bbio_members(client, members, BB_MEMBERS_MAX);

	if (count < 0) {
		die_of(client, count);
	}
	/* Each run starts at another target, so that many small ones spread. */
	for (int i = 0; i < count; i++) {
		const struct bb_member *member = &members[(i + getpid()) % count];

		if (!(member->flags & (BB_MEMBER_RETIRED | BB_MEMBER_DOWN)) && member->family != 0) {
			pool.shards[pool.shard_count++] = member->shard;
		}
	}
	pool.shard_count = pool.shard_count ?: 1;
	pool.slots = bb_min(pool.shard_count * g_settings.parallel, WORKERS_MAX);
	pool.first_client = client;
	pthread_mutex_lock(&pool.lock);
}

/* ---- The queue. All of this is under the lock. ---- */

static void *work(void *argument);

static void
add_worker(void)
{
	while (pool.slots_taken < pool.slots && pool.lost[pool.slots_taken % pool.shard_count]) {
		pool.slots_taken++;
	}
	if (pool.slots_taken == pool.slots) {
		return;
	}
	struct worker *worker = must(calloc(1, sizeof(*worker)));
	pthread_t thread;

	worker->client = pool.slots_taken == 0 ? pool.first_client : must(bbio_create(&g_settings.client));
	worker->shard = pool.shards[pool.slots_taken++ % pool.shard_count];
	TAILQ_INIT(&worker->batch);

	int rc = pthread_create(&thread, NULL, work, worker);

	if (rc != 0) {
		die(EXIT_FAILURE, "cannot start a thread: %s; lower --parallel", strerror(rc));
	}
	pthread_detach(thread);
	pool.idle++;
}

static bool
has_items(void)
{
	return !TAILQ_EMPTY(&pool.directories) || !TAILQ_EMPTY(&pool.ready);
}

/* Each worker that takes a batch wakes the next, while there is more. */
static void
wake_a_worker(void)
{
	if (has_items() && pool.idle == 0) {
		add_worker();
	} else if (has_items()) {
		pthread_cond_signal(&pool.has_work);
	}
}

static bool
is_about_directory(const struct item *item)
{
	return item->step->kind == BB_STEP_LIST || item->step->kind == BB_STEP_ENTER;
}

static void
enqueue(struct item *item)
{
	if (is_about_directory(item)) {
		TAILQ_INSERT_HEAD(&pool.directories, item, link);
	} else {
		TAILQ_INSERT_TAIL(&pool.ready, item, link);
		pool.ready_count++;
	}
}

void
pool_add(struct bb_step step, const char *first, const char *second, uint64_t bytes,
	 void (*done)(struct item *item, const struct bb_outcome *outcome), void *context)
{
	step.length = (uint16_t)bb_record_span(sizeof(step) + strlen(first) + 1 + strlen(second) + 1);

	struct item *item = must(calloc(1, sizeof(*item) + step.length));

	*item = (struct item){
		.step = (struct bb_step *)(item + 1), .bytes = bytes, .done = done, .context = context};
	memcpy(item->step, &step, sizeof(step));
	stpcpy(stpcpy(item->step->paths, first) + 1, second);
	enqueue(item);
	pool.unfinished++;
}

/* A batch is no larger than leaves the others their part. A listing ends one, since it fills the answer. */
static void
take_batch(struct worker *worker)
{
	bool reads_on =
		TAILQ_EMPTY(&pool.ready) || (!TAILQ_EMPTY(&pool.directories) && pool.ready_count < READY_MAX);
	struct item_list *list = reads_on ? &pool.directories : &pool.ready;
	uint64_t room = reads_on ? BB_STEPS_MAX / 8 : bb_min(pool.ready_count / pool.slots + 1, BB_STEPS_MAX);
	uint64_t bytes = 0;

	worker->steps_bytes = 0;
	for (struct item *item; room > 0 && bytes < BATCH_BYTES && (item = TAILQ_FIRST(list)) != NULL &&
				worker->steps_bytes + item->step->length <= sizeof(worker->steps);) {
		TAILQ_REMOVE(list, item, link);
		TAILQ_INSERT_TAIL(&worker->batch, item, link);
		memcpy(worker->steps + worker->steps_bytes, item->step, item->step->length);
		worker->steps_bytes += item->step->length;
		pool.ready_count -= !reads_on;
		bytes += item->bytes;
		room = item->step->kind == BB_STEP_LIST ? 0 : room - 1;
	}
}

static void
hand_out_outcomes(struct worker *worker)
{
	size_t at = 0;

	for (struct item *item = TAILQ_FIRST(&worker->batch), *next; item != NULL; item = next) {
		const struct bb_outcome *outcome = (const struct bb_outcome *)(worker->result + at);

		if (worker->result_bytes - at < sizeof(*outcome) || outcome->length < sizeof(*outcome) ||
		    outcome->length > worker->result_bytes - at) {
			die(EXIT_FAILURE, "the target's answer is malformed");
		}
		at += outcome->length;
		next = TAILQ_NEXT(item, link);
		item->done(item, outcome);
		free(item);
		pool.unfinished--;
	}
	TAILQ_INIT(&worker->batch);
}

/* The batch goes to the other targets. */
static void
lose_target(struct worker *worker, int status)
{
	for (unsigned i = 0; i < pool.shard_count; i++) {
		if (pool.shards[i] == worker->shard && !pool.lost[i]) {
			pool.lost[i] = true;
			pool.lost_count++;
		}
	}
	if (status != -EIO || pool.lost_count == bb_min(pool.shard_count, pool.slots)) {
		die_of(worker->client, status);
	}
	for (struct item *item; (item = TAILQ_FIRST(&worker->batch)) != NULL;) {
		TAILQ_REMOVE(&worker->batch, item, link);
		enqueue(item);
	}
	wake_a_worker();
}

static void
note_moving(struct worker *worker, uint64_t bytes)
{
	g_progress.moving_bytes += bytes - worker->moving_bytes;
	worker->moving_bytes = bytes;
}

/* ---- A worker ---- */

/* Called with the lock, which it gives up while it waits. */
static int
run_task(struct worker *worker)
{
	struct bb_stage_task task = g_settings.task;
	int rc;

	task.id = ++worker->tasks;
	do {
		struct bbio_raw raw = {.request.op = BB_OP_STAGE,
				       .arguments = {&task, sizeof(task)},
				       .data = {worker->steps, worker->steps_bytes},
				       .result = {worker->result, sizeof(worker->result)}};

		pthread_mutex_unlock(&pool.lock);
		rc = bbio_call(worker->client, worker->shard, &raw);
		pthread_mutex_lock(&pool.lock);
		worker->result_bytes =
			rc == 0 ? bb_min(raw.reply.length - sizeof(raw.reply), sizeof(worker->result)) : 0;
		note_moving(worker, rc == 0 ? raw.reply.value : 0);
	} while ((rc == 0 && worker->result_bytes == 0) || rc == -ECANCELED);
	return rc;
}

static void *
work(void *argument)
{
	struct worker *worker = argument;
	int rc = 0;

	pthread_mutex_lock(&pool.lock);
	while (rc == 0) {
		while (!has_items()) {
			pthread_cond_wait(&pool.has_work, &pool.lock);
		}
		pool.idle--;
		take_batch(worker);
		wake_a_worker();
		rc = run_task(worker);
		if (rc == 0) {
			hand_out_outcomes(worker);
			pool.idle++;
		}
		if (pool.unfinished == 0) {
			pthread_cond_signal(&pool.is_done);
		}
	}
	lose_target(worker, rc);
	pthread_mutex_unlock(&pool.lock);
	bbio_destroy(worker->client);
	free(worker);
	return NULL;
}

void
pool_finish(void)
{
	wake_a_worker();
	while (pool.unfinished > 0) {
		struct timespec until;

		clock_gettime(CLOCK_MONOTONIC, &until);
		until.tv_sec += (time_t)((until.tv_nsec + DRAW_EVERY_NS) / BB_NS_PER_SEC);
		until.tv_nsec = (long)((until.tv_nsec + DRAW_EVERY_NS) % BB_NS_PER_SEC);
		pthread_cond_clockwait(&pool.is_done, &pool.lock, CLOCK_MONOTONIC, &until);
		progress_draw();
	}
}

static void
keep_outcome(struct item *item, const struct bb_outcome *outcome)
{
	memcpy(item->context, outcome, outcome->length);
}

const struct bb_outcome *
pool_do(struct bb_step step, const char *first, const char *second)
{
	/* With zeros after it, which end any strings. */
	static uint64_t kept[(BB_INLINE_READ_MAX + 2 * sizeof(struct bb_listed)) / sizeof(uint64_t)];

	memset(kept, 0, sizeof(kept));
	pool_add(step, first, second, 0, keep_outcome, kept);
	pool_finish();
	return (const struct bb_outcome *)kept;
}
