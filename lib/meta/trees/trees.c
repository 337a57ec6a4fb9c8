/* Which paths are this target's, and what a home does on the root's orders. */
#include "meta/trees/trees.h"

#include "bbfs/shard.h"
#include "legacy.h"
#include "repair/drain/drain.h"
#include "store/private.h"
#include "store/store.h"

static const struct bbfs_caller superuser;

int
stub_load(uint64_t ino, struct stub *stub)
{
	int rc = private_load(g_target.store, ino, STUB_ATTRIBUTE, stub, sizeof(*stub));

	return rc == 0 && stub->home == 0 ? private_reject(g_target.store, ino, STUB_ATTRIBUTE) : rc;
}

bool
stub_is_unreadable(uint64_t ino)
{
	return stub_load(ino, &(struct stub){0}) == -EIO;
}

bool
stub_is_doubtful(const struct stub *stub)
{
	const struct cluster_member *home =
		cluster_find(g_target.cluster, cluster_current(g_target.cluster, stub->home));

	return home != NULL && home->up && home->stats.incarnation != 0 &&
	       (home->shard != stub->home || home->stats.incarnation != stub->incarnation);
}

uint32_t
tree_home(uint64_t ino)
{
	struct stub stub;
	int rc = stub_load(ino, &stub);

	if (rc != 0) {
		return rc == -ENODATA ? cluster_self(g_target.cluster) : 0;
	}
	return cluster_current(g_target.cluster, stub.home);
}

bool
tree_is_live(uint64_t ino)
{
	struct bbfs_attr attr;

	return bbfs_getattr(g_target.store->fs, ino, &attr) == 0 && S_ISDIR(attr.mode) &&
	       tree_home(ino) == cluster_self(g_target.cluster) && !arrival_hides(ino);
}

static bool
take_one(void *argument, const char *name, uint64_t ino, uint32_t mode, uint64_t cookie)
{
	struct top_entry *entry = argument;

	(void)mode;
	*entry = (struct top_entry){.cookie = cookie, .ino = ino};
	snprintf(entry->name, sizeof(entry->name), "%s", name);
	return false;
}

bool
trees_next(struct top_entry *entry)
{
	entry->ino = 0;
	bbfs_readdir(g_target.store->fs, BBFS_ROOT, bb_max(entry->cookie, BBFS_AFTER_DOTS), take_one, entry);
	return entry->ino != 0;
}

/* ---- Walking ---- */

struct gate {
	bool for_entry;
	uint32_t shard; /* to refer to, or 0 to have the client ask again */
	int error;	/* if it is not known where to refer to */
};

static bool
stop_away_from_root(void *argument, const char *name, uint64_t ino, bool last)
{
	struct gate *gate = argument;

	(void)name;
	gate->shard = cluster_root(g_target.cluster);
	return (last && gate->for_entry) || !tree_is_live(ino);
}

static bool
stop_at_root(void *argument, const char *name, uint64_t ino, bool last)
{
	struct gate *gate = argument;
	struct stub stub;

	gate->shard = 0;
	if (intents_concern(name)) {
		return true;
	}
	int rc = last && gate->for_entry ? -ENODATA : stub_load(ino, &stub);

	if (rc == -ENODATA || (rc == 0 && cluster_serves(g_target.cluster, stub.home))) {
		return arrival_hides(ino);
	}
	if (rc != 0) {
		gate->error = rc;
	} else if (stub_is_doubtful(&stub)) {
		intents_review();
	} else {
		gate->shard = cluster_current(g_target.cluster, stub.home);
	}
	return true;
}

static int
walk(const struct bbfs_caller *caller, uint64_t base, const char *path, enum bbfs_follow follow,
     struct bbfs_place *place, struct gate *gate)
{
	bool at_root = cluster_root(g_target.cluster) == cluster_self(g_target.cluster);

	*gate = (struct gate){.for_entry = follow == BBFS_ENTRY_ONLY};
	if (cluster_self(g_target.cluster) == 0) {
		return bbfs_resolve(g_target.store->fs, caller, base, path, follow, place);
	}
	if (at_root && path[0] != '/' && (gate->shard = tree_home(base)) != cluster_self(g_target.cluster)) {
		place->escape[0] = '\0';
		return gate->shard != 0 ? BBFS_STOPPED : -EIO;
	}
	int rc = bbfs_resolve_gated(g_target.store->fs, caller, base, path, follow,
				    at_root ? stop_at_root : stop_away_from_root, gate, place);

	if (rc == 0 && !at_root && place->ino == BBFS_ROOT && !gate->for_entry) {
		gate->shard = cluster_root(g_target.cluster);
		memcpy(place->escape, "/", sizeof("/"));
		return BBFS_STOPPED;
	}
	return gate->error ?: rc;
}

