/*
 * Many seeds, side by side. Each has a process of its own: so a failed assertion names its seed, the seeds
 * share no state, and nothing that a killed target leaves in memory has to be freed.
 */
#pragma once

#include "sim/cluster/model/known.h"
#include "sim/cluster/sabotage.h"

struct batch {
	uint64_t first_seed;
	uint64_t seed_count;
	unsigned job_count;
	unsigned failures_max; /* no seed is begun once so many have failed */
	enum sabotage sabotage;
	/* Is told of each seed that fails, with what it has printed. */
	void (*failed)(const struct batch *batch, uint64_t seed, const char *output);

	uint64_t run_count;
	uint64_t failure_count;
	uint64_t op_count;
	uint64_t fault_count;
	uint64_t virtual_ns;
	uint64_t known_counts[KNOWN_FAULTS]; /* of the seeds that have met each */
	uint64_t known_seeds[KNOWN_FAULTS];  /* the first of them */
};

void batch_run(struct batch *batch);
