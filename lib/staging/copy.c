/*
 * Copying files. A copy is a draft until it is whole, synced and verified, and is then renamed.
 *
 * A draft's name stands for one version of its source, and it is never emptied. So two movers that meet on
 * one, as after a restart, write the same bytes, and either may publish it. Beside the draft of a file that
 * goes in parts is a file of marks, with a word for each part that is done.
 */
#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "staging/mover.h"
#include "util/crc32c.h"

#define SOURCE 0
#define DESTINATION 1
#define MARKS_SUFFIX ".parts"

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
	uint64_t start, end;
	uint32_t crc;
	struct transfer sync;
	char draft_path[BB_PATH_MAX];
};

static int
at_source(struct copy *copy, long status)
{
	return step_note(copy->step, SOURCE, status < 0 ? (int)status : 0);
}

static int
at_destination(struct copy *copy, long status)
{
	return step_note(copy->step, DESTINATION, status < 0 ? (int)status : 0);
}

static bool
goes_on(const struct copy *copy)
{
	return copy->step->outcome.status == 0 && !copy->step->outcome.skipped;
}

/* The device is left out, since it differs from one node to the next. */
static uint64_t
version_of(const struct stat *st, uint64_t part_bytes)
{
	static const unsigned char key[crypto_shorthash_KEYBYTES];
	const uint64_t words[] = {st->st_ino,	       st->st_size,	   st->st_mtim.tv_sec,
				  st->st_mtim.tv_nsec, st->st_ctim.tv_sec, st->st_ctim.tv_nsec,
				  part_bytes};
	uint64_t version;

	crypto_shorthash((unsigned char *)&version, (const unsigned char *)words, sizeof(words), key);
	return version;
}

