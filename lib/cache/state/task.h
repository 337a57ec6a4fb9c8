/*
 * A task is one piece of work on the backing file system, for one node. This is what the rest of the cache
 * sees of it, while it waits and while it runs. tasks/ starts it, and has the code of each kind.
 */
#pragma once

#include "cache/state/node.h"

#define TASKS_PER_CACHE 16 /* in each direction */

enum cache_task_kind {
	/* Outward. A node has at most one. */
	TASK_PLACE,	   /* makes the backing file at its next location, or moves it there */
	TASK_REMOVE,	   /* removes it */
	TASK_GRANT_SEARCH, /* lets a directory's owner search it, for the sake of what is below */
	TASK_RESTORE_NAME, /* takes its temporary name away, before the cache lets go of it */
	TASK_CHECK,	   /* finds out what a write-back did whose end is not known */
	TASK_WRITE_BACK,   /* writes its data and attributes */

	/* Inward. */
	TASK_LIST,    /* fetches a directory's names */
	TASK_REFRESH, /* fetches them again, and takes in what has changed */
	TASK_FETCH,   /* fetches a range of a file */
	TASK_KINDS
};

struct cache_task {
	enum cache_task_kind kind;
	struct cache *cache;
	struct node *node;
	TAILQ_ENTRY(cache_task) link;	    /* among those that wait to run */
	TAILQ_ENTRY(cache_task) fetch_link; /* among its node's inward ones */
	uint64_t serial;		    /* in the order in which they were added */
	bool is_running;
	bool is_retry;		     /* its node has failed before */
	struct request_list waiters; /* need what it fetches, and share its failure */
	struct request_list blocked; /* only wait for it to be out of their way */

	struct range range;	  /* TASK_FETCH */
	unsigned refresh_flags;	  /* TASK_REFRESH */
	bool precedes_write_back; /* TASK_PLACE, to a temporary name */
	bool revokes_search;	  /* TASK_WRITE_BACK of a directory, which gets its very mode */
	bool is_writing;	  /* TASK_WRITE_BACK, which has found the node's version and is changing it */
};

static inline enum direction
cache_task_direction(const struct cache_task *task)
{
	return task->kind >= TASK_LIST ? INWARD : OUTWARD;
}

/* It waits until the planner's next run, at least, so the caller can set the fields of its kind. */
struct cache_task *cache_task_add(struct node *node, enum cache_task_kind kind);
