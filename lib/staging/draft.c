#include "staging/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <string.h>
#include <unistd.h>

#include "util/crc32c.h"

void
copy_init(struct copy *copy, struct step *step)
{
	memset(copy, 0, offsetof(struct copy, draft_path) + 1);
	copy->mover = step->mover;
	copy->step = step;
	copy->from = step->sides[SOURCE];
	copy->to = step->sides[DESTINATION];
}

bool
copy_goes_on(const struct copy *copy)
{
	return copy->step->outcome.status == 0 && !copy->step->outcome.skipped;
}

struct batch {
	struct copy *copies;
	unsigned count;
	bool (*is_wanted)(const struct copy *copy);
	void (*run)(struct copy *copy);
};

static int
run_batch(void *argument)
{
	const struct batch *batch = argument;

	for (unsigned i = 0; i < batch->count; i++) {
		if (batch->is_wanted(&batch->copies[i])) {
			batch->run(&batch->copies[i]);
		}
	}
	return 0;
}

void
copies_on(struct copy *copies, unsigned count, unsigned which, bool (*is_wanted)(const struct copy *copy),
	  void (*run)(struct copy *copy))
{
	for (; count > 0 && !is_wanted(copies); count--) {
		copies++;
	}
	if (count == 0) {
		return;
	}
	int rc = mover_on(copies->mover, copies->step->sides[which], run_batch,
			  &(struct batch){copies, count, is_wanted, run});

	for (unsigned i = 0; rc != 0 && i < count; i++) {
		step_note(copies[i].step, which, is_wanted(&copies[i]) ? rc : 0);
	}
}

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
copy_open_source(struct copy *copy)
{
	const struct bb_step *wire = copy->step->wire;
	int flags = O_RDONLY | (wire->flags & BB_STEP_FOLLOW ? 0 : O_NOFOLLOW);
	int rc = copy->from->open(copy->mover, copy->step->paths[SOURCE], flags, 0, &copy->source,
				  &copy->source_st);

	if (rc != 0 || !S_ISREG(copy->source_st.st_mode)) {
		at_source(copy, rc ?: -BB_STAGE_ECHANGED);
		return;
	}
	copy->version = version_of(&copy->source_st, wire->part_bytes);
	copy->end = (uint64_t)copy->source_st.st_size;
	at_destination(copy, draft_path(copy->step->paths[DESTINATION], copy->version, "", copy->draft_path));
}

void
copy_check_source(struct copy *copy)
{
	struct stat st;

	if (at_source(copy, copy->from->fstat(copy->mover, &copy->source, &st)) == 0 &&
	    !look_alike(&st, &copy->source_st)) {
		at_source(copy, -BB_STAGE_ECHANGED);
	}
}

static bool
has_source(const struct copy *copy)
{
	return copy->source.is_open;
}

static void
close_source(struct copy *copy)
{
	copy->from->close(copy->mover, &copy->source);
}

