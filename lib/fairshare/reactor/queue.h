/*
 * A queue's own state, which only its reactor touches.
 *
 * Each job has a subqueue, in which its requests wait in order. A subqueue's first request passes the job's
 * caps one after the other, and then the subqueue is ready: it stands in the policy's order and under the
 * job's floors.
 */
#pragma once

#include "fairshare/shared.h"
#include "util/random.h"

enum fs_subqueue_state {
	FS_SUBQUEUE_OUT,    /* empty, or its job is not in the table yet */
	FS_SUBQUEUE_CAPPED, /* under the cap numbered `cap` */
	FS_SUBQUEUE_READY,
};

struct fs_subqueue {
	struct fairshare_job *job;
	struct fairshare_request *first;
	struct fairshare_request *last;
	uint64_t refund_ns;	 /* overcharged for the calibration, and owed back */
	int32_t siblings_due_ns; /* from the picks that its floors gave it */
	uint8_t sibling_turns;
	uint8_t state;
	uint16_t cap;
};

/* A node as this queue sees it. */
struct fs_place {
	double waiting_weight; /* of the children in its heap */
	uint32_t waiting;
	uint32_t position; /* in its parent's heap, from 1; 0 if it does not wait */
};

struct fs_heap_item {
	uint64_t key;
	uint32_t node;
};

#define FS_LOOKAHEAD_PICKS 8

/* For each of the last picks, a row that will soon be served and its next leaf. 0 where there is none. */
struct fs_lookahead {
	struct fs_trail {
		uint32_t row;
		uint32_t leaf;
	} trails[FS_LOOKAHEAD_PICKS];
	unsigned newest;
};

/* Under FS_BY_TAGS: a job that goes on being served, whatever the tags say. */
struct fs_turn {
	uint32_t ready_subqueues;
	uint32_t job;
	uint64_t left_ns;
};

struct fairshare_queue {
	struct fairshare_device *device;
	struct fs_port *port;
	unsigned index;
	const struct fs_table *table;
	const struct fs_order *order;

	struct fs_subqueue *subqueues;
	struct fs_place *places;
	struct fs_heap_item *heaps;
	uint64_t *tickets; /* a Fenwick tree over the ready subqueues */
	uint32_t subqueue_count;
	uint32_t place_count;
	uint32_t ticket_count;

	uint64_t length;
	uint64_t in_flight; /* and not released */
	uint64_t last_order;
	uint64_t random;
	uint32_t last_job;
	struct fs_lookahead lookahead;
	struct fs_turn turn;

	uint64_t peers; /* a bit for each other queue of the device that is running */
	uint64_t peers_ns;
	uint64_t survey_ns; /* when the next is due */
	uint64_t now_ns;
	uint64_t polled_ns;
	uint64_t refused_ns;  /* when the budget last held it back */
	uint64_t standoff_ns; /* since when it has had requests and seen the device idle */
	bool worked;	      /* since the last poll */
	bool stuck;	      /* it could not start what it picked, so nobody should wait for it */
};

#define FS_EACH_PEER(queue, peer) \
	for (uint64_t rest_ = (queue)->peers, peer; rest_ != 0 && ((peer) = __builtin_ctzll(rest_), true); \
	     rest_ &= rest_ - 1)

/* ---- heap.c: each node's waiting children, least key first ---- */

/* It has two places for each child. */
static inline struct fs_heap_item *
fs_heap_of(const struct fairshare_queue *queue, uint32_t parent)
{
	return &queue->heaps[2 * (size_t)queue->table->nodes[parent].heap_at];
}

static inline struct fs_heap_item *
fs_heap_top(const struct fairshare_queue *queue, uint32_t parent)
{
	return &fs_heap_of(queue, parent)[1];
}

/* One of its waiting children, at random. */
static inline uint32_t
fs_heap_any(struct fairshare_queue *queue, uint32_t parent)
{
	uint32_t count = queue->places[parent].waiting;

	return fs_heap_of(queue, parent)[count + bb_random_below(&queue->random, count)].node;
}

void fs_heap_insert(struct fairshare_queue *queue, uint32_t node, uint64_t key);
void fs_heap_remove(struct fairshare_queue *queue, uint32_t node);
void fs_heap_update(struct fairshare_queue *queue, uint32_t node, uint64_t key);

/* The least key of the node's siblings. It waits, and so does one of them. */
uint64_t fs_heap_least_other(const struct fairshare_queue *queue, uint32_t node);

