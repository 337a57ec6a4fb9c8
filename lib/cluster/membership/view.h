/*
 * What the membership thread knows of each member. It is a copy apart from the list of cluster.h, which the
 * store's reactor reads with no lock, and to which view_flush() sends the changes.
 */
#pragma once

#include "cluster/cluster.h"
#include "proto/cluster.h"
#include "util/hash.h"

struct peer {
	struct cluster_member member;
	bool listed;   /* in the cluster file */
	bool dirty;    /* the store's reactor has yet to hear */
	uint64_t news; /* the view's count of news when it last came up, went down or restarted */
	uint64_t heard_ns;
	struct peering *follower; /* if it follows this target */
	bool is_dialled;	  /* this target has a link open to it */
	bool was_tried;
	uint64_t dial_due_ns;
	uint32_t complaint; /* a hash of the last that was logged */
	UT_hash_handle hh;
};

struct view {
	struct cluster *cluster;
	struct env *env;
	struct peer *self;
	struct peer *by_shard;
	unsigned count;
	unsigned dirty_count;
	uint64_t news;
	bool out_of_order;
	struct peer *ranked[BB_MEMBERS_MAX];
};

/* On the store's reactor, before `env` uses it: copies the members from there. */
void view_init(struct view *view, struct cluster *cluster, struct env *env);
void view_destroy(struct view *view);

/* In the order in which they would be the aggregator. */
struct peer *view_at(struct view *view, unsigned index);

/* Whether `a` comes before `b` in that order. */
bool peer_precedes(const struct peer *a, const struct peer *b);

static inline bool
view_can_dial(const struct view *view, const struct peer *peer)
{
	return peer != view->self && peer->member.state != CLUSTER_RETIRED &&
	       peer->member.address.any.sa_family != 0;
}

struct peer *view_find(const struct view *view, uint32_t shard);

/* Finds it or adds it. NULL if the name is bad, if there is no room, or if another name has its shard. */
struct peer *view_need(struct view *view, const char *name);

void view_set_address(struct view *view, struct peer *peer, const union bb_address *address);
void view_set_state(struct view *view, struct peer *peer, enum cluster_state state, uint32_t successor);

/* `stats` may be NULL. */
void view_hear(struct view *view, struct peer *peer, bool up, const struct target_stats *stats);

/* Logs why the peer is left out, unless that is what was last logged of it. */
void view_complain(struct view *view, struct peer *peer, const char *why);

/* Posts what has changed to the inbox. */
void view_flush(struct view *view);