void
copies_close_sources(struct copy *copies, unsigned count)
{
	copies_on(copies, count, SOURCE, has_source, close_source);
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
copy_narrow_mode(struct copy *copy)
{
	if (copy->to->is_backing && !(copy->step->wire->flags & BB_STEP_FRESH)) {
		copy->source_st.st_mode &=
			~backing_side_withholds(copy->mover, copy->step->paths[DESTINATION]);
	}
}

bool
copy_is_there_already(struct copy *copy)
{
	struct stat st;

	return copy->to->stat(copy->mover, copy->step->paths[DESTINATION], false, &st) == 0 &&
	       look_alike(&st, &copy->source_st) &&
	       (st.st_mode & ALLPERMS) == mode_for(&copy->source_st, &st);
}

void
copy_decide(struct copy *copy)
{
	copy_narrow_mode(copy);
	copy->step->outcome.skipped = !(copy->step->wire->flags & BB_STEP_FRESH) &&
				      !(copy->mover->errand.flags & BB_STAGE_TASK_FORCE) &&
				      copy_is_there_already(copy);
}

int
copy_open_own(struct copy *copy, const char *path, mode_t mode, struct handle *handle, struct stat *st,
	      bool *made)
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

int
copy_set_attributes(struct copy *copy)
{
	const struct timespec times[2] = {copy->source_st.st_atim, copy->source_st.st_mtim};
	mode_t mode = mode_for(&copy->source_st, &copy->draft_st);
	int rc = mode != (copy->draft_st.st_mode & ALLPERMS)
			 ? copy->to->chmod(copy->mover, &copy->draft, mode)
			 : 0;

	return at_destination(copy, rc ?: copy->to->utimens(copy->mover, &copy->draft, times));
}

void
copy_prepare_readback(struct copy *copy)
{
	assert(copy->to->is_backing);
	fcntl(copy->draft.fd, F_SETFL, O_NOATIME);
	if (copy->mover->errand.flags & BB_STAGE_TASK_REREAD) {
		posix_fadvise(copy->draft.fd, (off_t)copy->start, (off_t)(copy->end - copy->start),
			      POSIX_FADV_DONTNEED);
	}
}

/* Another mover that could not open the draft may have put its own, half made, in its place. */
static int
check_draft_name(struct copy *copy)
{
	struct stat st;
	int rc = copy->to->stat(copy->mover, copy->draft_path, false, &st);

	return rc == 0 && st.st_ino != copy->draft_st.st_ino ? -EBUSY : rc;
}

void
copy_rename_draft(struct copy *copy)
{
	int named = check_draft_name(copy);
	int rc = copy->to->close(copy->mover, &copy->draft) ?: named;

	rc = rc ?: copy->to->rename(copy->mover, copy->draft_path, copy->step->paths[DESTINATION]);
	at_destination(copy, (rc == -ENOENT || rc == -EBUSY) && copy_is_there_already(copy) ? 0 : rc);
}

/* ---- The data, through the pump ---- */

/* One pass over the source's data: to move it, or to read the same pieces back from the draft. */
struct pass {
	struct pump_copy pump;
	struct copy *copy;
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
	struct copy *copy = pass->copy;
	off_t data = copy->from->seek(copy->mover, &copy->source, pass->offset, SEEK_DATA);
	off_t hole = data < 0 ? data : copy->from->seek(copy->mover, &copy->source, data, SEEK_HOLE);

	if (hole < 0 && hole != -ENXIO && hole != -EINVAL) {
		return (int)hole;
	}
	if (data != -EINVAL) {
		pass->offset = data < 0 ? copy->end : bb_min(data, copy->end);
	}
	pass->data_end = hole > data ? bb_min(hole, copy->end) : copy->end;
	return 0;
}

static int
next_piece(struct pump_copy *pump, struct pump_piece *piece)
{
	struct pass *pass = pass_of(pump);
	struct copy *copy = pass->copy;
	int rc = copy->mover->is_cancelled ? -ECANCELED : 0;

	if (rc == 0 && pass->offset >= pass->data_end && pass->offset < copy->end) {
		rc = mover_on(copy->mover, copy->from, find_extent, pass);
	}
	if (at_source(copy, rc) == 0) {
		piece->offset = pass->offset;
		piece->size =
			bb_min(pass->data_end - bb_min(pass->offset, pass->data_end), MOVER_PIECE_BYTES);
		pass->offset += piece->size;
	}
	return rc;
}

struct transfer {
	struct copy *copy;
	const struct pump_piece *piece;
};

/* It is taken on the backing side's thread, so that the reactor does not spend that time. */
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
	struct copy *copy = transfer->copy;
	ssize_t got = copy->from->read(copy->mover, &copy->source, piece->buffer, piece->size, piece->offset);

	return whole_or(got, piece->size, -BB_STAGE_ECHANGED);
}

static int
write_draft(void *argument)
{
	const struct transfer *transfer = argument;
	const struct pump_piece *piece = transfer->piece;
	struct copy *copy = transfer->copy;

	/* The buffer needs none: it checks each write against a checksum of what was read. */
	if (copy->to->is_backing) {
		copy->checksum += checksum_of(piece);
	}
	return copy->to->write(copy->mover, &copy->draft, piece->buffer, piece->size, piece->offset);
}

static int
read_draft(void *argument)
{
	const struct transfer *transfer = argument;
	const struct pump_piece *piece = transfer->piece;
	struct copy *copy = transfer->copy;
	ssize_t got = copy->to->read(copy->mover, &copy->draft, piece->buffer, piece->size, piece->offset);

	if (got == (ssize_t)piece->size) {
		copy->checksum -= checksum_of(piece);
	}
	return whole_or(got, piece->size, -BB_STAGE_EMISMATCH);
}

static int
transfer_piece(struct pump_copy *pump, unsigned which, int (*run)(void *argument),
	       const struct pump_piece *piece)
{
	struct copy *copy = pass_of(pump)->copy;

	return step_note(
		copy->step, which,
		mover_on(copy->mover, copy->step->sides[which], run, &(struct transfer){copy, piece}));
}

static int
read_piece(struct pump_copy *pump, struct pump_piece *piece)
{
	return transfer_piece(pump, SOURCE, read_source, piece);
}

static int
write_piece(struct pump_copy *pump, const struct pump_piece *piece)
{
	pass_of(pump)->copy->mover->moved_bytes += piece->size;
	return transfer_piece(pump, DESTINATION, write_draft, piece);
}

static int
read_piece_back(struct pump_copy *pump, struct pump_piece *piece)
{
	return transfer_piece(pump, DESTINATION, read_draft, piece);
}

static void
make_pass(struct copy *copy, struct pump_copy pump)
{
	struct pass pass = {.pump = pump,
			    .copy = copy,
			    .offset = copy->start,
			    .data_end = is_sparse(&copy->source_st) ? 0 : copy->end};

	pass.pump.buffers = copy->mover->shared->buffers;
	pass.pump.limit = &copy->mover->limit;
	pass.pump.next = next_piece;
	at_source(copy, pump_copy(&pass.pump));
}

void
copy_move_data(struct copy *copy)
{
	make_pass(copy, (struct pump_copy){.read = read_piece, .write = write_piece});
}

void
copy_verify(struct copy *copy)
{
	if (copy->to->is_backing) {
		make_pass(copy, (struct pump_copy){.read = read_piece_back});
		at_destination(copy, copy->checksum != 0 ? -BB_STAGE_EMISMATCH : 0);
	}
}
