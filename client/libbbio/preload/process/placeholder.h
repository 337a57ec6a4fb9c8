/*
 * What the kernel holds in place of things on the mount.
 *
 * An open file is an empty, sealed memfd that is open for neither reading nor writing, so that I/O which gets
 * past the hooks fails. The kernel keeps its offset, O_APPEND and O_NONBLOCK, and shares them through dup,
 * fork and exec. The working directory is a deleted local directory, in which nothing can be made.
 *
 * The name of either says what it stands for, so it is known again in /proc wherever it goes.
 */
#pragma once

#include "bbio.h"

#define PLACEHOLDER_STATUS_FLAGS (O_APPEND | O_NONBLOCK)
#define PLACEHOLDER_LINK_MAX 160

struct placeholder {
	struct bbio_file file;
	int flags; /* as given to open */
	mode_t type;
};

/* Returns the lowest free descriptor. Without /proc it is open for reading and writing, and still sealed. */
int placeholder_open(const struct placeholder *placeholder);

int placeholder_enter_directory(const struct bbio_file *directory);

/* From the text of a link in /proc. */
bool placeholder_parse(const char *link, struct placeholder *placeholder);

/* The text of a descriptor's link in /proc if it is a sealed memfd, and otherwise false. */
bool placeholder_read_link(int fd, char link[PLACEHOLDER_LINK_MAX]);

int placeholder_seal(int fd);

/* Opens a memfd anew, with an offset and flock locks of its own, to be closed at exec. It needs /proc. */
int placeholder_reopen(int fd, int flags);
