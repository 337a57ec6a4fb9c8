#include "staging/mover.h"

#include <dirent.h>
#include <errno.h>
#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <sodium.h>

#include "cluster/cluster.h"
#include "options.h"

#define LISTING_READ_BYTES (16 * 1024)

/* ---- What the steps share ---- */

int
step_note(struct step *step, unsigned which, int status)
{
	if (status != 0 && step->outcome.status == 0) {
		step->outcome.status = status;
		step->outcome.side = step->sides[which] == &backing_side ? BB_SIDE_BACKING : BB_SIDE_BUFFER;
	}
	return status;
}

void
mover_start(struct mover *mover, const struct side *side, const struct handle *handle,
	    struct transfer *transfer, enum backing_op op, struct iovec part, uint64_t offset)
{
	*transfer = (struct transfer){.io = {.op = op, .offset = offset}, .part = part};
	side->start(mover, handle, transfer);
}

ssize_t
mover_wait(struct mover *mover, struct transfer *transfer)
{
	while (transfer->under_way && backing_ring_wait(mover->ring)) {
	}
	return transfer->result;
}

int
mover_sync(struct mover *mover, const struct side *side, const struct handle *handle)
{
	struct transfer transfer;

	mover_start(mover, side, handle, &transfer, BACKING_FSYNC, (struct iovec){0}, 0);
	return (int)mover_wait(mover, &transfer);
}

int
draft_path(const char *path, uint64_t version, const char *suffix, char draft[BB_PATH_MAX])
{
	const uint64_t key[2] = {version};
	const char *slash = strrchr(path, '/');
	const char *name = slash != NULL ? slash + 1 : path;
	uint64_t hash;

	crypto_shorthash((unsigned char *)&hash, (const unsigned char *)name, strlen(name),
			 (const unsigned char *)key);
	return snprintf(draft, BB_PATH_MAX, "%.*s" BB_DRAFT_PREFIX "%016" PRIx64 "%s", (int)(name - path),
			path, hash, suffix) < BB_PATH_MAX
		       ? 0
		       : -ENAMETOOLONG;
}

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
describe(struct mover *mover, struct step *step)
{
	struct stat st;

	if (step_note(step, 0, step->sides[0]->stat(mover, step->paths[0], true, &st)) == 0) {
		add_listed(step, "", 0, &st);
	}
}

static int
open_directory(struct mover *mover, const struct step *step, struct handle *handle, struct stat *st)
{
	int flags = O_RDONLY | O_DIRECTORY | (step->wire->flags & BB_STEP_FOLLOW ? 0 : O_NOFOLLOW);

	return step->sides[0]->open(mover, step->paths[0], flags, 0, handle, st);
}

static bool
is_copied(const char *name)
{
	return strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
	       strncmp(name, BB_DRAFT_PREFIX, strlen(BB_DRAFT_PREFIX)) != 0;
}

/* Returns whether there is more, and room for it. */
static bool
list_some(struct mover *mover, struct step *step, const struct handle *directory)
{
	const struct side *side = step->sides[0];
	ssize_t bytes =
		side->list(mover, directory, step->outcome.value, mover->buffers[0], LISTING_READ_BYTES);
	const struct dirent64 *entry;
	struct stat st;

	step_note(step, 0, bytes < 0 ? (int)bytes : 0);
	step->outcome.skipped = bytes == 0;
	for (ssize_t at = 0; at < bytes; at += entry->d_reclen) {
		entry = (const struct dirent64 *)(mover->buffers[0] + at);
		if (!has_room_for(step, entry->d_name)) {
			return false;
		}
		if (is_copied(entry->d_name)) {
			add_listed(step, entry->d_name, side->stat_in(mover, directory, entry->d_name, &st),
				   &st);
		}
		step->outcome.value = (uint64_t)entry->d_off;
	}
	return bytes > 0;
}

static void
list(struct mover *mover, struct step *step)
{
	struct handle directory;
	struct stat st;

	step->outcome.value = step->wire->offset;
	if (step_note(step, 0, open_directory(mover, step, &directory, &st)) == 0) {
		while (list_some(mover, step, &directory)) {
		}
		step->sides[0]->close(mover, &directory);
	}
}

/* ---- Directories ---- */

/* Nobody can sync a directory that they may write to but not read, and some file systems sync none. */
static int
sync_directory(struct mover *mover, const struct side *side, const char *path)
{
	struct handle handle;
	struct stat st;
	int rc = side->is_remote ? side->open(mover, path, O_RDONLY | O_DIRECTORY, 0, &handle, &st) : -EINVAL;

	if (rc == 0) {
		rc = mover_sync(mover, side, &handle);
		side->close(mover, &handle);
	}
	return rc == -EINVAL || rc == -EACCES ? 0 : rc;
}

