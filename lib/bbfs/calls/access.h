/* Who may do what, by Linux's rules. */
#pragma once

#include <unistd.h>

#include "bbfs/store.h"

/* The most that a change logs, apart from an attribute's value or a link's target: a rename's records. */
#define CHANGE_BYTES \
	(4 * sizeof(struct inode_record) + 2 * ENTRY_BYTES(BBFS_NAME_MAX) + 2 * sizeof(struct drop_record) + \
	 sizeof(struct request_id_record))

static inline bool
is_root(const struct bbfs_caller *caller)
{
	return caller->uid == 0;
}

static inline bool
may_own(const struct bbfs_caller *caller, const struct inode *inode)
{
	return is_root(caller) || caller->uid == inode->state.uid;
}

static inline bool
is_in_group(const struct bbfs_caller *caller, uint32_t gid)
{
	for (uint32_t i = 0; i < caller->group_count; i++) {
		if (caller->groups[i] == gid) {
			return true;
		}
	}
	return caller->gid == gid;
}

static inline bool
may_act_for_group(const struct bbfs_caller *caller, uint32_t gid)
{
	return is_root(caller) || is_in_group(caller, gid);
}

static inline bool
runs_as_group(uint32_t mode)
{
	return (mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP);
}

static inline uint32_t
without_set_id(uint32_t mode)
{
	return mode & ~(S_ISUID | (runs_as_group(mode) ? S_ISGID : 0));
}

/* `mask` is of R_OK, W_OK and X_OK. */
static inline bool
may(const struct bbfs_caller *caller, const struct inode *inode, int mask)
{
	uint32_t mode = inode->state.mode;

	if (is_root(caller)) {
		return !(mask & X_OK) || S_ISDIR(mode) || (mode & (S_IXUSR | S_IXGRP | S_IXOTH));
	}
	if (caller->uid == inode->state.uid) {
		mode >>= 6;
	} else if (is_in_group(caller, inode->state.gid)) {
		mode >>= 3;
	}
	return (mask & ~mode & (R_OK | W_OK | X_OK)) == 0;
}

/* The root is its own parent. NULL if the directory has been removed, and its parent too. */
struct inode *bbfs_parent(struct bbfs *fs, struct inode *directory);