static bool
look_alike(const struct stat *a, const struct stat *b)
{
	return S_ISREG(a->st_mode) && S_ISREG(b->st_mode) && a->st_size == b->st_size &&
	       a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

/* As with cp, a copy that has another owner or group loses that set-id bit. */
static mode_t
mode_for(const struct stat *source, const struct stat *made)
{
	return source->st_mode & ALLPERMS & ~(source->st_uid != made->st_uid ? S_ISUID : 0) &
	       ~(source->st_gid != made->st_gid ? S_ISGID : 0);
}

static bool
is_sparse(const struct stat *st)
{
	return st->st_blocks * 512 < st->st_size;
}

/* ---- Opening ---- */

static void
prepare(struct copy *copy, struct mover *mover, struct step *step)
{
	memset(copy, 0, offsetof(struct copy, draft_path) + 1);
	copy->mover = mover;
	copy->step = step;
	copy->from = step->sides[SOURCE];
	copy->to = step->sides[DESTINATION];
}

static int
open_source(struct copy *copy)
{
	const struct bb_step *wire = copy->step->wire;
	int flags = O_RDONLY | (wire->flags & BB_STEP_FOLLOW ? 0 : O_NOFOLLOW);
	int rc = copy->from->open(copy->mover, copy->step->paths[SOURCE], flags, 0, &copy->source,
				  &copy->source_st);

	if (rc != 0 || !S_ISREG(copy->source_st.st_mode)) {
		return at_source(copy, rc ?: -BB_STAGE_ECHANGED);
	}
	/* The copy has no ACL. Its mode must still keep out whom the replaced file's ACL did. */
	if (copy->to == &backing_side && !(wire->flags & BB_STEP_FRESH)) {
		copy->source_st.st_mode &=
			~backing_side_withholds(copy->mover, copy->step->paths[DESTINATION]);
	}
	copy->version = version_of(&copy->source_st, wire->part_bytes);
	copy->end = (uint64_t)copy->source_st.st_size;
	return at_destination(
		copy, draft_path(copy->step->paths[DESTINATION], copy->version, "", copy->draft_path));
}

static bool
is_there_already(struct copy *copy)
{
	struct stat st;

	return copy->to->stat(copy->mover, copy->step->paths[DESTINATION], false, &st) == 0 &&
	       look_alike(&st, &copy->source_st) &&
	       (st.st_mode & ALLPERMS) == mode_for(&copy->source_st, &st);
}

static bool
is_skipped(struct copy *copy)
{
	copy->step->outcome.skipped = !(copy->step->wire->flags & BB_STEP_FRESH) &&
				      !(copy->mover->work->errand.flags & BB_ERRAND_FORCE) &&
				      is_there_already(copy);
	return copy->step->outcome.skipped;
}

/* Opens the file that an earlier attempt left, if it is the user's own, or else makes it. */
static int
open_own(struct copy *copy, const char *path, mode_t mode, struct handle *handle, struct stat *st, bool *made)
{
	const struct side *side = copy->to;
	const int making = O_RDWR | O_CREAT | O_EXCL;
	int rc = side->open(copy->mover, path, making, mode, handle, st);

	*made = rc != -EEXIST;
	if (*made) {
		return rc;
	}
	if (side->open(copy->mover, path, O_RDWR | O_NOFOLLOW, 0, handle, st) == 0 && S_ISREG(st->st_mode) &&
	    st->st_nlink == 1 && st->st_uid == copy->mover->user.uid) {
		return 0;
	}
	*made = true;
	side->close(copy->mover, handle);
	side->unlink(copy->mover, path);
	return side->open(copy->mover, path, making, mode, handle, st);
}

static void
close_both(struct copy *copy)
{
	copy->from->close(copy->mover, &copy->source);
	copy->to->close(copy->mover, &copy->draft);
}

/* ---- The data ---- */

struct stretch {
	uint64_t offset;
	uint64_t size;	   /* 0 at the end */
	uint64_t data_end; /* of the source's extent */
};

/* Goes on to the next buffer's worth of the source's data. */
static int
advance(struct copy *copy, struct stretch *at)
{
	at->offset += at->size;
	if (!is_sparse(&copy->source_st)) {
		at->data_end = copy->end;
	} else if (at->offset >= at->data_end && at->offset < copy->end) {
		off_t data = copy->from->seek(copy->mover, &copy->source, at->offset, SEEK_DATA);
		off_t hole = data < 0 ? data : copy->from->seek(copy->mover, &copy->source, data, SEEK_HOLE);

		if (hole < 0 && hole != -ENXIO && hole != -EINVAL) {
			return at_source(copy, hole);
		}
		if (data != -EINVAL) {
			at->offset = data < 0 ? copy->end : bb_min(data, copy->end);
		}
		at->data_end = hole > data ? bb_min(hole, copy->end) : copy->end;
	}
	at->size = bb_min(at->data_end - bb_min(at->offset, at->data_end), MOVER_BUFFER_BYTES);
	return at_source(copy, copy->mover->work->cancelled ? -ECANCELED : 0);
}

static void
start(struct copy *copy, unsigned which, enum backing_op op, struct transfer *transfer, unsigned buffer,
      struct stretch at)
{
	if (at.size > 0) {
		mover_start(copy->mover, copy->step->sides[which],
			    which == SOURCE ? &copy->source : &copy->draft, transfer, op,
			    (struct iovec){copy->mover->buffers[buffer], at.size}, at.offset);
	}
}

/* One buffer is read while the other is written. */
static int
move_data(struct copy *copy)
{
	struct transfer reading = {0}, writing = {0};
	struct stretch at = {.offset = copy->start};
	int rc = advance(copy, &at);

	if (rc == 0) {
		start(copy, SOURCE, BACKING_READ, &reading, 0, at);
	}
	for (unsigned buffer = 0; rc == 0 && at.size > 0; buffer ^= 1) {
		ssize_t got = mover_wait(copy->mover, &reading);
		struct stretch full = at;

		rc = at_source(copy, got >= 0 && (uint64_t)got != full.size ? -BB_STAGE_ECHANGED : got);
		rc = rc ?: at_destination(copy, mover_wait(copy->mover, &writing));
		rc = rc ?: advance(copy, &at);
		if (rc == 0 && copy->to->is_remote) {
			copy->crc = bb_crc32c(copy->crc, copy->mover->buffers[buffer], full.size);
			start(copy, DESTINATION, BACKING_WRITE, &writing, buffer, full);
			start(copy, SOURCE, BACKING_READ, &reading, buffer ^ 1, at);
		} else if (rc == 0) {
			start(copy, SOURCE, BACKING_READ, &reading, buffer ^ 1, at);
			start(copy, DESTINATION, BACKING_WRITE, &writing, buffer, full);
		}
		copy->mover->work->moved_bytes += full.size;
	}
	mover_wait(copy->mover, &reading);
	at_destination(copy, mover_wait(copy->mover, &writing));
	return copy->step->outcome.status;
}

/* The buffer needs none: it checks each write against the checksum that the client took of what was read. */
static int
verify(struct copy *copy)
{
	struct transfer reading = {0};
	struct stretch at = {.offset = copy->start};
	uint32_t crc = 0;

	if (!copy->to->is_remote) {
		return 0;
	}
	/* Reading the copy must not change the access time that it was given. */
	fcntl(copy->draft.fd, F_SETFL, O_NOATIME);
	if (copy->mover->work->errand.flags & BB_ERRAND_REREAD) {
		posix_fadvise(copy->draft.fd, (off_t)copy->start, (off_t)(copy->end - copy->start),
			      POSIX_FADV_DONTNEED);
	}
	while (advance(copy, &at) == 0 && at.size > 0) {
		start(copy, DESTINATION, BACKING_READ, &reading, 0, at);

		ssize_t got = mover_wait(copy->mover, &reading);

		if (got < 0) {
			return at_destination(copy, got);
		}
		crc = bb_crc32c(crc, copy->mover->buffers[0], (size_t)got);
	}
	at_destination(copy, crc != copy->crc ? -BB_STAGE_EMISMATCH : 0);
	return copy->step->outcome.status;
}

static int
check_source(struct copy *copy)
{
	struct stat st;
	int rc = copy->from->fstat(copy->mover, &copy->source, &st);

	return at_source(copy, rc ?: look_alike(&st, &copy->source_st) ? 0 : -BB_STAGE_ECHANGED);
}

/* ---- Finishing ---- */

static int
set_attributes(struct copy *copy)
{
	const struct timespec times[2] = {copy->source_st.st_atim, copy->source_st.st_mtim};
	mode_t mode = mode_for(&copy->source_st, &copy->draft_st);
	int rc = mode != (copy->draft_st.st_mode & ALLPERMS)
			 ? copy->to->chmod(copy->mover, &copy->draft, mode)
			 : 0;

	return at_destination(copy, rc ?: copy->to->utimens(copy->mover, &copy->draft, times));
}

/* Another mover that could not open the draft may have put its own, half made, in its place. */
static int
check_draft_name(struct copy *copy)
{
	struct stat st;
	int rc = copy->to->stat(copy->mover, copy->draft_path, false, &st);

	return rc ?: st.st_ino == copy->draft_st.st_ino ? 0 : -EBUSY;
}

static int
publish(struct copy *copy)
{
	int named = check_draft_name(copy);
	int rc = copy->to->close(copy->mover, &copy->draft) ?: named;

	rc = rc ?: copy->to->rename(copy->mover, copy->draft_path, copy->step->paths[DESTINATION]);
	return at_destination(copy, (rc == -ENOENT || rc == -EBUSY) && is_there_already(copy) ? 0 : rc);
}

/* ---- Whole files ---- */

static void
write_draft(struct copy *copy)
{
	bool made;

	if (open_source(copy) != 0 || is_skipped(copy) ||
	    at_destination(copy, open_own(copy, copy->draft_path,
					  (copy->source_st.st_mode & ACCESSPERMS) | S_IRUSR | S_IWUSR,
					  &copy->draft, &copy->draft_st, &made)) != 0) {
		return;
	}
	if (is_sparse(&copy->source_st) || (uint64_t)copy->draft_st.st_size > copy->end) {
		at_destination(copy, copy->to->truncate(copy->mover, &copy->draft, copy->end));
	}
	if (goes_on(copy) && move_data(copy) == 0 && check_source(copy) == 0) {
		set_attributes(copy);
	}
}

static void
finish(struct copy *copy)
{
	bool has_draft = copy->draft.is_open;
	ssize_t synced = mover_wait(copy->mover, &copy->sync);

	if (goes_on(copy) && at_destination(copy, synced) == 0 && verify(copy) == 0) {
		publish(copy);
	}
	close_both(copy);
	int status = copy->step->outcome.status;

	/* After these two the draft may be another mover's. */
	if (has_draft && status != 0 && status != -ECANCELED && status != -EBUSY) {
		copy->to->unlink(copy->mover, copy->draft_path);
	}
}

void
copy_files(struct mover *mover, struct step *steps, unsigned count)
{
	struct copy *copies = malloc(count * sizeof(*copies));

	for (unsigned i = 0; i < count; i++) {
		if (copies == NULL) {
			step_note(&steps[i], SOURCE, -ENOMEM);
			continue;
		}
		prepare(&copies[i], mover, &steps[i]);
		write_draft(&copies[i]);
		if (!copies[i].to->is_remote) {
			finish(&copies[i]);
		} else if (goes_on(&copies[i])) {
			/* The storage can take it while the next are written. */
			sync_file_range(copies[i].draft.fd, 0, 0, SYNC_FILE_RANGE_WRITE);
		}
	}
	if (copies != NULL && copies->to->is_remote) {
		for (unsigned i = 0; i < count; i++) {
			if (goes_on(&copies[i])) {
				mover_start(mover, copies[i].to, &copies[i].draft, &copies[i].sync,
					    BACKING_FSYNC, (struct iovec){0}, 0);
			}
		}
		for (unsigned i = 0; i < count; i++) {
			finish(&copies[i]);
		}
	}
	free(copies);
}

/* ---- Files in parts ---- */

static int
marks_path(const struct step *step, uint64_t version, char path[BB_PATH_MAX])
{
	return draft_path(step->paths[DESTINATION], version, MARKS_SUFFIX, path);
}

/* The draft gets its size last, so one that has it has no marks but its own. */
static int
begin_draft(struct copy *copy)
{
	char path[BB_PATH_MAX];
	struct handle marks = {0};
	struct stat st;
	bool made;
	int rc = marks_path(copy->step, copy->version, path);

	rc = rc ?: open_own(copy, path, 0600, &marks, &st, &made);
	rc = rc ?: open_own(copy, copy->draft_path, 0600, &copy->draft, &copy->draft_st, &made);
	if (rc == 0 && (made || (uint64_t)copy->draft_st.st_size != copy->end)) {
		rc = copy->to->truncate(copy->mover, &marks, 0);
		rc = rc ?: st.st_size > 0 ? mover_sync(copy->mover, copy->to, &marks) : 0;
		rc = rc ?: copy->to->truncate(copy->mover, &copy->draft, copy->end);
	}
	if (rc != 0 && marks.is_open) {
		copy->to->unlink(copy->mover, path);
		copy->to->unlink(copy->mover, copy->draft_path);
	}
	copy->to->close(copy->mover, &marks);
	return at_destination(copy, rc);
}

void
copy_begin(struct mover *mover, struct step *step)
{
	char path[BB_PATH_MAX];
	struct copy copy;

	prepare(&copy, mover, step);
	if (open_source(&copy) == 0 && !is_skipped(&copy) && begin_draft(&copy) == 0) {
		const struct bb_draft draft = {copy.version, copy.draft_st.st_ino, copy.end};

		memcpy(step->payload, &draft, sizeof(draft));
		step->outcome.length += sizeof(draft);
	}
	/* A crash may have come between the rename and the removal of the marks. */
	if (step->outcome.skipped && marks_path(step, copy.version, path) == 0) {
		copy.to->unlink(mover, path);
	}
	close_both(&copy);
}

/*
 * Opens the source, and the draft that BEGIN made of it. A draft that has gone is for the caller to judge.
 */
static int
reopen(struct copy *copy)
{
	const struct bb_draft *draft = &copy->step->wire->draft;
	int rc = open_source(copy)
			 ?: at_source(copy, copy->version != draft->version ? -BB_STAGE_ECHANGED : 0);

	if (rc == 0) {
		/* PUBLISH may have given it the source's mode already. */
		int access = copy->step->wire->kind == BB_STEP_PART ? O_RDWR : O_RDONLY;

		rc = copy->to->open(copy->mover, copy->draft_path, access | O_NOFOLLOW, 0, &copy->draft,
				    &copy->draft_st);
	}
	return rc ?: copy->draft_st.st_ino == draft->ino && S_ISREG(copy->draft_st.st_mode) ? 0 : -ESTALE;
}

static ssize_t
move_mark(struct copy *copy, const struct handle *marks, enum backing_op op, uint64_t *mark)
{
	const struct bb_step *wire = copy->step->wire;
	struct transfer transfer = {0};

	mover_start(copy->mover, copy->to, marks, &transfer, op, (struct iovec){mark, sizeof(*mark)},
		    wire->offset / wire->part_bytes * sizeof(*mark));
	return mover_wait(copy->mover, &transfer);
}

/* A mark only saves work, so it is neither synced nor missed. */
static void
fill_part(struct copy *copy, const struct handle *marks)
{
	const struct bb_step *wire = copy->step->wire;
	uint64_t done_mark = (wire->draft.version ^ wire->draft.ino) | 1;
	uint64_t mark = 0;

	if (marks->is_open && move_mark(copy, marks, BACKING_READ, &mark) > 0 && mark == done_mark) {
		copy->step->outcome.skipped = true;
		return;
	}
	copy->start = bb_min(wire->offset, copy->end);
	copy->end = copy->start + bb_min(wire->part_bytes, copy->end - copy->start);
	if (move_data(copy) == 0 &&
	    at_destination(copy, mover_sync(copy->mover, copy->to, &copy->draft)) == 0 && verify(copy) == 0 &&
	    marks->is_open) {
		move_mark(copy, marks, BACKING_WRITE, &done_mark);
	}
}

void
copy_part(struct mover *mover, struct step *step)
{
	char path[BB_PATH_MAX];
	struct handle marks = {0};
	struct copy copy;
	struct stat st;

	prepare(&copy, mover, step);
	if (at_destination(&copy, step->wire->part_bytes == 0 ? -EINVAL : reopen(&copy)) == 0) {
		if (marks_path(step, copy.version, path) == 0) {
			copy.to->open(mover, path, O_RDWR | O_NOFOLLOW, 0, &marks, &st);
		}
		fill_part(&copy, &marks);
		copy.to->close(mover, &marks);
	}
	close_both(&copy);
}

void
copy_publish(struct mover *mover, struct step *step)
{
	char path[BB_PATH_MAX];
	struct copy copy;

	prepare(&copy, mover, step);

	int rc = reopen(&copy);
	bool done_before = rc == -ENOENT && step->outcome.status == 0 && is_there_already(&copy);

	if (!done_before && at_destination(&copy, rc) == 0 && set_attributes(&copy) == 0 &&
	    at_destination(&copy, mover_sync(mover, copy.to, &copy.draft)) == 0) {
		publish(&copy);
	}
	if (step->outcome.status == 0 && marks_path(step, copy.version, path) == 0) {
		copy.to->unlink(mover, path);
	}
	close_both(&copy);
}

void
copy_discard(struct mover *mover, struct step *step)
{
	static const char *const suffixes[] = {"", MARKS_SUFFIX};
	char path[BB_PATH_MAX];

	for (size_t i = 0; i < BB_COUNT_OF(suffixes); i++) {
		if (draft_path(step->paths[DESTINATION], step->wire->draft.version, suffixes[i], path) == 0) {
			step->sides[DESTINATION]->unlink(mover, path);
		}
	}
}
