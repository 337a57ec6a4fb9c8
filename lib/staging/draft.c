#include "staging/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <string.h>
#include <unistd.h>

#include "util/crc32c.h"

/* ---- The source ---- */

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

void
copy_open_source(struct step *step)
{
	const struct bb_step *wire = step->wire;
	int flags = O_RDONLY | (wire->flags & BB_STEP_FOLLOW ? 0 : O_NOFOLLOW);
	int rc = side_open(step->sides[SOURCE], step->paths[SOURCE], flags, 0, &step->source,
			   &step->source_st);

	if (rc != 0 || !S_ISREG(step->source_st.st_mode)) {
		at_source(step, rc ?: -BB_STAGE_ECHANGED);
		return;
	}
	step->version = version_of(&step->source_st, wire->part_bytes);
	step->end = (uint64_t)step->source_st.st_size;
	at_destination(step, draft_path(step->paths[DESTINATION], step->version, "", step->draft_path));
}

void
copy_check_source(struct step *step)
{
	struct stat st;

	if (at_source(step, handle_stat(&step->source, "", &st)) == 0 && !look_alike(&st, &step->source_st)) {
		at_source(step, -BB_STAGE_ECHANGED);
	}
}

static bool
has_source(const struct step *step)
{
	return step->source.side != NULL;
}

static void
close_source(struct step *step)
{
	handle_close(&step->source);
}

void
copy_close_sources(struct step *steps, unsigned count)
{
	steps_on(steps, count, SOURCE, has_source, close_source);
}

/* ---- The destination ---- */

/* As with cp, a copy that has another owner or group loses that set-id bit. */
static mode_t
mode_for(const struct stat *source, const struct stat *made)
{
	return source->st_mode & ALLPERMS & ~(source->st_uid != made->st_uid ? S_ISUID : 0) &
	       ~(source->st_gid != made->st_gid ? S_ISGID : 0);
}

void
copy_narrow_mode(struct step *step)
{
	if (!(step->wire->flags & BB_STEP_FRESH)) {
		step->source_st.st_mode &=
			~side_withheld_bits(step->sides[DESTINATION], step->paths[DESTINATION]);
	}
}

bool
copy_is_there_already(struct step *step)
{
	struct stat st;

	return side_stat(step->sides[DESTINATION], step->paths[DESTINATION], false, &st) == 0 &&
	       look_alike(&st, &step->source_st) &&
	       (st.st_mode & ALLPERMS) == mode_for(&step->source_st, &st);
}

void
copy_decide(struct step *step)
{
	copy_narrow_mode(step);
	step->outcome.skipped = !(step->wire->flags & BB_STEP_FRESH) &&
				!(step->mover->wire.flags & BB_STAGE_TASK_FORCE) &&
				copy_is_there_already(step);
}

int
copy_open_own(struct step *step, const char *path, mode_t mode, struct handle *handle, struct stat *st,
	      bool *made)
{
	const int making = O_RDWR | O_CREAT | O_EXCL;
	int rc = side_open(step->sides[DESTINATION], path, making, mode, handle, st);

	*made = rc != -EEXIST;
	if (*made) {
		return rc;
	}
	if (side_open(step->sides[DESTINATION], path, O_RDWR | O_NOFOLLOW, 0, handle, st) == 0 &&
	    S_ISREG(st->st_mode) && st->st_nlink == 1 && st->st_uid == step->mover->user.uid) {
		return 0;
	}
	*made = true;
	handle_close(handle);
	side_unlink(step->sides[DESTINATION], path);
	return side_open(step->sides[DESTINATION], path, making, mode, handle, st);
}

int
copy_set_attributes(struct step *step)
{
	const struct timespec times[2] = {step->source_st.st_atim, step->source_st.st_mtim};
	mode_t mode = mode_for(&step->source_st, &step->draft_st);
	int rc = mode != (step->draft_st.st_mode & ALLPERMS) ? handle_chmod(&step->draft, mode) : 0;

	return at_destination(step, rc ?: handle_set_times(&step->draft, times));
}

void
copy_prepare_readback(struct step *step)
{
	assert(step->sides[DESTINATION]->is_backing);
	fcntl(step->draft.fd, F_SETFL, O_NOATIME);
	if (step->mover->wire.flags & BB_STAGE_TASK_REREAD) {
		posix_fadvise(step->draft.fd, (off_t)step->start, (off_t)(step->end - step->start),
			      POSIX_FADV_DONTNEED);
	}
}

/* Another mover that could not open the draft may have put its own, half made, in its place. */
static int
check_draft_name(struct step *step)
{
	struct stat st;
	int rc = side_stat(step->sides[DESTINATION], step->draft_path, false, &st);

	return rc == 0 && st.st_ino != step->draft_st.st_ino ? -EBUSY : rc;
}

void
copy_rename_draft(struct step *step)
{
	int named = check_draft_name(step);
	int rc = handle_close(&step->draft) ?: named;

	rc = rc ?: side_rename(step->sides[DESTINATION], step->draft_path, step->paths[DESTINATION]);
	at_destination(step, (rc == -ENOENT || rc == -EBUSY) && copy_is_there_already(step) ? 0 : rc);
}

