/*
 * The entries of this store's root directory. Each top-level directory's tree is at its home, under its true
 * name in that store's root. The cluster's root has a stub for each tree that is not its own: an empty
 * directory with the same inode number. On the store's reactor.
 */
#pragma once

#include "bbfs/shard.h"
#include "meta/meta.h"

#define STUB_ATTRIBUTE "tree"

/* An empty private attribute, on each entry that a hand-over has brought, until that ends or is undone. */
#define ARRIVAL_MARK_ATTRIBUTE "spread.arriving"

/* As it is stored. */
struct stub {
	uint32_t home;
	uint32_t incarnation; /* of the store that last said that it has the tree */
};

/* -ENODATA if the inode is no stub. -EIO if it is an unreadable one, until its home announces the tree. */
int stub_load(struct meta *meta, uint64_t ino, struct stub *stub);
bool stub_is_unreadable(struct meta *meta, uint64_t ino);

/* Whether the home may not have the tree: its store is a new one, or it has a successor. */
bool stub_is_doubtful(struct meta *meta, const struct stub *stub);

/* The shard that has what the entry names, or 0 if its stub is unreadable. */
uint32_t tree_home(struct meta *meta, uint64_t ino);

/* Whether the entry is a tree that this target serves. */
bool tree_is_live(struct meta *meta, uint64_t ino);

/* Whether the entry has come in a hand-over that is not over. */
bool tree_is_arriving(struct meta *meta, uint64_t ino);

/* Whether it is arriving and its sender has yet to be retired, so that no request may reach it here. */
bool tree_is_hidden(struct meta *meta, uint64_t ino);

/*
 * Removes a tree or its stub, and has the store remember that for as long as it does a client's request. An
 * order or an announcement from before the removal, which a network has held up, must not bring the tree
 * back.
 */
int tree_remove_for_good(struct meta *meta, const struct bbfs_place *place);
bool tree_was_removed(struct meta *meta, uint64_t ino);

struct top_entry {
	uint64_t cookie; /* 0 at first */
	uint64_t ino;
	char name[BBFS_NAME_MAX + 1];
};

/* Moves to the next entry, or returns false. */
bool trees_next(struct meta *meta, struct top_entry *entry);

/* How many entries a background worker looks at before it lets the reactor poll. */
#define ENTRIES_PER_YIELD 256
