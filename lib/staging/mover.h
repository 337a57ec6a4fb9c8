/*
 * A mover: one user's and one job's client, with what it needs to copy. It carries out one errand at a time,
 * on whichever thread of the pool has been given that.
 */
#pragma once

#include <stdatomic.h>

#include "proto/stage.h"
#include "staging/side.h"
#include "util/util.h"

#define MOVER_BUFFER_BYTES BB_MIB

/* What an errand shares with the thread that runs it. */
struct errand_work {
	struct bb_errand errand;
	struct backing_user user; /* with BB_ERRAND_AS_OTHER, only its uid */
	const struct bb_step *steps[BB_STEPS_MAX];
	unsigned step_count;

	_Atomic bool cancelled;
	_Atomic uint64_t moved_bytes;

	size_t result_bytes;
	_Alignas(BB_RECORD_ALIGN) char result[BB_INLINE_READ_MAX];
};

struct mover {
	struct backing_user user;
	struct bbio *client;
	struct backing_ring *ring;
	char *buffers[2];

	struct errand_work *work;
	int backing_refusal; /* why this user cannot use the backing directory, or 0 */
};

/* One step, as it is carried out. */
struct step {
	const struct bb_step *wire;
	const struct side *sides[2]; /* of its first and second path */
	const char *paths[2];
	struct bb_outcome outcome;
	char *payload; /* for a step that gives one; it adds its size to `outcome.length` */
	size_t payload_room;
};

/* On a thread of the pool. `*mover` is made if it is NULL. A failure is that of the whole errand. */
int mover_run(struct mover **mover, struct errand_work *work);
void mover_destroy(struct mover *mover);

/* Returns `status`. If it is the step's first failure, it becomes the outcome, as one of that path. */
int step_note(struct step *step, unsigned which, int status);

void mover_start(struct mover *mover, const struct side *side, const struct handle *handle,
		 struct transfer *transfer, enum backing_op op, struct iovec part, uint64_t offset);

/* Returns its result; that of the last, or 0, if none is under way. */
ssize_t mover_wait(struct mover *mover, struct transfer *transfer);

/* Makes what was written to a file or a directory durable. */
int mover_sync(struct mover *mover, const struct side *side, const struct handle *handle);

/* The name, beside `path`, under which it is made. It is the same for the same `version`. */
int draft_path(const char *path, uint64_t version, const char *suffix, char draft[BB_PATH_MAX]);

/* ---- copy.c ---- */

/* A run of BB_STEP_COPY, which share their wait for the storage. */
void copy_files(struct mover *mover, struct step *steps, unsigned count);

void copy_begin(struct mover *mover, struct step *step);
void copy_part(struct mover *mover, struct step *step);
void copy_publish(struct mover *mover, struct step *step);
void copy_discard(struct mover *mover, struct step *step);
