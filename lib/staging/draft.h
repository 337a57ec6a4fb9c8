/*
 * The stages of one file's copy, which files.c and parts.c share. Each notes a failure in its step.
 *
 * A copy is a draft until it is whole, synced and verified, and is then renamed. A draft's name stands for
 * one version of its source, and it is never emptied. So two movers that meet on one, as after a restart,
 * write the same bytes, and either may publish it.
 */
#pragma once

#include "staging/mover.h"

/* Each returns `status` if that is negative, and otherwise 0. */
static inline int
at_source(struct step *step, long status)
{
	return step_note(step, SOURCE, status < 0 ? (int)status : 0);
}

static inline int
at_destination(struct step *step, long status)
{
	return step_note(step, DESTINATION, status < 0 ? (int)status : 0);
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

static inline bool
has_draft(const struct step *step)
{
	return step->draft.side != NULL;
}

/* ---- On the mover's fiber ---- */

/* Moves the source's data between `start` and `end` to the draft. */
void copy_move_data(struct step *step);

/* Reads that back, if the draft is on the backing side. */
void copy_verify(struct step *step);

void copy_close_sources(struct step *steps, unsigned count);

/* ---- On the source's side ---- */

void copy_open_source(struct step *step);

/* Fails if it has changed since it was opened. */
void copy_check_source(struct step *step);

/* ---- On the destination's side ---- */

/*
 * The file that the copy replaces may have an ACL, which the copy will not. So this removes from the copy's
 * mode the rights that the ACL withheld.
 */
void copy_narrow_mode(struct step *step);

/* Whether the destination has the source's size and time, and the mode that a copy would get. */
bool copy_is_there_already(struct step *step);

/* Narrows the mode, and skips a copy that is not needed. */
void copy_decide(struct step *step);

/*
 * Opens the file that an earlier attempt left, if it is the user's own, or else makes it. It notes no
 * failure.
 */
int copy_open_own(struct step *step, const char *path, mode_t mode, struct handle *handle, struct stat *st,
		  bool *made);

int copy_set_attributes(struct step *step);

/* Before the draft is read back, which must not change the access time that it was given. */
void copy_prepare_readback(struct step *step);

/* Closes the draft, and gives it the destination's name. */
void copy_rename_draft(struct step *step);
