/*
 * The operator's side of fairshare: settings, and reports of what they come to. All of it runs on the control
 * thread. A setter that fails changes nothing; one that succeeds takes effect within a few ticks.
 */
#pragma once

#include "fairshare/fairshare.h"

#define FAIRSHARE_WEIGHT_MIN 0.001
#define FAIRSHARE_WEIGHT_MAX 1000000
#define FAIRSHARE_RATE_MAX (UINT64_C(1) << 48)
#define FAIRSHARE_DEPTH_MAX 4
#define FAIRSHARE_NO_UID UINT32_MAX

/* The labels that a job carries. */
enum fairshare_level {
	FAIRSHARE_GROUP,
	FAIRSHARE_ACCOUNT,
	FAIRSHARE_USER,
	FAIRSHARE_LEVELS,
};

extern const char *const fairshare_level_names[FAIRSHARE_LEVELS + 1]; /* ends with NULL */

/* ---- Jobs and labels ---- */

/* 0 means none, and for the burst the default. */
struct fairshare_limits {
	uint64_t floor_bytes_per_sec;
	uint64_t floor_ios_per_sec;
	uint64_t cap_bytes_per_sec;
	uint64_t cap_ios_per_sec;
	uint64_t burst_ms; /* how much of a cap, left unused, can be saved up */
};

/* What is empty or 0 is left to the job's clients. */
struct fairshare_job_settings {
	char id[FAIRSHARE_NAME_MAX + 1];
	char labels[FAIRSHARE_LEVELS][FAIRSHARE_NAME_MAX + 1];
	uint64_t owner_uid; /* or FAIRSHARE_NO_UID */
	uint64_t size;
	uint64_t priority;
	struct fairshare_limits limits;
};

struct fairshare_label_settings {
	enum fairshare_level level;
	char name[FAIRSHARE_NAME_MAX + 1];
	double weight;
	struct fairshare_limits limits;
};

/* The getters give the defaults for a name that has no settings, ready to be edited and set. */
void fairshare_get_job(const struct fairshare *fs, const char *id, struct fairshare_job_settings *settings);
int fairshare_set_job(struct fairshare *fs, const struct fairshare_job_settings *settings,
		      struct bb_error *error);

/* Forgets the settings. A job that has clients goes on as they describe it. */
int fairshare_delete_job(struct fairshare *fs, const char *id, struct bb_error *error);

void fairshare_get_label(const struct fairshare *fs, enum fairshare_level level, const char *name,
			 struct fairshare_label_settings *settings);
int fairshare_set_label(struct fairshare *fs, const struct fairshare_label_settings *settings,
			struct bb_error *error);

/* Visits the labels that have settings. */
void fairshare_each_label(const struct fairshare *fs,
			  void (*visit)(void *context, const struct fairshare_label_settings *settings),
			  void *context);

/* ---- The rivals ---- */

#define FAIRSHARE_RULES_MAX 256 /* besides the default */
#define FAIRSHARE_RULE_NAME_MAX 15
#define FAIRSHARE_RULE_MAX 1023 /* the bytes of its expression */

/* Takes Lustre's start, change and stop. The rules are caps under any policy but tbf, which lives by them. */
int fairshare_set_rule(struct fairshare *fs, const char *command, struct bb_error *error);

struct fairshare_rule {
	const char *name;
	const char *expression; /* empty for the last, which is "default" */
	uint32_t rate;
	bool realtime;
	uint64_t position;
};

/* Notes a number with the rule, if there is one, for the caller's use. It does not move the rule. */
void fairshare_set_rule_position(struct fairshare *fs, const char *name, uint64_t position);

/* In the order in which they are tried. */
void fairshare_each_rule(const struct fairshare *fs,
			 void (*visit)(void *context, const struct fairshare_rule *rule), void *context);

/* Starts a thread, on the caller's CPUs, for the linear programs of gift. Without it the tick solves them. */
int fairshare_start_solver(struct fairshare *fs);

/* ---- Options ---- */

enum fairshare_pick {
	FAIRSHARE_PICK_TAGS,
	FAIRSHARE_PICK_RANDOM,
};

