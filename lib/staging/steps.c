/* Carrying out a task: its steps in their order, and those of them that move no data. */
#include "staging/steps.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#define LISTING_READ_BYTES (16 * 1024)

/* ---- Looking ---- */

static size_t
listed_bytes(const char *name)
{
	return bb_record_span(sizeof(struct bb_listed) + strlen(name) + 1);
}

static bool
has_room_for(const struct step *step, const char *name)
{
	return step->outcome.length - sizeof(step->outcome) + listed_bytes(name) <= step->payload_room;
}

static void
add_listed(struct step *step, const char *name, int status, const struct stat *st)
{
	struct bb_listed *listed = (void *)(step->payload + step->outcome.length - sizeof(step->outcome));

	memset(listed, 0, listed_bytes(name));
	listed->length = (uint32_t)listed_bytes(name);
	listed->status = status;
	if (status == 0) {
		listed->attr = bb_attr_from_stat(st);
	}
	memcpy(listed->name, name, strlen(name) + 1);
	step->outcome.length += listed->length;
}

static void
describe(struct step *step)
{
	struct stat st;

	if (step_note(step, 0, side_stat(step->sides[0], step->paths[0], true, &st)) == 0) {
		add_listed(step, "", 0, &st);
	}
}

static int
open_directory(const struct step *step, struct handle *handle, struct stat *st)
{
	int flags = O_RDONLY | O_DIRECTORY | (step->wire->flags & BB_STEP_FOLLOW ? 0 : O_NOFOLLOW);

	return side_open(step->sides[0], step->paths[0], flags, 0, handle, st);
}

static bool
is_copied(const char *name)
{
	return strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
	       strncmp(name, BB_DRAFT_PREFIX, strlen(BB_DRAFT_PREFIX)) != 0;
}

/* Returns whether there is more, and room for it. */
static bool
list_some(struct step *step, const struct handle *directory)
{
	_Alignas(struct dirent64) char listing[LISTING_READ_BYTES];
	ssize_t bytes = handle_list(directory, step->outcome.value, listing, sizeof(listing));
	const struct dirent64 *entry;
	struct stat st;

	step_note(step, 0, bytes < 0 ? (int)bytes : 0);
	step->outcome.skipped = bytes == 0;
	for (ssize_t at = 0; at < bytes; at += entry->d_reclen) {
		entry = (const struct dirent64 *)(listing + at);
		if (!has_room_for(step, entry->d_name)) {
			return false;
		}
		if (is_copied(entry->d_name)) {
			add_listed(step, entry->d_name, handle_stat(directory, entry->d_name, &st), &st);
		}
		step->outcome.value = (uint64_t)entry->d_off;
	}
	return bytes > 0;
}

static void
list(struct step *step)
{
	struct handle directory;
	struct stat st;

	step->outcome.value = step->wire->offset;
	if (step_note(step, 0, open_directory(step, &directory, &st)) == 0) {
		while (list_some(step, &directory)) {
		}
		handle_close(&directory);
	}
}

/* ---- Directories ---- */

/* Nobody can sync a directory that they may write to but not read, and some file systems sync none. */
static int
sync_directory(const struct side *side, const char *path)
{
	struct handle handle;
	struct stat st;
	int rc = side->is_backing ? side_open(side, path, O_RDONLY | O_DIRECTORY, 0, &handle, &st) : -EINVAL;

	if (rc == 0) {
		rc = handle_sync(&handle);
		handle_close(&handle);
	}
	return rc == -EINVAL || rc == -EACCES ? 0 : rc;
}

/* Makes `path` and what is missing above it, each durably. -EEXIST if it was there. */
static int
make_with_parents(const struct side *side, const char *path, mode_t mode)
{
	size_t length = strlen(path);
	char part[BB_PATH_MAX];
	int rc;

	memcpy(part, path, length + 1);
	while ((rc = side_mkdir(side, part, mode)) == -ENOENT && strrchr(part, '/') > part) {
		*strrchr(part, '/') = '\0';
	}
	for (;;) {
		char *slash = strrchr(part, '/');

		if (rc == 0 && slash != NULL) {
			char first = slash[1];

			slash[1] = '\0';
			rc = sync_directory(side, part);
			slash[1] = first;
		}
		if (strlen(part) == length || (rc != 0 && rc != -EEXIST)) {
			return rc;
		}
		part[strlen(part)] = '/';
		rc = side_mkdir(side, part, mode);
	}
}

