/*
 * Garbage collection, which keeps objects in step with their files. It has two sides, and one worker for
 * both, whose job is bbtarget-tidy. On the store's reactor.
 *
 * As a home, a target tells the storage targets what has gone, as best it can, and has them follow
 * truncations (collector.c). As a storage target it sweeps: it asks the homes about each object that it has,
 * so that neither a crash nor a late write leaks space for good (sweep.c).
 */
#pragma once

#include "cluster/job.h"
#include "data/data.h"
#include "meta/layout/layout.h"

#define GC_CALL_TIMEOUT_NS (2 * BB_NS_PER_SEC)

struct gc {
	struct meta *meta;
	struct data *data;
	struct background_job job;

	/* collector.c */
	struct drops drops; /* taken from meta's queue, and not yet acknowledged */
	struct counted_object {
		struct storage_target target;
		bool is_truncated; /* it has part of the segment that the new end falls in */
	} objects[SEGMENTS_MAX * (BB_PATTERN_MAX + 1)];

	/* sweep.c */
	struct sweep {
		bool is_under_way;
		uint64_t cookie; /* in the directory of objects, to which new ones are added at the end */
		uint64_t new_due_ns;
		uint64_t full_due_ns;
	} sweep;
};

/* ---- collector.c ---- */

int gc_start(struct gc *gc, struct bb_error *error);

/* ---- sweep.c ---- */

/* On the worker's fiber: asks about one batch of objects, if a sweep is due. Returns how long it may rest. */
uint64_t sweep_some(struct gc *gc);
