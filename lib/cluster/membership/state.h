/*
 * The state of the membership thread, which talks to the other members so that no reactor does: a busy
 * reactor must not be late with a heartbeat. The thread never blocks, and reaches the store's reactor through
 * the inbox.
 *
 * A lone target has no such thread. It uses only `entries`, on the store's reactor. Whichever has the entries
 * is called the ledger's thread. Private to lib/cluster.
 */
#pragma once

#include "cluster/context.h"
#include "cluster/entries/pages.h"
#include "cluster/membership/view.h"
#include "cluster/transport/channel.h"
#include "cluster/transport/link.h"
#include "fairshare/cluster.h"

/* How this target stands to the member at the other end of a link. */
struct peering {
	struct membership *membership;
	struct link *link;
	struct peer *peer; /* on an accepted link, NULL until it is introduced */
	enum {
		PEERING_CONTACT,    /* neither follows the other */
		PEERING_ASKING,	    /* this target has asked to follow */
		PEERING_AGGREGATOR, /* this target follows the other */
		PEERING_FOLLOWER,   /* the other follows this target */
		PEERING_PARTING,
	} role;
	bool introduced;
	LIST_ENTRY(peering) entry;

	/* heartbeat.c's. */
	uint64_t told;	    /* the view's count of news when a follower was last sent it */
	unsigned cursor;    /* the next member whose statistics a follower gets */
	uint64_t their_ns;  /* the other's clock, in its latest heartbeat or view */
	uint64_t echoed_ns; /* this target's, as the other has last echoed it */

	/* rounds.c's. */
	uint64_t pass; /* admits the follower's channel */
	struct fabric_address fabric;
	struct channel *channel;
	uint64_t channel_due_ns;
	struct fairshare_reporter *reporter;
};

/* Whether it is to hear of changes. */
static inline bool
peering_is_active(const struct peering *peering)
{
	return peering->introduced && peering->role != PEERING_PARTING;
}

#define ENTRIES_LATEST_MAX 64

struct entries {
	struct ledger ledger;
	/* What the store had as a lone target's, kept aside until it is known whether this is the founder. */
	struct ledger from_alone;
	char *latest[ENTRIES_LATEST_MAX]; /* the keys that were last put here, in a ring */
	unsigned latest_count;
	uint64_t expiry_due_ns;
	struct pages pages;
};

struct admission {
	enum {
		ADMISSION_IDLE,
		ADMISSION_JOINING,
		ADMISSION_ADMITTED, /* its store is of this cluster, so it may write there */
		ADMISSION_REFUSED,
	} phase;
	bool holds_files; /* at the start */
	bool is_newborn;  /* it has founded a cluster that nobody has joined yet */
	bool has_tried_etcd;
	uint64_t began_ns;
	uint64_t met_ns;	 /* when it first met a target of the same cluster */
	uint64_t asserted_ns;	 /* when it last checked its own address in the ledger */
	uint64_t checked_digest; /* of the ledger in which its store was last looked up */
	uint32_t foreigner;	 /* the last target of another cluster that it met */
	bool many_foreigners;
	struct bb_error complaint; /* the last that was logged */
};

/*
 * A heartbeat and a view start with the sender's clock, and echo the other's. A lease counts from a time of
 * the holder's own that has come back to it, so frames that lay unread while its process was stopped grant
 * nothing. An aggregator's echo grants the lease, and is 0 if the aggregator has none itself.
 */
struct clocks {
	uint64_t own_ns;
	uint64_t echo_ns;
};

struct view_line {
	uint32_t shard;
	uint32_t up;
	struct target_stats stats;
};

/* The payload of FRAME_VIEW. Only the lines that are used are sent. */
struct view_frame {
	struct clocks clocks;
	struct view_line lines[BB_MEMBERS_MAX];
};

struct heartbeat {
	struct view_frame frame; /* in which each follower's is put together */
	uint64_t due_ns;
	uint64_t sure_ns;  /* from when an aggregator may call down a member that has not come */
	bool has_view;	   /* an aggregator has said who is up */
	bool is_measuring; /* the store's reactor has the next three */
	struct task task;
	struct target_stats stats;
	uint64_t lambda_ms;
};

struct rounds {
	struct fairshare_aggregator *aggregator;
	struct peering own; /* stands for this target among its followers, and has no link */
	uint64_t lambda_ns;
	uint64_t count_due_ns;
	struct timer count_timer;
	struct timer settle_timer; /* runs while a round is open */
	bool is_counting;	   /* the store's reactor has the next three */
	struct task task;
	struct fairshare_count *counts;
	size_t count;
};

struct membership {
	struct cluster *cluster;
	const struct cluster_config *config;
	struct env *env;
	struct timer tick;

	struct identity identity;
	struct admission admission;
	struct links links;
	struct channels channels;
	LIST_HEAD(, peering) peerings;
	struct peering *aggregator; /* NULL if this target is the aggregator, of itself at least */
	unsigned follower_count;
	struct heartbeat heartbeat;
	struct rounds rounds;
	struct etcd_sync *etcd; /* NULL under a cluster file, and until the join begins */
	struct entries entries;
	struct view view;

	/* For any thread to read. */
	struct {
		_Atomic uint32_t aggregator;
		_Atomic bool etcd_connected;
		_Atomic uint64_t rounds;
		_Atomic uint64_t fabric_messages;
		_Atomic uint64_t control_messages;
	} status;
};

static inline bool
membership_is_admitted(const struct membership *membership)
{
	return membership->admission.phase == ADMISSION_ADMITTED;
}

static inline bool
membership_is_founder(const struct membership *membership)
{
	return membership->identity.founder == membership->view.self->member.shard;
}
