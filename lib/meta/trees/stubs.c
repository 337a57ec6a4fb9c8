#include "meta/trees/stubs.h"

#include <stdio.h>
#include <sys/stat.h>

#include "store/private.h"
#include "util/random.h"

int
stub_load(struct meta *meta, uint64_t ino, struct stub *stub)
{
	int rc = private_load(meta->store, ino, STUB_ATTRIBUTE, stub, sizeof(*stub));

	return rc == 0 && stub->home == 0 ? private_reject(meta->store, ino, STUB_ATTRIBUTE) : rc;
}

bool
stub_is_unreadable(struct meta *meta, uint64_t ino)
{
	return stub_load(meta, ino, &(struct stub){0}) == -EIO;
}

bool
stub_is_doubtful(struct meta *meta, const struct stub *stub)
{
	const struct cluster_member *home =
		cluster_find(meta->cluster, cluster_current(meta->cluster, stub->home));

	return home != NULL && home->up && home->stats.incarnation != 0 &&
	       (home->shard != stub->home || home->stats.incarnation != stub->incarnation);
}

uint32_t
tree_home(struct meta *meta, uint64_t ino)
{
	struct stub stub;
	int rc = stub_load(meta, ino, &stub);

	if (rc != 0) {
		return rc == -ENODATA ? cluster_self(meta->cluster) : 0;
	}
	return cluster_current(meta->cluster, stub.home);
}

bool
tree_is_live(struct meta *meta, uint64_t ino)
{
	struct bbfs_attr attr;

	return bbfs_getattr(meta->fs, ino, &attr) == 0 && S_ISDIR(attr.mode) &&
	       tree_home(meta, ino) == cluster_self(meta->cluster) && !tree_is_hidden(meta, ino);
}

bool
tree_is_arriving(struct meta *meta, uint64_t ino)
{
	return meta_has_arrival(meta) &&
	       bbfs_get_private(meta->fs, ino, ARRIVAL_MARK_ATTRIBUTE, NULL, 0) == 0;
}

bool
tree_is_hidden(struct meta *meta, uint64_t ino)
{
	return tree_is_arriving(meta, ino) &&
	       !(meta->arrival.committed && cluster_serves(meta->cluster, meta->arrival.from));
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
trees_next(struct meta *meta, struct top_entry *entry)
{
	entry->ino = 0;
	bbfs_readdir(meta->fs, BBFS_ROOT, bb_max(entry->cookie, BBFS_AFTER_DOTS), take_one, entry);
	return entry->ino != 0;
}

/* Inode numbers are never used twice, and a client's request ids are hashed with the cluster's secret. */
static uint64_t
removal_id(uint64_t ino)
{
	return bb_random(&ino) | 1;
}

int
tree_remove_for_good(struct meta *meta, const struct bbfs_place *place)
{
	return bbfs_remove(meta->fs, &(struct bbfs_caller){.request_id = removal_id(place->ino)}, place,
			   true);
}

bool
tree_was_removed(struct meta *meta, uint64_t ino)
{
	return bbfs_recall(meta->fs, removal_id(ino), &(uint64_t){0});
}
