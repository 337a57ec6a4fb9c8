/*
 * Many rigs, each a target, with the real aggregator and a network that delays and loses, on a virtual clock.
 */
#pragma once

#include "fairshare/cluster.h"
#include "sim/fairshare/rig.h"

struct fleet_target {
	struct fleet *fleet;
	struct rig *rig;
	struct fairshare_reporter *reporter;
	bool cut_off;
	uint64_t last_due_ms[2]; /* each way, since a connection keeps its order */
};

struct fleet {
	unsigned count;
	struct fleet_target *targets;
	struct fairshare_aggregator *aggregator;
	uint64_t lambda_ms;

	/*
	 * Of the messages. One that is late takes up to one and a half λ, and the others a millisecond or *
	 * two.
	 */
	double late;
	double lost;
	uint64_t random;
	uint64_t messages;
	uint64_t message_bytes;

	/* If set, all targets are brought up to each millisecond, and then this is called. */
	void (*each_ms)(struct fleet *fleet);
	void *context;

	uint64_t now_ms;
	uint64_t settle_ms; /* 0 unless a round is open */
	TAILQ_HEAD(, message) in_flight;
};

struct fleet *fleet_create(unsigned count, const char *policy, uint64_t lambda_ms);
void fleet_destroy(struct fleet *fleet);

static inline struct rig *
fleet_rig(const struct fleet *fleet, unsigned index)
{
	return fleet->targets[index].rig;
}

/* As when the aggregator dies, and another starts with nothing. */
void fleet_replace_aggregator(struct fleet *fleet);

void fleet_run(struct fleet *fleet, uint64_t ms);

/* Runs with the loads' counters reset. Then this is a job's bytes a second, over all the targets. */
void fleet_measure(struct fleet *fleet, uint64_t ms);
double fleet_rate(const struct fleet *fleet, const char *id);

/* On every target. */
void fleet_limit_job(struct fleet *fleet, const char *id, struct fairshare_limits limits);
