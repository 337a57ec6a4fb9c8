/*
 * Which cluster this is, whether another target is of it, and whether this target's store is.
 *
 * A cluster is known by a number that its founder draws. A new store takes the number, and the founder, from
 * the first target that it meets, or from etcd. The first in a cluster file founds one only if it meets none.
 * A starting target looks for the others for a moment, and is then admitted or refused. On the membership
 * thread.
 */
#pragma once

#include "cluster/membership/state.h"

enum intro_flag {
	INTRO_JOINING = 1 << 0,
	INTRO_NEWBORN = 1 << 1, /* it has founded a cluster that nobody has joined yet */
	INTRO_AGGREGATOR = 1 << 2,
};

/* The payload of FRAME_INTRO. */
struct intro {
	uint64_t cluster;
	uint64_t digest; /* of its ledger */
	uint32_t founder;
	uint32_t flags;
	char name[CLUSTER_NAME_MAX + 1];
	union bb_address address;
	uint32_t reserved;
	struct target_stats stats;
};

/* The verdict goes through the inbox to the cluster's `join`. */
void admission_begin(struct membership *membership);
void admission_tick(struct membership *membership);

/* Whether it is joining, and has yet to meet any target of its cluster. */
static inline bool
admission_is_seeking(const struct admission *admission)
{
	return admission->phase == ADMISSION_JOINING && admission->met_ns == 0;
}

/* Sends this target's FRAME_INTRO. */
void admission_introduce(struct peering *peering);

/* Whether the other is of this cluster, as far as either knows. */
bool admission_meet(struct membership *membership, const struct intro *other);
