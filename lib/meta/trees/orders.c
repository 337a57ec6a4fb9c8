/*
 * The TREE operation: what a home does on the root's orders, and what the root does when a home announces a
 * tree.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "meta/trees/intents.h"
#include "meta/trees/stubs.h"

static const struct bbfs_caller superuser;

/* ---- At the root ---- */

/*
 * Gives an announced tree a stub, if it has none. The home may have removed the tree since it spoke, so the
 * stub comes with a claim, which asks the home again.
 */
static int
adopt(struct meta *meta, const char *name, const struct bb_tree *tree)
{
	const struct bbfs_attr attr = call_attr_from_wire(&tree->attr);
	const struct stub stub = {.home = tree->home};
	struct intent intent = intent_for(INTENT_CLAIM, name, "");
	struct bbfs_place place;

	if (cluster_root(meta->cluster) != cluster_self(meta->cluster) || intents_concern(meta, name)) {
		return -EBUSY;
	}
	if (stub_is_unreadable(meta, attr.ino)) {
		intents_review(meta);
		return bbfs_set_private(meta->fs, attr.ino, STUB_ATTRIBUTE, &stub, sizeof(stub));
	}
	/* The root took its order back when the home's store failed, and the order had reached the log even
	 * so. */
	if (tree->is_empty && tree_was_removed(meta, attr.ino)) {
		return -ESTALE;
	}
	if (tree->order == BB_TREE_MEND || bbfs_getattr(meta->fs, attr.ino, &(struct bbfs_attr){0}) == 0) {
		return 0;
	}
	bool is_taken = bbfs_look_up(meta->fs, BBFS_ROOT, name, &place) != 0;

	if (is_taken) {
		snprintf(intent.names[0], sizeof(intent.names[0]), "%.200s~%" PRIx64, name, attr.ino);
	}
	int slot = intents_begin(meta, true);

	if (slot < 0) {
		return slot;
	}
	int rc = bbfs_plant(meta->fs, intent.names[0], &attr);

	if (rc == 0) {
		bbfs_set_private(meta->fs, attr.ino, STUB_ATTRIBUTE, &stub, sizeof(stub));
		intents_record(meta, slot, &intent);
	}
	bbfs_end(meta->fs);
	if (rc == 0 && is_taken) {
		env_log(meta->env, "two targets have a directory /%s; one is now /%s", name, intent.names[0]);
	}
	return rc;
}

/* ---- At a home ---- */

/* Returns false unless the inode is a top-level directory here. */
static bool
find_tree(struct bbfs *fs, uint64_t ino, struct bbfs_place *place, struct bbfs_attr *attr)
{
	char path[BBFS_PATH_MAX];

	return bbfs_getattr(fs, ino, attr) == 0 && S_ISDIR(attr->mode) && bbfs_path_of(fs, ino, path) == 0 &&
	       bbfs_look_up(fs, BBFS_ROOT, path + 1, place) == ino;
}

/*
 * If the name is taken, two trees of this home are exchanging names. Both change with the first order, and
 * the second order finds nothing to do.
 */
static int
name_tree(struct bbfs *fs, const struct bbfs_place *from, const char *name)
{
	struct bbfs_place to;
	bool is_taken = bbfs_look_up(fs, BBFS_ROOT, name, &to) != 0;

	return bbfs_rename(fs, &superuser, from, &to, is_taken ? RENAME_EXCHANGE : 0);
}

static int
obey(struct meta *meta, const char *name, const struct bb_tree *tree)
{
	struct bbfs *fs = meta->fs;
	const struct bbfs_attr wanted = call_attr_from_wire(&tree->attr);
	struct bbfs_place place;
	struct bbfs_attr attr;
	bool is_here = find_tree(fs, wanted.ino, &place, &attr);

	if (tree->order == BB_TREE_MAKE) {
		return is_here || tree_was_removed(meta, wanted.ino) ? 0 : bbfs_plant(fs, name, &wanted);
	}
	if (!is_here) {
		return tree->order == BB_TREE_REMOVE ? 0 : -ENOENT;
	}
	if (tree->order == BB_TREE_NAME) {
		return name_tree(fs, &place, name);
	}
	if (tree->owner != BB_ANY_OWNER && tree->owner != attr.uid) {
		return -EPERM;
	}
	return tree->order == BB_TREE_REMOVE ? tree_remove_for_good(meta, &place) : 0;
}

int
op_tree(struct meta *meta, struct call *call)
{
	const struct bb_tree *tree = call->request->payload.arguments;
	const char *name = call->request->payload.strings[0];

	if (tree->order < BB_TREE_MAKE || tree->order > BB_TREE_MEND || name[0] == '\0' ||
	    strlen(name) > BBFS_NAME_MAX || strchr(name, '/') != NULL) {
		return -EINVAL;
	}
	bool is_announcement = tree->order == BB_TREE_ADOPT || tree->order == BB_TREE_MEND;
	int verdict = is_announcement ? adopt(meta, name, tree) : obey(meta, name, tree);

	if (verdict == -EAGAIN || verdict == -EIO) {
		return verdict;
	}
	call->request->reply.value = (uint64_t)cluster_incarnation(meta->cluster) << 32 | (uint32_t)-verdict;
	/* Even if nothing has changed now: an earlier copy of the request may not be durable yet. */
	return call_sync(call);
}
