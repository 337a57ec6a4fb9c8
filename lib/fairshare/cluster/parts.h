/* What a target keeps of its part in the cluster's sharing. Private to lib/fairshare. */
#pragma once

#include "fairshare/cluster.h"
#include "fairshare/shared.h"

/* A peer, or an aggregator, counts for so many λ after it was last heard. */
#define FS_SILENT_ROUNDS 3

struct fs_branch;
struct fs_job;

struct fs_cluster {
	unsigned targets; /* 0 for a target that is alone */
	double capacity_ratio;
	bool trusts_floors;
	uint64_t counted_ns;
	uint64_t answered_ns;
};

/* Of a node of the policy's tree, or of a limit's row. */
struct fs_part {
	uint64_t key; /* 0 if this branch is neither */
	enum fairshare_measure measure;
	double whole; /* its weight or its rate, for the cluster */
	uint32_t burst_ms;
	bool of_bytes;
	bool claimed;

	double part;
	double scale; /* the part with its boost */
	double published_scale;
	uint32_t targets;

	uint64_t meter_reading;
	uint64_t total;
	uint64_t latest;
	uint64_t latest_ops;
	double per_sec;
	double ops_per_round;
	double hunger;
	bool present; /* a job under it has a client here */
	bool held;    /* the limit made a request wait */
};

/* For the builder of tables. The weight that the branch has on this target. */
double fs_part_weigh(const struct fairshare *fs, struct fs_branch *branch, double weight);

/* Cuts the meter of one of `job`'s caps or floors to this target's part. Its clock is set. */
void fs_part_meter(const struct fairshare *fs, const struct fs_job *job, struct fs_branch *row,
		   struct fs_meter *meter);

/* This target's parts of the floors that are in use here. */
struct fs_local_floors {
	uint64_t bytes_per_sec;
	uint64_t ios_per_sec;
	uint64_t claimed_bytes_per_sec;
};

struct fs_local_floors fs_parts_sum_floors(const struct fairshare *fs);
