/* The clients' mkdir, rmdir and rename. One that concerns another target's tree only records an intent. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "meta/trees/intents.h"
#include "meta/trees/stubs.h"

#define ROOM_FOR_A_TREE_INODES 64

static const struct bbfs_caller superuser;

static bool
is_stub(struct meta *meta, const struct bbfs_place *place)
{
	uint32_t self = cluster_self(meta->cluster);

	return place->parent == BBFS_ROOT && self != 0 && tree_home(meta, place->ino) != self;
}

static bool
cannot_change(struct meta *meta, const struct bbfs_place *place)
{
	return stub_is_unreadable(meta, place->ino) ||
	       (is_stub(meta, place) && home_is_read_only(meta, tree_home(meta, place->ino)));
}

static const struct cluster_member *
choose_home(struct cluster *cluster, const char *name)
{
	const struct cluster_member *best = NULL;
	uint64_t best_rank = 0;

	for (unsigned i = 0; i < cluster_member_count(cluster); i++) {
		const struct cluster_member *member = cluster_member_at(cluster, i);
		uint64_t rank = bb_shard_rank(name, strlen(name), member->shard);

		if (cluster_takes_data(member) && member->stats.free_inodes >= ROOM_FOR_A_TREE_INODES &&
		    rank >= best_rank) {
			best = member;
			best_rank = rank;
		}
	}
	return best;
}

int
trees_mkdir(struct meta *meta, struct call *call, const struct bbfs_place *place, uint32_t mode)
{
	uint32_t self = cluster_self(meta->cluster);
	bool is_top = self != 0 && place->parent == BBFS_ROOT && place->ino == 0;
	const struct cluster_member *home = is_top ? choose_home(meta->cluster, place->name) : NULL;
	struct bbfs_caller caller = call->caller;
	uint64_t ino;

	if (home == NULL || home->shard == self) {
		return bbfs_create(meta->fs, &caller, place, mode, NULL, &ino);
	}
	const struct stub stub = {home->shard, home->stats.incarnation};
	struct intent intent = intent_for(INTENT_MAKE, place->name, "");
	int slot = intents_begin(meta, true);

	if (slot < 0) {
		return slot;
	}
	/*
	 * If the stub were logged with the request's id, the client's next try would succeed before the
	 * home's part.
	 */
	intent.request_id = caller.request_id;
	caller.request_id = 0;

	int rc = bbfs_create(meta->fs, &caller, place, mode, NULL, &ino);

	if (rc == 0) {
		bbfs_set_private(meta->fs, ino, STUB_ATTRIBUTE, &stub, sizeof(stub));
		intents_record(meta, slot, &intent);
	}
	bbfs_end(meta->fs);
	return rc ?: -BB_EBUSY;
}

/* Whose the directories must be, if the root is sticky. A tree's owner is known only at its home. */
static uint32_t
owner_needed(struct meta *meta, const struct call *call)
{
	uint32_t uid = call->caller.uid;
	struct bbfs_attr root;

	bbfs_getattr(meta->fs, BBFS_ROOT, &root);
	return (root.mode & S_ISVTX) && uid != 0 && uid != root.uid ? uid : BB_ANY_OWNER;
}

static bool
is_another_owners(struct meta *meta, const struct bbfs_place *place, uint32_t owner)
{
	struct bbfs_attr attr;

	return owner != BB_ANY_OWNER && !is_stub(meta, place) &&
	       bbfs_getattr(meta->fs, place->ino, &attr) == 0 && attr.uid != owner;
}

static int
check_access(struct meta *meta, const struct call *call)
{
	return bbfs_access(meta->fs, &call->caller, BBFS_ROOT, W_OK | X_OK);
}

static int
intend(struct meta *meta, const struct call *call, struct intent intent)
{
	int slot = intents_begin(meta, false);

	if (slot < 0) {
		return slot;
	}
	intent.owner = owner_needed(meta, call);
	intent.request_id = call->caller.request_id;
	intents_record(meta, slot, &intent);
	bbfs_end(meta->fs);
	return -BB_EBUSY;
}

/*
 * The superuser can remove a stub that is unreadable, and that no home has mended. No tree goes with it: if
 * there is one, its home announces it at its next start.
 */
int
trees_rmdir(struct meta *meta, struct call *call, const struct bbfs_place *place)
{
	if (stub_is_unreadable(meta, place->ino)) {
		return call->caller.uid == 0 ? bbfs_remove(meta->fs, &call->caller, place, true) : -EIO;
	}
	if (cannot_change(meta, place)) {
		return -EIO;
	}
	if (!is_stub(meta, place)) {
		return bbfs_remove(meta->fs, &call->caller, place, true);
	}
	return check_access(meta, call) ?: intend(meta, call, intent_for(INTENT_REMOVE, place->name, ""));
}

int
trees_rename(struct meta *meta, struct call *call, const struct bbfs_place *from, const struct bbfs_place *to,
	     uint32_t flags)
{
	if (!is_stub(meta, from) && !is_stub(meta, to)) {
		return bbfs_rename(meta->fs, &call->caller, from, to, flags);
	}
	if (cannot_change(meta, from) || cannot_change(meta, to)) {
		return -EIO;
	}
	if (from->parent != to->parent) {
		return -EXDEV;
	}
	/*
	 * As in Linux, a caller who lacks the rights hears that before these two refusals, but after any
	 * other.
	 */
	int refusal = bbfs_may_rename(meta->fs, &superuser, from, to, flags);

	if (from->ino == to->ino || (refusal != 0 && refusal != -ENOTEMPTY && refusal != -EISDIR)) {
		return refusal;
	}
	struct intent intent = intent_for(INTENT_RENAME, from->name, to->name);
	uint32_t owner = owner_needed(meta, call);
	int rc = check_access(meta, call);

	if (rc != 0) {
		return rc;
	}
	if (is_another_owners(meta, from, owner) || is_another_owners(meta, to, owner)) {
		return -EPERM;
	}
	intent.flags = flags;
	return refusal ?: intend(meta, call, intent);
}
