/* The admin tasks that make top-level directories for users, and say who else may. */
#pragma once

#include "admin/task.h"

struct directory_order {
	struct admin_task task;
	char path[BB_PATH_MAX];
	uint64_t uid;
	uint64_t gid;
	uint64_t mode;
};

/*
 * The `run` of its task. It makes the top-level directory at `path`, and hands it to the user. One that is
 * there already must be that user's, and stays as it is if `mode` is 0.
 */
int directories_make(struct admin_task *task);

/* The same, for giving the root `mode`. No client can do that where root is squashed. */
int directories_set_root_mode(struct admin_task *task);
