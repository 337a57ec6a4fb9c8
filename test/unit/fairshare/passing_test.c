/* The short cut for a request that has nobody to wait for. */
#include "sim/fairshare/rig.h"
#include "unit/unit.h"

static struct rig *
passing_rig(unsigned queue_count)
{
	struct rig *rig = rig_create_told("user-then-size-fair", queue_count);

	rig->tries_passing = true;
	return rig;
}

TEST(a_job_alone_passes_and_is_counted_as_any_other)
{
	struct rig *rig = passing_rig(2);
	struct rig_load *alone = rig_add(rig, (struct rig_load){.id = "a", .depth = 1, .queues = 3});

	rig_run(rig, SECONDS);

	struct fairshare_job_report report = rig_report(rig, "a");

	ASSERT_WITHIN(alone->passes, 0.9 * alone->ops, alone->ops + 2);
	ASSERT_EQ(report.ops, alone->ops);
	ASSERT_EQ(report.read_bytes, alone->ops * RIG_PIECE);
	ASSERT_NEAR(report.device_ns, alone->device_ns, 0.001);
	ASSERT_EQ(report.queued, 0);
	rig_destroy(rig);
}

TEST(a_job_that_has_passed_for_long_neither_owes_nor_is_owed)
{
	for (unsigned queues = 1; queues <= 2; queues++) {
		struct rig *rig = passing_rig(queues);
		struct rig_load *early = rig_add(rig, (struct rig_load){.id = "a", .depth = 2});

		rig_run(rig, 3 * SECONDS);
		ASSERT_WITHIN(early->passes, 0.9 * early->ops, early->ops + 2);
		early->stopped = true;

		struct rig_load *deep = rig_add(rig, (struct rig_load){.id = "a"});
		struct rig_load *late =
			rig_add(rig, (struct rig_load){.id = "b", .size = 3, .queues = queues});

		rig_run(rig, 100 * MS);
		rig_measure(rig, 200 * MS);
		ASSERT_NEAR(rig_share(rig, deep), 0.25, 0.03);
		ASSERT_NEAR(rig_share(rig, late), 0.75, 0.03);
		rig_destroy(rig);
	}
}

TEST(nothing_passes_a_cap_or_a_job_that_waits_on_another_reactor)
{
	struct rig *rig = passing_rig(2);
	struct rig_load *light = rig_add(rig, (struct rig_load){.id = "a", .depth = 1});
	struct rig_load *heavy =
		rig_add(rig, (struct rig_load){.id = "b", .size = 99, .depth = 64, .queues = 2});

	rig_settle_and_measure(rig, SECONDS);
	ASSERT_EQ(light->passes, 0);
	ASSERT_NEAR(rig_share(rig, heavy), 0.99, 0.005);

	heavy->stopped = true;
	ASSERT_EQ(rig_limit_job(rig, "a", (struct fairshare_limits){.cap_bytes_per_sec = 50 * BB_MIB}, NULL),
		  0);
	rig_settle_and_measure(rig, SECONDS);
	ASSERT_EQ(light->passes, 0);
	ASSERT_NEAR(rig_rate(rig, light), 50.0 * BB_MIB, 0.01);
	rig_destroy(rig);
}
