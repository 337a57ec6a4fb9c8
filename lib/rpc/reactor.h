/*
 * A reactor: one core's request poller, with its connections, its job queues and its buffers.
 *
 * The first also owns the store, the sessions and the control sockets. Reactors share nothing else, and reach
 * each other by posting tasks to their envs.
 */
#pragma once

#include "env/env.h"
#include "fabric/fabric.h"
#include "fairshare/fairshare.h"
#include "store/store.h"
#include "util/pool.h"

#define BATCH_MAX 1024
#define PAYLOAD_CLASSES 4

/* Written by one thread and read by any, with no locked instruction. */
static inline void
counter_add(_Atomic uint64_t *counter, int64_t amount)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
			      memory_order_relaxed);
}

TAILQ_HEAD(request_list, request);

struct reactor {
	/* ---- Any thread ---- */
	struct env *env;
	struct server *server;
	_Atomic uint32_t batch; /* the most requests that one poll starts */
	bool is_accepting;	/* fabric connections; the store's reactor's */
	_Alignas(64) struct {
		_Atomic uint64_t connections;
		_Atomic uint64_t queued;
		_Atomic uint64_t in_flight;
		_Atomic uint64_t requests;
		_Atomic uint64_t read_bytes;
		_Atomic uint64_t write_bytes;
		_Atomic uint64_t control_bytes; /* the part of those two that went by control sockets */
		_Atomic uint64_t busy_ns;
		_Atomic uint64_t idle_ns;
	} counters;

	/* ---- Its own thread ---- */
	uint64_t last_work_ns;
	bool stirred; /* something happened outside the poller, so it must look again before it sleeps */
	uint32_t piece_bytes; /* what clients are told to cut to */
	uint64_t paced_ns;    /* when that was chosen, and how much had moved by then */
	uint64_t paced_bytes;
	uint64_t sockets_due_ns;       /* when the env's sockets are next looked at */
	uint64_t sockets_hot_until_ns; /* until then they are looked at in every poll */
	struct mailbox after_sockets;  /* tasks that wait for the next look */
	struct fairshare_queue *queue;
	struct fabric_domain *domain;

	bool reads_in_place; /* see zero_copy.h */
	struct fabric_region *drive_regions[STORE_DRIVES_MAX];
	struct bb_pool requests;
	struct bb_pool payloads[PAYLOAD_CLASSES];
	struct buffer *buffers;
	SLIST_HEAD(, buffer) free_buffers, spare_buffers;
	char *buffer_memory;
	struct fabric_region *buffer_region;

	struct request_list at_once; /* that need no turn, and wait only for a buffer */
	unsigned at_once_buffers;
	struct request_list awaiting; /* on their clients, oldest first */
	struct request_list late;     /* the same, and no longer within the budget */
	TAILQ_HEAD(, conn) replying;
};

/* ---- On its own thread ---- */

/* `core` is what messages call it. It must be stopped even if this fails. */
int reactor_start(struct reactor *reactor, uint32_t core, struct bb_error *error);
void reactor_stop(struct reactor *reactor);

/*
 * Polls its env too. Returns the work done. The fabric and the sockets cost a system call each, even when
 * they have nothing, so it looks at them only when they are likely to. After a sleep, `look_everywhere`
 * overrules that.
 */
int reactor_poll(struct reactor *reactor, bool look_everywhere);

/*
 * Whether it has requests. Their turns come with time, and so it must be polled again within some
 * microseconds.
 */
static inline bool
reactor_is_busy(const struct reactor *reactor)
{
	return reactor->counters.in_flight > 0 || fairshare_queue_length(reactor->queue) > 0;
}

/* Work that the target queues for itself, under a job of its own, beside its clients' requests. */
struct own_request {
	struct fairshare_request scheduled;
	/* Called when it is picked. Its owner ends it with fairshare_complete(). */
	void (*start)(struct own_request *request);
};

/* Fill in `start` and the job, kind and bytes first. 0 or -ENOMEM. */
static inline int
own_request_enqueue(struct reactor *reactor, struct own_request *request)
{
	request->scheduled.context = reactor;
	return fairshare_enqueue(reactor->queue, &request->scheduled, reactor->env->now_ns);
}