/* Makes `path` and what is missing above it, each durably. -EEXIST if it was there. */
static int
make_with_parents(struct mover *mover, const struct side *side, const char *path, mode_t mode)
{
	size_t length = strlen(path);
	char part[BB_PATH_MAX];
	int rc;

	memcpy(part, path, length + 1);
	while ((rc = side->mkdir(mover, part, mode)) == -ENOENT && strrchr(part, '/') > part) {
		*strrchr(part, '/') = '\0';
	}
	for (;;) {
		char *slash = strrchr(part, '/');

		if (rc == 0 && slash != NULL) {
			char first = slash[1];

			slash[1] = '\0';
			rc = sync_directory(mover, side, part);
			slash[1] = first;
		}
		if (strlen(part) == length || (rc != 0 && rc != -EEXIST)) {
			return rc;
		}
		part[strlen(part)] = '/';
		rc = side->mkdir(mover, part, mode);
	}
}

static void
enter(struct mover *mover, struct step *step)
{
	const struct side *side = step->sides[0];
	mode_t mode = (step->wire->mode & ACCESSPERMS) | S_IRWXU;
	bool follows = step->wire->flags & BB_STEP_FOLLOW;
	struct handle handle;
	struct stat st = {0};
	int rc = step->wire->flags & BB_STEP_PARENTS ? make_with_parents(mover, side, step->paths[0], mode)
						     : side->mkdir(mover, step->paths[0], mode);

	if (rc == -EEXIST) {
		rc = side->stat(mover, step->paths[0], follows, &st) ?: S_ISDIR(st.st_mode) ? 0 : -ENOTDIR;
		step->outcome.skipped = rc == 0;
	}
	/* An earlier run may have left it read-only, as its source is. */
	if (step->outcome.skipped && !follows && (st.st_mode & S_IRWXU) != S_IRWXU &&
	    open_directory(mover, step, &handle, &st) == 0) {
		side->chmod(mover, &handle, (st.st_mode & ALLPERMS) | S_IRWXU);
		side->close(mover, &handle);
	}
	step_note(step, 0, rc);
}

/* A directory that is someone else's keeps its attributes, and any keeps a set-gid bit that it inherited. */
static void
leave(struct mover *mover, struct step *step)
{
	const struct side *side = step->sides[0];
	const struct bb_times *wire = &step->wire->times;
	const struct timespec times[2] = {{wire->atime.sec, wire->atime.nsec},
					  {wire->mtime.sec, wire->mtime.nsec}};
	struct handle handle;
	struct stat st;

	if (step->wire->flags & BB_STEP_SYNC_ONLY) {
		step_note(step, 0, sync_directory(mover, side, step->paths[0]));
		return;
	}
	if (step_note(step, 0, open_directory(mover, step, &handle, &st)) != 0) {
		return;
	}
	mode_t mode = (step->wire->mode & ALLPERMS) | (st.st_mode & S_ISGID);
	int rc = mode != (st.st_mode & ALLPERMS) ? side->chmod(mover, &handle, mode) : 0;

	rc = rc ?: side->utimens(mover, &handle, times);
	rc = rc != 0 && rc != -EPERM ? rc : mover_sync(mover, side, &handle);
	step_note(step, 0, rc == -EINVAL ? 0 : rc);
	side->close(mover, &handle);
}

/* ---- Links. One that replaces something is made beside it first. ---- */

static int
replace(struct mover *mover, const struct side *side, const char *draft, const char *path)
{
	int rc = side->rename(mover, draft, path);

	if (rc != 0) {
		side->unlink(mover, draft);
	}
	return rc;
}

static void
copy_symlink(struct mover *mover, struct step *step)
{
	const struct side *to = step->sides[1];
	const struct bb_times *wire = &step->wire->times;
	const struct timespec times[2] = {{wire->atime.sec, wire->atime.nsec},
					  {wire->mtime.sec, wire->mtime.nsec}};
	char *target = mover->buffers[0];
	char *other = mover->buffers[1];
	int length = step->sides[0]->readlink(mover, step->paths[0], target, BB_PATH_MAX);

	if (step_note(step, 0, length < 0 ? length : 0) != 0) {
		return;
	}
	target[length] = '\0';

	int rc = to->symlink(mover, target, step->paths[1], times);

	if (rc == -EEXIST && to->readlink(mover, step->paths[1], other, BB_PATH_MAX) == length &&
	    memcmp(target, other, length) == 0) {
		step->outcome.skipped = true;
		return;
	}
	if (rc == -EEXIST && (rc = draft_path(step->paths[1], 0, "", other)) == 0) {
		to->unlink(mover, other);
		rc = to->symlink(mover, target, other, times) ?: replace(mover, to, other, step->paths[1]);
	}
	step_note(step, 1, rc);
}

