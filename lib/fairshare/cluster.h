/*
 * Fairness across targets. Every λ each target counts what it has served, one aggregator adds the counts up,
 * and each target gets back its parts: of every node's weight, and of every cap and floor. Nothing here sends
 * or waits, and any message may be late or lost. doc/cluster.md has the method.
 */
#pragma once

#include <stddef.h>

#include "fairshare/fairshare.h"

enum fairshare_measure {
	FAIRSHARE_SHARE, /* a node of the policy's tree, in nanoseconds of device time */
	FAIRSHARE_CAP,	 /* in bytes or operations */
	FAIRSHARE_FLOOR,
	FAIRSHARE_LEVEL, /* anything else that is to be summed: `total` is its present value */
};

/* These two cross the fabric as they lie here. A list of either is in the order of its keys. */
struct fairshare_count {
	uint64_t key;	/* from the names, so that it is the same on every target */
	uint64_t total; /* cumulative, so that a lost message loses nothing */
	float per_sec;	/* lately */
	float latest;	/* since the count before */
	float limit_per_sec;
	float hunger; /* the weight of the jobs that would have taken more here, or 0 */
	uint32_t burst_ms;
	uint32_t measure;
};

struct fairshare_part {
	uint64_t key;
	double part; /* from 0 to 1. For FAIRSHARE_LEVEL, the other targets' sum */
	float boost; /* a limit's parts are all raised or lowered by this, to make up for the past */
	uint32_t targets;
};

/* ---- On each target's control thread ---- */

/*
 * Makes the instance one of `targets`, which together have `capacity_ratio` times its own capacity. Limits
 * then hold for them all together. Call it again whenever either changes.
 */
void fairshare_set_cluster(struct fairshare *fs, unsigned targets, double capacity_ratio);

/* While this is on, floors are not checked against the capacity: another target has accepted them. */
void fairshare_trust_floors(struct fairshare *fs, bool on);

/*
 * Call every λ. The caller frees the counts. Returns 0 or -ENOMEM. After three λ with no parts, the target
 * goes back to sharing by its own view, and keeps its last part of each limit, or an even part if that is
 * more.
 */
int fairshare_count(struct fairshare *fs, uint64_t now_ns, struct fairshare_count **counts, size_t *count);

void fairshare_take_parts(struct fairshare *fs, const struct fairshare_part *parts, size_t count,
			  uint64_t now_ns);

struct fairshare_service {
	uint64_t read_bytes_per_sec; /* in whole pieces, as calibrated */
	uint64_t write_bytes_per_sec;
	uint64_t served_ns; /* cumulative, as are the rest */
	uint64_t busy_ns;   /* with a request in flight, on all reactors together */
	uint64_t full_ns;   /* the part of that in which the budget held requests back */
	uint64_t written_bytes;
};

struct fairshare_service fairshare_device_service(const struct fairshare_device *device);

/* For qsort() and bsearch(), on counts or on parts. */
int fairshare_compare_keys(const void *left, const void *right);

/* ---- The aggregator, on any one thread ---- */

struct fairshare_aggregator;
struct fairshare_reporter; /* one target, from one start of it */

struct fairshare_aggregator *fairshare_aggregator_create(void);
void fairshare_aggregator_destroy(struct fairshare_aggregator *aggregator); /* after its reporters */

struct fairshare_reporter *fairshare_reporter_create(struct fairshare_aggregator *aggregator, void *owner);
void fairshare_reporter_destroy(struct fairshare_reporter *reporter);

/* Returns 0, -ENOMEM, or -EINVAL for counts that no target would send. */
int fairshare_reporter_take(struct fairshare_reporter *reporter, const struct fairshare_count *counts,
			    size_t count, uint64_t now_ns);

/* Whether every target that was heard in the last round has been heard in this one. */
bool fairshare_aggregator_has_all(const struct fairshare_aggregator *aggregator);

/*
 * Ends a round, and answers each target that was heard in it. One that is silent for three λ counts no more.
 */
void fairshare_aggregator_settle(struct fairshare_aggregator *aggregator, uint64_t now_ns, uint64_t lambda_ns,
				 void (*answer)(void *owner, const struct fairshare_part *parts,
						size_t count));
