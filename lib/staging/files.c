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

#include "staging/copy.h"
#include "staging/draft.h"

#define SMALL_BYTES (64 * BB_KIB)

static bool
goes_at_once(const struct copy *copy)
{
	return copy_goes_on(copy) && copy->contents != NULL;
}

static bool
goes_in_pieces(const struct copy *copy)
{
	return copy_goes_on(copy) && copy->contents == NULL;
}

/* ---- Before the drafts ---- */

static bool
may_be_there(const struct copy *copy)
{
	return copy_goes_on(copy) && !(copy->step->wire->flags & BB_STEP_FRESH);
}

static bool
is_small(const struct copy *copy)
{
	return copy_goes_on(copy) && copy->end <= SMALL_BYTES && !is_sparse(&copy->source_st);
}

/* Without memory for its contents, it goes in pieces like a large one. */
static void
load_contents(struct copy *copy)
{
	copy->contents = malloc(bb_max(copy->end, 1));
	if (copy->contents == NULL) {
		return;
	}
	ssize_t got = copy->from->read(copy->mover, &copy->source, copy->contents, copy->end, 0);

	if (at_source(copy, whole_or(got, copy->end, -BB_STAGE_ECHANGED)) == 0) {
		copy_check_source(copy);
	}
	copy->from->close(copy->mover, &copy->source);
}

/* ---- The drafts, on the destination's side ---- */

static void
begin_draft(struct copy *copy)
{
	mode_t mode = (copy->source_st.st_mode & ACCESSPERMS) | S_IRUSR | S_IWUSR;
	bool made;

	if (copy->mover->is_cancelled) {
		at_source(copy, -ECANCELED);
		return;
	}
	int rc = copy_open_own(copy, copy->draft_path, mode, &copy->draft, &copy->draft_st, &made);

	if (rc == 0 && (is_sparse(&copy->source_st) || (uint64_t)copy->draft_st.st_size > copy->end)) {
		rc = copy->to->truncate(copy->mover, &copy->draft, copy->end);
	}
	if (rc == 0 && copy->contents != NULL && copy->end > 0) {
		rc = copy->to->write(copy->mover, &copy->draft, copy->contents, copy->end, 0);
		copy->mover->moved_bytes += copy->end;
	}
	at_destination(copy, rc);
}

static void
compare_contents(struct copy *copy)
{
	char found[SMALL_BYTES];
	ssize_t got = copy->to->read(copy->mover, &copy->draft, found, copy->end, 0);

	if (at_destination(copy, whole_or(got, copy->end, -BB_STAGE_EMISMATCH)) == 0 &&
	    memcmp(found, copy->contents, copy->end) != 0) {
		at_destination(copy, -BB_STAGE_EMISMATCH);
	}
}

static bool
has_draft(const struct copy *copy)
{
	return copy->draft.is_open;
}

static void
end_draft(struct copy *copy)
{
	if (copy_goes_on(copy)) {
		copy_rename_draft(copy);
	}
	copy->to->close(copy->mover, &copy->draft);

	/* After ECANCELED and EBUSY the draft may be another mover's. */
	int status = copy->step->outcome.status;

	if (status != 0 && status != -ECANCELED && status != -EBUSY) {
		copy->to->unlink(copy->mover, copy->draft_path);
	}
}

/* Files whose drafts are made together. */
struct group {
	struct copy *copies;
	unsigned count;
};

/* The syncs are made side by side, so that the storage can commit them together. */
static void
sync_drafts(const struct group *group)
{
	struct mover *mover = group->copies->mover;
	int fds[BB_STEPS_MAX] = {0}, statuses[BB_STEPS_MAX];
	unsigned count = 0;

	for (unsigned i = 0; i < group->count; i++) {
		if (copy_goes_on(&group->copies[i])) {
			fds[count] = group->copies[i].draft.fd;
			sync_file_range(fds[count++], 0, 0, SYNC_FILE_RANGE_WRITE);
		}
	}
	backing_sync_files(&mover->ring, fds, statuses, count);
	for (unsigned i = 0, synced = 0; synced < count; i++) {
		if (copy_goes_on(&group->copies[i])) {
			at_destination(&group->copies[i], statuses[synced++]);
		}
	}
}

/* Ends all the drafts but those that have yet to be read back in pieces. */
static int
seal_drafts(void *argument)
{
	const struct group *group = argument;
	bool is_backing = group->copies->to->is_backing;

	for (unsigned i = 0; i < group->count; i++) {
		if (copy_goes_on(&group->copies[i])) {
			copy_set_attributes(&group->copies[i]);
		}
	}
	if (is_backing) {
		sync_drafts(group);
	}
	for (unsigned i = 0; i < group->count; i++) {
		struct copy *copy = &group->copies[i];

		if (is_backing && copy_goes_on(copy)) {
			copy_prepare_readback(copy);
		}
		if (is_backing && goes_at_once(copy)) {
			compare_contents(copy);
		}
		if (has_draft(copy) && !(is_backing && goes_in_pieces(copy))) {
			end_draft(copy);
		}
	}
	return 0;
}

static void
make_drafts(struct copy *copies, unsigned count)
{
	bool has_drafts = false;

	copies_on(copies, count, DESTINATION, copy_goes_on, begin_draft);
	for (unsigned i = 0; i < count; i++) {
		has_drafts |= has_draft(&copies[i]);
		if (goes_in_pieces(&copies[i])) {
			copy_move_data(&copies[i]);
			copies_on(&copies[i], 1, SOURCE, copy_goes_on, copy_check_source);
		}
	}
	int rc = has_drafts ? mover_on(copies->mover, copies->to, seal_drafts, &(struct group){copies, count})
			    : 0;

	for (unsigned i = 0; i < count; i++) {
		if (has_draft(&copies[i]) && at_destination(&copies[i], rc) == 0) {
			copy_verify(&copies[i]);
		}
	}
	copies_on(copies, count, DESTINATION, has_draft, end_draft);
}

void
copy_files(struct step *steps, unsigned count)
{
	struct copy *copies = malloc(count * sizeof(*copies));

	if (copies == NULL) {
		for (unsigned i = 0; i < count; i++) {
			step_note(&steps[i], SOURCE, -ENOMEM);
		}
		return;
	}
	for (unsigned i = 0; i < count; i++) {
		copy_init(&copies[i], &steps[i]);
	}
	copies_on(copies, count, SOURCE, copy_goes_on, copy_open_source);
	copies_on(copies, count, DESTINATION, may_be_there, copy_decide);
	copies_on(copies, count, SOURCE, is_small, load_contents);

	/*
	 * The buffer has no sync to share. There each file is finished before the next is begun, so the space
	 * of one that has failed, or been replaced, is free for those that follow.
	 */
	unsigned together = steps->sides[DESTINATION]->is_backing ? count : 1;

	for (unsigned i = 0; i < count; i += together) {
		make_drafts(&copies[i], together);
	}
	copies_close_sources(copies, count);
	for (unsigned i = 0; i < count; i++) {
		free(copies[i].contents);
	}
	free(copies);
}
