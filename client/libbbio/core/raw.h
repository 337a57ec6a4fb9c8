/* Requests of the wire protocol that bbio.h has no call for, for the project's own tools. */
#pragma once

#include <sys/uio.h>

#include "bbio.h"
#include "proto/cluster.h"

struct bbio_raw {
	struct bb_request request; /* all but its length, tag and request id */
	struct iovec arguments;
	struct iovec data;
	struct iovec result; /* receives the payload of a success */
	struct bb_reply reply;
};

/*
 * Sends it to one shard, or to its successor; for 0, to whichever of the client's servers answers. It waits
 * as any call does, and returns the reply's status. A referral is not followed.
 */
int bbio_call(struct bbio *client, uint32_t shard, struct bbio_raw *raw);

/* Lists the cluster as it is now. Returns how many members it has: 0 for a target that is alone. */
int bbio_members(struct bbio *client, struct bb_member *members, size_t max);
