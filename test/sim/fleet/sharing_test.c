/* Shares, caps and floors hold for a job as a whole, on a few targets. */
#include <errno.h>
#include <math.h>

#include "sim/fleet/fleet.h"
#include "unit/unit.h"

#define MIB ((double)BB_MIB)

static struct rig_load *
add(struct fleet *fleet, unsigned target, struct rig_load load)
{
	return rig_add(fleet_rig(fleet, target), load);
}

static void
add_everywhere(struct fleet *fleet, struct rig_load load)
{
	for (unsigned i = 0; i < fleet->count; i++) {
		add(fleet, i, load);
	}
}

/* The wide job comes last, and to one target before the other. */
static struct fleet *
figure_5(uint64_t lambda_ms)
{
	struct fleet *fleet = fleet_create(2, "size-fair", lambda_ms);

	add(fleet, 0, (struct rig_load){.id = "left", .size = 8});
	add(fleet, 1, (struct rig_load){.id = "right", .size = 8});
	fleet_run(fleet, 2 * lambda_ms + lambda_ms / 5);
	add(fleet, 0, (struct rig_load){.id = "wide", .size = 16});
	fleet_run(fleet, lambda_ms / 2);
	add(fleet, 1, (struct rig_load){.id = "wide", .size = 16});
	return fleet;
}

static void
expect_half_and_quarters(struct fleet *fleet)
{
	fleet_measure(fleet, 2000);
	ASSERT_NEAR(fleet_rate(fleet, "wide"), RIG_RATE, 0.02);
	ASSERT_NEAR(fleet_rate(fleet, "left"), RIG_RATE / 2, 0.02);
	ASSERT_NEAR(fleet_rate(fleet, "right"), RIG_RATE / 2, 0.02);
}

TEST(the_papers_three_jobs_get_a_half_and_two_quarters_after_three_intervals)
{
	static const uint64_t lambdas_ms[] = {10, 50, 200, 500};

	for (size_t i = 0; i < BB_COUNT_OF(lambdas_ms); i++) {
		struct fleet *fleet = figure_5(lambdas_ms[i]);

		fleet_run(fleet, 3 * lambdas_ms[i]);
		expect_half_and_quarters(fleet);
		fleet_destroy(fleet);
	}
}

TEST(targets_that_are_cut_off_share_by_their_own_view_and_recover_with_a_new_aggregator)
{
	struct fleet *fleet = figure_5(50);

	fleet_run(fleet, 500);
	fleet->targets[1].cut_off = true;
	fleet_run(fleet, 5 * 50);
	fleet_measure(fleet, 500);
	ASSERT_NEAR(fleet_rate(fleet, "wide"), 2 * RIG_RATE * 2 / 3, 0.02);
	ASSERT_NEAR(fleet_rate(fleet, "right"), RIG_RATE / 3, 0.02);

	fleet->targets[1].cut_off = false;
	fleet_replace_aggregator(fleet);
	fleet_run(fleet, 3 * 50);
	expect_half_and_quarters(fleet);
	fleet_destroy(fleet);
}

TEST(a_user_gains_nothing_by_a_job_on_every_target)
{
	struct fleet *fleet = fleet_create(2, "user-fair", 100);

	add(fleet, 0, (struct rig_load){.id = "a0", .user = "a"});
	add(fleet, 1, (struct rig_load){.id = "a1", .user = "a"});
	add(fleet, 0, (struct rig_load){.id = "b", .user = "b"});
	add(fleet, 1, (struct rig_load){.id = "c", .user = "c"});
	fleet_run(fleet, 500);
	fleet_measure(fleet, 1000);
	ASSERT_NEAR(fleet_rate(fleet, "a0") + fleet_rate(fleet, "a1"), 2 * RIG_RATE / 3, 0.02);
	ASSERT_NEAR(fleet_rate(fleet, "b"), 2 * RIG_RATE / 3, 0.02);
	fleet_destroy(fleet);
}

static struct fleet *
lossy_fleet(unsigned count, uint64_t lambda_ms)
{
	struct fleet *fleet = fleet_create(count, "size-fair", lambda_ms);

	fleet->late = 0.1;
	fleet->lost = 0.05;
	return fleet;
}

