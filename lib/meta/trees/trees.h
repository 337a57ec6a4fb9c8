/*
 * Top-level directories. Each one's tree is at its home, under its true name in that store's root. The
 * cluster's root has a stub for each that is not its own: an empty directory with the same inode number.
 */
#pragma once

#include "cluster/cluster.h"
#include "meta/meta.h"
#include "proto/spread.h"
#include "repair/janitor.h"

#define STUB_ATTRIBUTE "tree"

struct stub {
	uint32_t home;
	uint32_t incarnation; /* of the store that last said that it has the tree */
};

/* ---- trees.c ---- */

/*
 * -ENODATA if the inode is no stub. -EIO if it is one that cannot be read, until its home announces the tree.
 */
int stub_load(uint64_t ino, struct stub *stub);
bool stub_is_unreadable(uint64_t ino);

/* Whether the home may not have the tree: its store is a new one, or it has an heir. */
bool stub_is_doubtful(const struct stub *stub);

/* The shard that has what an entry of this store's root names, or 0 if its stub is unreadable. */
uint32_t tree_home(uint64_t ino);

/* Whether an entry of this store's root is a tree that this target serves. */
bool tree_is_live(uint64_t ino);

struct top_entry {
	uint64_t cookie; /* 0 at first */
	uint64_t ino;
	char name[BBFS_NAME_MAX + 1];
};

/* Moves to the next entry of this store's root, or returns false. */
bool trees_next(struct top_entry *entry);

/* ---- intents.c ---- */

int intents_load(void);
int intents_start(struct bb_error *error);
void intents_note_member(const struct cluster_member *member);
bool intents_concern(const char *name);
bool intents_are_pending(void);

/* Has the stubs gone over, and the doubtful ones confirmed or dropped. */
void intents_review(void);

/* Takes a home's word for a tree. Returns 0, or an errno that passes. */
int intents_adopt(const char *name, const struct bb_tree *tree);

/* ---- announce.c ---- */

void announce_note_member(const struct cluster_member *member);

/* On a janitor's thread. Returns 0 once the root has heard of all the trees. */
int announce_trees(struct janitor *janitor);
