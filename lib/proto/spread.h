/*
 * What targets ask of each other to keep one namespace: the operations from BB_OP_TREE to BB_OP_HAND_OVER,
 * which only a peer's session may use. Each can be repeated without harm. doc/protocol.md explains them.
 */
#pragma once

#include "proto/cluster.h"

#define BB_PEER_DATA_MAX (32 * 1024)

/*
 * The reply's status says only whether the request was heard. What came of it is an errno, positive, in the
 * lower half of `value`.
 */
static inline int
bb_verdict(const struct bb_reply *reply)
{
	return -(int)(uint32_t)reply->value;
}

/* ---- TREE: its string is the tree's name. The upper half of `value` is the store's incarnation ---- */

enum bb_tree_order {
	BB_TREE_MAKE = 1,
	BB_TREE_CHECK, /* only that it is `owner`'s */
	BB_TREE_REMOVE,
	BB_TREE_NAME,
	BB_TREE_ADOPT, /* from a home to the root, which may not know of it */
	BB_TREE_MEND, /* the same, to a root that has been told before: only for a stub that it cannot read */
};

#define BB_ANY_OWNER UINT32_MAX

struct bb_tree {
	uint32_t order;
	uint32_t owner;
	uint32_t home;
	uint32_t is_empty; /* in an announcement; the verdict ESTALE then tells the home to remove the tree */
	struct bb_attr attr;
};

/*
 * ---- DROP and FIND_GARBAGE, whose data is a list of these, and TRUNCATE_OBJECT, whose arguments are one *
 * ----
 */

/* What one target has of the segments that a file placed in one epoch. */
struct bb_object {
	uint64_t ino;
	uint64_t epoch;
	uint32_t origin; /* the shard that gave the file its layout */
	uint32_t reserved;
	uint64_t keep_bytes; /* nothing from here on is the file's. For DROP and FIND_GARBAGE, 0 removes the
				object */
};

#define BB_OBJECTS_MAX 512
#define BB_KEEP_ALL UINT64_MAX
#define BB_ANY_OBJECT 0 /* as the `ino` of a DROP: the target is to ask about all that it has */

/*
 * In the `flags` of a TRUNCATE_OBJECT: if the block that it falls in is unreadable, that block is given up.
 */
#define BB_TRUNCATE_OBJECT_FORCE 1

/* ---- HAND_OVER: `flags` is the step, `uid` the shard that leaves, and `offset` names the attempt ---- */

enum bb_hand_over_step {
	BB_HAND_OVER_BEGIN = 1,
	BB_HAND_OVER_PARCELS, /* its data is what bbfs_export() gave */
	BB_HAND_OVER_CLIENTS, /* its data is from clients_export(), and `size` counts these requests from 0 */
	BB_HAND_OVER_COMMIT,
};