/* ---- tags.c: start-time fair queueing, from a leaf up to the top of its tree ---- */

/* `cost_ns` is that of the leaf's first request, or 0 if it never stopped waiting. */
void fs_tags_insert(struct fairshare_queue *queue, uint32_t leaf, uint32_t top, uint64_t cost_ns);
void fs_tags_remove(struct fairshare_queue *queue, uint32_t leaf, uint32_t top);

/* The leaf to serve under `top`, or FS_NONE if none waits or it is another queue's turn. */
uint32_t fs_tags_next(struct fairshare_queue *queue, uint32_t top);

/* Shows the peers the true heads of the rows on one path down from `top`, taken at random. */
void fs_tags_survey(struct fairshare_queue *queue, uint32_t top);

/* `in_turn` is false for service that these tags did not choose. */
void fs_tags_charge(struct fairshare_queue *queue, uint32_t leaf, uint32_t top, uint64_t cost_ns,
		    bool in_turn);

/* Wakes and charges a leaf of the policy's tree while none waits there, without entering it in the heaps. */
void fs_tags_pass(struct fairshare_queue *queue, uint32_t leaf, uint64_t cost_ns, uint64_t charge_ns);

/* Whether a waiting leaf has been passed over, at some level where another waits too. */
bool fs_tags_lag(const struct fairshare_queue *queue, uint32_t leaf, uint32_t top);

/* Adds to the last charge in turn, so the rows' virtual clocks stay where that began. */
void fs_tags_prolong(struct fairshare_queue *queue, uint32_t leaf, uint32_t top, uint64_t cost_ns);
void fs_tags_refund(struct fairshare_queue *queue, uint32_t leaf, uint32_t top, uint64_t cost_ns);

/* ---- lookahead.c ---- */

void fs_look_ahead(struct fairshare_queue *queue, uint32_t served_leaf);

/* ---- orders.c: the ways of choosing among ready subqueues ---- */

struct fs_order {
	void (*insert)(struct fairshare_queue *queue, uint32_t job, uint64_t cost_ns);
	void (*remove)(struct fairshare_queue *queue, uint32_t job);
	uint32_t (*next)(struct fairshare_queue *queue); /* a job, or FS_NONE */
	/* The subqueue's first request has been taken out. */
	void (*served)(struct fairshare_queue *queue, uint32_t job, uint64_t cost_ns, bool in_turn);
};

extern const struct fs_order fs_orders[];

/* ---- subqueues.c: a subqueue's way through caps and floors ---- */

/*
 * Puts a subqueue that is out under its next cap, or makes it ready. `woken` is false if it has been waiting.
 */
void fs_subqueue_enter(struct fairshare_queue *queue, uint32_t job, bool woken);
void fs_subqueue_leave(struct fairshare_queue *queue, uint32_t job);

struct fs_choice {
	uint32_t job;	/* or FS_NONE */
	uint32_t floor; /* the row of the floor that chose it, or FS_NONE */
	struct fs_subqueue
		*floored;      /* the subqueue that the floor chose, which may give its turn to a sibling */
	uint32_t siblings_row; /* whose tags then chose it, or FS_POLICY_ROOT if none did */
};

struct fs_choice fs_subqueue_choose(struct fairshare_queue *queue);

/* Takes out the chosen subqueue's first request and charges for it. */
struct fairshare_request *fs_subqueue_serve(struct fairshare_queue *queue, struct fs_choice choice);

/* On an empty queue: charges for a request that no limit concerns, unless another queue has one ready. */
bool fs_subqueue_pass(struct fairshare_queue *queue, struct fairshare_request *request);
void fs_subqueue_refund(struct fairshare_queue *queue, const struct fairshare_request *request);

void fs_subqueue_unlink(struct fs_subqueue *subqueue, struct fairshare_request *request);

static inline bool
fs_is_listed(const struct fs_table *table, uint32_t job)
{
	return job < table->job_count && table->jobs[job].leaf != FS_POLICY_ROOT;
}

static inline enum fairshare_cost
fs_op_cost(enum fairshare_kind kind)
{
	return (enum fairshare_cost)kind;
}

static inline enum fairshare_cost
fs_byte_cost(enum fairshare_kind kind)
{
	return kind == FAIRSHARE_READ ? FAIRSHARE_READ_BYTE : FAIRSHARE_WRITE_BYTE;
}
