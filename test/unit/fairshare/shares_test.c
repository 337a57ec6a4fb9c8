/* Who gets what under each policy, exactly, on the virtual clock. */
#include <stdio.h>
#include <string.h>

#include "sim/fairshare/rig.h"
#include "unit/unit.h"

#define EXACT 0.005
#define NO_LIMITS ((struct fairshare_limits){0})

TEST(every_kind_of_policy_gives_its_product_of_matrices)
{
	static const struct rig_load jobs[] = {
		{.id = "a", .group = "g1", .account = "x", .user = "u1", .size = 1, .depth = 64},
		{.id = "b", .group = "g1", .account = "x", .user = "u1", .size = 3, .depth = 8},
		{.id = "c",
		 .group = "g1",
		 .account = "y",
		 .user = "u2",
		 .size = 4,
		 .bytes = 16 * BB_KIB,
		 .depth = 64},
		{.id = "d", .group = "g2", .account = "x", .user = "u3", .size = 2, .kind = FAIRSHARE_WRITE},
	};
	static const struct {
		const char *policy;
		double shares[4];
	} cases[] = {
		{"job-fair", {0.25, 0.25, 0.25, 0.25}},
		{"size-fair", {0.1, 0.3, 0.4, 0.2}},
		{"priority", {0.625, 0.125, 0.125, 0.125}},
		{"user-fair", {1. / 6, 1. / 6, 1. / 3, 1. / 3}},
		{"account-fair", {1. / 6, 1. / 6, 0.5, 1. / 6}},
		{"user-then-size-fair", {1. / 12, 0.25, 1. / 3, 1. / 3}},
		{"group-then-user-fair", {0.125, 0.125, 0.25, 0.5}},
		{"group-user-size-fair", {1. / 16, 3. / 16, 0.25, 0.5}},
		{"account-group-user-priority-fair", {5. / 24, 1. / 24, 0.5, 0.25}},
	};
	struct rig *rig = rig_create_told("fifo", 1);
	struct fairshare_job_settings urgent;
	struct rig_load *loads[4];

	fairshare_get_job(rig->fs, "a", &urgent);
	urgent.priority = 5;
	ASSERT_EQ(fairshare_set_job(rig->fs, &urgent, NULL), 0);
	for (size_t i = 0; i < 4; i++) {
		loads[i] = rig_add(rig, jobs[i]);
	}
	for (size_t c = 0; c < BB_COUNT_OF(cases); c++) {
		ASSERT_EQ(fairshare_set_policy(rig->fs, cases[c].policy, NULL), 0);
		rig_settle_and_measure(rig, 3 * SECONDS);
		for (size_t i = 0; i < 4; i++) {
			ASSERT_NEAR(rig_share(rig, loads[i]), cases[c].shares[i], EXACT);
			ASSERT_NEAR(rig_report(rig, jobs[i].id).share, cases[c].shares[i], 1e-9);
		}
	}
	rig_destroy(rig);
}

TEST(weights_scale_users_and_groups_and_change_live)
{
	struct rig *rig = rig_create_told("group-user-fair", 1);
	struct rig_load *a = rig_add(rig, (struct rig_load){.id = "a", .group = "g1", .user = "u1"});
	struct rig_load *b = rig_add(rig, (struct rig_load){.id = "b", .group = "g1", .user = "u2"});
	struct rig_load *c = rig_add(rig, (struct rig_load){.id = "c", .group = "g2", .user = "u3"});

	ASSERT_EQ(rig_limit(rig, FAIRSHARE_GROUP, "g1", 4, NO_LIMITS), 0);
	ASSERT_EQ(rig_limit(rig, FAIRSHARE_USER, "u2", 0.001, NO_LIMITS), 0);
	rig_settle_and_measure(rig, 2 * SECONDS);
	ASSERT_NEAR(rig_share(rig, a), 0.8, EXACT);
	ASSERT_NEAR(rig_share(rig, c), 0.2, EXACT);

	/* Its tag is far ahead at the old weight, and must not keep it waiting at the new. */
	ASSERT_EQ(rig_limit(rig, FAIRSHARE_USER, "u2", 3, NO_LIMITS), 0);
	rig_run(rig, 5 * MS);
	rig_measure(rig, 100 * MS);
	ASSERT_NEAR(rig_share(rig, b), 0.6, 0.02);
	rig_destroy(rig);
}

