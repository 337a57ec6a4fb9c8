/*
 * The lines of a cluster file, NAME HOST:PORT, as targets and clients both read them. Nothing here allocates
 * or looks up a host.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "util/address.h"

#define CLUSTER_NAME_MAX 63

struct cluster_line {
	char name[CLUSTER_NAME_MAX + 1];
	uint32_t shard;
	struct bb_host_port address;
	unsigned number;
};

/* The caller sets the first three, and leaves the rest zero. */
struct cluster_reader {
	const char *path; /* for messages */
	const char *at;
	const char *end;
	unsigned lines_read;
	unsigned targets_read;
};

/* Letters, digits and "._-", since a name also stands in lists, in etcd's keys and on command lines. */
int cluster_check_name(const char *name, size_t length, struct bb_error *error);

/* Returns 1 with the next target, 0 after the last, or -EINVAL for a bad line or a file that lists none. */
int cluster_line_next(struct cluster_reader *reader, struct cluster_line *line, struct bb_error *error);
