#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "bdev/slow/timing.h"
#include "unit/unit.h"
#include "util/util.h"

static struct bdev_slow_speed
parse(const char *text)
{
	struct bdev_slow_speed speed = {0};

	ASSERT_EQ(bdev_slow_parse_speed(text, &speed, NULL), 0);
	return speed;
}

static void
set(struct slow_timing *timing, const char *text)
{
	struct bdev_slow_speed speed = parse(text);

	slow_timing_set(timing, &speed);
}

TEST(a_lone_rate_is_for_reads_and_writes)
{
	struct bdev_slow_speed speed = parse("400MiB/s");

	ASSERT_EQ(speed.read_bytes_per_sec, 400 * BB_MIB);
	ASSERT_EQ(speed.write_bytes_per_sec, 400 * BB_MIB);
	ASSERT_EQ(speed.op_ns + speed.flush_ns, 0);
}

TEST(the_other_parts_come_in_any_order)
{
	struct bdev_slow_speed speed = parse("1.5 GB/s,flush=2ms, op=20us,write=100m");

	ASSERT_EQ(speed.read_bytes_per_sec, 1500000000);
	ASSERT_EQ(speed.write_bytes_per_sec, 100 * BB_MIB);
	ASSERT_EQ(speed.op_ns, 20000);
	ASSERT_EQ(speed.flush_ns, 2000000);
	ASSERT_EQ(parse("1G,op=0").op_ns, 0);
}

TEST(a_bad_speed_is_quoted_and_changes_nothing)
{
	static const char *const cases[][2] = {
		{"", "\"\""},
		{"fast", "\"fast\""},
		{"0", "\"0\""},
		{"1G,", "\"\""},
		{"1G,write=0M", "\"0M\""},
		{"1G,op=20", "\"20\""},
		{"1G,op=500s", "\"500s\""},
		{"1G,seek=1ms", "\"seek=1ms\""},
		{"1G,op=1us,op=2us", "\"op=2us\""},
		{"op=1us", "\"op=1us\""},
	};

	for (size_t i = 0; i < BB_COUNT_OF(cases); i++) {
		struct bdev_slow_speed speed = {.read_bytes_per_sec = 7};
		struct bb_error error;

		ASSERT_EQ(bdev_slow_parse_speed(cases[i][0], &speed, &error), -EINVAL);
		CU_ASSERT_PTR_NOT_NULL(strstr(error.text, cases[i][1]));
		ASSERT_EQ(speed.read_bytes_per_sec, 7);
	}
}

TEST(every_kind_of_work_is_charged)
{
	struct slow_timing timing = {0};

	set(&timing, "1GB,write=500MB,op=10us,flush=1ms");
	ASSERT_EQ(slow_timing_book(&timing, 10000000, SLOW_READ, 4000), 10000000 + 10000 + 4000);
	ASSERT_EQ(slow_timing_book(&timing, 20000000, SLOW_WRITE, 4000), 20000000 + 10000 + 8000);
	ASSERT_EQ(slow_timing_book(&timing, 30000000, SLOW_FLUSH, BB_GIB), 30000000 + 10000 + 1000000);
	ASSERT_EQ(slow_timing_book(&timing, 40000000, SLOW_UNMAP, BB_GIB), 40000000 + 10000 + 8192);
	ASSERT_EQ(slow_timing_book(&timing, 50000000, SLOW_RESET, 0), 50000000 + 10000);
}

TEST(queued_work_runs_back_to_back_and_idle_time_is_not_saved_up)
{
	struct slow_timing timing = {0};

	set(&timing, "1GB");
	ASSERT_EQ(slow_timing_book(&timing, 100, SLOW_READ, 1000), 1100);
	ASSERT_EQ(slow_timing_book(&timing, 100, SLOW_READ, 1000), 2100);
	/* The first is collected 900 ns late, and its successor still follows the second at once. */
	ASSERT_EQ(slow_timing_book(&timing, 2000, SLOW_READ, 1000), 3100);
	ASSERT_EQ(slow_timing_book(&timing, 9000, SLOW_READ, 1000), 10000);
}

TEST(a_new_speed_applies_after_the_work_already_booked)
{
	struct slow_timing timing = {0};

	set(&timing, "1GB");
	ASSERT_EQ(slow_timing_book(&timing, 0, SLOW_WRITE, 1000), 1000);
	set(&timing, "100MB");
	ASSERT_EQ(slow_timing_book(&timing, 0, SLOW_WRITE, 1000), 11000);
}

TEST(an_absurdly_slow_device_does_not_wrap_the_clock)
{
	struct slow_timing timing = {0};
	uint64_t last_ns = 0;

	slow_timing_set(&timing,
			&(struct bdev_slow_speed){64 * BB_KIB, 64 * BB_KIB, 9000000000 * BB_NS_PER_SEC, 0});
	for (int i = 0; i < 20; i++) {
		uint64_t end_ns = slow_timing_book(&timing, 1, SLOW_WRITE, 1024 * BB_GIB);

		CU_ASSERT(end_ns >= last_ns);
		last_ns = end_ns;
	}
}

#define THREADS 4
#define READS_EACH 100000

static void *
book_reads(void *timing)
{
	for (int i = 0; i < READS_EACH; i++) {
		slow_timing_book(timing, 0, SLOW_READ, 4096);
	}
	return NULL;
}

TEST(threads_together_get_the_rate_to_a_thousandth)
{
	const double due_ns = (double)THREADS * READS_EACH * 4096 * 1e9 / (7.0 * BB_GIB);
	struct slow_timing timing = {0};
	pthread_t threads[THREADS];

	set(&timing, "7GiB/s");
	for (int i = 0; i < THREADS; i++) {
		ASSERT_EQ(pthread_create(&threads[i], NULL, book_reads, &timing), 0);
	}
	for (int i = 0; i < THREADS; i++) {
		pthread_join(threads[i], NULL);
	}
	CU_ASSERT_DOUBLE_EQUAL((double)timing.busy_until_ns / due_ns, 1, 0.001);
}
