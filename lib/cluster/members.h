/* The list of members behind cluster.h. On the store's reactor, and before SPDK starts. */
#pragma once

#include "cluster/cluster.h"

/* Makes this target the first member. The name is empty if it is alone. */
void members_init(const char *name);

/* Finds a member, or adds it. NULL if there is no room, or if another name has its shard. */
struct cluster_member *members_need(const char *name);

static inline bool
addresses_equal(const union bb_address *a, const union bb_address *b)
{
	return a->any.sa_family == b->any.sa_family && a->v4.sin_port == b->v4.sin_port &&
	       (a->any.sa_family == AF_INET ? a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr
					    : IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr));
}

void members_set_address(struct cluster_member *member, const union bb_address *address);
void members_set_founder(uint32_t shard);

/* Takes what the envoy knows of a member, and tells the watchers if it concerns them. */
void members_update(const struct cluster_member *news);

/* Any thread. The shard at this address; 0 if no member has it. */
uint32_t members_shard_at(const union bb_address *address);
