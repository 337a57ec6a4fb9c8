/*
 * Files in the directories that no path reaches: BBFS_OBJECTS and ROWS_DIRECTORY. They count against no
 * quota.
 */
#pragma once

#include "bbfs/store.h"

/* 0 if there is none. */
uint64_t bbfs_find_hidden(struct bbfs *fs, uint64_t directory_ino, const char *name);

/* The first also makes the directory. */
int bbfs_make_hidden(struct bbfs *fs, uint64_t directory_ino, const char *name, uint64_t *ino);
int bbfs_remove_hidden(struct bbfs *fs, uint64_t directory_ino, const char *name);
