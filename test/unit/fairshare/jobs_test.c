/* The life of jobs and requests, and the refusals. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "sim/fairshare/rig.h"
#include "unit/unit.h"

static struct fairshare_job *
join(struct rig *rig, const char *id, uint32_t size)
{
	struct fairshare_claim claim = {
		.id = id, .user = "u", .group = "g", .account = "", .uid = 7, .size = size};
	struct fairshare_job *job = NULL;

	ASSERT_EQ(fairshare_job_join(rig->fs, &claim, rig->now_ns, &job, NULL), 0);
	return job;
}

TEST(the_grammar_takes_every_spelling_and_names_the_bad_word)
{
	static const char *const good[] = {"fifo",
					   "gift",
					   "tbf",
					   "job",
					   "user",
					   "priority-fair",
					   "user-group",
					   "account-then-user-then-size",
					   "group-account-user-job-fair"};
	static const char *const bad[][2] = {
		{"", "'' is not"},
		{"fair", "'fair' is not"},
		{"usr-fair", "'usr' is not"},
		{"size-user", "'user' comes after"},
		{"user-user", "'user' is there twice"},
		{"user-then", "'then' is not"},
		{"user-then-fair", "'fair' is not"},
		{"user-then-then-job", "'then' is not"},
		{"fifo-fair", "'fifo' is not"},
		{"user-fair-size", "'fair' is not"},
		{"user--size", "'' is not"},
		{"job-size", "'size' comes after"},
	};
	struct fairshare *fs = fairshare_create();
	struct bb_error error;

	for (size_t i = 0; i < BB_COUNT_OF(good); i++) {
		ASSERT_EQ(fairshare_check_policy(good[i], NULL), 0);
	}
	for (size_t i = 0; i < BB_COUNT_OF(bad); i++) {
		ASSERT_EQ(fairshare_set_policy(fs, bad[i][0], &error), -EINVAL);
		CU_ASSERT_PTR_NOT_NULL(strstr(error.text, bad[i][1]));
	}
	CU_ASSERT_STRING_EQUAL(fairshare_get_policy(fs), "size-fair");
	fairshare_destroy(fs);
}

TEST(a_silent_job_loses_its_share_until_its_next_heartbeat)
{
	struct rig *rig = rig_create_told("size-fair", 1);
	struct fairshare_job *quiet = join(rig, "quiet", 3);

	rig_add(rig, (struct rig_load){.id = "busy"});
	rig_run(rig, 990 * MS);
	ASSERT_NEAR(rig_report(rig, "quiet").share, 0.75, 1e-9);
	rig_run(rig, 20 * MS);
	CU_ASSERT(rig_report(rig, "quiet").active);
	CU_ASSERT(rig_report(rig, "quiet").share == 0);
	CU_ASSERT(rig_report(rig, "busy").share == 1);
	fairshare_job_heartbeat(quiet, rig->now_ns);
	ASSERT_NEAR(rig_report(rig, "quiet").share, 0.75, 1e-9);
	fairshare_job_leave(rig->fs, quiet, rig->now_ns);
	rig_destroy(rig);
}

TEST(a_finished_job_stays_listed_for_the_timeout_and_a_registered_one_for_good)
{
	struct rig *rig = rig_create_told("size-fair", 1);
	struct fairshare_options options = fairshare_get_options(rig->fs);

	options.job_timeout_sec = 2;
	fairshare_set_options(rig->fs, &options);
	ASSERT_EQ(rig_limit_job(rig, "registered", (struct fairshare_limits){0}, NULL), 0);
	fairshare_job_leave(rig->fs, join(rig, "done", 4), rig->now_ns);
	rig_run(rig, 1990 * MS);
	ASSERT_EQ(rig_report(rig, "done").effective.size, 4);
	CU_ASSERT_FALSE(rig_report(rig, "done").active);
	rig_run(rig, 20 * MS);
	CU_ASSERT_STRING_EQUAL(rig_report(rig, "done").effective.id, "");
	CU_ASSERT_STRING_EQUAL(rig_report(rig, "registered").effective.id, "registered");
	ASSERT_EQ(fairshare_delete_job(rig->fs, "done", NULL), -ENOENT);
	rig_destroy(rig);
}

TEST(a_client_that_states_no_size_leaves_that_of_its_running_job)
{
	struct rig *rig = rig_create_told("size-fair", 1);
	struct fairshare_job *job = join(rig, "sim", 64);

	fairshare_job_leave(rig->fs, join(rig, "sim", 0), rig->now_ns);
	ASSERT_EQ(rig_report(rig, "sim").effective.size, 64);
	fairshare_job_leave(rig->fs, job, rig->now_ns);
	fairshare_job_leave(rig->fs, join(rig, "sim", 0), rig->now_ns);
	ASSERT_EQ(rig_report(rig, "sim").effective.size, 1);
	rig_destroy(rig);
}

static void
keep_user(void *user, const struct fairshare_job_report *report)
{
	strncat(user, report->effective.labels[FAIRSHARE_USER], 1);
}

TEST(another_user_cannot_claim_for_a_running_job_and_starts_a_finished_one_afresh)
{
	struct rig *rig = rig_create_told("size-fair", 1);
	struct fairshare_job *first = join(rig, "sim", 4), *second;
	struct fairshare_claim claim = {
		.id = "sim", .user = "v", .uid = 8, .bandwidth_bytes_per_sec = BB_MIB};
	struct bb_error message;
	char ended[4] = "";

	fairshare_watch_ends(rig->fs, keep_user, ended);
	ASSERT_EQ(fairshare_job_join(rig->fs, &claim, rig->now_ns, &second, &message), 0);
	CU_ASSERT_PTR_NOT_NULL(strstr(message.text, "uid 7, who alone"));
	fairshare_job_leave(rig->fs, first, rig->now_ns);
	fairshare_job_leave(rig->fs, second, rig->now_ns);
	rig_run(rig, MS);
	ASSERT_EQ(fairshare_job_join(rig->fs, &claim, rig->now_ns, &second, &message), 0);
	CU_ASSERT_STRING_EQUAL(ended, "u");
	ASSERT_EQ(rig_report(rig, "sim").first_joined_ns, rig->now_ns);
	fairshare_job_leave(rig->fs, second, rig->now_ns);
	rig_destroy(rig);
}

TEST(the_operator_overrules_a_claim_until_the_job_is_deleted)
{
	struct rig *rig = rig_create_told("size-fair", 1);
	struct rig_load *liar = rig_add(rig, (struct rig_load){.id = "liar", .size = 99, .uid = 7});
	struct fairshare_job_settings settings;
	struct fairshare_job *job;
	struct bb_error error;

	rig_add(rig, (struct rig_load){.id = "honest"});
	fairshare_get_job(rig->fs, "liar", &settings);
	settings.size = 1;
	settings.owner_uid = 7;
	snprintf(settings.labels[FAIRSHARE_USER], sizeof(settings.labels[0]), "alice");
	ASSERT_EQ(fairshare_set_job(rig->fs, &settings, NULL), 0);
	rig_settle_and_measure(rig, SECONDS);
	ASSERT_NEAR(rig_share(rig, liar), 0.5, 0.005);
	CU_ASSERT_STRING_EQUAL(rig_report(rig, "liar").effective.labels[FAIRSHARE_USER], "alice");
	ASSERT_EQ(fairshare_job_join(rig->fs, &(struct fairshare_claim){.id = "liar", .uid = 8}, rig->now_ns,
				     &job, &error),
		  -EPERM);
	CU_ASSERT_PTR_NOT_NULL(strstr(error.text, "uid 7"));

	ASSERT_EQ(fairshare_delete_job(rig->fs, "liar", NULL), 0);
	rig_settle_and_measure(rig, SECONDS);
	ASSERT_NEAR(rig_share(rig, liar), 0.99, 0.005);
	CU_ASSERT_STRING_EQUAL(rig_report(rig, "liar").effective.labels[FAIRSHARE_USER], "u");
	rig_destroy(rig);
}

TEST(jobs_with_limits_register_up_to_the_limit_and_then_get_a_clean_error)
{
	struct rig *rig = rig_create_told("user-fair", 1);
	struct rig_load *load = rig_add(rig, (struct rig_load){.id = "0"});
	struct fairshare_limits limits = {.floor_bytes_per_sec = 1024, .cap_bytes_per_sec = 40 * BB_MIB};
	struct bb_error error;
	char id[16];

	for (int i = 0; i <= FAIRSHARE_JOBS_MAX; i++) {
		snprintf(id, sizeof(id), "%d", i);
		ASSERT_EQ(rig_limit_job(rig, id, limits, &error), i < FAIRSHARE_JOBS_MAX ? 0 : -ENOSPC);
	}
	CU_ASSERT_PTR_NOT_NULL(strstr(error.text, "32768 jobs"));
	rig_settle_and_measure(rig, 500 * MS);
	ASSERT_NEAR(rig_rate(rig, load), 40 * BB_MIB, 0.01);
	rig_destroy(rig);
}

static void
enqueue_all(struct rig *rig, struct fairshare_request *requests, size_t count, struct fairshare_job *job)
{
	for (size_t i = 0; i < count; i++) {
		requests[i] = (struct fairshare_request){.job = job, .bytes = RIG_PIECE};
		ASSERT_EQ(fairshare_enqueue(rig->queues[0], &requests[i], rig->now_ns), 0);
	}
	fairshare_tick(rig->fs, rig->now_ns);
	fairshare_queue_poll(rig->queues[0], rig->now_ns);
}

TEST(cancelled_requests_leave_the_rest_in_order_and_released_ones_free_the_budget)
{
	struct rig *rig = rig_create_told("job-fair", 1);
	struct fairshare_queue *queue = rig->queues[0];
	struct fairshare_job *job = join(rig, "a", 1);
	struct fairshare_request requests[6];

	enqueue_all(rig, requests, 6, job);
	fairshare_cancel(queue, &requests[0]);
	fairshare_cancel(queue, &requests[2]);
	fairshare_cancel(queue, &requests[5]);
	ASSERT_EQ(fairshare_queue_length(queue), 3);
	CU_ASSERT_PTR_EQUAL(fairshare_pick(queue, rig->now_ns), &requests[1]);
	CU_ASSERT_PTR_EQUAL(fairshare_pick(queue, rig->now_ns), &requests[3]);
	CU_ASSERT_PTR_NULL(fairshare_pick(queue, rig->now_ns));
	fairshare_release(queue, &requests[1]);
	CU_ASSERT_PTR_EQUAL(fairshare_pick(queue, rig->now_ns), &requests[4]);
	fairshare_complete(queue, &requests[1], 100, rig->now_ns + MS);
	fairshare_complete(queue, &requests[3], 20, rig->now_ns + MS);
	fairshare_complete(queue, &requests[4], 3, rig->now_ns + 100 * MS);

	struct fairshare_job_report report = rig_report(rig, "a");

	ASSERT_EQ(report.read_bytes, 123);
	ASSERT_EQ(report.ops, 3);
	ASSERT_EQ(report.queued, 0);
	ASSERT_WITHIN(report.latency_p50_ns, MS, 1.25 * MS);
	ASSERT_WITHIN(report.latency_p99_ns, 100 * MS, 125 * MS);
	fairshare_job_leave(rig->fs, job, rig->now_ns);
	rig_destroy(rig);
}

TEST(an_abandoned_request_is_charged_to_neither_the_share_nor_the_cap)
{
	struct rig *rig = rig_create_told("job-fair", 1);
	struct fairshare_job *job = join(rig, "a", 1);
	struct fairshare_request request;

	ASSERT_EQ(rig_limit_job(rig, "a", (struct fairshare_limits){.cap_bytes_per_sec = 300 * BB_MIB}, NULL),
		  0);
	for (int i = 0; i < 1000; i++) {
		enqueue_all(rig, &request, 1, job);
		CU_ASSERT_FATAL(fairshare_pick(rig->queues[0], rig->now_ns) == &request);
		fairshare_abandon(rig->queues[0], &request);
	}
	struct rig_load *load = rig_add(rig, (struct rig_load){.id = "a"});

	rig_add(rig, (struct rig_load){.id = "b"});
	rig_measure(rig, 100 * MS);
	ASSERT_NEAR(rig_share(rig, load), 0.5, 0.1);
	fairshare_job_leave(rig->fs, job, rig->now_ns);
	rig_destroy(rig);
}
