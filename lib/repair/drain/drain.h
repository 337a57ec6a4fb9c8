/*
 * Emptying a target. Every home moves its files' stripes off it, and it turns the data in its own inodes into
 * stripes elsewhere. Then it stops serving for a moment, and hands its names to a successor, which retires
 * it.
 *
 * Each target has one worker for all its parts in that, whose job is bbtarget-drain: as a home, as the
 * draining target, and as a successor. On the store's reactor. This header is for this folder; repair.h has
 * the interface.
 */
#pragma once

#include "cluster/job.h"
#include "meta/layout/layout.h"

#define DRAIN_CALL_TIMEOUT_NS (5 * BB_NS_PER_SEC)

/* How far this home has come in moving its files' data off one draining target. */
struct evacuation {
	enum {
		NOT_LOOKED_AT,
		SO_FAR_VACATED, /* a pass is under way, and has left nothing on it yet */
		VACATED
	} progress;
	uint32_t incarnation; /* of the store that the last pass took it to have, or 0 for any */
};

/* As it is stored. */
struct offer {
	uint64_t attempt;
	uint32_t successor;
	uint32_t reserved;
};

/* The draining target's side of a hand-over. meta->freeze is part of it. */
struct handover {
	struct offer offer;
	bool is_offered;
	char successor_name[CLUSTER_NAME_MAX + 1];
	uint64_t successor_gone_ns; /* when it was first seen to have been retired, or 0 */
	/* As the last attempt began, and whether the successor then ran out of room. */
	uint64_t inodes;
	uint64_t successors_free_inodes;
	bool lacked_room;
};

/* The successor's side. meta->arrival is part of it. */
struct takeover {
	bool is_abandoned;
	bool has_retired_sender;
	uint64_t heard_ns;
};

struct drain {
	struct meta *meta;
	int (*check_movable)(void *context, struct bb_error *error); /* see repair_create() */
	void *hook_context;

	struct background_job job;
	struct bb_error note; /* what the worker is doing or waiting for, for the operator */
	uint64_t copied_bytes;
	bool has_logged_retirement;

	struct handover handover;
	struct takeover takeover;
	struct evacuation evacuations[BB_MEMBERS_MAX]; /* by a member's index */
};

/* ---- drain.c ---- */

int drain_start(struct drain *drain, struct bb_error *error);

/* ---- evacuation.c ---- */

/* Before and after a pass over all files. The first returns false if no draining target needs one. */
bool evacuations_begin_pass(struct drain *drain);
void evacuations_end_pass(struct drain *drain);

/* Whether the pass must move the data that this object has. */
bool evacuations_include(struct drain *drain, const struct storage_target *target);

/* That target needs another pass: this one has left something on it, or it has stopped draining. */
void evacuation_start_over(struct drain *drain, uint32_t shard);

/* Every draining target needs another pass, as when files have come here that no pass has seen. */
void evacuations_start_over(struct drain *drain);

/* ---- migrator.c ---- */

/* On the worker's fiber: goes over the files, if need be. Returns 0 if none is left to move. */
int migrator_pass(struct drain *drain);

/* Whether any of the file's data may be in its own inode, or on a draining target. */
bool migrator_has_work_in(struct drain *drain, uint64_t ino);

/* ---- handover.c: the side that leaves ---- */

/* The successor keeps each request's records of clients as one attribute. */
#define RECORDS_PER_REQUEST (BBFS_XATTR_MAX / sizeof(struct record))

int handover_load(struct drain *drain);

/* On the worker's fiber: one attempt, or one more question to a successor that has had the offer. */
void handover_run(struct drain *drain);

/* ---- takeover.c: the successor's side ---- */

int takeover_load(struct drain *drain);

/* On the worker's fiber: finishes or undoes an arrival. Returns 0 if none is left under way. */
int takeover_tend(struct drain *drain);
