/* The admin task that adds up the space under a directory, by user and by the directories in it. */
#pragma once

#include "admin/walk.h"
#include "util/hash.h"

struct usage_tally {
	uint64_t files;
	uint64_t used_bytes;
};

/*
 * For a user, for a directory, or for a file with several names that has been counted. `hh.next` is the next
 * row.
 */
struct usage_row {
	uint64_t key;
	UT_hash_handle hh;
	struct usage_tally tally;
	uint32_t uid;
	char path[]; /* empty but for a directory */
};

/* Starts zeroed, but for its task and `walk.path`. */
struct usage {
	struct admin_task task;
	struct walk walk;

	struct usage_tally total;
	struct usage_row *users;
	struct usage_row *directories;

	/* The rest is usage.c's own. */
	struct usage_tally branch; /* of the directory that is being walked */
	struct usage_row *linked;
};

/* The `run` of its task. */
int usage_count(struct admin_task *task);

void usage_free_rows(struct usage *usage);