static void
add_name(struct mover *mover, struct step *step)
{
	const struct side *side = step->sides[0];
	char *draft = mover->buffers[0];
	struct stat first, second;
	int rc = side->link(mover, step->paths[0], step->paths[1]);

	if (rc == -EEXIST && side->stat(mover, step->paths[0], false, &first) == 0 &&
	    side->stat(mover, step->paths[1], false, &second) == 0 && first.st_ino == second.st_ino &&
	    first.st_dev == second.st_dev) {
		step->outcome.skipped = true;
		return;
	}
	if (rc == -EEXIST && (rc = draft_path(step->paths[1], 0, "", draft)) == 0) {
		side->unlink(mover, draft);
		rc = side->link(mover, step->paths[0], draft) ?: replace(mover, side, draft, step->paths[1]);
	}
	step_note(step, 0, rc);
}

/* ---- Caches ---- */

/* Makes the value of one of a cache's attributes the step's payload. */
static int
tell(struct mover *mover, struct step *step, const char *path, const char *name)
{
	ssize_t size = bbio_getxattr(mover->client, BBIO_PATH(path), name, step->payload,
				     bb_min(step->payload_room, BB_CACHE_STATUS_MAX));

	if (size < 0) {
		return (int)size;
	}
	memset(step->payload + size, 0, bb_record_span(size) - size);
	step->outcome.length += bb_record_span(size);
	return 0;
}

static void
make_cache(struct mover *mover, struct step *step)
{
	const char *name = step->wire->flags & BB_STEP_READ_ONLY ? BB_CACHE_XATTR_READ_ONLY : BB_CACHE_XATTR;
	const struct bbio_at *at = BBIO_PATH(step->paths[1]);
	struct handle handle;
	struct stat st;

	if (step_note(step, 0, open_directory(mover, step, &handle, &st)) != 0) {
		return;
	}
	step->sides[0]->close(mover, &handle);

	int rc = make_with_parents(mover, step->sides[1], step->paths[1], step->wire->mode | S_IRWXU);
	bool is_new = rc == 0;

	if (rc == 0 || rc == -EEXIST) {
		rc = bbio_setxattr(mover->client, at, name, step->paths[0], strlen(step->paths[0]), 0);
	}
	if (rc == -EADDRINUSE) {
		tell(mover, step, step->paths[1], BB_CACHE_XATTR_RIVAL);
	}
	/*
	 * A job that goes on regardless must not fill an ordinary directory, in the belief that it drains.
	 */
	if (rc != 0 && is_new) {
		bbio_rmdir(mover->client, at);
	}
	step_note(step, 1, rc);
}

static void
give_order(struct mover *mover, struct step *step)
{
	uint8_t order = (uint8_t)step->wire->mode;
	const char *name = order == BB_CACHE_LOOK ? BB_CACHE_XATTR_STATUS : BB_CACHE_XATTR_SETTLED;
	int rc = order >= BB_CACHE_RETRY ? bbio_setxattr(mover->client, BBIO_PATH(step->paths[0]),
							 BB_CACHE_XATTR_ORDER, &order, sizeof(order), 0)
					 : 0;

	step_note(step, 0, rc ?: tell(mover, step, step->paths[0], name));
}

/* ---- An errand ---- */

static void (*const step_runners[BB_STEP_KINDS])(struct mover *mover, struct step *step) = {
	[BB_STEP_DESCRIBE] = describe,	  [BB_STEP_LIST] = list,
	[BB_STEP_ENTER] = enter,	  [BB_STEP_LEAVE] = leave,
	[BB_STEP_SYMLINK] = copy_symlink, [BB_STEP_LINK] = add_name,
	[BB_STEP_BEGIN] = copy_begin,	  [BB_STEP_PART] = copy_part,
	[BB_STEP_PUBLISH] = copy_publish, [BB_STEP_DISCARD] = copy_discard,
	[BB_STEP_CACHE] = make_cache,	  [BB_STEP_ORDER] = give_order,
};

/* Each later step keeps room for an outcome with a bb_listed, which holds any fixed payload. */
#define OUTCOME_ROOM (sizeof(struct bb_outcome) + sizeof(struct bb_listed) + BB_RECORD_ALIGN)

static void
prepare_step(struct errand_work *work, unsigned index, struct step *step)
{
	const struct bb_step *wire = work->steps[index];
	bool from_backing = wire->side == BB_SIDE_BACKING;

	*step = (struct step){
		.wire = wire,
		.sides = {from_backing ? &backing_side : &buffer_side,
			  from_backing ? &buffer_side : &backing_side},
		.paths = {wire->paths, bb_step_other_path(wire)},
		.outcome.length = sizeof(step->outcome),
		.payload = work->result + work->result_bytes + sizeof(step->outcome),
		.payload_room = sizeof(work->result) - BB_RECORD_ALIGN - work->result_bytes -
				sizeof(step->outcome) - (work->step_count - index - 1) * OUTCOME_ROOM,
	};
}