TEST(a_job_alone_gets_the_whole_device_and_an_idle_share_goes_to_siblings)
{
	struct rig *rig = rig_create_told("user-fair", 1);
	struct rig_load *a = rig_add(rig, (struct rig_load){.id = "a", .user = "u1"});
	struct rig_load *idle = rig_add(rig, (struct rig_load){.id = "idle", .user = "u1", .stopped = true});

	rig_settle_and_measure(rig, SECONDS / 2);
	ASSERT_NEAR(rig_share(rig, a), 1, EXACT);

	struct rig_load *b = rig_add(rig, (struct rig_load){.id = "b", .user = "u2"});

	fairshare_job_heartbeat(idle->job, rig->now_ns);
	rig_settle_and_measure(rig, SECONDS / 2);
	ASSERT_NEAR(rig_report(rig, "idle").share, 0.25, 1e-9);
	ASSERT_NEAR(rig_share(rig, a), 0.5, EXACT);
	ASSERT_NEAR(rig_share(rig, b), 0.5, EXACT);
	rig_destroy(rig);
}

TEST(a_long_idle_job_returns_at_its_share_and_no_more)
{
	struct rig *rig = rig_create_told("job-fair", 1);
	struct rig_load *late = rig_add(rig, (struct rig_load){.id = "late", .stopped = true});

	rig_add(rig, (struct rig_load){.id = "busy"});
	rig_run(rig, 3 * SECONDS);
	late->stopped = false;
	rig_measure(rig, 100 * MS);
	ASSERT_WITHIN(rig_share(rig, late), 0.48, 0.55);
	rig_measure(rig, 100 * MS);
	ASSERT_NEAR(rig_share(rig, late), 0.5, 0.01);
	rig_destroy(rig);
}

TEST(fifo_keeps_arrival_order_across_queues_and_favours_the_greedy)
{
	struct rig *rig = rig_create_told("fifo", 2);
	struct rig_load *wide = rig_add(rig, (struct rig_load){.id = "wide", .size = 4, .depth = 16});
	struct rig_load *greedy = rig_add(rig, (struct rig_load){.id = "greedy", .depth = 64, .queues = 2});

	rig_settle_and_measure(rig, 4 * SECONDS);
	ASSERT_EQ(rig->overtakings, 0);
	ASSERT_NEAR(rig_share(rig, wide), 0.2, 0.01);
	ASSERT_NEAR(rig_share(rig, greedy), 0.8, 0.01);
	rig_destroy(rig);
}

TEST(four_to_one_holds_however_the_jobs_fall_across_queues)
{
	static const unsigned placements[][2] = {{0x1, 0x3}, {0x3, 0x1}, {0x1, 0x2},
						 {0x3, 0x3}, {0x8, 0xf}, {0xf, 0x8}};

	for (size_t i = 0; i < BB_COUNT_OF(placements); i++) {
		struct rig *rig = rig_create_told("size-fair", 4);
		struct rig_load *big =
			rig_add(rig, (struct rig_load){.id = "big", .size = 4, .queues = placements[i][0]});
		struct rig_load *small =
			rig_add(rig, (struct rig_load){.id = "small", .queues = placements[i][1]});

		rig_settle_and_measure(rig, 2 * SECONDS);
		ASSERT_NEAR(rig_share(rig, big), 0.8, EXACT);
		ASSERT_NEAR(rig_share(rig, small), 0.2, EXACT);
		rig_destroy(rig);
	}
}

TEST(a_descheduled_reactor_wedges_nobody_and_its_job_catches_up)
{
	struct rig *rig = rig_create_told("size-fair", 2);
	struct rig_load *big = rig_add(rig, (struct rig_load){.id = "big", .size = 4, .queues = 0x1});
	struct rig_load *small = rig_add(rig, (struct rig_load){.id = "small", .queues = 0x3});

	rig_settle_and_measure(rig, 0);
	for (int i = 0; i < 20; i++) {
		rig->descheduled = 0x1;
		rig_run(rig, 8 * MS);
		rig->descheduled = 0;
		rig_run(rig, 92 * MS);
	}
	ASSERT_NEAR(rig_share(rig, big) / rig_share(rig, small), 4, 0.01);
	ASSERT_WITHIN(rig_use(rig), 0.96, 1.001);

	rig->descheduled = 0x1;
	rig_measure(rig, SECONDS);
	ASSERT_NEAR(rig_share(rig, small), 1, 0.01);

	/* What it is owed for so long a stall is bounded. */
	rig->descheduled = 0;
	rig_run(rig, 100 * MS);
	rig_measure(rig, 200 * MS);
	ASSERT_NEAR(rig_share(rig, small), 0.2, 0.02);
	rig_destroy(rig);
}

