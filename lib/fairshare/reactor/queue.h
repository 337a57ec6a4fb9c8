/*
 * A queue's own state, which only its reactor touches.
 *
 * Each job has a lane, in which its requests wait in order. A lane's first request passes the job's caps one
 * after the other, and then the lane is ready: it stands in the policy's order and under the job's floors.
 */
#pragma once

#include "fairshare/shared.h"

enum fs_lane_state {
	FS_LANE_OUT,	/* empty, or its job is not in the table yet */
	FS_LANE_CAPPED, /* under the cap numbered `cap` */
	FS_LANE_READY,
};

struct fs_lane {
	struct fairshare_job *job;
	struct fairshare_request *first;
	struct fairshare_request *last;
	uint64_t loan_ns; /* overcharged for the calibration, and owed back */
	uint16_t state;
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

/* Nodes of the current table, or 0, each named for what is to be fetched from it next. */
struct fs_lookahead {
	uint32_t row_for_heap;
	uint32_t row_for_leaf;
	uint32_t leaf_for_lane;
	uint32_t leaf_for_request;
};

struct fairshare_queue {
	struct fairshare_device *device;
	struct fs_port *port;
	unsigned index;
	const struct fs_table *table;
	const struct fs_order *order;

	struct fs_lane *lanes;
	struct fs_place *places;
	struct fs_heap_item *heaps;
	uint64_t *tickets; /* a Fenwick tree over the ready lanes */
	uint32_t lane_count;
	uint32_t place_count;
	uint32_t ticket_count;

	uint64_t length;
	uint64_t in_flight; /* and not released */
	uint64_t last_order;
	uint64_t random;
	uint32_t last_job;
	uint32_t floor_picks;
	struct fs_lookahead lookahead;

	uint64_t peers; /* a bit for each other queue of the device that is running */
	uint64_t peers_ns;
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

static inline struct fs_heap_item *
fs_heap_top(const struct fairshare_queue *queue, uint32_t parent)
{
	return &queue->heaps[queue->table->nodes[parent].heap_at];
}

void fs_heap_insert(struct fairshare_queue *queue, uint32_t node, uint64_t key);
void fs_heap_remove(struct fairshare_queue *queue, uint32_t node);
void fs_heap_update(struct fairshare_queue *queue, uint32_t node, uint64_t key);

/* ---- tags.c: start-time fair queueing, from a leaf up to the top of its tree ---- */

/* `cost_ns` is that of the leaf's first request, or 0 if it never stopped waiting. */
void fs_tags_insert(struct fairshare_queue *queue, uint32_t leaf, uint32_t top, uint64_t cost_ns);
void fs_tags_remove(struct fairshare_queue *queue, uint32_t leaf, uint32_t top);

/* The leaf to serve under `top`, or FS_NONE if none waits or it is another queue's turn. */
uint32_t fs_tags_next(struct fairshare_queue *queue, uint32_t top);

/* `in_turn` is false for service that these tags did not choose. */
void fs_tags_charge(struct fairshare_queue *queue, uint32_t leaf, uint32_t top, uint64_t cost_ns,
		    bool in_turn);
void fs_tags_refund(struct fairshare_queue *queue, uint32_t leaf, uint32_t top, uint64_t cost_ns);

/* ---- lookahead.c ---- */

void fs_look_ahead(struct fairshare_queue *queue, uint32_t served_leaf);

/* ---- orders.c: the ways of choosing among ready lanes ---- */

struct fs_order {
	void (*insert)(struct fairshare_queue *queue, uint32_t job, uint64_t cost_ns);
	void (*remove)(struct fairshare_queue *queue, uint32_t job);
	uint32_t (*next)(struct fairshare_queue *queue); /* a job, or FS_NONE */
	/* The lane's first request has been taken out. */
	void (*served)(struct fairshare_queue *queue, uint32_t job, uint64_t cost_ns, bool in_turn);
};

extern const struct fs_order fs_orders[];

/* ---- lanes.c: a lane's way through caps and floors ---- */

/* Puts a lane that is out under its next cap, or makes it ready. `woken` is false if it has been waiting. */
void fs_lane_enter(struct fairshare_queue *queue, uint32_t job, bool woken);
void fs_lane_leave(struct fairshare_queue *queue, uint32_t job);

struct fs_choice {
	uint32_t job;	/* or FS_NONE */
	uint32_t floor; /* the row of the floor that chose it, or FS_NONE */
};

struct fs_choice fs_lane_choose(struct fairshare_queue *queue);

/* Takes out the chosen lane's first request and charges for it. */
struct fairshare_request *fs_lane_serve(struct fairshare_queue *queue, struct fs_choice choice);
void fs_lane_refund(struct fairshare_queue *queue, const struct fairshare_request *request);

void fs_lane_unlink(struct fs_lane *lane, struct fairshare_request *request);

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
