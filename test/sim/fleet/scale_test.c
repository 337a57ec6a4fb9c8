/*
 * Jobs of 1 to 64 nodes, each on 1 to 32 targets drawn at random, all start at once. What each job gets in
 * the λ after the twentieth is set against the fairest split that their placement allows.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "sim/fleet/fleet.h"
#include "unit/unit.h"
#include "util/random.h"

#define TARGETS_MAX 1024
#define WIDTH_MAX 32
#define LAMBDA_MS UINT64_C(100)
#define SWEEPS 1000

static struct job {
	char id[16];
	double weight;
	unsigned width;
	unsigned targets[WIDTH_MAX];
	struct rig_load *loads[WIDTH_MAX];
	double due_at[WIDTH_MAX]; /* in targets */
	double due;
} jobs[TARGETS_MAX / 2];

/* A job on a target. */
struct seat {
	struct job *job;
	double *due;
};

static struct seats {
	struct seat list[64];
	unsigned count;
} seats[TARGETS_MAX];

static void
place(struct fleet *fleet, struct job *job, uint64_t *random)
{
	*job = (struct job){.weight = 1U << bb_random_below(random, 7),
			    .width = 1U << bb_random_below(random, 6)};
	snprintf(job->id, sizeof(job->id), "%u", (unsigned)(job - jobs));
	for (unsigned i = 0; i < job->width;) {
		unsigned target = bb_random_below(random, fleet->count);
		struct seats *here = &seats[target];

		if (here->count > 0 && here->list[here->count - 1].job == job) {
			continue;
		}
		here->list[here->count++] = (struct seat){job, &job->due_at[i]};
		job->targets[i] = target;
		job->loads[i++] =
			rig_add(fleet_rig(fleet, target),
				(struct rig_load){.id = job->id, .size = (uint32_t)job->weight, .depth = 8});
	}
}

static double
needed_for(const struct seat *seat, double level)
{
	return fmax(level * seat->job->weight - seat->job->due, 0);
}

/* Gives one target to the jobs that have the least for their weight, as water finds its level. */
static void
pour(const struct seats *here)
{
	const struct seat *end = here->list + here->count;
	double level = INFINITY;

	for (const struct seat *seat = here->list; seat < end; seat++) {
		seat->job->due -= *seat->due;
	}
	for (unsigned pass = 0; pass < here->count; pass++) {
		double water = 1;
		double weight = 0;

		for (const struct seat *seat = here->list; seat < end; seat++) {
			water += needed_for(seat, level) > 0 ? seat->job->due : 0;
			weight += needed_for(seat, level) > 0 ? seat->job->weight : 0;
		}
		level = water / weight;
	}
	for (const struct seat *seat = here->list; seat < end; seat++) {
		*seat->due = needed_for(seat, level);
		seat->job->due += *seat->due;
	}
}

/* The part of the capacity that went to another job than it should. */
static double
misplaced(struct fleet *fleet)
{
	double excess = 0;

	fleet_measure(fleet, LAMBDA_MS);
	for (const struct job *job = jobs; job < jobs + fleet->count / 2; job++) {
		double got = 0;

		for (unsigned i = 0; i < job->width; i++) {
			got += rig_share(fleet_rig(fleet, job->targets[i]), job->loads[i]);
		}
		excess += fabs(got - job->due) / 2;
	}
	return excess / fleet->count;
}

static void
simulate(unsigned count)
{
	struct fleet *fleet = fleet_create(count, "size-fair", LAMBDA_MS);
	uint64_t random = count;

	fleet->late = 0.1;
	fleet->lost = 0.05;
	for (unsigned i = 0; i < count; i++) {
		seats[i].count = 0;
	}
	for (struct job *job = jobs; job < jobs + count / 2; job++) {
		place(fleet, job, &random);
	}
	for (unsigned turn = 0; turn < SWEEPS * count; turn++) {
		pour(&seats[turn % count]);
	}
	double at_first = misplaced(fleet);

	fleet_run(fleet, 19 * LAMBDA_MS);

	double at_last = misplaced(fleet);
	double messages = (double)fleet->messages / 21;

	printf("%u targets: %.1f %% misplaced with no exchange, %.2f %% after 20 λ; %.0f messages of %.0f "
	       "bytes in each λ\n",
	       count, 100 * at_first, 100 * at_last, messages,
	       (double)fleet->message_bytes / (double)fleet->messages);
	ASSERT_WITHIN(at_first, 0.1, 1);
	ASSERT_WITHIN(at_last, 0, 0.02);
	ASSERT_WITHIN(messages, count, 2 * count);
	fleet_destroy(fleet);
}

TEST(little_is_misplaced_on_128_targets)
{
	simulate(128);
}

TEST(little_is_misplaced_on_1024_targets)
{
	simulate(TARGETS_MAX);
}
