/*
 * The background work that keeps a cluster's data where it should be: draining a target, writing one off, and
 * collecting garbage. README.md lists the files. On the store's reactor. On a target that is alone it does
 * nothing.
 */
#pragma once

#include "cluster/cluster.h"
#include "env/fiber.h"
#include "rpc/call.h"

struct data;
struct meta;

struct repair {
	struct meta *meta;
	struct drain *drain;
	struct gc *gc;

	bool is_stopping;
	unsigned write_off_count; /* that are under way */
	struct condition write_off_ended;
};

/*
 * `check_movable` fails, and says why, while this target has something that a drain cannot move. Its `error`
 * may be NULL. The result is NULL if memory is short. Destroying NULL is harmless.
 */
struct repair *repair_create(struct meta *meta, struct data *data,
			     int (*check_movable)(void *context, struct bb_error *error), void *context);
void repair_destroy(struct repair *repair);

/* After meta_load(), and before any request is served. */
int repair_load(struct repair *repair, struct bb_error *error);

/* Once this target can be called. Stopping is on a fiber. */
int repair_start(struct repair *repair, struct bb_error *error);
void repair_stop(struct repair *repair);

typedef int repair_handler(struct repair *repair, struct call *call);

repair_handler op_check_objects, op_vacate, op_hand_over;

/* ---- For the operator, on a member of a cluster ---- */

struct drain_report {
	enum cluster_state state; /* CLUSTER_RETIRED once a drain is over */
	uint64_t held_bytes;
	uint64_t copied_bytes; /* by this target, as a home, since it started */
	struct bb_error note;  /* what it is doing or waiting for, or empty */
};

void repair_get_drain(struct repair *repair, struct drain_report *report);

/* On a fiber. They return once the cluster has recorded this target's new state, or at once if it has it. */
int repair_start_drain(struct repair *repair, struct bb_error *error);
int repair_stop_drain(struct repair *repair, struct bb_error *error);

/*
 * On a fiber: retires a member that is down, with this target as its successor, and returns once that member
 * can acknowledge no more changes. With `force` it does so even if most members are silent.
 */
int repair_write_off(struct repair *repair, const char *name, bool force, struct bb_error *error);
