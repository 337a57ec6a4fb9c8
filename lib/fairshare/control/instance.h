/* The control thread's own state. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#define HASH_NONFATAL_OOM 1
#include "util/hash.h"

#include "fairshare/cluster/parts.h"
#include "fairshare/control/calibration.h"
#include "fairshare/control/policy.h"
#include "fairshare/rivals/gift.h"
#include "fairshare/rivals/tbf.h"
#include "fairshare/shared.h"

/* A job that has shown no life for this long has no share. */
#define FS_SILENCE_NS BB_NS_PER_SEC

/* ---- slots.c ---- */

/* Small numbers, each of which is free again once the last table that used it has gone. */
struct fs_slots {
	uint32_t count; /* ever handed out */
	uint32_t room;
	uint32_t first_free;
	uint32_t last_free;
	struct fs_free_slot *free; /* by slot */
};

void fs_slots_init(struct fs_slots *slots, uint32_t reserved);
void fs_slots_destroy(struct fs_slots *slots);

/* Returns FS_NONE when memory is short. */
uint32_t fs_slots_take(struct fs_slots *slots, uint64_t oldest_generation);

/* `generation` is that of the first table without it. */
void fs_slots_give(struct fs_slots *slots, uint32_t slot, uint64_t generation);

/* Makes the slot's clock exist, with heads if it has children. Returns false when memory is short. */
bool fs_clocks_reserve(struct fs_clocks *clocks, uint32_t slot, bool has_children);
void fs_clocks_destroy(struct fs_clocks *clocks);

/* ---- registry.c: jobs and their labels ---- */

struct fs_label {
	struct fairshare_label_settings settings;
	uint64_t serial;
	uint32_t jobs;
	UT_hash_handle hh;
};

struct fs_job {
	struct fairshare_job shared;
	struct fairshare_job_settings settings; /* the operator's */
	bool registered;
	struct {
		char labels[FAIRSHARE_LEVELS][FAIRSHARE_NAME_MAX + 1];
		uint32_t uid;
		uint32_t gid;
		uint64_t size;
		uint64_t bandwidth_bytes_per_sec;
	} claim;
	struct fs_label *labels[FAIRSHARE_LEVELS];
	const struct tbf_rule
		*rules[FAIRSHARE_KINDS]; /* as matched at `rules_edition`, which is 0 if never */
	uint64_t rules_edition;
	uint64_t serial;
	uint32_t clients;
	uint64_t joined_ns; /* by its first client */
	uint64_t left_ns;
	uint64_t aged_ns; /* when its latencies were last halved */
	uint64_t aged_ops;
	uint32_t aged_latencies[FS_LATENCY_BUCKETS]; /* what the halving has taken off */
	uint64_t counted_device_ns;		     /* for the cluster */
	uint64_t counted_ops;
	bool live; /* it has a client, and is not silent */
	uint64_t granted_bytes_per_sec;
	struct gift_account gift_account;
	double gift_share;	/* or 0 if the last round did not have it */
	struct fs_branch *leaf; /* in the newest table */
	UT_hash_handle hh;
};

#define FS_EACH(item, first) \
	for (__typeof__(*(first)) *(item) = (first); (item) != NULL; (item) = (item)->hh.next)

/* Its requests, and the further pieces of those that came in several. */
static inline uint64_t
fs_pieces_served(const struct fs_job *job)
{
	return fs_total(&job->shared, ops) + fs_total(&job->shared, continuations);
}

static inline uint32_t
fs_recent_latencies(const struct fs_job *job, unsigned bucket)
{
	return fs_total(&job->shared, latencies[bucket]) - job->aged_latencies[bucket];
}

uint64_t fs_job_size(const struct fs_job *job);
struct fairshare_limits fs_job_limits(const struct fs_job *job);

/* Looks at `count` more jobs, going round: notes silence, and forgets those that are long gone. */
void fs_registry_age(struct fairshare *fs, unsigned count, uint64_t now_ns);
void fs_registry_destroy(struct fairshare *fs);

/* ---- floors.c: how much capacity the floors may take ---- */

struct fs_floors {
	uint64_t bytes_per_sec; /* the operator's, summed */
	uint64_t ios_per_sec;
	double capacity_bytes_per_sec; /* as the newest table assumes */
	double capacity_ios_per_sec;
	/* A floor may take this many times the device time that it would need in large requests. */
	double operator_leeway;
	double claim_leeway;
	bool any;
};

