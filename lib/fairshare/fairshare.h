/*
 * fairshare: decides whose request a device serves next.
 *
 * One control thread owns the jobs and the policy, and publishes them as an immutable share table. Each
 * reactor owns a queue for each device that it serves, and picks from it with no lock. Time is passed in, as
 * nanoseconds on one monotonic clock. control.h has the operator's side, and doc/sharing.md the method.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/error.h"

#define FAIRSHARE_NAME_MAX 127
#define FAIRSHARE_JOBS_MAX 32768
#define FAIRSHARE_QUEUES_MAX 64 /* on one device */

struct fairshare;
struct fairshare_job;
struct fairshare_device;
struct fairshare_queue;

/* ---- On the control thread ---- */

/* Starts with the policy size-fair. */
struct fairshare *fairshare_create(void);
void fairshare_destroy(struct fairshare *fs);

/* Call about every millisecond: publishes changes, frees old tables, ages jobs. Returns the work done. */
int fairshare_tick(struct fairshare *fs, uint64_t now_ns);

/* Checks a policy's name with no instance, for a command line. */
int fairshare_check_policy(const char *policy, struct bb_error *error);
int fairshare_set_policy(struct fairshare *fs, const char *policy, struct bb_error *error);

/* What a client says of its job. The operator's settings overrule it. */
struct fairshare_claim {
	const char *id;
	const char *user;
	const char *group;
	const char *account; /* may be empty */
	uint32_t uid;
	uint32_t gid;
	uint32_t size;			  /* nodes */
	uint64_t bandwidth_bytes_per_sec; /* the floor and cap that it asks for, or 0 */
};

/*
 * A client joins its job, which is made if it is new. Requests can be queued for it at once, on any reactor.
 * On success `message` is empty, or has something that the client should be told.
 */
int fairshare_job_join(struct fairshare *fs, const struct fairshare_claim *claim, uint64_t now_ns,
		       struct fairshare_job **job, struct bb_error *message);

/* The client has gone, and none of its requests is queued or in flight. */
void fairshare_job_leave(struct fairshare *fs, struct fairshare_job *job, uint64_t now_ns);

/* One capacity that jobs share: its in-flight budget, its costs and its virtual clocks. */
struct fairshare_device *fairshare_device_create(struct fairshare *fs, const char *name);
void fairshare_device_destroy(struct fairshare_device *device); /* after its queues */

/* The device time that may be in flight over all its queues. 0 returns it to the automatic value. */
void fairshare_device_set_budget(struct fairshare_device *device, uint64_t budget_us);
uint64_t fairshare_device_get_budget(const struct fairshare_device *device);

/* ---- On any thread ---- */

/* A sign of life with no request. A job that gives neither for a second loses its share until it does. */
void fairshare_job_heartbeat(struct fairshare_job *job, uint64_t now_ns);

/* ---- On the reactor that owns the queue ---- */

enum fairshare_kind {
	FAIRSHARE_READ,
	FAIRSHARE_WRITE,
	FAIRSHARE_META,
	FAIRSHARE_KINDS,
};

/* Embedded in the caller's request. One job's requests of one queue are picked in order. */
struct fairshare_request {
	struct fairshare_job *job;
	enum fairshare_kind kind;
	bool continues; /* a later piece of an operation, which limits on operations do not count again */
	uint64_t bytes;
	void *context; /* the caller's own, for one that puts several sorts of request in a queue */
	struct {
		struct fairshare_request *next;
		struct fairshare_request *previous;
		uint64_t arrival_ns;
		uint64_t picked_ns;
		uint64_t order;	    /* the arrival, made unique on its queue */
		uint64_t cost_ns;   /* its device time */
		uint64_t charge_ns; /* what the policy's tags were charged for it */
		uint64_t held_ns;   /* its part of the budget; 0 once it is released */
	} private_;
};

/* Returns NULL when memory is short or the device has all the queues it can take. */
struct fairshare_queue *fairshare_queue_create(struct fairshare_device *device);
void fairshare_queue_destroy(struct fairshare_queue *queue); /* when it is empty */

/* Call at the start of every poll, busy or not: takes up the newest table, and lets go of the one before. */
void fairshare_queue_poll(struct fairshare_queue *queue, uint64_t now_ns);

/* Returns 0 or -ENOMEM. */
int fairshare_enqueue(struct fairshare_queue *queue, struct fairshare_request *request, uint64_t now_ns);

/* The request to start now, or NULL: nothing waits, the budget is spent, or it is another reactor's turn. */
struct fairshare_request *fairshare_pick(struct fairshare_queue *queue, uint64_t now_ns);

/*
 * A short cut for a request that has nobody to wait for. After true it counts as queued and picked; after
 * false nothing has changed.
 */
bool fairshare_pass(struct fairshare_queue *queue, struct fairshare_request *request, uint64_t now_ns);

/* Takes out a request that has not been picked. */
void fairshare_cancel(struct fairshare_queue *queue, struct fairshare_request *request);

/* Gives back a picked request that could not start. It is not charged, and can be queued again. */
void fairshare_abandon(struct fairshare_queue *queue, struct fairshare_request *request);

/* A picked request waits on its client, not on the device: it stops counting against the budget. */
void fairshare_release(struct fairshare_queue *queue, struct fairshare_request *request);

/* Ends a picked request, released or not, and counts `bytes` of payload to its job. */
void fairshare_complete(struct fairshare_queue *queue, struct fairshare_request *request, uint64_t bytes,
			uint64_t now_ns);

/* How long a picked request waited for its turn. */
static inline uint64_t
fairshare_waited_ns(const struct fairshare_request *request)
{
	uint64_t arrival_ns = request->private_.arrival_ns;

	return request->private_.picked_ns > arrival_ns ? request->private_.picked_ns - arrival_ns : 0;
}

/* Requests that wait to be picked. */
uint64_t fairshare_queue_length(const struct fairshare_queue *queue);
