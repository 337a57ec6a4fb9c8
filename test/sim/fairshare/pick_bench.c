/* Times a pick among 10,000 backlogged jobs in three levels, and prints one line of JSON. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "fairshare/control.h"
#include "util/util.h"

#define JOBS 10000
#define REQUEST_BYTES (128 * 1024) /* too dear to share a turn, so that each pick is a whole one */
#define DEPTH 4
#define BATCH 64
#define BATCHES 4000
#define RUNS 9

static struct fairshare_request requests[JOBS][DEPTH];

static uint64_t
clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * BB_NS_PER_SEC + now.tv_nsec;
}

static void
check(bool good)
{
	if (!good) {
		fputs("pick_bench: the scheduler failed\n", stderr);
		exit(1);
	}
}

/* Ten groups of a hundred users with ten jobs each, of sizes 1 to 8. */
static void
add_jobs(struct fairshare *fs, struct fairshare_queue *queue)
{
	for (int i = 0; i < JOBS; i++) {
		char names[3][16];
		struct fairshare_claim claim = {
			.id = names[0], .user = names[1], .group = names[2], .size = 1 + i % 8};
		struct fairshare_job *job;

		snprintf(names[0], sizeof(names[0]), "%d", i);
		snprintf(names[1], sizeof(names[1]), "%d", i / 10);
		snprintf(names[2], sizeof(names[2]), "%d", i / 1000);
		check(fairshare_job_join(fs, &claim, 0, &job, NULL) == 0);
		for (int n = 0; n < DEPTH; n++) {
			requests[i][n] = (struct fairshare_request){.job = job, .bytes = REQUEST_BYTES};
			check(fairshare_enqueue(queue, &requests[i][n], 0) == 0);
		}
	}
}

struct timing {
	double pick_ns;
	double cycle_ns; /* with the completion and the next enqueue */
};

static int
compare_timings(const void *a, const void *b)
{
	double left = ((const struct timing *)a)->pick_ns;
	double right = ((const struct timing *)b)->pick_ns;

	return (left > right) - (left < right);
}

static struct timing
run(struct fairshare_queue *queue)
{
	uint64_t start_ns = clock_ns();
	uint64_t picking_ns = 0;

	for (int batch = 0; batch < BATCHES; batch++) {
		struct fairshare_request *picked[BATCH];
		uint64_t before_ns = clock_ns();

		for (int i = 0; i < BATCH; i++) {
			check((picked[i] = fairshare_pick(queue, 0)) != NULL);
		}
		picking_ns += clock_ns() - before_ns;
		for (int i = 0; i < BATCH; i++) {
			fairshare_complete(queue, picked[i], REQUEST_BYTES, 0);
			check(fairshare_enqueue(queue, picked[i], 0) == 0);
		}
	}
	return (struct timing){(double)picking_ns / (BATCHES * BATCH),
			       (double)(clock_ns() - start_ns) / (BATCHES * BATCH)};
}

static struct timing
median_run(struct fairshare *fs, struct fairshare_queue *queue, enum fairshare_pick pick)
{
	struct fairshare_options options = fairshare_get_options(fs);
	struct timing timings[RUNS];

	options.pick = pick;
	fairshare_set_options(fs, &options);
	check(fairshare_refresh(fs, 0) == 0);
	fairshare_queue_poll(queue, 0);
	for (int i = 0; i < RUNS; i++) {
		timings[i] = run(queue);
	}
	qsort(timings, RUNS, sizeof(timings[0]), compare_timings);
	return timings[RUNS / 2];
}

int
main(void)
{
	struct fairshare *fs = fairshare_create();
	struct fairshare_device *device = fs != NULL ? fairshare_device_create(fs, "bench") : NULL;
	struct fairshare_queue *queue = device != NULL ? fairshare_queue_create(device) : NULL;

	check(queue != NULL && fairshare_set_policy(fs, "group-user-size-fair", NULL) == 0);
	fairshare_device_set_budget(device, 1000000);
	add_jobs(fs, queue);

	struct timing tags = median_run(fs, queue, FAIRSHARE_PICK_TAGS);
	struct timing draw = median_run(fs, queue, FAIRSHARE_PICK_RANDOM);
	uint64_t before_ns = clock_ns();

	check(fairshare_set_policy(fs, "group-user-size-fair", NULL) == 0 && fairshare_refresh(fs, 0) == 0);
	fairshare_queue_poll(queue, 0);
	printf("{\"tags_pick_ns\": %.1f, \"tags_cycle_ns\": %.1f, \"random_pick_ns\": %.1f, "
	       "\"random_cycle_ns\": %.1f, "
	       "\"new_table_us\": %.0f}\n",
	       tags.pick_ns, tags.cycle_ns, draw.pick_ns, draw.cycle_ns,
	       (double)(clock_ns() - before_ns) / 1000);
	return 0;
}
