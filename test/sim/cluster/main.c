/* The cluster's simulator: its command line and its summary. doc/simulator.md is the manual. */
#include <getopt.h>
#include <inttypes.h>
#include <sched.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sim/cluster/batch.h"
#include "sim/cluster/machine/trace.h"
#include "sim/cluster/scenario.h"
#include "util/clock.h"

#define USAGE_STATUS 2

static const char usage[] =
	"Usage: cluster-sim [OPTION]...\n"
	"  --seeds COUNT    run so many seeds (200)\n"
	"  --first SEED     beginning with this one (1)\n"
	"  --jobs COUNT     so many at a time (one for each core)\n"
	"  --failures COUNT stop after so many have failed (5)\n"
	"  --all-known      fail unless every known fault is found\n"
	"  --without WHAT   take away `flushes` or `resend-check`, and fail unless a seed does\n"
	"  --replay SEED    run one seed in this process, and print its trace\n"
	"  --trace LEVEL    of `calls` (the default), `requests` or `packets`\n"
	"  --hash           print only the trace's hash\n";

static const char *const sabotage_names[] = {"", "flushes", "resend-check", NULL};
static const char *const level_names[] = {"nothing", "calls", "requests", "packets", NULL};

struct options {
	struct batch batch;
	bool wants_all_known;
	bool replays;
	enum trace_level level;
	bool only_hashes;
};

/* ---- The command line ---- */

__attribute__((noreturn)) static void
refuse(void)
{
	fputs(usage, stderr);
	exit(USAGE_STATUS);
}

static uint64_t
parse_number(const char *text, uint64_t least, uint64_t most)
{
	char *end;
	uint64_t number = strtoull(text, &end, 10);

	if (*text < '0' || *text > '9' || *end != '\0' || number < least || number > most) {
		refuse();
	}
	return number;
}

static unsigned
parse_choice(const char *text, const char *const *names)
{
	for (unsigned i = 0; names[i] != NULL; i++) {
		if (strcmp(text, names[i]) == 0) {
			return i;
		}
	}
	refuse();
}

static void
take_option(struct options *options, int letter)
{
	struct batch *batch = &options->batch;

	switch (letter) {
	case 'n':
		batch->seed_count = parse_number(optarg, 1, UINT32_MAX);
		break;
	case 'r':
	case 's':
		batch->first_seed = parse_number(optarg, 0, INT64_MAX);
		options->replays = letter == 'r';
		break;
	case 'j':
		batch->job_count = parse_number(optarg, 1, CPU_SETSIZE);
		break;
	case 'f':
		batch->failures_max = parse_number(optarg, 1, UINT32_MAX);
		break;
	case 'k':
		options->wants_all_known = true;
		break;
	case 'w':
		batch->sabotage = parse_choice(optarg, sabotage_names);
		break;
	case 't':
		options->level = parse_choice(optarg, level_names);
		break;
	case 'h':
		options->only_hashes = true;
		break;
	default:
		refuse();
	}
}

static void
parse(int argc, char **argv, struct options *options)
{
	static const struct option table[] = {
		{"seeds", required_argument, NULL, 'n'},  {"first", required_argument, NULL, 's'},
		{"jobs", required_argument, NULL, 'j'},	  {"failures", required_argument, NULL, 'f'},
		{"all-known", no_argument, NULL, 'k'},	  {"without", required_argument, NULL, 'w'},
		{"replay", required_argument, NULL, 'r'}, {"trace", required_argument, NULL, 't'},
		{"hash", no_argument, NULL, 'h'},	  {0},
	};
	cpu_set_t cores;

	sched_getaffinity(0, sizeof(cores), &cores);
	*options = (struct options){
		.batch = {.first_seed = 1,
			  .seed_count = 200,
			  .job_count = CPU_COUNT(&cores),
			  .failures_max = 5},
		.level = TRACE_CALLS,
	};
	for (int letter; (letter = getopt_long(argc, argv, "", table, NULL)) != -1;) {
		take_option(options, letter);
	}
	if (optind < argc) {
		refuse();
	}
}

/* ---- What it does ---- */

static int
replay(const struct options *options)
{
	setlinebuf(stdout);
	g_trace = (struct trace){.level = options->level, .is_silent = options->only_hashes};
	scenario_run(options->batch.first_seed, options->batch.sabotage);
	printf("seed %" PRIu64 " passes, with the trace %016" PRIx64 "\n", options->batch.first_seed,
	       g_trace.hash);
	/* A leak check at exit would report what the killed processes had. */
	_exit(EXIT_SUCCESS);
}

static void
print_failure(const struct batch *batch, uint64_t seed, const char *output)
{
	bool is_sabotaged = batch->sabotage != SABOTAGE_NONE;

	printf("seed %" PRIu64 " fails%s: %s    replay: %s --replay %" PRIu64 "%s%s\n", seed,
	       is_sabotaged ? ", as it should" : "", output, program_invocation_name, seed,
	       is_sabotaged ? " --without " : "", sabotage_names[batch->sabotage]);
}

static int
prove_it_can_fail(struct batch *batch)
{
	batch->failures_max = 1;
	batch_run(batch);
	if (batch->failure_count == 0) {
		printf("%" PRIu64 " seeds pass without %s, so the simulator is blind to that\n",
		       batch->run_count, sabotage_names[batch->sabotage]);
	}
	return batch->failure_count > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Returns whether each has been found. */
static bool
print_known(const struct batch *batch)
{
	bool has_all = true;

	for (unsigned i = 0; i < KNOWN_FAULTS; i++) {
		printf("  known fault %-28s", known_name(i));
		if (batch->known_counts[i] > 0) {
			printf(" in %" PRIu64 " seeds, first in %" PRIu64 "\n", batch->known_counts[i],
			       batch->known_seeds[i]);
		} else {
			printf(" not found\n");
			has_all = false;
		}
	}
	return has_all;
}

static int
search(struct options *options)
{
	struct batch *batch = &options->batch;
	uint64_t began_ns = bb_clock_ns(CLOCK_MONOTONIC);

	batch_run(batch);

	double spent_sec = seconds(bb_clock_ns(CLOCK_MONOTONIC) - began_ns);

	printf("%" PRIu64 " seeds in %.1f s (%.0f a minute), %" PRIu64 " failed: %" PRIu64 " calls, %" PRIu64
	       " faults, %.0f s of virtual time\n",
	       batch->run_count, spent_sec, (double)batch->run_count * 60 / spent_sec, batch->failure_count,
	       batch->op_count, batch->fault_count, seconds(batch->virtual_ns));
	if (!print_known(batch) && options->wants_all_known && batch->failure_count == 0) {
		printf("a known fault was not found: if it has been fixed, take it out of model/known.c\n");
		return EXIT_FAILURE;
	}
	return batch->failure_count == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int
main(int argc, char **argv)
{
	struct options options;

	parse(argc, argv, &options);
	if (sodium_init() < 0) {
		sim_fail("libsodium cannot start");
	}
	options.batch.failed = print_failure;
	if (options.replays) {
		return replay(&options);
	}
	return options.batch.sabotage != SABOTAGE_NONE ? prove_it_can_fail(&options.batch) : search(&options);
}
