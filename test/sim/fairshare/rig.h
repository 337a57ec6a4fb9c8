/*
 * The real scheduler in front of a modelled device, on a virtual clock. Loads keep a number of requests
 * outstanding; the device serves one at a time; the rig plays the reactors and the control thread.
 */
#pragma once

#include <sys/queue.h>

#include "fairshare/control.h"
#include "util/util.h"

#define RIG_QUEUES 4
#define RIG_PIECE (128 * BB_KIB)
#define RIG_RATE (400.0 * BB_MIB)
#define MS BB_NS_PER_MS
#define SECONDS BB_NS_PER_SEC

TAILQ_HEAD(rig_requests, rig_request);

/* Fields left 0 get the default in brackets. */
struct rig_load {
	const char *id;
	const char *user;  /* ["u"] */
	const char *group; /* ["g"] */
	const char *account;
	uint32_t uid;
	uint32_t size; /* [1] */
	uint64_t bandwidth;
	enum fairshare_kind kind;
	uint64_t bytes;	   /* [a piece] */
	unsigned depth;	   /* on each of its queues [32] */
	unsigned queues;   /* a bit for each [the first] */
	unsigned pieces;   /* to an operation [1] */
	uint64_t think_ns; /* from a completion to the next request */

	bool stopped; /* it sends no more */
	struct fairshare_job *job;
	struct bb_error message;
	struct rig_request *requests;
	struct rig_requests thinking;
	struct rig_load *next;
	uint64_t outstanding;
	uint64_t sent;

	/* Since the last rig_measure began. */
	uint64_t ops;
	uint64_t passes;
	uint64_t device_ns;
	uint64_t worst_latency_ns;
};

struct rig {
	struct fairshare *fs;
	struct fairshare_device *device;
	struct fairshare_queue *queues[RIG_QUEUES];
	unsigned queue_count;
	unsigned descheduled; /* a bit for each queue */
	bool tries_passing;   /* as the plugin does */

	double op_ns[FAIRSHARE_KINDS];
	double byte_ns[FAIRSHARE_KINDS];
	uint64_t latency_ns; /* added to each request, without keeping the device busy */

	uint64_t now_ns;
	uint64_t tick_ns;
	uint64_t busy_until_ns;
	uint64_t measured_ns;
	struct rig_requests in_flight[RIG_QUEUES];
	struct rig_load *loads;
	bool any_thinks;
	uint64_t last_arrival_ns; /* of the requests picked */
	uint64_t overtakings;	  /* picks of a request that came before the last one picked */
};

/* A device of RIG_RATE, about which the scheduler knows nothing. */
struct rig *rig_create(const char *policy, unsigned queue_count);
void rig_destroy(struct rig *rig);

void rig_set_speed(struct rig *rig, double bytes_per_sec, double op_ns);

/* Tells the scheduler the device's true costs, and fixes the budget. */
void rig_tell(struct rig *rig);
struct rig *rig_create_told(const char *policy, unsigned queue_count);

struct rig_load *rig_add(struct rig *rig, struct rig_load load);
void rig_run(struct rig *rig, uint64_t ns);

/* Runs for `ns` with the loads' counters reset. The figures below are of that run. */
void rig_measure(struct rig *rig, uint64_t ns);
void rig_settle_and_measure(struct rig *rig, uint64_t ns);
double rig_share(const struct rig *rig, const struct rig_load *load); /* of the time, not of the service */
double rig_rate(const struct rig *rig, const struct rig_load *load);  /* bytes a second */
double rig_ios(const struct rig *rig, const struct rig_load *load);
double rig_use(const struct rig *rig);

/* Each returns what the setter did. */
int rig_limit_job(struct rig *rig, const char *id, struct fairshare_limits limits, struct bb_error *error);
int rig_limit(struct rig *rig, enum fairshare_level level, const char *name, double weight,
	      struct fairshare_limits limits);

/* All 0 if there is no such job. */
struct fairshare_job_report rig_report(struct rig *rig, const char *id);
struct fairshare_device_report rig_device_report(const struct rig *rig);

/* Ends the test unless `actual` is within the part `tolerance` of `expected`. */
#define ASSERT_NEAR(actual, expected, tolerance) \
	rig_assert_within((actual), (expected) * (1 - (tolerance)), (expected) * (1 + (tolerance)), #actual, \
			  __FILE__, __LINE__)
#define ASSERT_WITHIN(actual, low, high) \
	rig_assert_within((double)(actual), (double)(low), (double)(high), #actual, __FILE__, __LINE__)

void rig_assert_within(double actual, double low, double high, const char *what, const char *file, int line);
