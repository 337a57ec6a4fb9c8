/*
 * What this target tells the others of itself, and what it tells its scheduler of them. On the store's
 * reactor.
 */
#pragma once

#include "cluster/cluster.h"
#include "cluster/gauge.h"

/* Starts zeroed. */
struct stats_meter {
	uint32_t boot;
	struct gauge gauge;
	/* At the last measurement. */
	uint64_t at_ns;
	uint64_t served_ns;
	uint64_t requests;
	/* Moving averages. */
	double busy;
	double queued;
	double requests_per_ns;
};

struct target_stats stats_measure(struct cluster *cluster);

/* Tells the scheduler how large the cluster is, as far as is known. */
void stats_tell_scheduler(struct cluster *cluster);

/*
 * The scheduler's counts, with what each user who has a quota holds here; none if memory is short. The caller
 * frees them.
 */
void stats_count(struct cluster *cluster, struct fairshare_count **counts, size_t *count);
void stats_take_parts(struct cluster *cluster, const struct fairshare_part *parts, size_t count);
