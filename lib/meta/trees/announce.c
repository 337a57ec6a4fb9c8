/*
 * A home tells the root of its trees whenever either of them starts. The root may have a new store, which
 * lacks their stubs, or a stub that it cannot read.
 */
#include "bbfs/shard.h"
#include "legacy.h"
#include "meta/trees/trees.h"
#include "store/store.h"

#define ENTRIES_PER_LOOK 256

static struct {
	unsigned round;
	uint32_t incarnation;	/* of the root's store when the round began */
	struct top_entry entry; /* the last that the root has heard of */
	bool done;
	bool told_before; /* a round has been completed to this store of the root's */
} announcing;

void
announce_note_member(const struct cluster_member *member)
{
	const struct cluster_member *root = cluster_find(g_target.cluster, cluster_root(g_target.cluster));

	(void)member;
	if (root != NULL && (!root->up || root->stats.incarnation != announcing.incarnation)) {
		announcing.told_before = (announcing.told_before || announcing.done) &&
					 root->stats.incarnation == announcing.incarnation;
		announcing.incarnation = root->stats.incarnation;
		announcing.round++;
		announcing.entry.cookie = 0;
		announcing.done = false;
	}
}

struct notice {
	bool heard; /* the one before */
	unsigned round;
	struct top_entry entry;
	struct bb_tree tree;
};

/* Returns 1 if there is more to do, with a tree to tell of unless its order is 0. */
static int
find_next(void *argument)
{
	struct notice *notice = argument;
	struct bbfs_attr attr;

	if (notice->heard && notice->round == announcing.round) {
		announcing.entry = notice->entry;
	}
	*notice = (struct notice){true, announcing.round, announcing.entry, {0}};
	announcing.done |= cluster_root(g_target.cluster) == cluster_self(g_target.cluster) ||
			   !cluster_serves(g_target.cluster, cluster_self(g_target.cluster));
	for (unsigned i = 0; i < ENTRIES_PER_LOOK && !announcing.done; i++) {
		announcing.done = !trees_next(&notice->entry);
		if (tree_is_live(notice->entry.ino) &&
		    bbfs_getattr(g_target.store->fs, notice->entry.ino, &attr) == 0) {
			notice->tree = (struct bb_tree){.order = announcing.told_before ? BB_TREE_MEND
											: BB_TREE_ADOPT,
							.home = cluster_self(g_target.cluster),
							.attr = call_attr_to_wire(&attr)};
			return 1;
		}
	}
	return !announcing.done;
}

int
announce_trees(struct janitor *janitor)
{
	struct notice notice = {0};
	int rc;

	while ((rc = janitor_look(find_next, &notice)) == 1) {
		struct bbio_raw raw = {.request.op = BB_OP_TREE,
				       .arguments = {&notice.tree, sizeof(notice.tree)},
				       .strings = {notice.entry.name}};

		rc = notice.tree.order != 0 ? janitor_call(janitor, cluster_root(g_target.cluster), &raw) : 0;
		if (rc != 0 || bb_verdict(&raw.reply) != 0) {
			return rc ?: bb_verdict(&raw.reply);
		}
	}
	return rc;
}