TEST(changing_the_policy_every_few_milliseconds_loses_and_stalls_nothing)
{
	static const char *const policies[] = {"fifo", "group-user-size", "job", "user-priority", "size"};
	struct rig *rig = rig_create_told("fifo", 2);
	struct rig_load *loads[] = {
		rig_add(rig,
			(struct rig_load){.id = "a", .user = "u1", .size = 2, .depth = 4, .queues = 0x3}),
		rig_add(rig, (struct rig_load){.id = "b", .user = "u1", .depth = 4, .queues = 0x1}),
		rig_add(rig,
			(struct rig_load){.id = "c", .user = "u2", .group = "g2", .depth = 4, .queues = 0x2}),
	};

	rig_measure(rig, 0);
	for (size_t i = 0; i < 500; i++) {
		struct fairshare_options options = fairshare_get_options(rig->fs);

		options.pick = i % 7 == 0 ? FAIRSHARE_PICK_RANDOM : FAIRSHARE_PICK_TAGS;
		fairshare_set_options(rig->fs, &options);
		ASSERT_EQ(fairshare_set_policy(rig->fs, policies[i % BB_COUNT_OF(policies)], NULL), 0);
		rig_run(rig, 3 * MS);
	}
	ASSERT_NEAR(rig_use(rig), 1, EXACT);
	for (size_t i = 0; i < 3; i++) {
		loads[i]->stopped = true;
	}
	rig_run(rig, 20 * MS);
	for (size_t i = 0; i < 3; i++) {
		ASSERT_EQ(loads[i]->outstanding, 0);
		ASSERT_WITHIN(loads[i]->worst_latency_ns, 0, 25 * MS);
		ASSERT_EQ(rig_report(rig, loads[i]->id).read_bytes, loads[i]->ops * RIG_PIECE);
		ASSERT_EQ(rig_report(rig, loads[i]->id).queued, 0);
	}
	rig_destroy(rig);
}

TEST(a_light_reader_waits_only_for_what_is_in_flight)
{
	struct rig *rig = rig_create_told("job-fair", 2);
	struct rig_load *light = rig_add(
		rig, (struct rig_load){
			     .id = "light", .bytes = 4 * BB_KIB, .depth = 1, .queues = 0x2, .think_ns = MS});
	char ids[63][16];

	for (int i = 0; i < 63; i++) {
		snprintf(ids[i], sizeof(ids[i]), "%d", i);
		rig_add(rig, (struct rig_load){.id = ids[i], .kind = FAIRSHARE_WRITE, .queues = 1 + i % 3});
	}
	rig_settle_and_measure(rig, SECONDS);
	ASSERT_WITHIN(light->ops, 400, 1000);
	ASSERT_WITHIN(light->worst_latency_ns, 0, 1.5 * MS);
	rig_destroy(rig);
}

TEST(the_draw_shares_requests_by_the_product_among_jobs_with_work)
{
	struct rig *rig = rig_create_told("user-size-fair", 1);
	struct fairshare_options options = fairshare_get_options(rig->fs);
	struct rig_load *a =
		rig_add(rig, (struct rig_load){.id = "a", .user = "u1", .bytes = 4 * BB_KIB, .depth = 256});
	struct rig_load *b =
		rig_add(rig, (struct rig_load){.id = "b", .user = "u2", .bytes = 16 * BB_KIB, .depth = 256});
	struct rig_load *idle =
		rig_add(rig, (struct rig_load){.id = "idle", .user = "u1", .size = 3, .stopped = true});

	options.pick = FAIRSHARE_PICK_RANDOM;
	fairshare_set_options(rig->fs, &options);
	rig_settle_and_measure(rig, 800 * MS);
	ASSERT_EQ(idle->ops, 0);
	ASSERT_NEAR(rig_ios(rig, b) / rig_ios(rig, a), 0.5 / 0.125, 0.05);
	ASSERT_NEAR(rig_use(rig), 1, EXACT);
	rig_destroy(rig);
}

TEST(ten_thousand_jobs_in_three_levels_each_get_their_due)
{
	enum {
		JOBS = 10000
	};
	static char names[JOBS][3][16];
	static struct rig_load *loads[JOBS];
	struct rig *rig = rig_create_told("group-user-size-fair", 1);

	/* Ten groups of a hundred users, each with five jobs of size 1 and five of size 3. */
	for (int i = 0; i < JOBS; i++) {
		snprintf(names[i][0], 16, "j%d", i);
		snprintf(names[i][1], 16, "u%d", i / 10);
		snprintf(names[i][2], 16, "g%d", i / 1000);
		loads[i] = rig_add(rig, (struct rig_load){.id = names[i][0],
							  .user = names[i][1],
							  .group = names[i][2],
							  .size = 1 + i % 2 * 2,
							  .bytes = 1024,
							  .depth = 2,
							  .stopped = true});
	}
	rig_run(rig, 50 * MS);
	for (int i = 0; i < JOBS; i++) {
		loads[i]->stopped = false;
	}
	rig_settle_and_measure(rig, SECONDS);

	double unit = RIG_RATE / 1024 / (2 * JOBS);

	/* To within a turn, which is both of a job's requests. */
	for (int i = 0; i < JOBS; i++) {
		ASSERT_WITHIN(loads[i]->ops, unit * loads[i]->size - 2.5, unit * loads[i]->size + 2.5);
	}
	rig_destroy(rig);
}
