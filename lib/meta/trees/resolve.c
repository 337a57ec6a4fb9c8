/* Walks paths, and stops where one enters a tree that is another target's, or that is being changed. */
#include <string.h>

#include "meta/trees/intents.h"
#include "meta/trees/stubs.h"

static const struct bbfs_caller superuser;

/* Why a walk stopped at a name in the root directory. */
struct stop {
	struct meta *meta;
	bool wants_entry; /* the call is about the last name itself, and not about what it names */
	uint32_t shard;	  /* to refer to, or 0 to have the client ask again */
	int error;	  /* if it is not known where to refer to */
};

/* On a target that does not have the cluster's root directory. */
static bool
stops_at_home(void *argument, const char *name, uint64_t ino, bool is_last)
{
	struct stop *stop = argument;

	(void)name;
	stop->shard = cluster_root(stop->meta->cluster);
	return (is_last && stop->wants_entry) || !tree_is_live(stop->meta, ino);
}

static bool
stops_at_root(void *argument, const char *name, uint64_t ino, bool is_last)
{
	struct stop *stop = argument;
	struct meta *meta = stop->meta;
	struct stub stub;

	stop->shard = 0;
	if (intents_concern(meta, name)) {
		return true;
	}
	int rc = is_last && stop->wants_entry ? -ENODATA : stub_load(meta, ino, &stub);

	if (rc == -ENODATA || (rc == 0 && cluster_serves(meta->cluster, stub.home))) {
		return tree_is_hidden(meta, ino);
	}
	if (rc != 0) {
		stop->error = rc;
	} else if (stub_is_doubtful(meta, &stub)) {
		intents_review(meta);
	} else {
		stop->shard = cluster_current(meta->cluster, stub.home);
	}
	return true;
}

static int
walk(struct meta *meta, const struct bbfs_caller *caller, uint64_t base, const char *path,
     enum bbfs_follow follow, struct bbfs_place *place, struct stop *stop)
{
	uint32_t self = cluster_self(meta->cluster);

	*stop = (struct stop){.meta = meta, .wants_entry = follow == BBFS_ENTRY_ONLY};
	if (self == 0) {
		return bbfs_resolve(meta->fs, caller, base, path, follow, place);
	}
	bool has_root = cluster_root(meta->cluster) == self;

	if (has_root && path[0] != '/' && (stop->shard = tree_home(meta, base)) != self) {
		place->escape[0] = '\0';
		return stop->shard != 0 ? BBFS_STOPPED : -EIO;
	}
	int rc = bbfs_resolve_gated(meta->fs, caller, base, path, follow,
				    has_root ? stops_at_root : stops_at_home, stop, place);

	if (rc == 0 && !has_root && place->ino == BBFS_ROOT && !stop->wants_entry) {
		stop->shard = cluster_root(meta->cluster);
		memcpy(place->escape, "/", sizeof("/"));
		return BBFS_STOPPED;
	}
	return stop->error ?: rc;
}

int
trees_resolve(struct meta *meta, struct call *call, unsigned which, uint64_t base, enum bbfs_follow follow,
	      struct bbfs_place *place)
{
	struct stop stop;
	int rc = walk(meta, &call->caller, base, call->request->payload.strings[which], follow, place, &stop);

	if (rc != BBFS_STOPPED) {
		return rc;
	}
	return stop.shard != 0 ? call_refer(call, stop.shard, which, place->escape) : -BB_EBUSY;
}

int
trees_resolve_here(struct meta *meta, const char *path, struct bbfs_place *place, struct bb_error *error)
{
	struct stop stop = {0};
	int rc = meta->freeze.is_on ? BBFS_STOPPED
				    : walk(meta, &superuser, BBFS_ROOT, path, BBFS_NOFOLLOW, place, &stop);

	if (rc != BBFS_STOPPED) {
		return rc;
	}
	const struct cluster_member *member = cluster_find(meta->cluster, stop.shard);

	if (member == NULL) {
		return bb_fail(error, -EREMOTE, "%s is changing hands; try again", path);
	}
	if (stop.shard == cluster_root(meta->cluster)) {
		return bb_fail(
			error, -EREMOTE,
			"%s is not in a top-level directory of this target; ask %s, which has the root", path,
			member->name);
	}
	return bb_fail(error, -EREMOTE, "the top-level directory of %s is on %s; ask that target", path,
		       member->name);
}
