/*
 * Copying a large file in parts. Beside its draft is a file of marks, with a word for each part that is done,
 * so that a copy which is run again can skip those.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "staging/copy.h"
#include "staging/draft.h"

#define MARKS_SUFFIX ".parts"

static int
marks_path(const struct step *step, uint64_t version, char path[BB_PATH_MAX])
{
	return draft_path(step->paths[DESTINATION], version, MARKS_SUFFIX, path);
}

static void
remove_marks(struct copy *copy)
{
	char path[BB_PATH_MAX];

	if (marks_path(copy->step, copy->version, path) == 0) {
		copy->to->unlink(copy->mover, path);
	}
}

static void
close_draft(struct copy *copy)
{
	copy->to->close(copy->mover, &copy->marks);
	copy->to->close(copy->mover, &copy->draft);
}

/* ---- BEGIN ---- */

/* The draft gets its size last, so one that has it has no marks but its own. */
static int
make_draft(struct copy *copy)
{
	char path[BB_PATH_MAX];
	struct stat st;
	bool made;
	int rc = marks_path(copy->step, copy->version, path);

	rc = rc ?: copy_open_own(copy, path, 0600, &copy->marks, &st, &made);
	rc = rc ?: copy_open_own(copy, copy->draft_path, 0600, &copy->draft, &copy->draft_st, &made);
	if (rc == 0 && (made || (uint64_t)copy->draft_st.st_size != copy->end)) {
		rc = copy->to->truncate(copy->mover, &copy->marks, 0);
		if (rc == 0 && st.st_size > 0) {
			rc = copy->to->sync(copy->mover, &copy->marks);
		}
		rc = rc ?: copy->to->truncate(copy->mover, &copy->draft, copy->end);
	}
	if (rc != 0 && copy->marks.is_open) {
		copy->to->unlink(copy->mover, path);
		copy->to->unlink(copy->mover, copy->draft_path);
	}
	return rc;
}

static void
begin(struct copy *copy)
{
	copy_decide(copy);
	if (copy->step->outcome.skipped) {
		/* A crash may have come between the rename and the removal of the marks. */
		remove_marks(copy);
	} else if (at_destination(copy, make_draft(copy)) == 0) {
		const struct bb_draft draft = {copy->version, copy->draft_st.st_ino, copy->end};

		memcpy(copy->step->payload, &draft, sizeof(draft));
		copy->step->outcome.length += sizeof(draft);
	}
	close_draft(copy);
}

void
copy_begin(struct step *step, unsigned count)
{
	struct copy copy;

	copy_init(&copy, step);
	copies_on(&copy, count, SOURCE, copy_goes_on, copy_open_source);
	copies_on(&copy, count, DESTINATION, copy_goes_on, begin);
	copies_close_sources(&copy, count);
}

/* ---- PART ---- */

static void
reopen_source(struct copy *copy)
{
	copy_open_source(copy);
	at_source(copy, copy->version != copy->step->wire->draft.version ? -BB_STAGE_ECHANGED : 0);
}

/*
 * Opens the draft that BEGIN made. Whether it is a failure that the draft has gone is for the caller to
 * judge.
 */
static int
reopen_draft(struct copy *copy, int access)
{
	int rc = copy->to->open(copy->mover, copy->draft_path, access | O_NOFOLLOW, 0, &copy->draft,
				&copy->draft_st);
	bool is_same =
		copy->draft_st.st_ino == copy->step->wire->draft.ino && S_ISREG(copy->draft_st.st_mode);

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

/* A mark only saves work, so it is neither synced nor missed. */
static void
open_part(struct copy *copy)
{
	const struct bb_step *wire = copy->step->wire;
	char path[BB_PATH_MAX];
	uint64_t mark = 0;
	struct stat st;

	if (at_destination(copy, reopen_draft(copy, O_RDWR)) == 0 &&
	    marks_path(copy->step, copy->version, path) == 0 &&
	    copy->to->open(copy->mover, path, O_RDWR | O_NOFOLLOW, 0, &copy->marks, &st) == 0 &&
	    copy->to->read(copy->mover, &copy->marks, &mark, sizeof(mark), mark_offset(wire)) > 0) {
		copy->step->outcome.skipped = mark == done_mark(wire);
	}
	copy->start = bb_min(wire->offset, copy->end);
	copy->end = copy->start + bb_min(wire->part_bytes, copy->end - copy->start);
}

static void
sync_part(struct copy *copy)
{
	if (at_destination(copy, copy->to->sync(copy->mover, &copy->draft)) == 0 && copy->to->is_backing) {
		copy_prepare_readback(copy);
	}
}

static bool
has_draft(const struct copy *copy)
{
	return copy->draft.is_open;
}

static void
close_part(struct copy *copy)
{
	uint64_t mark = done_mark(copy->step->wire);

	if (copy_goes_on(copy) && copy->marks.is_open) {
		copy->to->write(copy->mover, &copy->marks, &mark, sizeof(mark),
				mark_offset(copy->step->wire));
	}
	close_draft(copy);
}

void
copy_part(struct step *step, unsigned count)
{
	struct copy copy;

	copy_init(&copy, step);
	at_destination(&copy, step->wire->part_bytes == 0 ? -EINVAL : 0);
	copies_on(&copy, count, SOURCE, copy_goes_on, reopen_source);
	copies_on(&copy, count, DESTINATION, copy_goes_on, open_part);
	if (copy_goes_on(&copy)) {
		copy_move_data(&copy);
	}
	copies_on(&copy, count, DESTINATION, copy_goes_on, sync_part);
	if (copy_goes_on(&copy)) {
		copy_verify(&copy);
	}
	copies_on(&copy, count, DESTINATION, has_draft, close_part);
	copies_close_sources(&copy, count);
}

/* ---- PUBLISH and DISCARD ---- */

static void
publish(struct copy *copy)
{
	copy_narrow_mode(copy);

	/*
	 * An earlier try may have given the draft the source's mode already, which need not let it be
	 * written.
	 */
	int rc = reopen_draft(copy, O_RDONLY);
	bool done_before = rc == -ENOENT && copy_is_there_already(copy);

	if (!done_before && at_destination(copy, rc) == 0 && copy_set_attributes(copy) == 0 &&
	    at_destination(copy, copy->to->sync(copy->mover, &copy->draft)) == 0) {
		copy_rename_draft(copy);
	}
	if (copy_goes_on(copy)) {
		remove_marks(copy);
	}
	close_draft(copy);
}

void
copy_publish(struct step *step, unsigned count)
{
	struct copy copy;

	copy_init(&copy, step);
	copies_on(&copy, count, SOURCE, copy_goes_on, reopen_source);
	copies_on(&copy, count, DESTINATION, copy_goes_on, publish);
	copies_close_sources(&copy, count);
}

static void
discard(struct copy *copy)
{
	copy->version = copy->step->wire->draft.version;
	if (draft_path(copy->step->paths[DESTINATION], copy->version, "", copy->draft_path) == 0) {
		copy->to->unlink(copy->mover, copy->draft_path);
	}
	remove_marks(copy);
}

void
copy_discard(struct step *step, unsigned count)
{
	struct copy copy;

	copy_init(&copy, step);
	copies_on(&copy, count, DESTINATION, copy_goes_on, discard);
}
