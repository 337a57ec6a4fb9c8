/* Floors and caps. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "sim/fairshare/rig.h"
#include "unit/unit.h"

#define LIMITS(...) ((struct fairshare_limits){__VA_ARGS__})

TEST(a_cap_is_for_the_job_however_many_reactors_it_uses)
{
	struct rig *rig = rig_create_told("size-fair", 3);
	struct rig_load *capped = rig_add(rig, (struct rig_load){.id = "capped", .size = 9, .queues = 0x7});
	struct rig_load *other = rig_add(rig, (struct rig_load){.id = "other"});

	ASSERT_EQ(rig_limit_job(rig, "capped", LIMITS(.cap_bytes_per_sec = 100 * BB_MIB), NULL), 0);
	rig_settle_and_measure(rig, 2 * SECONDS);
	ASSERT_NEAR(rig_rate(rig, capped), 100 * BB_MIB, 0.002);
	ASSERT_NEAR(rig_rate(rig, other), 300 * BB_MIB, 0.002);
	rig_destroy(rig);
}

TEST(the_tighter_of_a_cap_on_bytes_and_one_on_operations_holds)
{
	struct rig *rig = rig_create_told("fifo", 1);
	struct rig_load *small = rig_add(rig, (struct rig_load){.id = "small", .bytes = 4 * BB_KIB});
	struct rig_load *large = rig_add(rig, (struct rig_load){.id = "large"});
	struct rig_load *storm = rig_add(rig, (struct rig_load){.id = "storm", .kind = FAIRSHARE_META});

	for (struct rig_load *load = rig->loads; load != NULL; load = load->next) {
		ASSERT_EQ(rig_limit_job(rig, load->id,
					LIMITS(.cap_bytes_per_sec = 50 * BB_MIB, .cap_ios_per_sec = 1000),
					NULL),
			  0);
	}
	rig_settle_and_measure(rig, 2 * SECONDS);
	ASSERT_NEAR(rig_ios(rig, small), 1000, 0.002);
	ASSERT_NEAR(rig_ios(rig, storm), 1000, 0.002);
	ASSERT_NEAR(rig_rate(rig, large), 50 * BB_MIB, 0.003);
	rig_destroy(rig);
}

TEST(the_pieces_of_one_operation_count_once)
{
	struct rig *rig = rig_create_told("job-fair", 1);
	struct rig_load *load = rig_add(rig, (struct rig_load){.id = "a", .pieces = 8});

	ASSERT_EQ(rig_limit_job(rig, "a", LIMITS(.cap_ios_per_sec = 100), NULL), 0);
	rig_settle_and_measure(rig, 2 * SECONDS);
	ASSERT_NEAR(rig_rate(rig, load), 100 * BB_MIB, 0.01);
	rig_destroy(rig);
}

TEST(a_users_cap_holds_without_a_user_level_and_is_divided_by_the_policy)
{
	struct rig *rig = rig_create_told("size-fair", 2);
	struct rig_load *a =
		rig_add(rig, (struct rig_load){.id = "a", .user = "capped", .size = 3, .queues = 0x2});
	struct rig_load *b = rig_add(rig, (struct rig_load){.id = "b", .user = "capped", .queues = 0x3});
	struct rig_load *c = rig_add(rig, (struct rig_load){.id = "c", .user = "free"});

	ASSERT_EQ(rig_limit(rig, FAIRSHARE_USER, "capped", 1, LIMITS(.cap_bytes_per_sec = 80 * BB_MIB)), 0);
	rig_settle_and_measure(rig, 4 * SECONDS);
	ASSERT_NEAR(rig_rate(rig, a), 60 * BB_MIB, 0.01);
	ASSERT_NEAR(rig_rate(rig, b), 20 * BB_MIB, 0.01);
	ASSERT_NEAR(rig_rate(rig, c), 320 * BB_MIB, 0.002);
	rig_destroy(rig);
}

TEST(a_burst_is_earned_while_idle_and_no_more_than_was_set)
{
	struct rig *rig = rig_create_told("job-fair", 1);
	struct rig_load *load = rig_add(rig, (struct rig_load){.id = "a", .stopped = true});

	ASSERT_EQ(rig_limit_job(rig, "a", LIMITS(.cap_bytes_per_sec = 10 * BB_MIB, .burst_ms = 2000), NULL),
		  0);
	rig_run(rig, 5 * SECONDS);
	load->stopped = false;
	rig_measure(rig, SECONDS);
	ASSERT_NEAR(rig_rate(rig, load), 30 * BB_MIB, 0.01);
	rig_measure(rig, SECONDS);
	ASSERT_NEAR(rig_rate(rig, load), 10 * BB_MIB, 0.02);
	rig_destroy(rig);
}

TEST(each_of_a_hundred_changes_of_a_cap_takes_effect)
{
	struct rig *rig = rig_create_told("job-fair", 2);
	struct rig_load *load =
		rig_add(rig, (struct rig_load){.id = "a", .bytes = 4 * BB_KIB, .queues = 0x3});

	for (uint64_t i = 0; i < 100; i++) {
		/* A byte a second leaves an hour of debt, which the next cap must not inherit. */
		uint64_t cap = i % 10 == 0 ? 1 : (10 + i % 7) * BB_MIB;

		ASSERT_EQ(rig_limit_job(rig, "a", LIMITS(.cap_bytes_per_sec = cap), NULL), 0);
		rig_run(rig, 2 * MS);
		rig_measure(rig, 40 * MS);
		ASSERT_NEAR(rig_rate(rig, load), cap == 1 ? 0 : (double)cap, 0.02);
	}
	ASSERT_EQ(rig_limit_job(rig, "a", LIMITS(0), NULL), 0);
	rig_settle_and_measure(rig, 50 * MS);
	ASSERT_NEAR(rig_use(rig), 1, 0.005);
	rig_destroy(rig);
}

