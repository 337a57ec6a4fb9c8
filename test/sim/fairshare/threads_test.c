/* Reactors on real threads, under ThreadSanitizer, while the control thread changes everything it can. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/personality.h>
#include <unistd.h>

#include "fairshare/control.h"
#include "unit/unit.h"
#include "util/random.h"
#include "util/util.h"

#define REACTORS 3
#define JOBS 6
#define DEPTH 4
#define CHANGES 600

static struct fairshare_device *device;
static struct fairshare_job *jobs[JOBS];
/* Relaxed throughout, so that the test's own atomics order nothing that the scheduler should. */
static _Atomic uint64_t now_ns = BB_NS_PER_SEC;
static _Atomic uint64_t completed;
static _Atomic bool stopping;

#define READ(atomic) atomic_load_explicit(&(atomic), memory_order_relaxed)
#define ADD(atomic, value) atomic_fetch_add_explicit(&(atomic), (value), memory_order_relaxed)

/* The sanitizer's runtime cannot map its shadow where the kernel spreads addresses widely. This runs before
 * it. */
__attribute__((no_sanitize("thread"))) static void
fix_address_layout(int argc, char **argv, char **environment)
{
	int persona = personality(0xffffffff);

	(void)argc;
	if (persona != -1 && !(persona & ADDR_NO_RANDOMIZE) &&
	    personality(persona | ADDR_NO_RANDOMIZE) != -1) {
		execve("/proc/self/exe", argv, environment);
	}
}
__attribute__((section(".preinit_array"), used)) static void (*const early)(int, char **,
									    char **) = fix_address_layout;

/* Serves one batch through a queue. Returns false if the scheduler failed. */
static bool
serve_batch(struct fairshare_queue *queue, uint64_t *random)
{
	struct fairshare_request requests[JOBS * DEPTH];

	for (size_t i = 0; i < BB_COUNT_OF(requests); i++) {
		requests[i] = (struct fairshare_request){.job = jobs[i % JOBS],
							 .kind = bb_random_below(random, FAIRSHARE_KINDS),
							 .bytes = 4096};
		if (fairshare_enqueue(queue, &requests[i], READ(now_ns)) != 0) {
			return false;
		}
	}
	while (fairshare_queue_length(queue) > 0) {
		fairshare_queue_poll(queue, READ(now_ns));

		struct fairshare_request *request = fairshare_pick(queue, READ(now_ns));

		if (request == NULL) {
			ADD(now_ns, 100 * BB_NS_PER_US);
		} else if (bb_random_below(random, 50) == 0) {
			fairshare_abandon(queue, request);
			if (fairshare_enqueue(queue, request, READ(now_ns)) != 0) {
				return false;
			}
		} else {
			fairshare_complete(queue, request, request->bytes, ADD(now_ns, 20 * BB_NS_PER_US));
			ADD(completed, 1);
		}
	}
	return true;
}

/* Its queue comes and goes too. */
static void *
run_reactor(void *seed)
{
	uint64_t random = (uintptr_t)seed;
	bool good = true;

	while (good && !READ(stopping)) {
		struct fairshare_queue *queue = fairshare_queue_create(device);

		for (int batch = 0; batch < 10; batch++) {
			good &= queue != NULL && serve_batch(queue, &random);
		}
		fairshare_queue_destroy(queue);
		sched_yield();
	}
	return good ? NULL : seed;
}

static void
change_something(struct fairshare *fs, unsigned turn)
{
	static const char *const policies[] = {"size", "fifo", "user-job", "tbf", "gift", "group-user-size",
					       "job"};
	struct fairshare_options options = fairshare_get_options(fs);
	struct fairshare_label_settings label;
	struct fairshare_job_settings passing;

	ASSERT_EQ(fairshare_set_policy(fs, policies[turn % BB_COUNT_OF(policies)], NULL), 0);
	options.pick = turn % 5 == 0;
	fairshare_set_options(fs, &options);

	fairshare_get_label(fs, FAIRSHARE_USER, turn % 2 ? "even" : "odd", &label);
	label.weight = 1 + turn % 4;
	label.limits = (struct fairshare_limits){.cap_ios_per_sec = turn % 3 * 50000,
						 .floor_bytes_per_sec = turn % 4 * 4096};
	ASSERT_EQ(fairshare_set_label(fs, &label, NULL), 0);

	fairshare_get_job(fs, "passing", &passing);
	ASSERT_EQ(turn % 2 ? fairshare_delete_job(fs, "passing", NULL)
			   : fairshare_set_job(fs, &passing, NULL),
		  0);
}

static void
add_ops(void *sum, const struct fairshare_job_report *report)
{
	*(uint64_t *)sum += report->ops;
}

TEST(tables_are_published_and_freed_under_running_reactors_and_no_request_is_lost)
{
	struct fairshare *fs = fairshare_create();
	pthread_t reactors[REACTORS];
	uint64_t counted = 0;

	device = fairshare_device_create(fs, "device");
	ASSERT_EQ(fairshare_start_solver(fs), 0);
	for (int i = 0; i < JOBS; i++) {
		char id[] = {(char)('a' + i), '\0'};
		struct fairshare_claim claim = {
			.id = id, .user = i % 2 ? "odd" : "even", .group = "g", .size = 1 + i};

		ASSERT_EQ(fairshare_job_join(fs, &claim, READ(now_ns), &jobs[i], NULL), 0);
	}
	for (uintptr_t i = 0; i < REACTORS; i++) {
		ASSERT_EQ(pthread_create(&reactors[i], NULL, run_reactor, (void *)(i + 1)), 0);
	}
	for (unsigned turn = 0; turn < CHANGES; turn++) {
		uint64_t goal = READ(completed) + 50;

		change_something(fs, turn);
		do {
			fairshare_tick(fs, READ(now_ns));
			usleep(50);
		} while (READ(completed) < goal);
	}
	stopping = true;
	for (int i = 0; i < REACTORS; i++) {
		void *failed;

		ASSERT_EQ(pthread_join(reactors[i], &failed), 0);
		CU_ASSERT_PTR_NULL(failed);
	}
	ASSERT_EQ(fairshare_refresh(fs, READ(now_ns)), 0);
	fairshare_each_job(fs, add_ops, &counted);
	ASSERT_EQ(counted, READ(completed));
	fairshare_device_destroy(device);
	fairshare_destroy(fs);
}
