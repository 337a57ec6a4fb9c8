/* The cluster file: a line NAME HOST:PORT for each target. Nothing here looks up a host. */
#pragma once

#include "proto/cluster_line.h"

struct cluster_file {
	struct cluster_line *lines; /* at least one; the caller frees them */
	unsigned count;
};

/* `path` is for the message, which also gives the line. */
int cluster_file_parse(const char *path, const char *text, size_t size, struct cluster_file *file,
		       struct bb_error *error);

int cluster_file_read(const char *path, struct cluster_file *file, struct bb_error *error);

/* Reads all of a file, or of a pipe, of at most `most_bytes`. A NUL follows the bytes. The caller frees them.
 */
int cluster_read_whole(const char *path, size_t most_bytes, char **bytes, size_t *size,
		       struct bb_error *error);
