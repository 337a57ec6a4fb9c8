/*
 * Copying a large file in parts. Beside its draft is a file of marks, with a word for each part that is done,
 * so that a copy which is run again can skip those.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "staging/draft.h"
#include "staging/steps.h"

#define MARKS_SUFFIX ".parts"

static int
marks_path(const struct step *step, char path[BB_PATH_MAX])
{
	return draft_path(step->paths[DESTINATION], step->version, MARKS_SUFFIX, path);
}

static void
remove_marks(struct step *step)
{
	char path[BB_PATH_MAX];

	if (marks_path(step, path) == 0) {
		side_unlink(step->sides[DESTINATION], path);
	}
}

static void
close_draft(struct step *step)
{
	handle_close(&step->marks);
	handle_close(&step->draft);
}

/* ---- BEGIN ---- */

/*
 * Marks that an earlier draft left must not count for a new one. So they are cleared before the draft gets
 * its size, and a draft that has its size can trust them.
 */
static int
make_draft(struct step *step)
{
	char path[BB_PATH_MAX];
	struct stat st;
	bool made;
	int rc = marks_path(step, path);

	rc = rc ?: copy_open_own(step, path, 0600, &step->marks, &st, &made);
	rc = rc ?: copy_open_own(step, step->draft_path, 0600, &step->draft, &step->draft_st, &made);
	if (rc == 0 && (made || (uint64_t)step->draft_st.st_size != step->end)) {
		rc = handle_truncate(&step->marks, 0);
		if (rc == 0 && st.st_size > 0) {
			rc = handle_sync(&step->marks);
		}
		rc = rc ?: handle_truncate(&step->draft, step->end);
	}
	if (rc != 0 && step->marks.side != NULL) {
		side_unlink(step->sides[DESTINATION], path);
		side_unlink(step->sides[DESTINATION], step->draft_path);
	}
	return rc;
}

static void
begin(struct step *step)
{
	copy_decide(step);
	if (step->outcome.skipped) {
		/* A crash may have come between the rename and the removal of the marks. */
		remove_marks(step);
	} else if (at_destination(step, make_draft(step)) == 0) {
		const struct bb_draft draft = {step->version, step->draft_st.st_ino, step->end};

		memcpy(step->payload, &draft, sizeof(draft));
		step->outcome.length += sizeof(draft);
	}
	close_draft(step);
}

void
copy_begin(struct step *step)
{
	steps_on(step, 1, SOURCE, step_goes_on, copy_open_source);
	steps_on(step, 1, DESTINATION, step_goes_on, begin);
	copy_close_sources(step, 1);
}

/* ---- PART ---- */

static void
reopen_source(struct step *step)
{
	copy_open_source(step);
	at_source(step, step->version != step->wire->draft.version ? -BB_STAGE_ECHANGED : 0);
}

/*
 * Opens the draft that BEGIN made. It notes no failure: for PUBLISH, a draft that has gone may be one that
 * an earlier try has renamed.
 */
static int
reopen_draft(struct step *step, int access)
{
	int rc = side_open(step->sides[DESTINATION], step->draft_path, access | O_NOFOLLOW, 0, &step->draft,
			   &step->draft_st);
	bool is_same = step->draft_st.st_ino == step->wire->draft.ino && S_ISREG(step->draft_st.st_mode);

	return rc == 0 && !is_same ? -ESTALE : rc;
}

static uint64_t
done_mark(const struct bb_step *wire)
{
	return (wire->draft.version ^ wire->draft.ino) | 1;
}

static uint64_t
mark_offset(const struct bb_step *wire)
{
	return wire->offset / wire->part_bytes * sizeof(uint64_t);
}

/* A mark only saves work, so it is not synced, and a failure to read or write one is ignored. */
static void
open_part(struct step *step)
{
	const struct bb_step *wire = step->wire;
	char path[BB_PATH_MAX];
	uint64_t mark = 0;
	struct stat st;

	if (at_destination(step, reopen_draft(step, O_RDWR)) == 0 && marks_path(step, path) == 0 &&
	    side_open(step->sides[DESTINATION], path, O_RDWR | O_NOFOLLOW, 0, &step->marks, &st) == 0 &&
	    handle_read(&step->marks, &mark, sizeof(mark), mark_offset(wire)) > 0) {
		step->outcome.skipped = mark == done_mark(wire);
	}
	step->start = bb_min(wire->offset, step->end);
	step->end = step->start + bb_min(wire->part_bytes, step->end - step->start);
}

static void
sync_part(struct step *step)
{
	if (at_destination(step, handle_sync(&step->draft)) == 0 && step->sides[DESTINATION]->is_backing) {
		copy_prepare_readback(step);
	}
}

static void
close_part(struct step *step)
{
	uint64_t mark = done_mark(step->wire);

	if (step_goes_on(step) && step->marks.side != NULL) {
		handle_write(&step->marks, &mark, sizeof(mark), mark_offset(step->wire));
	}
	close_draft(step);
}

void
copy_part(struct step *step)
{
	at_destination(step, step->wire->part_bytes == 0 ? -EINVAL : 0);
	steps_on(step, 1, SOURCE, step_goes_on, reopen_source);
	steps_on(step, 1, DESTINATION, step_goes_on, open_part);
	if (step_goes_on(step)) {
		copy_move_data(step);
	}
	steps_on(step, 1, DESTINATION, step_goes_on, sync_part);
	if (step_goes_on(step)) {
		copy_verify(step);
	}
	steps_on(step, 1, DESTINATION, has_draft, close_part);
	copy_close_sources(step, 1);
}

/* ---- PUBLISH and DISCARD ---- */

static void
publish(struct step *step)
{
	copy_narrow_mode(step);

	/*
	 * An earlier try may have given the draft the source's mode already, which need not let it be
	 * written.
	 */
	int rc = reopen_draft(step, O_RDONLY);
	bool done_before = rc == -ENOENT && copy_is_there_already(step);

	if (!done_before && at_destination(step, rc) == 0 && copy_set_attributes(step) == 0 &&
	    at_destination(step, handle_sync(&step->draft)) == 0) {
		copy_rename_draft(step);
	}
	if (step_goes_on(step)) {
		remove_marks(step);
	}
	close_draft(step);
}

void
copy_publish(struct step *step)
{
	steps_on(step, 1, SOURCE, step_goes_on, reopen_source);
	steps_on(step, 1, DESTINATION, step_goes_on, publish);
	copy_close_sources(step, 1);
}

static void
discard(struct step *step)
{
	step->version = step->wire->draft.version;
	if (draft_path(step->paths[DESTINATION], step->version, "", step->draft_path) == 0) {
		side_unlink(step->sides[DESTINATION], step->draft_path);
	}
	remove_marks(step);
}

void
copy_discard(struct step *step)
{
	steps_on(step, 1, DESTINATION, step_goes_on, discard);
}
