/*
 * A home tells the root of its trees whenever either of them starts. The root may have a new store, which
 * lacks their stubs, or a stub that it cannot read.
 */
#include "meta/trees/coordinator.h"
#include "meta/trees/stubs.h"
#include "store/commit.h"

void
announce_check_root(struct trees *trees)
{
	struct cluster *cluster = trees->meta->cluster;
	const struct cluster_member *root = cluster_find(cluster, cluster_root(cluster));
	const struct announcement before = trees->announcement;

	if (root == NULL || (root->up && root->stats.incarnation == before.incarnation)) {
		return;
	}
	trees->announcement = (struct announcement){
		.round = before.round + 1,
		.incarnation = root->stats.incarnation,
		.was_done_before = (before.was_done_before || before.is_done) &&
				   root->stats.incarnation == before.incarnation,
	};
}

static bool
note_entry(void *is_empty, const char *name, uint64_t ino, uint32_t mode, uint64_t cookie)
{
	(void)name, (void)ino, (void)mode, (void)cookie;
	*(bool *)is_empty = false;
	return false;
}

static bool
is_empty(struct meta *meta, uint64_t ino)
{
	bool has_none = true;

	bbfs_readdir(meta->fs, ino, BBFS_AFTER_DOTS, note_entry, &has_none);
	return has_none;
}

/* If a client has used it meanwhile this fails, and the root adopts it at the next try. */
static int
remove_unwanted(struct meta *meta, const struct top_entry *entry)
{
	struct bbfs_place place;

	if (meta->freeze.is_on) {
		return -EBUSY;
	}
	return bbfs_look_up(meta->fs, BBFS_ROOT, entry->name, &place) == entry->ino
		       ? tree_remove_for_good(meta, &place)
		       : 0;
}

static int
announce(struct trees *trees, const struct top_entry *entry)
{
	struct meta *meta = trees->meta;
	struct bbfs_attr attr;

	if (!tree_is_live(meta, entry->ino) || bbfs_getattr(meta->fs, entry->ino, &attr) != 0) {
		return 0;
	}
	struct bb_tree tree = {.order = trees->announcement.was_done_before ? BB_TREE_MEND : BB_TREE_ADOPT,
			       .home = cluster_self(meta->cluster),
			       .is_empty = is_empty(meta, entry->ino),
			       .attr = call_attr_to_wire(&attr)};
	struct peer_call call = {
		.request.op = BB_OP_TREE, .arguments = {&tree, sizeof(tree)}, .strings = {entry->name}};

	int rc = cluster_call(meta->cluster, trees->job.caller, cluster_root(meta->cluster),
			      TREES_CALL_TIMEOUT_NS, &call)
			 ?: bb_verdict(&call.reply);

	return rc == -ESTALE ? STORE_COMMIT(meta->store, remove_unwanted(meta, entry)) : rc;
}

int
announce_trees(struct trees *trees)
{
	struct announcement *announcement = &trees->announcement;
	struct cluster *cluster = trees->meta->cluster;
	uint32_t self = cluster_self(cluster);

	for (unsigned count = 1; !announcement->is_done; count++) {
		struct top_entry entry = {.cookie = announcement->cookie};
		unsigned round = announcement->round;

		if (cluster_root(cluster) == self || !cluster_serves(cluster, self) ||
		    !trees_next(trees->meta, &entry)) {
			announcement->is_done = true;
			break;
		}
		int rc = announce(trees, &entry);

		if (rc == 0 && count % ENTRIES_PER_YIELD == 0) {
			rc = worker_pause(&trees->job.worker, 0);
		}
		if (rc != 0) {
			return rc;
		}
		/* If the root has restarted during that wait, a new round has begun, from the first entry. */
		if (announcement->round == round) {
			announcement->cookie = entry.cookie;
		}
	}
	return 0;
}
