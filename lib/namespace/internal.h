/* What the files of lib/namespace share. */
#pragma once

#include <errno.h>

#include "cluster/call.h"
#include "namespace/namespace.h"

struct ns {
	struct cluster *cluster;
	struct env *env;
	struct peer_caller *caller;
	uint64_t timeout_ns;
	uint64_t hopeless_until_ns; /* until then, no call waits for a member that is down */

	/* The top-level directory that it last used: the hash of its name, and its home or 0. */
	uint32_t tree_hash;
	uint32_t tree_home;

	struct bb_placement placement;
	char targets[];
};

/* ---- route.c. Each returns the reply's status ---- */

/* To this shard, or to its successor. A referral is not followed. */
int ns_call_shard(struct ns *ns, uint32_t shard, struct peer_call *call);

/* To the home of an open file, for an operation that has no path. */
int ns_call_file(struct ns *ns, const struct ns_file *file, struct peer_call *call);

/*
 * To the shard that has `at`, which becomes the call's file and first string. `shard`, unless it is NULL,
 * receives the one that answered.
 */
int ns_call_at(struct ns *ns, const struct ns_at *at, struct peer_call *call, uint32_t *shard);

/* ---- data.c ---- */

/* -EINVAL if the settings name a target that the cluster does not have. */
int ns_check_targets(const struct ns *ns);

/* Gives an empty file the layout that the settings prescribe, if they do. */
int ns_fix_layout(struct ns *ns, const struct ns_file *file);