int
trees_resolve(struct meta *context_, struct call *call, unsigned which, uint64_t base,
	      enum bbfs_follow follow, struct bbfs_place *place)
{
	struct gate gate;
	int rc = walk(&call->caller, base, call->request->payload.strings[which], follow, place, &gate);

	if (rc != BBFS_STOPPED) {
		return rc;
	}
	return gate.shard != 0 ? call_refer(call, gate.shard, which, place->escape) : -BB_EBUSY;
}

int
trees_resolve_here(struct meta *context_, const char *path, struct bbfs_place *place, struct bb_error *error)
{
	struct gate gate = {0};
	int rc = handover_is_frozen() ? BBFS_STOPPED
				      : walk(&superuser, BBFS_ROOT, path, BBFS_NOFOLLOW, place, &gate);
	const struct cluster_member *member = cluster_find(g_target.cluster, gate.shard);

	if (rc != BBFS_STOPPED) {
		return rc;
	}
	if (member == NULL) {
		return bb_fail(error, -EREMOTE, "%s is changing hands; try again", path);
	}
	if (gate.shard == cluster_root(g_target.cluster)) {
		return bb_fail(
			error, -EREMOTE,
			"%s is not in a top-level directory of this target; ask %s, which has the root", path,
			member->name);
	}
	return bb_fail(error, -EREMOTE, "the top-level directory of %s is on %s; ask that target", path,
		       member->name);
}

int
op_locate(struct meta *context_, struct call *call)
{
	enum bbfs_follow follow = call->wire->flags & BB_FLAG_NOFOLLOW ? BBFS_NOFOLLOW : BBFS_FOLLOW;
	struct bbfs_place place;

	return call_resolve(g_target.meta, call, 0,
			    call->wire->arg.flags & BB_LOCATE_ENTRY ? BBFS_ENTRY_ONLY : follow, &place);
}

/* ---- The root's orders ---- */

/* Returns false unless the inode is a top-level directory here. */
static bool
find_tree(uint64_t ino, struct bbfs_place *place, struct bbfs_attr *attr)
{
	char path[BBFS_PATH_MAX];

	return bbfs_getattr(g_target.store->fs, ino, attr) == 0 && S_ISDIR(attr->mode) &&
	       bbfs_path_of(g_target.store->fs, ino, path) == 0 &&
	       bbfs_look_up(g_target.store->fs, BBFS_ROOT, path + 1, place) == ino;
}

static int
make_tree(const char *name, const struct bb_attr *attr)
{
	const struct bbfs_attr local = call_attr_from_wire(attr);

	return bbfs_plant(g_target.store->fs, name, &local);
}

/* Two trees of one home that change names do so at once, which leaves nothing to do for the second. */
static int
name_tree(const struct bbfs_place *from, const char *name)
{
	struct bbfs_place to;
	bool taken = bbfs_look_up(g_target.store->fs, BBFS_ROOT, name, &to) != 0;

	return bbfs_rename(g_target.store->fs, &superuser, from, &to, taken ? RENAME_EXCHANGE : 0);
}

static int
obey(const char *name, const struct bb_tree *tree)
{
	struct bbfs_place place;
	struct bbfs_attr attr;

	if (tree->order == BB_TREE_ADOPT || tree->order == BB_TREE_MEND) {
		return intents_adopt(name, tree);
	}
	if (!find_tree(tree->attr.ino, &place, &attr)) {
		return tree->order == BB_TREE_MAKE     ? make_tree(name, &tree->attr)
		       : tree->order == BB_TREE_REMOVE ? 0
						       : -ENOENT;
	}
	if (tree->order == BB_TREE_NAME) {
		return name_tree(&place, name);
	}
	if (tree->order != BB_TREE_MAKE && tree->owner != BB_ANY_OWNER && tree->owner != attr.uid) {
		return -EPERM;
	}
	return tree->order == BB_TREE_REMOVE ? bbfs_remove(g_target.store->fs, &superuser, &place, true) : 0;
}

int
op_tree(struct meta *context_, struct call *call)
{
	const struct bb_tree *tree = call->request->payload.arguments;
	const char *name = call->request->payload.strings[0];

	if (tree->order < BB_TREE_MAKE || tree->order > BB_TREE_MEND || name[0] == '\0' ||
	    strlen(name) > BBFS_NAME_MAX || strchr(name, '/') != NULL) {
		return -EINVAL;
	}
	int verdict = obey(name, tree);

	if (verdict == -EAGAIN || verdict == -EIO) {
		return verdict;
	}
	/* Also if nothing has changed: an earlier copy may have made the change. */
	call->request->reply.value =
		(uint64_t)cluster_incarnation(g_target.cluster) << 32 | (uint32_t)-verdict;
	return call_sync(call);
}
