/*
 * From a request's paths to the backing file system's files, on a thread of the pool. The kernel is never
 * left to follow ".." or a symbolic link out of the backing directory: such a path is handed back to the
 * client, for which it means something else.
 */
#pragma once

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "forward/call.h"

enum walk_end {
	WALK_TO_ENTRY, /* the last component is not looked up */
	WALK_NOFOLLOW,
	WALK_FOLLOW,
	WALK_CREATING, /* a link is followed, and what it names need not exist */
};

struct place {
	int directory;	  /* that holds the last component */
	const char *name; /* that component, with the slashes after it; "" for the base itself */
	int fd;		  /* of what it names, at least as O_PATH; or -1 */
	bool is_root;	  /* the path is nothing but slashes */

	/* The rest is walk.c's own. */
	int base;
	char text[BB_PATH_MAX];
};

/*
 * Walks the first or second path, and makes an escape the reply. Whatever it gives, the place must be left.
 */
int walk(struct forward_call *call, unsigned which, enum walk_end end, struct place *place);
void walk_leave(struct place *place);

/* Finds what the first path names, which must exist, and gives it to `act`. */
int walk_and(struct forward_call *call, int (*act)(struct forward_call *call, int fd));

/* From the backing directory, starting with a slash. Returns the length; -ENOENT if it has no such path. */
int walk_path_of(const struct forward *forward, int fd, char path[BB_PATH_MAX]);
