/* A crowd of jobs with small requests, which are served several at a time. */
#include <stdio.h>

#include "sim/fairshare/rig.h"
#include "unit/unit.h"

#define JOBS 40
#define DEPTH 8
#define PICKS 200000

/* Keeps DEPTH small requests queued for each job. Returns the mean number of picks in a row for one job. */
static double
mean_run(unsigned job_count, double op_ns)
{
	static struct fairshare_request requests[JOBS * DEPTH];
	struct rig *rig = rig_create("job-fair", 1);
	struct fairshare_queue *queue = rig->queues[0];
	const struct fairshare_job *last = NULL;
	struct fairshare_job *job = NULL;
	char ids[JOBS][16];
	unsigned switches = 0;

	rig_set_speed(rig, 4.0 * BB_GIB, op_ns);
	rig_tell(rig);
	for (unsigned i = 0; i < job_count * DEPTH; i++) {
		if (i % DEPTH == 0) {
			snprintf(ids[i / DEPTH], sizeof(ids[0]), "job%u", i / DEPTH);
			job = rig_add(rig, (struct rig_load){.id = ids[i / DEPTH],
							     .think_ns = SECONDS,
							     .depth = 1})
				      ->job;
		}
		requests[i] = (struct fairshare_request){.job = job, .bytes = 4 * BB_KIB};
	}
	rig_run(rig, 200 * MS);
	for (unsigned i = 0; i < job_count * DEPTH; i++) {
		ASSERT_EQ(fairshare_enqueue(queue, &requests[i], rig->now_ns), 0);
	}
	for (unsigned i = 0; i < 2 * PICKS; i++) {
		struct fairshare_request *picked = fairshare_pick(queue, rig->now_ns);

		CU_ASSERT_FATAL(picked != NULL);
		switches += i >= PICKS && picked->job != last;
		last = picked->job;
		fairshare_complete(queue, picked, picked->bytes, rig->now_ns);
		fairshare_enqueue(queue, picked, rig->now_ns);
	}
	for (unsigned i = 0; i < job_count * DEPTH; i++) {
		fairshare_cancel(queue, &requests[i]);
	}
	rig_destroy(rig);
	return (double)PICKS / switches;
}

TEST(in_a_crowd_a_job_keeps_its_turn_only_for_cheap_requests)
{
	/* With its bytes a request then costs 10 us, and a turn is 100. */
	ASSERT_WITHIN(mean_run(JOBS, 9100), 9, 11);
	ASSERT_WITHIN(mean_run(JOBS, 50000), 1, 1.1);
	ASSERT_WITHIN(mean_run(8, 9100), 1, 1.1);
}

TEST(longer_turns_leave_the_shares_exact_and_a_light_job_prompt)
{
	for (unsigned queues = 1; queues <= 2; queues++) {
		struct rig *rig = rig_create("user-size-fair", queues);
		struct rig_load *loads[JOBS];
		char ids[JOBS][16];

		rig_set_speed(rig, 4.0 * BB_GIB, 9000);
		rig_tell(rig);
		for (unsigned i = 0; i < JOBS; i++) {
			snprintf(ids[i], sizeof(ids[i]), "job%u", i);
			loads[i] =
				rig_add(rig, (struct rig_load){.id = ids[i],
							       .user = i < 10 ? "few" : "many",
							       .size = 1 + i % 2,
							       .bytes = i % 5 == 0 ? RIG_PIECE : 4 * BB_KIB,
							       .queues = 1U << i % queues});
		}
		rig_settle_and_measure(rig, SECONDS);
		for (unsigned i = 0; i < JOBS; i++) {
			ASSERT_NEAR(rig_share(rig, loads[i]), 0.5 * (1 + i % 2) / (i < 10 ? 15 : 45), 0.02);
		}
		struct rig_load *light = rig_add(rig, (struct rig_load){.id = "light",
									.user = "light",
									.bytes = 4 * BB_KIB,
									.depth = 1,
									.think_ns = MS});

		rig_settle_and_measure(rig, 200 * MS);
		ASSERT_WITHIN(light->worst_latency_ns, 1,
			      fairshare_device_get_budget(rig->device) * BB_NS_PER_US + 300000);
		rig_destroy(rig);
	}
}
