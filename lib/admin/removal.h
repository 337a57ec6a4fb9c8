/* The admin tasks that remove old files, and whole trees. */
#pragma once

#include "admin/walk.h"

#define REMOVAL_ANY_UID UINT64_MAX

enum removal_age {
	REMOVAL_BY_CTIME, /* both times must be old */
	REMOVAL_BY_MTIME,
};

/* Starts zeroed, but for its task, `walk.path` and what is asked. */
struct removal {
	struct admin_task task;
	struct walk walk;

	/* What is asked. From `older_than_sec` on, it is for a purge. */
	uint64_t uid;
	bool dry_run;
	uint64_t older_than_sec;
	int by;		      /* enum removal_age */
	char keep[256];	      /* a pattern for the paths that stay, or empty */
	bool allow_unmatched; /* although that matches none */

	/* What it has removed, or would have. */
	struct notes files;
	uint64_t directories;
	uint64_t freed_bytes;

	/* The rest is removal.c's own. */
	time_t limit_sec; /* 0 if age does not count */
	bool refused;
};

/* The `run` of a removal's task. The second refuses a tree whose top is not `uid`'s. */
int removal_purge(struct admin_task *task);
int removal_remove_tree(struct admin_task *task);

void removal_free_notes(struct removal *removal);
