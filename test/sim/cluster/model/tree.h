/*
 * POSIX's namespace, one call at a time: a plain value, which names.c copies as it tries orders of the calls.
 */
#pragma once

#include "sim/cluster/model/history.h"

#define INODES_MAX 64

struct tree {
	/* The first is never used, and the second is the root. An inode goes with its last name. */
	struct inode {
		uint64_t ino; /* 0 until a call has reported it */
		uint8_t type; /* enum entry_type */
		uint8_t link_count;
		uint8_t children[NAMES];
		uint8_t unused[2]; /* so that equal trees have equal bytes */
	} inodes[INODES_MAX];
};

void tree_init(struct tree *tree);

/*
 * Makes the call, and returns whether that can give the result that the history has. A call that is in doubt
 * has to succeed. After false, the tree is of no more use.
 */
bool tree_apply(struct tree *tree, const struct op *op);