TEST(a_floor_lifts_a_job_above_its_share_but_adds_nothing_to_a_larger_one)
{
	struct rig *rig = rig_create_told("size-fair", 2);
	struct rig_load *small = rig_add(rig, (struct rig_load){.id = "small", .queues = 0x2});
	struct rig_load *big = rig_add(rig, (struct rig_load){.id = "big", .size = 9, .queues = 0x1});

	ASSERT_EQ(rig_limit_job(rig, "small", LIMITS(.floor_bytes_per_sec = 160 * BB_MIB), NULL), 0);
	ASSERT_EQ(rig_limit_job(rig, "big", LIMITS(.floor_ios_per_sec = 800), NULL), 0);
	rig_settle_and_measure(rig, 2 * SECONDS);
	ASSERT_NEAR(rig_rate(rig, small), 160 * BB_MIB, 0.003);
	ASSERT_NEAR(rig_rate(rig, big), 240 * BB_MIB, 0.003);

	/* It is not made to pay the floor back. */
	ASSERT_EQ(rig_limit_job(rig, "small", LIMITS(0), NULL), 0);
	rig_settle_and_measure(rig, SECONDS);
	ASSERT_NEAR(rig_share(rig, small), 0.1, 0.01);
	rig_destroy(rig);
}

TEST(a_jobs_floor_does_not_starve_its_siblings)
{
	struct rig *rig = rig_create_told("user-fair", 1);
	struct rig_load *sibling = rig_add(rig, (struct rig_load){.id = "sibling", .user = "u1"});

	rig_add(rig, (struct rig_load){.id = "floored", .user = "u1"});
	rig_add(rig, (struct rig_load){.id = "other", .user = "u2"});
	ASSERT_EQ(rig_limit_job(rig, "floored", LIMITS(.floor_bytes_per_sec = 300 * BB_MIB), NULL), 0);
	rig_settle_and_measure(rig, 2 * SECONDS);
	ASSERT_WITHIN(rig_share(rig, sibling), 0.005, 0.02);
	rig_destroy(rig);
}

