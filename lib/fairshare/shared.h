/*
 * What the control thread and the reactors both see. Private to lib/fairshare.
 *
 * The share table is a forest. Under FS_POLICY_ROOT is the policy's tree, in which the children of a node are
 * one row of a level's matrix, and the leaves are jobs. Under FS_CAPS_ROOT and FS_FLOORS_ROOT is one row for
 * each cap and floor, with a copy of the policy's tree for the jobs that it covers, so that they divide it in
 * the same way.
 *
 * A table never changes. What moves is in clocks, indexed by a node's slot, which stays the same from one
 * table to the next and is not reused until every queue has let go of the last table that had it.
 */
#pragma once

#include <stdatomic.h>

#include "fairshare/control.h"
#include "util/util.h"

#define FS_NONE UINT32_MAX
#define FS_CACHE_LINE 64

#define fs_load(atomic) atomic_load_explicit((atomic), memory_order_relaxed)
#define fs_store(atomic, value) atomic_store_explicit((atomic), (value), memory_order_relaxed)
#define fs_add(atomic, value) atomic_fetch_add_explicit((atomic), (value), memory_order_relaxed)
/* For a counter with one writer. */
#define fs_bump(atomic, value) fs_store((atomic), fs_load(atomic) + (value))

/*
 * Tags wrap round, and two threads' readings of the time can be out of order, so both compare by difference.
 */
static inline bool
fs_before(uint64_t a, uint64_t b)
{
	return (int64_t)(a - b) < 0;
}

static inline uint64_t
fs_later(uint64_t a, uint64_t b)
{
	return fs_before(a, b) ? b : a;
}

/* ---- The share table ---- */

enum {
	FS_POLICY_ROOT,
	FS_CAPS_ROOT,
	FS_FLOORS_ROOT,
	FS_ROOTS,
};

/* A tag advances by this for each nanosecond of device time at a weight of 1. */
#define FS_TAG_UNIT 262144.0

struct fs_node {
	double stride; /* FS_TAG_UNIT / weight */
	float weight;
	float credit; /* of its children, in ticks of a tag at a weight of 1 */
	uint32_t parent;
	uint32_t heap_at; /* where a queue keeps this node's waiting children */
	uint32_t job;	  /* a leaf's job, by slot; otherwise FS_NONE */
	uint32_t meter;	  /* of a cap's or a floor's row, and of its leaves */
};

/*
 * A rate, as a clock that service pushes forward: a cap is shut while it is ahead, a floor due while behind.
 */
struct fs_meter {
	_Atomic uint64_t *clock_ns;
	double ns_per_byte;
	double ns_per_op;
	double ns_per_device_ns; /* keeps a floor within its part of the device, however small the requests */
	uint64_t depth_ns;	 /* how far behind the clock may fall */
	uint32_t row;
	unsigned kinds; /* a bit for each kind of request that it counts */
	/* In a cluster, and otherwise NULL. */
	_Atomic uint64_t *usage;
	struct fs_part *part; /* for the control thread, while this table is the newest */
};

/*
 * A meter's usage counts its bytes or operations above one bit, which says that it has made a request wait.
 */
#define FS_USAGE_HELD UINT64_C(1)
#define FS_USAGE_UNIT 2

struct fs_entry {
	uint32_t leaf;	     /* in the policy's tree; FS_POLICY_ROOT if no job has this slot */
	uint32_t first_link; /* its leaves under caps, then those under floors */
	uint16_t caps;
	uint16_t floors;
	uint32_t tickets;		    /* its product of the matrices, for the draw */
	uint32_t token_ns[FAIRSHARE_KINDS]; /* if not 0, charged in place of device time */
};

enum fs_discipline {
	FS_BY_TAGS,
	FS_BY_ARRIVAL,
	FS_BY_DRAW,
};

struct fs_table {
	uint64_t generation;
	enum fs_discipline discipline;
	uint32_t node_count;
	uint32_t job_count;
	struct fs_node *nodes;
	struct fs_entry *jobs;
	struct fs_meter *meters;
	uint32_t *links;
	struct fs_table *older; /* for the control thread, which frees them */
};

/* ---- Clocks ---- */

struct fs_clock {
	_Atomic uint64_t tag;	  /* where the node's next request starts, on its parent's virtual time */
	_Atomic uint64_t virtual; /* the start of the last request served among its children */
	/* For each queue, the child that it would serve next, or 0. NULL until the slot has had children. */
	_Atomic uint32_t *heads;
};

