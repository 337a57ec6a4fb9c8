/*
 * A refresh lists again each directory that has been listed, and brings the store into line with it. A file
 * that has changed outside is dropped, and taken in as a new one, unless the cache has data for it that is
 * not written back.
 *
 * One task deals with one directory. It runs alone, and nothing is planned meanwhile, so the backing files
 * are where the nodes say. Users go on.
 */
#pragma once

#include "cache/state/task.h"

enum refresh_flag {
	REFRESH_FIRST = 1 << 0,	     /* a user has named this directory */
	REFRESH_SHALLOW = 1 << 1,    /* not the directories in it */
	REFRESH_VANISHED = 1 << 2,   /* it is known to be gone from the backing file system */
	REFRESH_MODES_ONLY = 1 << 3, /* no name comes or goes */
};

/* A directory that a refresh has yet to visit. */
struct refresh_step {
	SLIST_ENTRY(refresh_step) link;
	uint64_t ino;
	enum refresh_flag flags;
};

void refresh_add(struct node *directory, enum refresh_flag flags);

/* Has every mode narrowed to what the backing file grants. Until then, only the cache's owner gets in. */
void refresh_modes(struct cache *cache);

/* Gives the next directory its task, unless one has it. */
void refresh_go_on(struct cache *cache);

/* Nobody waits for a refresh's task, so the first failure is kept for the cache's status. */
void refresh_note_result(const struct cache_task *task, int status);
