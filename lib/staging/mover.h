/*
 * A mover carries out tasks, one at a time, for one user and one job. It runs on one of the pump's fibers,
 * and hands what it has to do on the backing file system to one of the pump's threads. It waits meanwhile, so
 * the two never use it at once, but for the atomic fields.
 */
#pragma once

#include <stdatomic.h>

#include "proto/stage.h"
#include "pump/pump.h"
#include "staging/side.h"
#include "util/util.h"

/* A large file goes in pieces of this size. One is read while another is written. */
#define MOVER_PIECE_BYTES BB_MIB
#define MOVER_PIECES_MAX 2

/* Calls on the backing file system at once: its pieces, and the search for the next piece. */
#define MOVER_CALLS_MAX (MOVER_PIECES_MAX + 1)

/* What all of a target's movers share. */
struct mover_shared {
	struct server *server;
	struct cluster *cluster;
	const struct backing *backing; /* NULL if the target has none */
	struct pump *pump;
	struct pump_buffers *buffers;
};

/* A copy's two paths. */
#define SOURCE 0
#define DESTINATION 1

/* One step of a task, as it is carried out. */
struct step {
	struct mover *mover;
	const struct bb_step *wire;
	const struct side *sides[2]; /* of its first and second path */
	const char *paths[2];
	struct bb_outcome outcome;
	char *payload; /* for a step that gives one; it adds its size to `outcome.length` */
	size_t payload_room;

	/* ---- For a step that copies a file: see draft.h ---- */
	struct handle source;
	struct handle draft;
	struct handle marks; /* of a file in parts */
	struct stat source_st;
	struct stat draft_st;
	uint64_t version;
	uint64_t start, end;	   /* of what is to be moved */
	_Atomic uint64_t checksum; /* of the pieces written to the backing side, less those read back */
	char *contents;		   /* of a small whole file, which goes by way of this and not in pieces */
	union {
		char draft_path[BB_PATH_MAX];
		char link_target[BB_PATH_MAX]; /* of a BB_STEP_SYMLINK */
	};
};

struct mover {
	const struct mover_shared *shared;
	struct backing_user user; /* with BB_STAGE_TASK_AS_OTHER, only the uid counts until it is equipped */
	struct side backing;
	struct side buffer; /* its `ns` is NULL until the mover is equipped */
	struct backing_ring *ring;
	struct pump_limit limit;

	/* ---- The present task ---- */
	struct bb_stage_task wire;
	unsigned step_count;
	_Atomic bool is_cancelled;
	_Atomic uint64_t moved_bytes;
	size_t result_bytes;

	/* ---- These are not cleared, so only what is used of them takes memory ---- */
	uint32_t groups[BB_GROUPS_MAX];
	struct step steps[BB_STEPS_MAX];
	_Alignas(BB_RECORD_ALIGN) char step_bytes[BB_STEPS_BYTES_MAX];
	_Alignas(BB_RECORD_ALIGN) char result[BB_INLINE_READ_MAX];
};

/* `user` is copied. */
void mover_init(struct mover *mover, const struct mover_shared *shared, const struct backing_user *user);
void mover_fini(struct mover *mover);

/*
 * Copies a task and its steps, which have been checked. All of one mover's tasks have the same settings.
 */
void mover_give(struct mover *mover, const struct bb_stage_task *wire, const void *steps, size_t size);

/* On its fiber, before each task. A failure is that of the whole task. */
int mover_equip(struct mover *mover);

/*
 * On its fiber: calls `run`, which may use that side and not the other. For the backing side this
 * costs a thread's wake-up and then the reactor's, so `run` should do all that can be done in one go. Returns
 * what `run` did, or else why this user cannot use the backing directory.
 */
int mover_on(struct mover *mover, const struct side *side, int (*run)(void *argument), void *argument);

typedef void step_fn(struct step *step);

/*
 * On its fiber: calls `run` for each of the steps that `is_wanted`, in one mover_on() for the side of their
 * path `which`. If the task is cancelled meanwhile, the steps that are left fail before they are tested.
 */
void steps_on(struct step *steps, unsigned count, unsigned which, bool (*is_wanted)(const struct step *step),
	      step_fn *run);

/* Whether it has neither failed nor been skipped. */
bool step_goes_on(const struct step *step);

/* Returns `status`. If it is the step's first failure, it becomes the outcome, as one of that path. */
int step_note(struct step *step, unsigned which, int status);

/* The name, beside `path`, under which it is made. It is the same for the same `version`. */
int draft_path(const char *path, uint64_t version, const char *suffix, char draft[BB_PATH_MAX]);
