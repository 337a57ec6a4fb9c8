/* Reading a backing directory, with the attributes of all that is in it. On the pump's threads. */
#pragma once

#include "cache/backing/file.h"

struct listed {
	size_t length; /* of this record */
	struct bbfs_attr attr;
	struct stat st; /* its mode is narrowed to its ACL only in `attr` */
	char strings[]; /* its name, and a link's target */
};

struct listing {
	struct backing_file *file;
	bool is_top; /* of a cache: then the directories above it are surveyed too */

	char *records; /* each a `struct listed`. The caller frees them, also after a failure */
	size_t size, capacity;
	struct backing_rights rights; /* of the directory itself */
	struct backing_survey survey; /* if `is_top` */
};

int backing_file_list(void *argument);
