/*
 * An I/O node's state, for this library alone. It belongs to the store's reactor. A thread of a pool reads
 * only what never changes: `backing`, the root in `descriptors`, and `zeros`.
 */
#pragma once

#include "env/env.h"
#include "forward/descriptors.h"
#include "forward/transfers.h"

#define ANSWERS_KEPT 65536

/* What a change gave, for when it is resent. The backing file system keeps no such record. */
struct answer {
	struct answer_key {
		uint64_t request_id;
		uint32_t uid;
		uint32_t op;
	} key;
	uint64_t value;
	UT_hash_handle hh;
};

struct worker_pool {
	struct backing_pool *pool;
	struct backing_port *port;
};

struct forward {
	struct env *env;
	struct server *server;
	struct cluster *cluster;
	struct clients *clients;
	struct backing *backing;
	struct forward_settings settings;

	struct worker_pool main_pool;
	struct worker_pool data_pool; /* for appends and syncs, so that metadata never waits behind them */
	bool is_started;
	struct poller poller;
	struct timer stop_timer;

	struct bb_pool calls;
	struct descriptors descriptors;
	struct transfers transfers;
	struct mirror *mirrors; /* by inode; see calls/locks.c */

	struct answer *answers; /* the latest in the ring, by key */
	uint64_t answer_count;
	struct answer answer_ring[ANSWERS_KEPT];

	char zeros[2 * BB_MIB]; /* never written, and so they take no memory */
};
