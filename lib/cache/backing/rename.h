/* Making, moving and removing a backing file. On the pump's threads. */
#pragma once

#include "cache/backing/file.h"

struct name_change {
	struct backing_file *file;
	bool removes;
	const char *link_target; /* for a symbolic link that is made */

	/* The file that is removed, or else the one at `new_path` if that is replaced. */
	struct name_owner victim;
	uint32_t victim_type;
	bool replaces;
	struct version replaced;

	/* For backing_file_restore_name(). */
	const char *restored_name;
	bool discards;
};

/* Removes the file, or moves it to `new_path`, or makes it there if it has no `path`. */
int backing_file_change_name(void *name_change);

/*
 * If the file has a temporary name, gives it `restored_name`, or one like it if that is taken. With
 * `discards`, it is removed instead, unless someone else has changed it.
 */
int backing_file_restore_name(void *name_change);

/*
 * Lets a directory's owner search it. It always gives 0: whatever needs the permission fails next, and tells
 * why.
 */
int backing_file_grant_search(void *backing_file);