/* Checks new limits of the operator's against the capacity. `subject` names their owner in the error. */
int fs_floors_check(const struct fairshare *fs, const char *subject, const struct fairshare_limits *old,
		    const struct fairshare_limits *limits, struct bb_error *error);
void fs_floors_replace(struct fairshare *fs, struct fairshare_limits *old,
		       const struct fairshare_limits *limits);

/* Divides the capacity that jobs may claim. Returns 0 or -ENOMEM. */
int fs_floors_grant(struct fairshare *fs);
bool fs_floors_are_stale(const struct fairshare *fs);

/* ---- forest.c: the nodes, which outlive the tables that are made of them ---- */

struct fs_branch {
	struct {
		uint64_t owner; /* the serial number of a job or a label */
		uint64_t role;	/* which of the owner's nodes under this parent */
		uint64_t parent;
	} key;
	uint32_t slot;
	struct fs_branch *parent;
	const char *name;
	unsigned depth; /* 0 for a root */
	uint64_t build; /* the last that needed it */
	uint32_t children;
	uint32_t job;
	uint32_t meter;
	double weight;
	double published_weight;
	bool live;
	double live_weight; /* of its children */
	double value;	    /* its entry in its level's matrix, or what that would be if it were live */
	double product;
	struct fs_part part;
	UT_hash_handle hh;
};

struct fs_forest {
	struct fs_branch roots[FS_ROOTS];
	struct fs_branch *branches;
	struct fs_branch *cursor;
	struct fs_slots slots;
	struct fs_clocks meter_clocks;
	uint64_t build;
};

void fs_forest_init(struct fs_forest *forest);
void fs_forest_destroy(struct fs_forest *forest);

/* A build begins, names each branch that it needs, and ends. Each step fails only when memory is short. */
void fs_forest_begin(struct fs_forest *forest);
struct fs_branch *fs_forest_need(struct fairshare *fs, struct fs_branch *parent, uint64_t owner,
				 uint64_t role);
bool fs_forest_end(struct fairshare *fs, struct fs_table *table);

/* Looks at a few more branches, going round, and forgives what they are owed beyond a bound. */
void fs_forest_bound_lag(struct fairshare *fs);

/* ---- table.c ---- */

/* Returns NULL when memory is short. */
struct fs_table *fs_table_build(struct fairshare *fs);
void fs_table_free(struct fs_table *table);

/* ---- ../rivals/rounds.c ---- */

struct fs_gift {
	struct gift_account system;
	double mean_share;
	uint64_t due_ns;
	struct gift_round *round; /* the solver's, from `wanted` until `done` */
	sem_t wanted;
	_Atomic bool done;
	_Atomic bool stopping;
	bool has_thread;
	pthread_t thread;
};

void fs_gift_tick(struct fairshare *fs, uint64_t now_ns);
double fs_gift_weight(const struct fairshare *fs, const struct fs_job *job);
void fs_gift_destroy(struct fs_gift *gift);

/* ---- instance.c ---- */

struct fs_device {
	struct fairshare_device shared;
	struct fairshare *fs;
	char name[FAIRSHARE_NAME_MAX + 1];
	struct fs_calibration calibration;
	struct fs_device *next;
};

struct fairshare {
	struct fs_table *_Atomic table;
	uint64_t generation;	    /* of that table */
	uint64_t oldest_generation; /* that a queue may still use */
	bool changed;		    /* since that table was built */
	uint64_t built_ns;
	uint64_t now_ns;

	struct fs_policy policy;
	struct fairshare_options options;
	double fixed_cost_ns[FAIRSHARE_COSTS];
	struct fs_device *devices;

	struct fs_job *jobs;
	struct fs_job *job_cursor;
	void (*job_ended)(void *context, const struct fairshare_job_report *report);
	void *job_ended_context;
	struct fs_slots job_slots;
	struct fs_label *labels[FAIRSHARE_LEVELS];
	uint64_t serial;
	struct fs_floors floors;
	struct fs_forest forest;
	struct tbf_rules rules;
	struct fs_gift gift;
	struct fs_cluster cluster;
};

/*
 * Publishes a new table if something has changed, but no more often than the cost of building one warrants.
 */
bool fs_publish_if_due(struct fairshare *fs, uint64_t now_ns);