TEST(the_siblings_part_of_a_floor_is_in_device_time_whatever_their_requests_size)
{
	struct rig *rig = rig_create_told("user-fair", 1);
	struct rig_load *sibling = rig_add(rig, (struct rig_load){.id = "sibling", .user = "u1"});
	struct rig_load *other = rig_add(rig, (struct rig_load){.id = "other", .user = "u2"});

	rig_add(rig, (struct rig_load){.id = "floored", .user = "u1", .bytes = 4 * BB_KIB, .depth = 256});
	ASSERT_EQ(rig_limit_job(rig, "floored", LIMITS(.floor_bytes_per_sec = 240 * BB_MIB), NULL), 0);
	rig_settle_and_measure(rig, 2 * SECONDS);
	ASSERT_NEAR(rig_share(rig, sibling), 0.6 / 63, 0.1);
	ASSERT_NEAR(rig_share(rig, other), 0.39, 0.01);
	rig_destroy(rig);
}

TEST(each_floor_pays_its_own_siblings)
{
	struct rig *rig = rig_create_told("user-fair", 1);
	struct rig_load *beside_small = rig_add(rig, (struct rig_load){.id = "a", .user = "u1"});
	struct rig_load *beside_large = rig_add(rig, (struct rig_load){.id = "b", .user = "u2"});

	rig_add(rig, (struct rig_load){.id = "small", .user = "u1", .bytes = 4 * BB_KIB, .depth = 256});
	rig_add(rig, (struct rig_load){.id = "large", .user = "u2", .bytes = 512 * BB_KIB});
	rig_add(rig, (struct rig_load){.id = "c", .user = "u3"});
	rig_add(rig, (struct rig_load){.id = "d", .user = "u4"});
	ASSERT_EQ(rig_limit_job(rig, "small", LIMITS(.floor_bytes_per_sec = 160 * BB_MIB), NULL), 0);
	ASSERT_EQ(rig_limit_job(rig, "large", LIMITS(.floor_bytes_per_sec = 160 * BB_MIB), NULL), 0);
	rig_settle_and_measure(rig, 4 * SECONDS);
	ASSERT_NEAR(rig_share(rig, beside_small), 0.4 / 63, 0.15);
	ASSERT_NEAR(rig_share(rig, beside_large), 0.4 / 63, 0.15);
	rig_destroy(rig);
}

TEST(a_floor_that_cannot_be_met_is_refused_with_what_is_left)
{
	struct rig *rig = rig_create_told("job-fair", 1);
	struct bb_error error;

	ASSERT_EQ(rig_limit(rig, FAIRSHARE_GROUP, "g", 1, LIMITS(.floor_bytes_per_sec = 300 * BB_MIB)), 0);
	ASSERT_EQ(rig_limit_job(rig, "a", LIMITS(.floor_bytes_per_sec = 70 * BB_MIB), &error), -ENOSPC);
	CU_ASSERT_PTR_NOT_NULL(strstr(error.text, "job 'a'"));
	CU_ASSERT_PTR_NOT_NULL(strstr(error.text, "60 MiB/s"));
	CU_ASSERT_STRING_EQUAL(rig_report(rig, "a").effective.id, "");
	ASSERT_EQ(rig_limit_job(rig, "a", LIMITS(.floor_bytes_per_sec = 2, .cap_bytes_per_sec = 1), NULL),
		  -EINVAL);
	ASSERT_EQ(rig_limit_job(rig, "a", LIMITS(.floor_bytes_per_sec = 59 * BB_MIB), NULL), 0);
	ASSERT_EQ(fairshare_delete_job(rig->fs, "a", NULL), 0);
	ASSERT_EQ(rig_limit_job(rig, "b", LIMITS(.floor_bytes_per_sec = 59 * BB_MIB), NULL), 0);
	rig_destroy(rig);
}

