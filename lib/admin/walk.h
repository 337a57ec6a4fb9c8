/*
 * A walk over a tree of the namespace, for a chore. It goes by handles and follows no symbolic link, so a
 * user who changes the tree meanwhile cannot lead it elsewhere.
 */
#pragma once

#include "admin/chore.h"

/* Lines for a result, of which only the first are kept. */
struct notes {
	char **lines;
	unsigned kept;
	uint64_t count;
};

void notes_add(struct notes *notes, const char *line);
void notes_free(struct notes *notes);

/* As NAME, a list, and NAME_count. */
void notes_write(const struct notes *notes, const char *name, struct spdk_json_write_ctx *json);

struct walk_entry {
	struct bbio_at at;
	struct stat st;
	unsigned depth; /* 0 for the top */
	bool emptied;	/* it is no directory, or `visit` has taken all that was in it */
};

struct walk {
	struct chore chore;
	char path[BBIO_PATH_MAX]; /* of the top, and then of the present entry; cut short if it must be */
	struct bbio *client;

	/* Whether to go on with an entry. It may be NULL. */
	bool (*enter)(struct walk *walk, const struct walk_entry *entry);
	/* After all that is under the entry. Returns whether it has taken the entry away. */
	bool (*visit)(struct walk *walk, const struct walk_entry *entry);

	struct notes failures;
	struct notes caches; /* which it does not enter: removing a file there would remove the backing one */
};

/* Fails if the top cannot be found. What goes wrong below it is in `failures`. */
int walk_run(struct walk *walk, struct bbio *client);

/* Notes a failure at the present entry, unless that has merely gone. */
void walk_note_failure(struct walk *walk, int status);

void walk_write_notes(const struct walk *walk, struct spdk_json_write_ctx *json);
void walk_free_notes(struct walk *walk);
