/*
 * One file's copy, from its source to its draft: what files.c and parts.c share. A failure is noted in its
 * step.
 */
#pragma once

#include "staging/mover.h"

/* A step's two paths. */
#define SOURCE 0
#define DESTINATION 1

struct copy {
	struct mover *mover;
	struct step *step;
	const struct side *from;
	const struct side *to;
	struct handle source;
	struct handle draft;
	struct stat source_st;
	struct stat draft_st;
	uint64_t version;
	uint64_t start, end; /* of what is to be moved */

	/* A sum over the pieces that went to the backing side, less those that have been read back. */
	_Atomic uint64_t checksum;

	char *contents;	     /* of a small whole file, which goes by way of this and not in pieces */
	struct handle marks; /* of a file in parts */
	char draft_path[BB_PATH_MAX];
};

/* Each returns `status` if that is negative, and otherwise 0. */
static inline int
at_source(struct copy *copy, long status)
{
	return step_note(copy->step, SOURCE, status < 0 ? (int)status : 0);
}

static inline int
at_destination(struct copy *copy, long status)
{
	return step_note(copy->step, DESTINATION, status < 0 ? (int)status : 0);
}

/* The status of a read that was to give `size` bytes. */
static inline int
whole_or(ssize_t got, uint64_t size, int short_status)
{
	if (got < 0) {
		return (int)got;
	}
	return (uint64_t)got == size ? 0 : short_status;
}

static inline bool
is_sparse(const struct stat *st)
{
	return st->st_blocks * S_BLKSIZE < st->st_size;
}

void copy_init(struct copy *copy, struct step *step);

/* Whether it has neither failed nor been skipped. */
bool copy_goes_on(const struct copy *copy);

/* ---- On the mover's fiber ---- */

/* Calls `run` for each of the copies that `is_wanted`, in one go, on the side of their path `which`. */
void copies_on(struct copy *copies, unsigned count, unsigned which,
	       bool (*is_wanted)(const struct copy *copy), void (*run)(struct copy *copy));

/* Moves the source's data between `start` and `end` to the draft. */
void copy_move_data(struct copy *copy);

/* Reads that back, if the draft is on the backing side. */
void copy_verify(struct copy *copy);

void copies_close_sources(struct copy *copies, unsigned count);

/* ---- On the source's side ---- */

void copy_open_source(struct copy *copy);

/* Fails if it has changed since it was opened. */
void copy_check_source(struct copy *copy);

/* ---- On the destination's side ---- */

/*
 * The copy has no ACL. This takes from the mode that it is to have what the ACL of the file it replaces
 * withheld.
 */
void copy_narrow_mode(struct copy *copy);

/* Whether the destination has the source's size and time, and the mode that a copy would get. */
bool copy_is_there_already(struct copy *copy);

/* Narrows the mode, and skips a copy that is not needed. */
void copy_decide(struct copy *copy);

/*
 * Opens the file that an earlier attempt left, if it is the user's own, or else makes it. It notes no
 * failure.
 */
int copy_open_own(struct copy *copy, const char *path, mode_t mode, struct handle *handle, struct stat *st,
		  bool *made);

int copy_set_attributes(struct copy *copy);

/* Before the draft is read back, which must not change the access time that it was given. */
void copy_prepare_readback(struct copy *copy);

/* Closes the draft, and gives it the destination's name. */
void copy_rename_draft(struct copy *copy);