static int
run_steps(struct mover *mover, struct errand_work *work)
{
	struct step steps[BB_STEPS_MAX];

	for (unsigned first = 0, count; first < work->step_count && !work->cancelled; first += count) {
		prepare_step(work, first, steps);
		for (count = 1; steps->wire->kind == BB_STEP_COPY && first + count < work->step_count &&
				work->steps[first + count]->kind == BB_STEP_COPY &&
				work->steps[first + count]->side == steps->wire->side;
		     count++) {
			prepare_step(work, first + count, &steps[count]);
		}
		if (steps->wire->kind == BB_STEP_COPY) {
			copy_files(mover, steps, count);
		} else {
			step_runners[steps->wire->kind](mover, steps);
		}
		for (unsigned i = 0; i < count; i++) {
			memcpy(work->result + work->result_bytes, &steps[i].outcome,
			       sizeof(steps[i].outcome));
			work->result_bytes += steps[i].outcome.length;
		}
	}
	return work->cancelled ? -ECANCELED : 0;
}

static int
look_up_user(struct mover *mover, uint32_t *groups)
{
	struct passwd entry, *found = NULL;
	int count = BB_GROUPS_MAX;

	if (getpwuid_r(mover->user.uid, &entry, mover->buffers[0], MOVER_BUFFER_BYTES, &found) != 0 ||
	    found == NULL) {
		return -BB_STAGE_ENOUSER;
	}
	getgrouplist(entry.pw_name, entry.pw_gid, groups, &count);
	mover->user.gid = entry.pw_gid;
	mover->user.group_count = bb_min(count, BB_GROUPS_MAX);
	return 0;
}

/* The fabric's library is loaded here, while the thread has the target's own right to read it. */
static int
equip(struct mover *mover, const struct errand_work *work)
{
	uint32_t *groups = calloc(BB_GROUPS_MAX, sizeof(*groups));
	struct bbio_queue *queue;

	mover->user = work->user;
	mover->user.groups = groups;
	mover->ring = backing_ring_create();
	mover->buffers[0] = aligned_alloc(BB_BLOCK_SIZE, MOVER_BUFFER_BYTES);
	mover->buffers[1] = aligned_alloc(BB_BLOCK_SIZE, MOVER_BUFFER_BYTES);
	if (groups == NULL || mover->ring == NULL || mover->buffers[0] == NULL || mover->buffers[1] == NULL) {
		return -ENOMEM;
	}
	memcpy(groups, work->user.groups, work->user.group_count * sizeof(*groups));
	if ((work->errand.flags & BB_ERRAND_AS_OTHER) && look_up_user(mover, groups) != 0) {
		return -BB_STAGE_ENOUSER;
	}
	mover->client = cluster_client(&(struct cluster_identity){
		.uid = mover->user.uid,
		.gid = mover->user.gid,
		.group_count = mover->user.group_count,
		.groups = groups,
		.job_id = work->errand.job_id,
		.account = work->errand.account,
		.job_size = work->errand.job_size,
		.timeout_ns = work->errand.timeout_ns,
		.targets = work->errand.targets,
		.stripe_count = work->errand.stripe_count,
		.stripe_bytes = work->errand.stripe_bytes,
	});
	if (mover->client != NULL && bbio_queue_create(mover->client, &queue) == 0) {
		bbio_queue_destroy(queue);
	}
	return mover->client != NULL ? 0 : -ENOMEM;
}

int
mover_run(struct mover **place, struct errand_work *work)
{
	if (*place == NULL) {
		*place = calloc(1, sizeof(**place));

		int rc = *place != NULL ? equip(*place, work) : -ENOMEM;

		if (rc != 0) {
			mover_destroy(*place);
			*place = NULL;
			return rc;
		}
	}
	struct mover *mover = *place;

	mover->work = work;
	mover->backing_refusal = g_options.backing == NULL		 ? -BB_STAGE_ENOBACKING
				 : !backing_may_act_for(mover->user.uid) ? -BB_STAGE_EOTHERUSER
									 : backing_become(&mover->user);
	return run_steps(mover, work);
}

void
mover_destroy(struct mover *mover)
{
	if (mover != NULL) {
		cluster_client_destroy(mover->client);
		backing_ring_destroy(mover->ring);
		free(mover->buffers[0]);
		free(mover->buffers[1]);
		free((void *)mover->user.groups);
		free(mover);
	}
}
