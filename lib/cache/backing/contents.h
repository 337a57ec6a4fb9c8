/* Opening a backing file to read or write it, and setting its size and attributes. On the pump's threads. */
#pragma once

#include "cache/backing/file.h"

/* ---- Fetching. Each takes a `struct backing_file` ---- */

/* Sets `fd`. It and the next give -ESTALE unless the file is the version. */
int backing_file_open_to_read(void *backing_file);
int backing_file_check_version(void *backing_file);

/* Closes `fd`, if it is open. */
int backing_file_close(void *backing_file);

/* ---- Writing back ---- */

struct file_update {
	struct backing_file *file;
	bool sets_mode;	     /* as a user has in the cache; else only the owner's bits follow the store */
	bool sets_group;     /* likewise; else it stays the backing file system's choice */
	bool revokes_search; /* a directory gets its very mode, even if that keeps its owner out */
	char *appended;	     /* for backing_file_update(), or NULL */
	size_t appended_bytes;

	/* For backing_file_finish(): how the writing has gone. */
	int status;
	bool is_whole;	      /* no dirty data is left */
	uint64_t written_end; /* a range may have become a hole, so only this tells how long the file is */
	uint64_t kept_size;   /* to which a file that is not whole is truncated */

	/* What the calls have done and found. */
	bool is_open_to_write;
	bool is_unaccounted; /* they have changed the file, and its `version` does not show how */
	uint64_t size;
	struct backing_rights rights;
};

/*
 * These two come before and after the writes of a bulk write-back. The second is due even if the first fails.
 */
int backing_file_open_to_write(void *file_update);
int backing_file_finish(void *file_update);

/* Any other write-back, whole: it appends, if there is anything to append, and sets the attributes. */
int backing_file_update(void *file_update);

/* ---- After a write-back whose end is not known ---- */

struct pending_check {
	struct backing_file *file;
	struct pending_write pending;
};

/* Takes the file as it is now for its version, if the pending write explains the difference. */
int backing_file_check_pending(void *pending_check);