static void
enter(struct step *step)
{
	const struct side *side = step->sides[0];
	mode_t mode = (step->wire->mode & ACCESSPERMS) | S_IRWXU;
	bool follows = step->wire->flags & BB_STEP_FOLLOW;
	struct handle handle;
	struct stat st = {0};
	int rc = step->wire->flags & BB_STEP_PARENTS ? make_with_parents(side, step->paths[0], mode)
						     : side_mkdir(side, step->paths[0], mode);

	if (rc == -EEXIST) {
		rc = side_stat(side, step->paths[0], follows, &st);
		if (rc == 0 && !S_ISDIR(st.st_mode)) {
			rc = -ENOTDIR;
		}
		step->outcome.skipped = rc == 0;
	}
	/* An earlier run may have left it read-only, as its source is. */
	if (step->outcome.skipped && !follows && (st.st_mode & S_IRWXU) != S_IRWXU &&
	    open_directory(step, &handle, &st) == 0) {
		handle_chmod(&handle, (st.st_mode & ALLPERMS) | S_IRWXU);
		handle_close(&handle);
	}
	step_note(step, 0, rc);
}

/* A directory that is someone else's keeps its attributes, and any keeps a set-gid bit that it inherited. */
static void
leave(struct step *step)
{
	const struct side *side = step->sides[0];
	const struct bb_times *wire = &step->wire->times;
	const struct timespec times[2] = {{wire->atime.sec, wire->atime.nsec},
					  {wire->mtime.sec, wire->mtime.nsec}};
	struct handle handle;
	struct stat st;

	if (step->wire->flags & BB_STEP_SYNC_ONLY) {
		step_note(step, 0, sync_directory(side, step->paths[0]));
		return;
	}
	if (step_note(step, 0, open_directory(step, &handle, &st)) != 0) {
		return;
	}
	mode_t mode = (step->wire->mode & ALLPERMS) | (st.st_mode & S_ISGID);
	int rc = mode != (st.st_mode & ALLPERMS) ? handle_chmod(&handle, mode) : 0;

	rc = rc ?: handle_set_times(&handle, times);
	if (rc == 0 || rc == -EPERM) {
		rc = handle_sync(&handle);
	}
	step_note(step, 0, rc == -EINVAL ? 0 : rc);
	handle_close(&handle);
}

/* ---- Links. One that replaces something is made beside it first. ---- */

static int
replace(const struct side *side, const char *draft, const char *path)
{
	int rc = side_rename(side, draft, path);

	if (rc != 0) {
		side_unlink(side, draft);
	}
	return rc;
}

static void
read_symlink(struct step *step)
{
	int length = side_readlink(step->sides[0], step->paths[0], step->link_target, BB_PATH_MAX - 1);

	step_note(step, 0, length < 0 ? length : 0);
	step->link_target[length < 0 ? 0 : length] = '\0';
}

static void
write_symlink(struct step *step)
{
	const struct side *to = step->sides[1];
	const struct bb_times *wire = &step->wire->times;
	const struct timespec times[2] = {{wire->atime.sec, wire->atime.nsec},
					  {wire->mtime.sec, wire->mtime.nsec}};
	const char *target = step->link_target;
	int length = (int)strlen(target);
	char other[BB_PATH_MAX];
	int rc = side_symlink(to, target, step->paths[1], times);

	if (rc == -EEXIST && side_readlink(to, step->paths[1], other, BB_PATH_MAX) == length &&
	    memcmp(target, other, length) == 0) {
		step->outcome.skipped = true;
		return;
	}
	if (rc == -EEXIST && (rc = draft_path(step->paths[1], 0, "", other)) == 0) {
		side_unlink(to, other);
		rc = side_symlink(to, target, other, times) ?: replace(to, other, step->paths[1]);
	}
	step_note(step, 1, rc);
}

static void
copy_symlinks(struct step *steps, unsigned count)
{
	steps_on(steps, count, 0, step_goes_on, read_symlink);
	steps_on(steps, count, 1, step_goes_on, write_symlink);
}

static void
add_name(struct step *step)
{
	const struct side *side = step->sides[0];
	char draft[BB_PATH_MAX];
	struct stat first, second;
	int rc = side_link(side, step->paths[0], step->paths[1]);

	if (rc == -EEXIST && side_stat(side, step->paths[0], false, &first) == 0 &&
	    side_stat(side, step->paths[1], false, &second) == 0 && first.st_ino == second.st_ino &&
	    first.st_dev == second.st_dev) {
		step->outcome.skipped = true;
		return;
	}
	if (rc == -EEXIST && (rc = draft_path(step->paths[1], 0, "", draft)) == 0) {
		side_unlink(side, draft);
		rc = side_link(side, step->paths[0], draft) ?: replace(side, draft, step->paths[1]);
	}
	step_note(step, 0, rc);
}

/* ---- Caches ---- */

/* Makes the value of one of a cache's attributes the step's payload. */
static int
give_attribute(struct step *step, const char *path, const char *name)
{
	ssize_t size = ns_getxattr(step->mover->buffer.ns, NS_PATH(path), name, step->payload,
				   bb_min(step->payload_room, BB_CACHE_STATUS_MAX));

	if (size < 0) {
		return (int)size;
	}
	memset(step->payload + size, 0, bb_record_span(size) - size);
	step->outcome.length += bb_record_span(size);
	return 0;
}

