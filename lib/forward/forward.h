/*
 * An I/O node: a target with --backing and no device, which carries out each request on the backing file
 * system and replies when that has. doc/forwarding.md explains it, and README.md the files. On the store's
 * reactor, which never makes a call on that file system itself.
 */
#pragma once

#include "forward/order.h"
#include "proto/proto.h"
#include "util/error.h"

struct backing;
struct clients;
struct fairshare_job;
struct forward;
struct request;

#define FORWARD_DISPATCHERS_MAX 1024
#define FORWARD_WINDOW_US_MAX (ORDER_PATIENCE_NS / BB_NS_PER_US)

struct forward_settings {
	int order;	      /* enum order_kind */
	uint64_t dispatchers; /* the most transfers under way at once */
	uint64_t window_us;
	bool direct; /* files that are opened from now on move whole blocks with O_DIRECT */
};

#define FORWARD_DEFAULT_SETTINGS \
	{ \
		.order = ORDER_AGGREGATE, .dispatchers = 16, .window_us = 1000 \
	}

/* The arrays are by direction: reads, then writes. */
struct forward_counters {
	uint64_t requests[2];
	uint64_t backing_calls[2];
	uint64_t waiting;
	uint64_t under_way;
};

/* It opens the backing directory, so call it before the reactors run. Destroy it even if this fails. */
int forward_create(struct clients *clients, struct backing *backing, const struct forward_settings *settings,
		   struct forward **forward, struct bb_error *error);
void forward_destroy(struct forward *forward);

int forward_start(struct forward *forward, struct bb_error *error);

/* The target is stopping. If the backing file system keeps it from that for long, it exits regardless. */
void forward_limit_stop(struct forward *forward);

/* On a fiber, after the clients have ended: waits for their files to be closed, within the same limit. */
void forward_stop(struct forward *forward);

/* They may be changed at any time. */
struct forward_settings *forward_settings(struct forward *forward);
struct forward_counters forward_counters(const struct forward *forward);

/* ---- For the server's hooks, and the open-file table's ---- */

/* Ends in request_return(). */
void forward_serve(struct forward *forward, struct request *request);

/*
 * On any reactor, for each request that is picked: whether no other job has had one lately. Such a job keeps
 * nobody waiting, so it is not held to the budget, and all its neighbours can meet.
 */
bool forward_is_alone(struct forward *forward, const struct fairshare_job *job, uint64_t now_ns);

/* No client has this file open any more. */
void forward_release(struct forward *forward, const struct bb_file *file);

/* A client has closed a file of this inode, which may have ended locks on it. */
void forward_check_locks(struct forward *forward, uint64_t ino);
