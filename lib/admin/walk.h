/*
 * A walk over a tree of the namespace, on an admin task's fiber. It goes by handles and follows no symbolic
 * link, so a user who changes the tree meanwhile cannot lead it elsewhere.
 */
#pragma once

#include "admin/task.h"

/*
 * Lines for a result, of which only the first are kept. They have paths in them, and so need not be UTF-8.
 */
struct notes {
	char **lines;
	unsigned kept;
	uint64_t count;
};

void notes_add(struct notes *notes, const char *line);
void notes_free(struct notes *notes);

struct walk_entry {
	struct ns_at at;
	struct stat st;
	unsigned depth; /* 0 for the top */
	bool emptied;	/* it is no directory, or `visit` has taken all that was in it */
};

/* Starts zeroed, but for `path` and the two functions. */
struct walk {
	char path[BB_PATH_MAX]; /* of the top, and then of the present entry; cut short if it must be */

	/* Whether to go on with an entry. It may be NULL. */
	bool (*enter)(struct walk *walk, const struct walk_entry *entry);
	/* After all that is under the entry. Returns whether it has taken the entry away. It may be NULL. */
	bool (*visit)(struct walk *walk, const struct walk_entry *entry);

	struct admin_task *task;
	struct notes failures;
	struct notes caches; /* which it does not enter: removing a file there would remove the backing one */
};

/*
 * Fails, with the task's error filled, if the top cannot be found or the task is to give up. What goes wrong
 * below the top is in `failures`.
 */
int walk_run(struct walk *walk, struct admin_task *task);

/* Notes a failure at the present entry, unless that has merely gone. */
void walk_note_failure(struct walk *walk, int status);

void walk_free_notes(struct walk *walk);
