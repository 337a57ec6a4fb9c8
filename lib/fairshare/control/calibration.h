/*
 * Learns a device's costs and its in-flight budget from the work that goes through it. It issues no I/O.
 *
 * Time is cut into samples. In one that kept the device busy, the costs of what was completed must add up to
 * its length, whatever the bottleneck is, and a Kalman filter solves those equations as they come. The budget
 * is tried a step higher or lower from time to time, and settles at the least that loses no throughput.
 */
#pragma once

#include "fairshare/shared.h"

#define FS_BLOCK_SAMPLES 4

struct fs_sample {
	uint64_t at_ns;
	uint64_t completed_ns;
	uint64_t units[FAIRSHARE_COSTS];
	uint64_t class_ns[FS_CLASSES];
	uint64_t busy_ns; /* of the busiest queue */
	uint64_t refusals;
	uint64_t arrivals;
	uint64_t company;
	uint64_t switches;
};

struct fs_filter {
	double cost_ns[FAIRSHARE_COSTS];
	double covariance[FAIRSHARE_COSTS][FAIRSHARE_COSTS];
	double noise;	 /* the variance of a sample's relative error */
	double surprise; /* the last sample's error, if it was too large to believe */
};

struct fs_search {
	double budget_ns;
	struct fs_sample block[FS_BLOCK_SAMPLES];
	unsigned filled;
	bool upward;
	unsigned blocks; /* of the trial so far */
	double gain;	 /* summed over them */
	unsigned rest;	 /* samples to go before the next trial */
};

struct fs_calibration {
	struct fs_filter filter;
	struct fs_search search;
	uint64_t fixed_budget_ns;
	double capacity_bytes_per_sec;
	double capacity_ios_per_sec;
	uint64_t samples;
	bool only_reads; /* in the last sample, near enough */
	bool only_writes;
	bool shared; /* more than one job was served lately */

	bool measuring; /* otherwise a change is settling */
	uint64_t due_ns;
	unsigned probe_turn;
	struct fs_sample start;
	uint64_t start_busy_ns[FAIRSHARE_QUEUES_MAX];
};

void fs_calibration_init(struct fs_calibration *calibration, const double *seed_ns);

/* `fixed_ns` has the operator's costs, with 0 for those to be learnt. */
void fs_calibration_tick(struct fs_calibration *calibration, struct fairshare_device *device,
			 const double *fixed_ns, uint64_t now_ns);
void fs_calibration_publish(struct fs_calibration *calibration, struct fairshare_device *device,
			    const double *fixed_ns, bool at_capacity);
