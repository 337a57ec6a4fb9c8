/*
 * The list of members behind cluster.h. On the store's reactor, to which the membership thread sends its
 * news.
 */
#pragma once

#include "cluster/cluster.h"
#include "proto/cluster.h"

#define MEMBER_BUCKETS (2 * BB_MEMBERS_MAX)

struct members {
	uint32_t self;
	uint32_t founder;
	_Atomic uint32_t root;
	unsigned count;
	LIST_HEAD(, cluster_watcher) watchers;
	uint16_t by_shard[MEMBER_BUCKETS]; /* an index plus one; open addressing */
	struct cluster_member at[BB_MEMBERS_MAX];
};

/* Makes this target the first member, and the seeds the next. */
void members_init(struct cluster *cluster);

void members_set_founder(struct cluster *cluster, uint32_t shard);

/* Takes what the membership thread knows of a member, and tells the watchers if it concerns them. */
void members_update(struct cluster *cluster, const struct cluster_member *news);
