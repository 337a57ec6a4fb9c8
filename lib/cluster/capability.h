/*
 * A stripe's capability: what lets a client read or write one object on one target.
 *
 * The file's home grants it, and the target that stores the object checks it. The two share only the
 * cluster's key, so the capability itself names the object, and is signed for that target's present store.
 * On the store's reactor.
 */
#pragma once

#include "proto/spread.h"

struct cluster;

/* In place of an object's epoch: the file's own inode at its home, whatever its layout says. */
#define OWN_INODE 0

/*
 * Lets `uid` use the object in the store that `shard` and `incarnation` name, as far as `handle` allows that
 * of the file. If that target has been retired with the object still on it, the stripe names its successor,
 * which refuses the capability. The client then gets EIO, and does not take the lost data for a hole.
 */
struct bb_stripe capability_grant(struct cluster *cluster, struct bb_object object, uint32_t shard,
				  uint32_t incarnation, uint32_t uid, uint64_t handle);

/*
 * Finds the object that a capability names. -EIO unless it was granted to `uid` for this store: most likely
 * it is for a store that was here before this one, and whose data is lost.
 */
int capability_check(struct cluster *cluster, const struct bb_file *file, uint32_t uid,
		     struct bb_object *object);