static void
expect_rate(struct fleet *fleet, const char *id, double mib_per_sec)
{
	fleet_run(fleet, 1000);
	fleet_measure(fleet, 4000);
	ASSERT_NEAR(fleet_rate(fleet, id) / MIB, mib_per_sec, 0.02);
}

TEST(a_cap_is_the_total_wherever_the_job_is_busy)
{
	struct fleet *fleet = lossy_fleet(4, 100);
	struct rig_load *loads[4];

	fleet_limit_job(fleet, "j", (struct fairshare_limits){.cap_bytes_per_sec = 100 * BB_MIB});
	for (unsigned i = 0; i < 4; i++) {
		loads[i] = add(fleet, i, (struct rig_load){.id = "j"});
	}
	expect_rate(fleet, "j", 100);
	loads[0]->stopped = loads[1]->stopped = true;
	loads[2]->think_ns = 500 * MS;
	expect_rate(fleet, "j", 100);
	ASSERT_NEAR(rig_rate(fleet_rig(fleet, 2), loads[2]) / MIB, 32 / 8.0 / 0.5, 0.2);
	fleet_limit_job(fleet, "j", (struct fairshare_limits){.cap_ios_per_sec = 2000});
	expect_rate(fleet, "j", 2000 / 8.0);
	fleet_destroy(fleet);
}

TEST(a_bandwidth_that_a_job_asks_for_is_its_floor_and_its_cap_in_all)
{
	struct fleet *fleet = lossy_fleet(3, 20);

	add_everywhere(fleet, (struct rig_load){.id = "asker", .bandwidth = 240 * BB_MIB});
	expect_rate(fleet, "asker", 240);
	add_everywhere(fleet, (struct rig_load){.id = "hog", .size = 1000});
	expect_rate(fleet, "asker", 240);
	fleet_destroy(fleet);
}

/* One stripe of 1 MiB at a time, on each target in turn. */
struct striper {
	struct rig_load *loads[24];
	unsigned at;
	uint64_t sent;
};

static void
move_on(struct fleet *fleet)
{
	struct striper *striper = fleet->context;
	struct rig_load *load = striper->loads[striper->at];

	load->stopped |= load->sent > striper->sent;
	if (load->stopped && load->outstanding == 0) {
		striper->at = (striper->at + 1) % fleet->count;
		striper->loads[striper->at]->stopped = false;
		striper->sent = striper->loads[striper->at]->sent;
	}
}

TEST(a_job_that_writes_one_stripe_at_a_time_gets_its_cap)
{
	static const struct {
		unsigned targets;
		uint64_t lambda_ms;
		uint64_t cap_mib;
	} cases[] = {{8, 100, 10}, {8, 100, 40}, {8, 100, 150}, {3, 10, 40}, {4, 500, 40}, {24, 100, 40}};

	for (size_t c = 0; c < BB_COUNT_OF(cases); c++) {
		struct fleet *fleet = fleet_create(cases[c].targets, "size-fair", cases[c].lambda_ms);
		struct striper striper = {0};

		fleet_limit_job(fleet, "j",
				(struct fairshare_limits){.cap_bytes_per_sec = cases[c].cap_mib * BB_MIB});
		for (unsigned i = 0; i < fleet->count; i++) {
			striper.loads[i] =
				add(fleet, i,
				    (struct rig_load){
					    .id = "j", .depth = 8, .think_ns = 3 * MS, .stopped = i > 0});
		}
		fleet->each_ms = move_on;
		fleet->context = &striper;
		fleet_run(fleet, 3000);
		fleet_measure(fleet, 20000); /* a stripe or two is much of a second at the lowest cap */
		ASSERT_NEAR(fleet_rate(fleet, "j") / MIB, cases[c].cap_mib, 0.02);
		fleet_destroy(fleet);
	}
}

