/* Taking a listing into the store: what a directory's first listing and a refresh share. */
#pragma once

#include "cache/backing/listing.h"
#include "cache/state/task.h"

/* The entries that are dealt with before other work gets a turn. */
#define LISTED_AT_ONCE 256

struct intake {
	struct cache_task *task;
	struct listing listing;
	size_t done; /* of the listing's bytes */
};

/* On the task's fiber. The caller frees the listing's records, whatever this returns. */
int intake_read(struct intake *intake, struct backing_file *file);

/*
 * For STORE_APPLY(). It makes the directory no more open than the listing has found it, and calls `each` for
 * the next entries. It gives -EAGAIN if there are more, or the log is busy.
 */
int intake_some(struct intake *intake, int (*each)(struct intake *intake, const struct listed *listed));

/* Makes an inode with no data, and a node, unless the name is in use. */
int intake_adopt(struct intake *intake, const struct listed *listed);

/* Lets users into a directory that has all its names now. */
int directory_mark_listed(struct node *directory);
