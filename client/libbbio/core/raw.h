/*
 * Any request of the wire protocol, for the project's own tools and for a target that is its peers' client.
 */
#pragma once

#include <sys/uio.h>

#include "bbio.h"
#include "proto/cluster.h"

struct bbio_raw {
	struct bb_request request; /* all but its length, tag and request id */
	struct iovec arguments;
	const char *strings[2]; /* NULL for those that the operation does not have */
	struct iovec data;
	struct iovec result; /* receives the reply's payload, whatever its status */
	struct bb_reply reply;
};

/*
 * Sends it to one shard, or to its successor; for 0, to whichever of the client's servers answers. It waits
 * as any call does, and returns the reply's status. A referral is not followed.
 */
int bbio_call(struct bbio *client, uint32_t shard, struct bbio_raw *raw);

/* Sends it to the home of `at`, whose base is its file and whose path, unless NULL, is its first string. */
int bbio_call_at(struct bbio *client, const struct bbio_at *at, struct bbio_raw *raw);

/* Lists the cluster as it is now. Returns how many members it has: 0 for a target that is alone. */
int bbio_members(struct bbio *client, struct bb_member *members, size_t max);