#define FS_CHUNK_SLOTS 1024
#define FS_CHUNKS 2048

/* Grows by chunks, before a table that needs them is published, and never moves. */
struct fs_clocks {
	struct fs_clock *chunks[FS_CHUNKS];
};

static inline struct fs_clock *
fs_clock(const struct fs_clocks *clocks, uint32_t slot)
{
	return &clocks->chunks[slot / FS_CHUNK_SLOTS][slot % FS_CHUNK_SLOTS];
}

/* Returns the tag. */
static inline uint64_t
fs_raise_tag(struct fs_clock *clock, uint64_t least)
{
	uint64_t tag = fs_load(&clock->tag);

	while (fs_before(tag, least) && !atomic_compare_exchange_weak(&clock->tag, &tag, least)) {
	}
	return fs_later(tag, least);
}

/* ---- Devices ---- */

/* Requests of about the same cost: small, medium and large ones of each kind. */
#define FS_CLASSES (3 * FAIRSHARE_KINDS)

static inline unsigned
fs_class(const struct fairshare_request *request)
{
	return 3 * request->kind + (request->bytes > 8 * BB_KIB) + (request->bytes > 32 * BB_KIB);
}

/* What a queue has done, for the calibration. */
struct fs_usage {
	_Atomic uint64_t units[FAIRSHARE_COSTS]; /* operations and bytes completed */
	_Atomic uint64_t class_ns[FS_CLASSES];
	_Atomic uint64_t completed_ns; /* the last time */
	_Atomic uint64_t busy_ns;
	_Atomic uint64_t full_ns;
	_Atomic uint64_t refusals; /* picks that the budget held back */
	_Atomic uint64_t arrivals;
	_Atomic uint64_t company;  /* the requests that those arrivals found outstanding */
	_Atomic uint64_t switches; /* picks of another job than the one before */
};

/* What a queue shows to other threads. Only that queue writes it. */
struct fs_port {
	_Alignas(FS_CACHE_LINE) _Atomic uint64_t held_ns; /* its part of the budget */
	_Atomic uint64_t oldest;			  /* under fifo, its first arrival, or 0 */
	_Alignas(FS_CACHE_LINE) _Atomic uint64_t alive_ns;
	_Atomic uint64_t generation; /* it uses no table older than this */
	_Atomic bool floor_due;
	_Alignas(FS_CACHE_LINE) struct fs_usage usage;
};

struct fairshare_device {
	struct fs_table *_Atomic *table;
	uint64_t bit;		      /* in a job's set of devices */
	_Atomic uint64_t ports_taken; /* a bit for each */
	_Atomic uint64_t budget_ns;
	_Atomic double cost_ns[FAIRSHARE_COSTS];
	_Atomic unsigned probed_class; /* which the calibration has made dearer for now, or FS_NONE */
	struct fs_clocks clocks;
	struct fs_port ports[FAIRSHARE_QUEUES_MAX];
};

/* ---- Jobs ---- */

/* Four to each doubling, from a microsecond to 16 seconds. */
#define FS_LATENCY_BUCKETS 96

static inline unsigned
fs_latency_bucket(uint64_t ns)
{
	uint64_t units = bb_max(ns >> 8, 4);
	unsigned octave = 61 - __builtin_clzll(units);

	return bb_min(4 * octave + ((units >> octave) & 3), FS_LATENCY_BUCKETS - 1);
}

struct fs_tally {
	_Atomic uint64_t queued;
	_Atomic uint64_t ops;
	_Atomic uint64_t continuations; /* further pieces of those */
	_Atomic uint64_t device_ns;
	_Atomic uint64_t wait_ns;
	_Atomic uint64_t bytes[FAIRSHARE_KINDS];
	_Atomic uint32_t latencies[FS_LATENCY_BUCKETS]; /* they wrap round */
};

/*
 * A locked addition waits for every store before it, such as those of a block that was just copied. So the
 * first queue that a job comes to becomes its keeper, with a tally that it alone writes.
 */
struct fairshare_job {
	_Alignas(FS_CACHE_LINE) uint32_t slot; /* all that an arrival or a pick needs is in one line */
	_Atomic uint64_t seen_ns;
	_Atomic uint64_t devices; /* a bit for each that it has lately had requests for */
	const struct fs_port *_Atomic keeper;
	struct fs_tally kept;
	struct fs_tally others;
};

#define fs_total(job, counter) (fs_load(&(job)->kept.counter) + fs_load(&(job)->others.counter))
