/*
 * Which of the reads and writes that the scheduler has let through goes to the backing file system next, and
 * with which neighbours. Jobs take their turns as the scheduler gave them; the order chooses within a job.
 *
 * Clients that each wait for their last request have neighbours only if they move in step. So a stream, which
 * is one job's reads or writes of one file, goes in rounds: its requests gather until as many wait as were
 * lately under way at once, and then the run with the lowest offset goes, which lets late clients catch up. A
 * lone client never waits, and a stream that gains nothing by this is left alone for longer and longer.
 *
 * For one thread, on an injected clock.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "util/pool.h"
#include "util/util.h"

#define ORDER_RUN_ITEMS_MAX 128
#define ORDER_RUN_BYTES_MAX (4 * BB_MIB)
/* No request waits longer than this for neighbours, or is passed over for longer. */
#define ORDER_PATIENCE_NS (100 * BB_NS_PER_MS)

enum order_kind {
	ORDER_ARRIVAL,
	ORDER_AGGREGATE, /* and merge neighbours */
	ORDER_SHORTEST,	 /* the file with the least waiting first, and merge neighbours */
};

/* By enum order_kind, ending with NULL. */
extern const char *const order_names[];

struct order_key {
	const void *job;
	uint64_t file;
	uint32_t user;
	uint32_t writes;
};

struct order_item {
	uint64_t offset;
	uint32_t size;

	/* The rest is order.c's own. */
	bool ready;
	bool in_round;
	uint8_t passes;
	uint64_t arrival_ns;
	struct order_stream *stream;
	TAILQ_ENTRY(order_item) stream_link;
	TAILQ_ENTRY(order_item) arrival_link;
};

TAILQ_HEAD(order_items, order_item);
TAILQ_HEAD(order_streams, order_stream);

struct order {
	/* These two may be changed at any time. */
	enum order_kind kind;
	uint64_t window_ns; /* a round goes ahead after this long with no new request */

	struct order_items waiting;
	unsigned waiting_count;
	struct order_stream *streams;
	struct order_streams gathering;
	struct order_streams idle;
	unsigned idle_count;
	struct bb_pool stream_pool;
};

void order_init(struct order *order);
void order_fini(struct order *order);

/* Returns 0 or -ENOMEM. */
int order_add(struct order *order, struct order_item *item, const struct order_key *key, uint64_t now_ns);

/* Takes out the next run, in which each item starts where the last ends. Returns its length, or 0. */
unsigned order_take(struct order *order, struct order_item *run[ORDER_RUN_ITEMS_MAX], uint64_t now_ns);

/* For each item of a run, when it has been carried out. */
void order_done(struct order *order, struct order_item *item, uint64_t now_ns);
