/* A policy's name, parsed. */
#pragma once

#include "fairshare/control.h"

/* What divides a row among its jobs, or, for the rivals, everything. */
enum fs_basis {
	FS_JOB,
	FS_SIZE,
	FS_PRIORITY,
	FS_FIFO,
	FS_GIFT,
	FS_TBF,
	FS_BASES,
};

struct fs_policy {
	char name[96];
	enum fairshare_level levels[FAIRSHARE_LEVELS];
	unsigned level_count;
	enum fs_basis basis;
};

extern const char *const fs_basis_names[FS_BASES];

int fs_policy_parse(const char *name, struct fs_policy *policy, struct bb_error *error);