TEST(an_idle_job_saves_up_no_more_than_its_burst)
{
	struct fleet *fleet = fleet_create(4, "size-fair", 100);
	struct rig_load *loads[4];

	fleet_limit_job(fleet, "j", (struct fairshare_limits){.cap_bytes_per_sec = 100 * BB_MIB});
	for (unsigned i = 0; i < 4; i++) {
		loads[i] = add(fleet, i, (struct rig_load){.id = "j", .stopped = true});
	}
	fleet_run(fleet, 3000);
	for (unsigned i = 0; i < 4; i++) {
		loads[i]->stopped = false;
	}
	fleet_measure(fleet, 2000);
	ASSERT_NEAR(fleet_rate(fleet, "j") / MIB, 100, 0.02);
	fleet_destroy(fleet);
}

TEST(a_users_cap_is_divided_by_the_policy_among_jobs_on_different_targets)
{
	struct fleet *fleet = lossy_fleet(3, 100);

	for (unsigned i = 0; i < 3; i++) {
		ASSERT_EQ(rig_limit(fleet_rig(fleet, i), FAIRSHARE_USER, "u", 1,
				    (struct fairshare_limits){.cap_bytes_per_sec = 200 * BB_MIB}),
			  0);
	}
	add(fleet, 0, (struct rig_load){.id = "large", .size = 3});
	add(fleet, 1, (struct rig_load){.id = "small"});
	add(fleet, 2, (struct rig_load){.id = "small"});
	fleet_run(fleet, 1500);
	fleet_measure(fleet, 4000);
	ASSERT_NEAR((fleet_rate(fleet, "large") + fleet_rate(fleet, "small")) / MIB, 200, 0.02);
	ASSERT_NEAR(fleet_rate(fleet, "large") / MIB, 150, 0.08);
	fleet_destroy(fleet);
}

TEST(a_floor_is_the_total_and_may_be_more_than_one_target_has)
{
	struct fleet *fleet = lossy_fleet(4, 100);
	struct rig_load *loads[4];

	fleet_limit_job(fleet, "j", (struct fairshare_limits){.floor_bytes_per_sec = 600 * BB_MIB});
	add_everywhere(fleet, (struct rig_load){.id = "hog", .size = 1000});
	for (unsigned i = 0; i < 4; i++) {
		loads[i] = add(fleet, i, (struct rig_load){.id = "j"});
	}
	expect_rate(fleet, "j", 600);
	loads[0]->stopped = loads[1]->stopped = true;
	expect_rate(fleet, "j", 600);
	ASSERT_EQ(rig_limit_job(fleet_rig(fleet, 0), "k",
				(struct fairshare_limits){.floor_bytes_per_sec = 900 * BB_MIB}, NULL),
		  -ENOSPC);
	fleet_destroy(fleet);
}

TEST(a_capped_job_goes_on_at_a_target_that_is_cut_off)
{
	struct fleet *fleet = fleet_create(4, "size-fair", 100);

	fleet_limit_job(fleet, "j", (struct fairshare_limits){.cap_bytes_per_sec = 100 * BB_MIB});
	add(fleet, 1, (struct rig_load){.id = "j"});

	struct rig_load *lonely = add(fleet, 0, (struct rig_load){.id = "j", .stopped = true});

	fleet_run(fleet, 1000);
	fleet->targets[0].cut_off = true;
	lonely->stopped = false;
	expect_rate(fleet, "j", 100 + 100 / 4.0);
	fleet_destroy(fleet);
}

TEST(the_aggregator_refuses_counts_that_no_target_would_send)
{
	const struct fairshare_count bad[][2] = {
		{{.key = 2}, {.key = 1}},
		{{.key = 1}, {.key = 2, .per_sec = NAN}},
		{{.key = 1}, {.key = 2, .limit_per_sec = -1}},
		{{.key = 1}, {.key = 2, .measure = 99}},
	};
	struct fleet *fleet = fleet_create(1, "size-fair", 100);

	for (size_t i = 0; i < BB_COUNT_OF(bad); i++) {
		ASSERT_EQ(fairshare_reporter_take(fleet->targets[0].reporter, bad[i], 2, 0), -EINVAL);
	}
	fleet_destroy(fleet);
}
