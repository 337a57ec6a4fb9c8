/*
 * The one copy between targets: moves stripes from an object to others, as an ordinary client of all of them.
 * The data passes through this target's memory. On a worker's fiber, on the store's reactor.
 */
#pragma once

#include "cluster/call.h"
#include "proto/cluster.h"

struct copy {
	struct bb_stripe from;
	struct bb_stripe to[BB_PATTERN_MAX]; /* by slot; a shard of 0 for the stripes that stay */
	unsigned width;
	uint32_t stripe_bytes;
	uint64_t pattern_start; /* the offset of a stripe in slot 0 */
	uint64_t offset;	/* all below it has been copied, also after a failure */
	uint64_t end;
	uint64_t deadline_ns; /* after which it stops at the next bound between stripes */
	uint64_t copied_bytes;
};

/*
 * Copies the data, and leaves the holes. When it returns, none of its requests is under way, unless one timed
 * out. It gives -EIO if the source is truncated meanwhile or a read or a write finds its target down, and
 * -ESHUTDOWN once `caller` is cancelled.
 */
int copy_stripes(struct env *env, struct cluster *cluster, struct peer_caller *caller, struct copy *copy);