/* ---- The data, through the pump ---- */

/* One pass over the source's data: to move it, or to read the same pieces back from the draft. */
struct pass {
	struct pump_copy pump;
	struct step *step;
	uint64_t offset;   /* of the next piece */
	uint64_t data_end; /* of the source's extent there */
};

static struct pass *
pass_of(struct pump_copy *pump)
{
	return BB_CONTAINER_OF(pump, struct pass, pump);
}

/* On the source's side: skips a hole. A file system that cannot tell, and gives EINVAL, has none. */
static int
find_extent(void *argument)
{
	struct pass *pass = argument;
	struct step *step = pass->step;
	off_t data = handle_seek(&step->source, pass->offset, SEEK_DATA);
	off_t hole = data < 0 ? data : handle_seek(&step->source, data, SEEK_HOLE);

	if (hole < 0 && hole != -ENXIO && hole != -EINVAL) {
		return (int)hole;
	}
	if (data != -EINVAL) {
		pass->offset = data < 0 ? step->end : bb_min(data, step->end);
	}
	pass->data_end = hole > data ? bb_min(hole, step->end) : step->end;
	return 0;
}

static int
next_piece(struct pump_copy *pump, struct pump_piece *piece)
{
	struct pass *pass = pass_of(pump);
	struct step *step = pass->step;
	int rc = step->mover->is_cancelled ? -ECANCELED : 0;

	if (rc == 0 && pass->offset >= pass->data_end && pass->offset < step->end) {
		rc = mover_on(step->mover, step->sides[SOURCE], find_extent, pass);
	}
	if (at_source(step, rc) == 0) {
		piece->offset = pass->offset;
		piece->size =
			bb_min(pass->data_end - bb_min(pass->offset, pass->data_end), MOVER_PIECE_BYTES);
		pass->offset += piece->size;
	}
	return rc;
}

struct transfer {
	struct step *step;
	const struct pump_piece *piece;
};

/* Pieces end in any order, so their checksums are added up. The backing side's thread computes them. */
static uint32_t
checksum_of(const struct pump_piece *piece)
{
	return bb_crc32c(bb_crc32c(0, &piece->offset, sizeof(piece->offset)), piece->buffer, piece->size);
}

/* These three run on their file's side, and for two pieces at once. */
static int
read_source(void *argument)
{
	const struct transfer *transfer = argument;
	const struct pump_piece *piece = transfer->piece;
	struct step *step = transfer->step;
	ssize_t got = handle_read(&step->source, piece->buffer, piece->size, piece->offset);

	return whole_or(got, piece->size, -BB_STAGE_ECHANGED);
}

static int
write_draft(void *argument)
{
	const struct transfer *transfer = argument;
	const struct pump_piece *piece = transfer->piece;
	struct step *step = transfer->step;

	/* The buffer needs none: it checks each write against a checksum of what was read. */
	if (step->sides[DESTINATION]->is_backing) {
		step->checksum += checksum_of(piece);
	}
	return handle_write(&step->draft, piece->buffer, piece->size, piece->offset);
}

static int
read_draft(void *argument)
{
	const struct transfer *transfer = argument;
	const struct pump_piece *piece = transfer->piece;
	struct step *step = transfer->step;
	ssize_t got = handle_read(&step->draft, piece->buffer, piece->size, piece->offset);

	if (got == (ssize_t)piece->size) {
		step->checksum -= checksum_of(piece);
	}
	return whole_or(got, piece->size, -BB_STAGE_EMISMATCH);
}

static int
transfer_piece(struct pump_copy *pump, unsigned which, int (*run)(void *argument),
	       const struct pump_piece *piece)
{
	struct step *step = pass_of(pump)->step;

	return step_note(step, which,
			 mover_on(step->mover, step->sides[which], run, &(struct transfer){step, piece}));
}

static int
read_piece(struct pump_copy *pump, struct pump_piece *piece)
{
	return transfer_piece(pump, SOURCE, read_source, piece);
}

static int
write_piece(struct pump_copy *pump, const struct pump_piece *piece)
{
	pass_of(pump)->step->mover->moved_bytes += piece->size;
	return transfer_piece(pump, DESTINATION, write_draft, piece);
}

static int
read_piece_back(struct pump_copy *pump, struct pump_piece *piece)
{
	return transfer_piece(pump, DESTINATION, read_draft, piece);
}

static void
make_pass(struct step *step, struct pump_copy pump)
{
	struct pass pass = {.pump = pump,
			    .step = step,
			    .offset = step->start,
			    .data_end = is_sparse(&step->source_st) ? 0 : step->end};

	pass.pump.buffers = step->mover->shared->buffers;
	pass.pump.limit = &step->mover->limit;
	pass.pump.next = next_piece;
	at_source(step, pump_copy(&pass.pump));
}

void
copy_move_data(struct step *step)
{
	make_pass(step, (struct pump_copy){.read = read_piece, .write = write_piece});
}

void
copy_verify(struct step *step)
{
	if (step->sides[DESTINATION]->is_backing) {
		make_pass(step, (struct pump_copy){.read = read_piece_back});
		at_destination(step, step->checksum != 0 ? -BB_STAGE_EMISMATCH : 0);
	}
}
