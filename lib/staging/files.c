/*
 * Copying whole files. Each trip to the backing file system's side costs two wake-ups, which is more than a
 * small file's system calls do. So all the files of a run take each stage together, and a small file's data
 * is read in one stage and written in the next. A run of small files makes two trips on its way in, and three
 * on its way out.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "staging/draft.h"
#include "staging/steps.h"

#define SMALL_BYTES (64 * BB_KIB)

static bool
goes_at_once(const struct step *step)
{
	return step_goes_on(step) && step->contents != NULL;
}

static bool
goes_in_pieces(const struct step *step)
{
	return step_goes_on(step) && step->contents == NULL;
}

/* ---- Before the drafts ---- */

static bool
may_be_there(const struct step *step)
{
	return step_goes_on(step) && !(step->wire->flags & BB_STEP_FRESH);
}

static bool
is_small(const struct step *step)
{
	return step_goes_on(step) && step->end <= SMALL_BYTES && !is_sparse(&step->source_st);
}

/* Without memory for its contents, it goes in pieces like a large one. */
static void
load_contents(struct step *step)
{
	step->contents = malloc(bb_max(step->end, 1));
	if (step->contents == NULL) {
		return;
	}
	ssize_t got = handle_read(&step->source, step->contents, step->end, 0);

	if (at_source(step, whole_or(got, step->end, -BB_STAGE_ECHANGED)) == 0) {
		copy_check_source(step);
	}
	handle_close(&step->source);
}

/* ---- The drafts, on the destination's side ---- */

static void
begin_draft(struct step *step)
{
	mode_t mode = (step->source_st.st_mode & ACCESSPERMS) | S_IRUSR | S_IWUSR;
	bool made;
	int rc = copy_open_own(step, step->draft_path, mode, &step->draft, &step->draft_st, &made);

	if (rc == 0 && (is_sparse(&step->source_st) || (uint64_t)step->draft_st.st_size > step->end)) {
		rc = handle_truncate(&step->draft, step->end);
	}
	if (rc == 0 && step->contents != NULL && step->end > 0) {
		rc = handle_write(&step->draft, step->contents, step->end, 0);
		step->mover->moved_bytes += step->end;
	}
	at_destination(step, rc);
}

static void
compare_contents(struct step *step)
{
	char found[SMALL_BYTES];
	ssize_t got = handle_read(&step->draft, found, step->end, 0);

	if (at_destination(step, whole_or(got, step->end, -BB_STAGE_EMISMATCH)) == 0 &&
	    memcmp(found, step->contents, step->end) != 0) {
		at_destination(step, -BB_STAGE_EMISMATCH);
	}
}

static void
end_draft(struct step *step)
{
	if (step_goes_on(step)) {
		copy_rename_draft(step);
	}
	handle_close(&step->draft);

	/* After EBUSY the name is another mover's draft. After ECANCELED a new try may be using this one. */
	int status = step->outcome.status;

	if (status != 0 && status != -ECANCELED && status != -EBUSY) {
		side_unlink(step->sides[DESTINATION], step->draft_path);
	}
}

/* Files whose drafts are made together. */
struct group {
	struct step *steps;
	unsigned count;
};

/* The syncs are made side by side, so that the storage can commit them together. */
static void
sync_drafts(const struct group *group)
{
	struct mover *mover = group->steps->mover;
	int fds[BB_STEPS_MAX] = {0}, statuses[BB_STEPS_MAX];
	unsigned count = 0;

	for (unsigned i = 0; i < group->count; i++) {
		if (step_goes_on(&group->steps[i])) {
			fds[count] = group->steps[i].draft.fd;
			sync_file_range(fds[count++], 0, 0, SYNC_FILE_RANGE_WRITE);
		}
	}
	backing_sync_files(&mover->ring, fds, statuses, count);
	for (unsigned i = 0, synced = 0; synced < count; i++) {
		if (step_goes_on(&group->steps[i])) {
			at_destination(&group->steps[i], statuses[synced++]);
		}
	}
}

/* Ends all the drafts but those that have yet to be read back in pieces. */
static int
seal_drafts(void *argument)
{
	const struct group *group = argument;
	bool is_backing = group->steps->sides[DESTINATION]->is_backing;

	for (unsigned i = 0; i < group->count; i++) {
		if (step_goes_on(&group->steps[i])) {
			copy_set_attributes(&group->steps[i]);
		}
	}
	if (is_backing) {
		sync_drafts(group);
	}
	for (unsigned i = 0; i < group->count; i++) {
		struct step *step = &group->steps[i];

		if (is_backing && step_goes_on(step)) {
			copy_prepare_readback(step);
		}
		if (is_backing && goes_at_once(step)) {
			compare_contents(step);
		}
		if (has_draft(step) && !(is_backing && goes_in_pieces(step))) {
			end_draft(step);
		}
	}
	return 0;
}

static void
make_drafts(struct step *steps, unsigned count)
{
	bool has_drafts = false;

	steps_on(steps, count, DESTINATION, step_goes_on, begin_draft);
	for (unsigned i = 0; i < count; i++) {
		has_drafts |= has_draft(&steps[i]);
		if (goes_in_pieces(&steps[i])) {
			copy_move_data(&steps[i]);
			steps_on(&steps[i], 1, SOURCE, step_goes_on, copy_check_source);
		}
	}
	int rc = has_drafts ? mover_on(steps->mover, steps->sides[DESTINATION], seal_drafts,
				       &(struct group){steps, count})
			    : 0;

	for (unsigned i = 0; i < count; i++) {
		if (has_draft(&steps[i]) && at_destination(&steps[i], rc) == 0) {
			copy_verify(&steps[i]);
		}
	}
	steps_on(steps, count, DESTINATION, has_draft, end_draft);
}

void
copy_files(struct step *steps, unsigned count)
{
	steps_on(steps, count, SOURCE, step_goes_on, copy_open_source);
	steps_on(steps, count, DESTINATION, may_be_there, copy_decide);
	steps_on(steps, count, SOURCE, is_small, load_contents);

	/*
	 * The buffer has no sync to share. There each file is finished before the next is begun, so the space
	 * of one that has failed, or been replaced, is free for those that follow.
	 */
	unsigned together = steps->sides[DESTINATION]->is_backing ? count : 1;

	for (unsigned i = 0; i < count; i += together) {
		make_drafts(&steps[i], together);
	}
	copy_close_sources(steps, count);
	for (unsigned i = 0; i < count; i++) {
		free(steps[i].contents);
	}
}
