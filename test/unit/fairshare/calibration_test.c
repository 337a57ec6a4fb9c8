/* The scheduler is told nothing about the device here. */
#include "sim/fairshare/rig.h"
#include "unit/unit.h"

TEST(size_fair_gives_four_to_one_on_an_unknown_device_from_the_start)
{
	struct rig *rig = rig_create("size-fair", 1);
	struct rig_load *big = rig_add(rig, (struct rig_load){.id = "big", .size = 4, .depth = 64});
	struct rig_load *greedy = rig_add(rig, (struct rig_load){.id = "greedy", .depth = 256});

	rig->latency_ns = 200 * BB_NS_PER_US;
	rig_run(rig, 200 * MS);
	rig_measure(rig, 2 * SECONDS);
	ASSERT_NEAR(rig_share(rig, big) / rig_share(rig, greedy), 4, 0.01);
	ASSERT_WITHIN(rig_use(rig), 0.99, 1.001);
	ASSERT_NEAR((double)rig_device_report(rig).capacity_bytes_per_sec, RIG_RATE, 0.05);
	rig_destroy(rig);
}

static void
expect_equal_time(struct rig *rig, uint64_t learning_ns)
{
	unsigned count = 0;

	rig_run(rig, learning_ns);
	rig_measure(rig, 2 * SECONDS);
	for (const struct rig_load *load = rig->loads; load != NULL; load = load->next) {
		count++;
	}
	for (const struct rig_load *load = rig->loads; load != NULL; load = load->next) {
		ASSERT_NEAR(rig_share(rig, load), 1.0 / count, 0.03);
	}
}

TEST(small_and_large_requests_get_equal_device_time_as_the_device_changes)
{
	struct rig *rig = rig_create("job-fair", 1);

	rig_add(rig, (struct rig_load){.id = "small", .bytes = 4 * BB_KIB, .depth = 128});
	rig_add(rig, (struct rig_load){.id = "large"});
	rig_set_speed(rig, RIG_RATE, 50000);
	expect_equal_time(rig, 2 * SECONDS);
	rig_set_speed(rig, RIG_RATE / 4, 0);
	expect_equal_time(rig, 3 * SECONDS);
	ASSERT_NEAR((double)rig_device_report(rig).capacity_bytes_per_sec, RIG_RATE / 4, 0.05);
	rig_set_speed(rig, RIG_RATE * 2, 100000);
	expect_equal_time(rig, 3 * SECONDS);
	rig_destroy(rig);
}

TEST(reads_slow_writes_and_a_metadata_storm_get_equal_device_time)
{
	struct rig *rig = rig_create("job-fair", 2);

	rig_set_speed(rig, RIG_RATE, 20000);
	rig->byte_ns[FAIRSHARE_WRITE] *= 3;
	rig->op_ns[FAIRSHARE_META] = 40000;
	rig_add(rig, (struct rig_load){.id = "reader", .queues = 0x3});
	rig_add(rig, (struct rig_load){.id = "writer", .kind = FAIRSHARE_WRITE, .queues = 0x1});
	rig_add(rig, (struct rig_load){.id = "storm", .kind = FAIRSHARE_META, .depth = 512, .queues = 0x2});
	expect_equal_time(rig, 4 * SECONDS);
	rig_destroy(rig);
}

TEST(the_budget_grows_to_cover_a_long_latency_and_shrinks_when_that_goes)
{
	struct rig *rig = rig_create("job-fair", 1);

	rig_add(rig, (struct rig_load){.id = "a", .depth = 128});
	rig_add(rig, (struct rig_load){.id = "b", .depth = 128});
	rig->latency_ns = 8 * MS;
	rig_run(rig, 5 * SECONDS);
	rig_measure(rig, 4 * SECONDS);
	ASSERT_WITHIN(rig_use(rig), 0.95, 1.001);
	ASSERT_WITHIN(rig_device_report(rig).budget_us, 5000, 20000);

	rig->latency_ns = 0;
	rig_run(rig, 10 * SECONDS);
	rig_measure(rig, SECONDS);
	ASSERT_WITHIN(rig_use(rig), 0.99, 1.001);
	ASSERT_WITHIN(rig_device_report(rig).budget_us, 1000, 2000);
	rig_destroy(rig);
}

TEST(a_fast_device_is_not_throttled_for_a_job_alone)
{
	struct rig *rig = rig_create("size-fair", 1);
	struct rig_load *load = rig_add(rig, (struct rig_load){.id = "a", .depth = 64});

	rig_set_speed(rig, 6e9, 2000);
	rig->latency_ns = 500 * BB_NS_PER_US;
	rig_measure(rig, SECONDS);
	ASSERT_WITHIN(rig_share(rig, load), 0.99, 1.001);
	rig_destroy(rig);
}

TEST(one_request_at_a_time_teaches_nothing)
{
	struct rig *rig = rig_create("size-fair", 1);

	rig_add(rig, (struct rig_load){.id = "a", .depth = 1});
	rig->latency_ns = MS;
	rig_run(rig, SECONDS);
	ASSERT_EQ(rig_device_report(rig).samples, 0);
	rig_destroy(rig);
}

TEST(the_operators_costs_and_budget_overrule_and_give_way_again)
{
	const double dear_writes[FAIRSHARE_COSTS] = {1, 1, 1, 2, 6};
	struct rig *rig = rig_create("job-fair", 1);
	struct rig_load *reader = rig_add(rig, (struct rig_load){.id = "reader"});

	rig_add(rig, (struct rig_load){.id = "writer", .kind = FAIRSHARE_WRITE});
	fairshare_set_costs(rig->fs, dear_writes);
	fairshare_device_set_budget(rig->device, 1234);
	rig_measure(rig, 2 * SECONDS);
	ASSERT_NEAR(rig_share(rig, reader), 0.75, 0.01);
	ASSERT_EQ(fairshare_device_get_budget(rig->device), 1234);

	fairshare_set_costs(rig->fs, (double[FAIRSHARE_COSTS]){0});
	fairshare_device_set_budget(rig->device, 0);
	expect_equal_time(rig, 2 * SECONDS);
	CU_ASSERT(fairshare_device_get_budget(rig->device) != 1234);
	rig_destroy(rig);
}

TEST(the_capacity_is_that_of_the_kind_of_request_in_use)
{
	struct rig *rig = rig_create("job-fair", 1);
	struct rig_load *reader = rig_add(rig, (struct rig_load){.id = "reader"});

	rig->byte_ns[FAIRSHARE_READ] *= 2;
	rig_add(rig, (struct rig_load){.id = "writer", .kind = FAIRSHARE_WRITE});
	rig_run(rig, 3 * SECONDS);
	ASSERT_NEAR((double)rig_device_report(rig).capacity_bytes_per_sec, RIG_RATE / 2, 0.03);
	reader->stopped = true;
	rig_run(rig, SECONDS);
	ASSERT_NEAR((double)rig_device_report(rig).capacity_bytes_per_sec, RIG_RATE, 0.03);
	rig_destroy(rig);
}