struct fairshare_options {
	uint64_t lambda_ms;
	int pick; /* enum fairshare_pick */
	uint64_t job_timeout_sec;
	uint64_t claim_percent; /* of the capacity, for the floors that jobs claim for themselves */
	bool tbf_spare;		/* the policy tbf hands out what the rules leave unused */
	bool pool_unregistered; /* see fairshare_is_pooled() */
};

struct fairshare_options fairshare_get_options(const struct fairshare *fs);
void fairshare_set_options(struct fairshare *fs, const struct fairshare_options *options);

/* Whether a client that names this job is to join its user's own instead, as one node that claims nothing. */
bool fairshare_is_pooled(const struct fairshare *fs, const char *id);

/* Fails if the operator's floors, which may have been set before there was a device, pass the capacity. */
int fairshare_check_floors(const struct fairshare *fs, struct bb_error *error);

/* ---- Devices ---- */

/* A request's device time is its kind's cost for an operation plus its cost for each byte. */
enum fairshare_cost {
	FAIRSHARE_READ_OP,
	FAIRSHARE_WRITE_OP,
	FAIRSHARE_META_OP,
	FAIRSHARE_READ_BYTE,
	FAIRSHARE_WRITE_BYTE,
	FAIRSHARE_COSTS,
};

struct fairshare_device_report {
	const char *name;
	double cost_ns[FAIRSHARE_COSTS];
	uint64_t budget_us;
	uint64_t capacity_bytes_per_sec;
	uint64_t capacity_ios_per_sec;
	uint64_t samples; /* that the calibration has taken */
};

/* Overrides the costs of every device, present and future. 0 leaves a cost to the calibration. */
void fairshare_set_costs(struct fairshare *fs, const double cost_ns[FAIRSHARE_COSTS]);
void fairshare_get_costs(const struct fairshare *fs, double cost_ns[FAIRSHARE_COSTS]);

/* Gives the calibration a first measurement to start from. */
void fairshare_device_seed(struct fairshare_device *device, const double cost_ns[FAIRSHARE_COSTS]);

void fairshare_each_device(const struct fairshare *fs,
			   void (*visit)(void *context, const struct fairshare_device_report *report),
			   void *context);

/* ---- Reports ---- */

/* Brings the shares up to this instant. Call it before the reports below. Returns 0 or -ENOMEM. */
int fairshare_refresh(struct fairshare *fs, uint64_t now_ns);

struct fairshare_job_report {
	const struct fairshare_job_settings *registered; /* by the operator, or NULL */
	struct fairshare_job_settings effective;
	bool active; /* it has a client */
	double share;
	uint64_t read_bytes;
	uint64_t write_bytes;
	uint64_t ops;
	uint64_t queued;
	uint64_t device_ns; /* charged */
	uint64_t wait_ns;   /* spent in the queues, over all its requests */
	/* From arrival to completion, weighted to the last few seconds in which it was busy. */
	uint64_t latency_p50_ns;
	uint64_t latency_p99_ns;
	uint64_t latency_p999_ns;
	uint64_t first_joined_ns; /* these two are 0 until it has had a client */
	uint64_t last_left_ns;
};

const char *fairshare_job_id(const struct fairshare_job *job);

/* Its share is as of the last refresh. */
void fairshare_report_job(const struct fairshare *fs, const struct fairshare_job *job,
			  struct fairshare_job_report *report);

/*
 * `ended`, unless NULL, gets a job's last report when it has timed out, is deleted with no client, or another
 * user takes its id.
 */
void fairshare_watch_ends(struct fairshare *fs,
			  void (*ended)(void *context, const struct fairshare_job_report *report),
			  void *context);

void fairshare_each_job(const struct fairshare *fs,
			void (*visit)(void *context, const struct fairshare_job_report *report),
			void *context);

/* As it was spelt. */
const char *fairshare_get_policy(const struct fairshare *fs);

/* The name of the policy's level at `depth`, from 0, or NULL past the last. */
const char *fairshare_policy_level(const struct fairshare *fs, unsigned depth);

/* An entry of a level's matrix that is not 0. The names above it, from the top, are its row. */
struct fairshare_matrix_entry {
	const char *path[FAIRSHARE_DEPTH_MAX];
	unsigned depth; /* path[depth] is its column */
	double value;
	double product; /* of the values along the path */
};

void fairshare_each_entry(const struct fairshare *fs, unsigned depth,
			  void (*visit)(void *context, const struct fairshare_matrix_entry *entry),
			  void *context);
