/* BBFS_CRASHES sets how many crash points to cover. BBFS_SEED replays one run. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sim/bbfs/world.h"
#include "unit/unit.h"
#include "util/units.h"

#ifdef __SANITIZE_ADDRESS__
#define CRASHES 1000
#else
#define CRASHES 10000
#endif

static char replay_hint[64];

static void
print_seed(int number)
{
	(void)number;
	(void)!write(STDERR_FILENO, replay_hint, strlen(replay_hint));
}

static uint64_t
setting(const char *name, uint64_t otherwise)
{
	const char *text = getenv(name);
	struct bb_error error;

	if (text != NULL && bb_parse_count(text, 1, INT64_MAX, &otherwise, &error) != 0) {
		fprintf(stderr, "%s: %s\n", name, error.text);
		exit(1);
	}
	return otherwise;
}

static void
run_seed(uint64_t seed, const struct world_options *options, struct world_counts *counts)
{
	struct sigaction action = {.sa_handler = print_seed, .sa_flags = SA_RESETHAND};
	struct bb_error error;

	snprintf(replay_hint, sizeof(replay_hint), "replay with BBFS_SEED=%" PRIu64 "\n", seed);
	sigaction(SIGABRT, &action, NULL);
	sigaction(SIGSEGV, &action, NULL);
	if (!world_run(seed, options, counts, &error)) {
		fprintf(stderr, "%s; %s", error.text, replay_hint);
		CU_FAIL_FATAL("the store and the model differ");
	}
}

/* Returns false if it only replayed one. */
static bool
run_seeds(const struct world_options *options, struct world_counts *counts, const uint64_t *count,
	  uint64_t goal)
{
	if (getenv("BBFS_SEED") != NULL) {
		run_seed(setting("BBFS_SEED", 1), options, counts);
		return false;
	}
	for (uint64_t seed = 1; *count < goal; seed++) {
		run_seed(seed, options, counts);
	}
	return true;
}

TEST(random_calls_agree_with_the_model_across_clean_restarts)
{
	struct world_options options = {.restarts = 8, .clean_stops = true};
	struct world_counts counts = {0};

	run_seeds(&options, &counts, &counts.calls, 5 * setting("BBFS_CRASHES", CRASHES));
	ASSERT_EQ(counts.lost_unacknowledged, 0);
}

TEST(after_every_crash_the_store_mounts_and_agrees_with_the_model)
{
	struct world_options options = {.restarts = 100};
	struct world_counts counts = {0};

	if (!run_seeds(&options, &counts, &counts.crashes, setting("BBFS_CRASHES", CRASHES))) {
		return;
	}
	printf("%" PRIu64 " crashes in %" PRIu64 " calls: %" PRIu64 " during a mount, %" PRIu64
	       " during a checkpoint, %" PRIu64 " during a hand-over, %" PRIu64 " when full; %" PRIu64
	       " device failures\n",
	       counts.crashes, counts.calls, counts.during_mount, counts.during_checkpoint,
	       counts.during_hand_over, counts.when_full, counts.device_failures);
	CU_ASSERT(counts.during_mount > 0 && counts.during_checkpoint > 0 && counts.when_full > 0);
	CU_ASSERT(counts.during_hand_over > 0);
	for (size_t kind = 0; kind < BB_COUNT_OF(counts.kept_by_kind); kind++) {
		CU_ASSERT(counts.kept_by_kind[kind] > 0);
	}
	CU_ASSERT(counts.device_failures > 0 && counts.kept_unacknowledged > 0 &&
		  counts.lost_unacknowledged > 0);
}

/* Whether some run fails without those flushes, and passes with them. */
static bool
is_caught(uint32_t skip_flush_one_in)
{
	struct world_options options = {.restarts = 100, .skip_flush_one_in = skip_flush_one_in};
	struct world_counts counts = {0};
	struct bb_error error;

	for (uint64_t seed = 1; seed <= 20; seed++) {
		if (!world_run(seed, &options, &counts, &error)) {
			options.skip_flush_one_in = 0;
			return world_run(seed, &options, &counts, &error);
		}
	}
	return false;
}

TEST(the_simulator_catches_the_removal_of_flushes)
{
	CU_ASSERT(is_caught(1));
	CU_ASSERT(is_caught(50));
}