static void
check_directory(struct step *step)
{
	struct handle handle;
	struct stat st;

	if (step_note(step, 0, open_directory(step, &handle, &st)) == 0) {
		handle_close(&handle);
	}
}

static void
make_cache(struct step *step)
{
	const char *name = step->wire->flags & BB_STEP_READ_ONLY ? BB_CACHE_XATTR_READ_ONLY : BB_CACHE_XATTR;
	const struct ns_at *at = NS_PATH(step->paths[1]);
	const struct side *buffer = &step->mover->buffer;

	steps_on(step, 1, 0, step_goes_on, check_directory);
	if (step->outcome.status != 0) {
		return;
	}
	int rc = make_with_parents(buffer, step->paths[1], step->wire->mode | S_IRWXU);
	bool is_new = rc == 0;

	if (rc == 0 || rc == -EEXIST) {
		rc = ns_setxattr(buffer->ns, at, name, step->paths[0], strlen(step->paths[0]));
	}
	if (rc == -EADDRINUSE) {
		give_attribute(step, step->paths[1], BB_CACHE_XATTR_RIVAL);
	}
	/* A job that ignores the failure would fill the plain directory, and its data would never drain. */
	if (rc != 0 && is_new) {
		ns_rmdir(buffer->ns, at);
	}
	step_note(step, 1, rc);
}

static void
give_order(struct step *step)
{
	uint8_t order = (uint8_t)step->wire->mode;
	const char *name = order == BB_CACHE_LOOK ? BB_CACHE_XATTR_STATUS : BB_CACHE_XATTR_SETTLED;
	int rc = 0;

	if (order >= BB_CACHE_RETRY) {
		rc = ns_setxattr(step->mover->buffer.ns, NS_PATH(step->paths[0]), BB_CACHE_XATTR_ORDER,
				 &order, sizeof(order));
	}
	step_note(step, 0, rc ?: give_attribute(step, step->paths[0], name));
}

/* ---- A task ---- */

/* Each has one of the three functions. */
static const struct step_kind {
	step_fn *on_side;				      /* on the side of the first path */
	step_fn *alone;					      /* on the fiber */
	void (*together)(struct step *steps, unsigned count); /* on the fiber */

	/*
	 * Consecutive steps of the kind are run together. They must give no payload, since its size would
	 * decide where the next one's goes.
	 */
	bool is_batched;
} kinds[BB_STEP_KINDS] = {
	[BB_STEP_DESCRIBE] = {.on_side = describe},
	[BB_STEP_LIST] = {.on_side = list},
	[BB_STEP_ENTER] = {.on_side = enter, .is_batched = true},
	[BB_STEP_LEAVE] = {.on_side = leave, .is_batched = true},
	[BB_STEP_COPY] = {.together = copy_files, .is_batched = true},
	[BB_STEP_SYMLINK] = {.together = copy_symlinks, .is_batched = true},
	[BB_STEP_LINK] = {.on_side = add_name, .is_batched = true},
	[BB_STEP_BEGIN] = {.alone = copy_begin},
	[BB_STEP_PART] = {.alone = copy_part},
	[BB_STEP_PUBLISH] = {.alone = copy_publish},
	[BB_STEP_DISCARD] = {.alone = copy_discard},
	[BB_STEP_CACHE] = {.alone = make_cache},
	[BB_STEP_ORDER] = {.alone = give_order},
};

/* Each later step keeps room for an outcome with a bb_listed, which holds any fixed payload. */
#define OUTCOME_ROOM (sizeof(struct bb_outcome) + sizeof(struct bb_listed) + BB_RECORD_ALIGN)

static bool
goes_with(const struct bb_step *first, const struct bb_step *next)
{
	return kinds[first->kind].is_batched && next->kind == first->kind && next->side == first->side;
}

int
mover_run_steps(struct mover *mover)
{
	for (unsigned first = 0, count; first < mover->step_count && !mover->is_cancelled; first += count) {
		struct step *steps = &mover->steps[first];
		const struct step_kind *kind = &kinds[steps->wire->kind];
		size_t payload_at = mover->result_bytes + sizeof(steps->outcome);
		unsigned left = mover->step_count - first;

		for (count = 1; count < left && goes_with(steps->wire, steps[count].wire);) {
			count++;
		}
		steps->payload = mover->result + payload_at;
		steps->payload_room =
			sizeof(mover->result) - BB_RECORD_ALIGN - payload_at - (left - 1) * OUTCOME_ROOM;
		if (kind->on_side != NULL) {
			steps_on(steps, count, 0, step_goes_on, kind->on_side);
		} else if (kind->alone != NULL) {
			kind->alone(steps);
		} else {
			kind->together(steps, count);
		}
		for (unsigned i = 0; i < count; i++) {
			memcpy(mover->result + mover->result_bytes, &steps[i].outcome,
			       sizeof(steps[i].outcome));
			mover->result_bytes += steps[i].outcome.length;
		}
	}
	return mover->is_cancelled ? -ECANCELED : 0;
}