TEST(floors_shrink_in_proportion_when_the_device_slows)
{
	struct rig *rig = rig_create("size-fair", 1);
	struct rig_load *a = rig_add(rig, (struct rig_load){.id = "a"});
	struct rig_load *b = rig_add(rig, (struct rig_load){.id = "b"});
	struct rig_load *rest = rig_add(rig, (struct rig_load){.id = "rest", .size = 1000});

	rig_run(rig, SECONDS);
	ASSERT_EQ(rig_limit_job(rig, "a", LIMITS(.floor_bytes_per_sec = 200 * BB_MIB), NULL), 0);
	ASSERT_EQ(rig_limit_job(rig, "b", LIMITS(.floor_bytes_per_sec = 100 * BB_MIB), NULL), 0);
	rig_set_speed(rig, RIG_RATE / 2, 0);
	rig_run(rig, SECONDS);
	rig_measure(rig, 2 * SECONDS);
	ASSERT_NEAR(rig_share(rig, a), 0.6, 0.02);
	ASSERT_NEAR(rig_share(rig, b), 0.3, 0.02);
	ASSERT_NEAR(rig_share(rig, rest), 0.1, 0.15);
	rig_destroy(rig);
}

TEST(a_desired_bandwidth_is_both_floor_and_cap)
{
	struct rig *rig = rig_create_told("size-fair", 1);
	struct rig_load *asker = rig_add(rig, (struct rig_load){.id = "asker", .bandwidth = 80 * BB_MIB});

	CU_ASSERT_STRING_EQUAL(asker->message.text, "");
	rig_settle_and_measure(rig, 2 * SECONDS);
	ASSERT_NEAR(rig_rate(rig, asker), 80 * BB_MIB, 0.003);
	rig_add(rig, (struct rig_load){.id = "giant", .size = 1000});
	rig_settle_and_measure(rig, 2 * SECONDS);
	ASSERT_NEAR(rig_rate(rig, asker), 80 * BB_MIB, 0.003);
	rig_destroy(rig);
}

TEST(claims_beyond_a_quarter_are_divided_between_users_and_told)
{
	struct rig *rig = rig_create_told("size-fair", 1);
	struct rig_load *modest =
		rig_add(rig, (struct rig_load){.id = "m", .user = "u1", .bandwidth = 10 * BB_MIB});
	struct rig_load *one =
		rig_add(rig, (struct rig_load){.id = "one", .user = "u2", .bandwidth = BB_GIB});
	struct rig_load *twin =
		rig_add(rig, (struct rig_load){.id = "t1", .user = "u3", .bandwidth = BB_GIB});

	rig_add(rig, (struct rig_load){.id = "t2", .user = "u3", .bandwidth = BB_GIB});
	rig_add(rig, (struct rig_load){.id = "giant", .size = 1000});
	CU_ASSERT_PTR_NOT_NULL(strstr(one->message.text, "guaranteed 90 MiB/s and capped at 1 GiB/s"));
	rig_settle_and_measure(rig, 4 * SECONDS);
	ASSERT_NEAR(rig_rate(rig, modest), 10 * BB_MIB, 0.01);
	ASSERT_NEAR(rig_rate(rig, one), 45 * BB_MIB, 0.01);
	ASSERT_NEAR(rig_rate(rig, twin), 22.5 * BB_MIB, 0.01);
	ASSERT_EQ(rig_report(rig, "one").effective.limits.cap_bytes_per_sec, BB_GIB);
	rig_destroy(rig);
}

TEST(a_claim_spent_in_tiny_requests_takes_no_more_than_the_claimable_part)
{
	struct rig *rig = rig_create("size-fair", 1);

	rig_set_speed(rig, RIG_RATE, 50000);
	rig_tell(rig);

	struct rig_load *tiny =
		rig_add(rig, (struct rig_load){.id = "tiny", .bytes = 512, .bandwidth = 50 * BB_MIB});

	rig_add(rig, (struct rig_load){.id = "giant", .size = 1000});
	rig_settle_and_measure(rig, SECONDS);
	ASSERT_NEAR(rig_share(rig, tiny), 0.25, 0.01);
	rig_destroy(rig);
}
