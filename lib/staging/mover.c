#include "staging/mover.h"

#include <errno.h>
#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PASSWD_ENTRY_BYTES (64 * BB_KIB)

void
mover_init(struct mover *mover, const struct mover_shared *shared, const struct backing_user *user)
{
	memset(mover, 0, offsetof(struct mover, groups));
	mover->shared = shared;
	mover->user = (struct backing_user){user->uid, user->gid, user->group_count, mover->groups};
	mover->backing = (struct side){.is_backing = true, .backing = shared->backing};
	mover->limit.pieces_max = MOVER_PIECES_MAX;
	for (uint32_t i = 0; i < user->group_count; i++) {
		mover->groups[i] = user->groups[i];
	}
}

void
mover_fini(struct mover *mover)
{
	ns_destroy(mover->buffer.ns);
	backing_ring_destroy(mover->ring);
}

static void
init_step(struct step *step, struct mover *mover, const struct bb_step *wire)
{
	bool from_backing = wire->side == BB_SIDE_BACKING;

	memset(step, 0, offsetof(struct step, draft_path));
	step->mover = mover;
	step->wire = wire;
	step->sides[0] = from_backing ? &mover->backing : &mover->buffer;
	step->sides[1] = from_backing ? &mover->buffer : &mover->backing;
	step->paths[0] = wire->paths;
	step->paths[1] = bb_step_other_path(wire);
	step->outcome.length = sizeof(step->outcome);
}

void
mover_give(struct mover *mover, const struct bb_stage_task *wire, const void *steps, size_t size)
{
	mover->wire = *wire;
	mover->step_count = 0;
	mover->is_cancelled = false;
	mover->moved_bytes = 0;
	mover->result_bytes = 0;
	memcpy(mover->step_bytes, steps, size);
	for (size_t at = 0; at < size; at += mover->steps[mover->step_count++].wire->length) {
		init_step(&mover->steps[mover->step_count], mover, (const void *)(mover->step_bytes + at));
	}
}

/* On a thread, since the name service may be slow. */
static int
look_up_user(void *argument)
{
	struct mover *mover = argument;
	char strings[PASSWD_ENTRY_BYTES];
	struct passwd entry, *found = NULL;
	int count = BB_GROUPS_MAX;

	if (getpwuid_r(mover->user.uid, &entry, strings, sizeof(strings), &found) != 0 || found == NULL) {
		return -BB_STAGE_ENOUSER;
	}
	getgrouplist(entry.pw_name, entry.pw_gid, mover->groups, &count);
	mover->user.gid = entry.pw_gid;
	mover->user.group_count = bb_min(count, BB_GROUPS_MAX);
	return 0;
}

int
mover_equip(struct mover *mover)
{
	const struct bb_stage_task *wire = &mover->wire;

	if (mover->buffer.ns != NULL) {
		return 0;
	}
	if (wire->flags & BB_STAGE_TASK_AS_OTHER) {
		const struct backing_user self = {geteuid(), getegid(), 0, NULL};
		int rc = pump_call(mover->shared->pump, &self, look_up_user, mover);

		if (rc != 0) {
			return rc;
		}
	}
	const struct ns_settings settings = {
		.who = {.uid = mover->user.uid,
			.gid = mover->user.gid,
			.group_count = mover->user.group_count,
			.groups = mover->groups,
			.job_id = wire->job_id,
			.account = wire->account,
			.job_size = wire->job_size},
		.timeout_ns = wire->timeout_ns,
		.targets = wire->targets,
		.placement = {wire->stripe_count, wire->stripe_bytes},
	};

	mover->buffer.ns = ns_create(mover->shared->server, mover->shared->cluster, &settings);
	return mover->buffer.ns != NULL ? 0 : -ENOMEM;
}

/*
 * A mover has at most MOVER_CALLS_MAX of these under way, and the pump has that many threads for each mover.
 * So a user whose directory hangs takes no thread that another user's mover needs. That is why the data goes
 * this way too, and not through the reactor's io_uring, whose slots and workers all users share.
 */
int
mover_on(struct mover *mover, const struct side *side, int (*run)(void *argument), void *argument)
{
	if (!side->is_backing) {
		return run(argument);
	}
	if (mover->shared->backing == NULL) {
		return -BB_STAGE_ENOBACKING;
	}
	if (!backing_may_act_for(mover->user.uid)) {
		return -BB_STAGE_EOTHERUSER;
	}
	return pump_call(mover->shared->pump, &mover->user, run, argument);
}

struct batch {
	struct step *steps;
	unsigned count;
	bool (*is_wanted)(const struct step *step);
	step_fn *run;
};

static int
run_batch(void *argument)
{
	const struct batch *batch = argument;

	for (struct step *step = batch->steps; step < batch->steps + batch->count; step++) {
		step_note(step, 0, step->mover->is_cancelled ? -ECANCELED : 0);
		if (batch->is_wanted(step)) {
			batch->run(step);
		}
	}
	return 0;
}

void
steps_on(struct step *steps, unsigned count, unsigned which, bool (*is_wanted)(const struct step *step),
	 step_fn *run)
{
	for (; count > 0 && !is_wanted(steps); count--) {
		steps++;
	}
	if (count == 0) {
		return;
	}
	int rc = mover_on(steps->mover, steps->sides[which], run_batch,
			  &(struct batch){steps, count, is_wanted, run});

	for (unsigned i = 0; rc != 0 && i < count; i++) {
		step_note(&steps[i], which, is_wanted(&steps[i]) ? rc : 0);
	}
}

bool
step_goes_on(const struct step *step)
{
	return step->outcome.status == 0 && !step->outcome.skipped;
}

int
step_note(struct step *step, unsigned which, int status)
{
	if (status != 0 && step->outcome.status == 0) {
		step->outcome.status = status;
		step->outcome.side = step->sides[which]->is_backing ? BB_SIDE_BACKING : BB_SIDE_BUFFER;
	}
	return status;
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
