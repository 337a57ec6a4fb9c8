/*
 * What a task's blocking calls know of their node: a copy, since they run on the pump's threads while the
 * reactor goes on changing the node itself. It lies on the task's stack. The other headers of this folder
 * have those calls. Each takes its structure as the argument of pump_call(), and can be made again after a
 * crash.
 */
#pragma once

#include "backing/backing.h"
#include "cache/backing/private_name.h"
#include "cache/backing/version.h"
#include "proto/proto.h"

struct backing_file {
	const struct backing *backing;
	struct name_owner owner;
	struct bbfs_attr attr; /* in the store */
	uint64_t backed_bytes;
	struct version version; /* a call that changes the file brings this up to date */
	bool is_in_doubt;	/* an earlier try may have put it at `new_path` already */
	int fd;			/* or -1 */
	size_t top_length;	/* of the part of both paths that is the cache's own directory */
	char path[BB_PATH_MAX]; /* empty if there is no backing file yet */
	char new_path[BB_PATH_MAX];
};

/* What a backing file has been found to grant, which may be less than the store does. */
struct backing_rights {
	bool is_known;
	mode_t mode;
	uint32_t gid;
};
