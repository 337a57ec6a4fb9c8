/*
 * The cluster, as the services above it see it: its members, and their states. On the store's reactor, unless
 * it says otherwise. A target that is alone has one member, itself, whose shard is 0.
 */
#pragma once

#include "cluster/config.h"
#include "store/health.h"
#include "util/util.h"

#define CLUSTER_SECRET_BYTES 16

struct call;
struct cluster;

enum cluster_state {
	CLUSTER_ACTIVE,
	CLUSTER_DRAINING, /* it gets no new data or trees */
	CLUSTER_RETIRED,  /* it is gone for good, and `successor` has its trees */
};

/* By enum cluster_state, ending with NULL. */
extern const char *const cluster_state_names[];

/* What a target says of itself. It crosses the network as it lies here. */
struct target_stats {
	uint32_t incarnation; /* of its store; 0 until it has been heard */
	uint32_t boot;	      /* differs from one start to the next */
	uint64_t total_bytes;
	uint64_t free_bytes;
	uint64_t inodes;
	uint64_t free_inodes;
	/* The scheduler's calibration, which follows a device within a second or so while it is busy. */
	uint64_t write_bytes_per_sec;
	uint64_t read_bytes_per_sec;
	uint64_t taking_bytes_per_sec; /* what placement goes by: see gauge.h */
	/* Over about the last half second. */
	uint32_t busy_permille;
	uint32_t queue_delay_us;
	uint32_t health; /* an enum health */
	uint32_t reserved;
};

/* A member lasts as long as the cluster, and keeps its index. */
struct cluster_member {
	uint32_t shard;
	char name[CLUSTER_NAME_MAX + 1];
	union bb_address address; /* of its control socket; all zero while it is not known */
	enum cluster_state state;
	uint32_t successor;
	bool up;
	struct target_stats stats; /* the last that were heard */
};

/* Whether new data, new trees and a draining target's files may go to it. */
static inline bool
cluster_takes_data(const struct cluster_member *member)
{
	return member->up && member->state == CLUSTER_ACTIVE && member->stats.health == HEALTH_OK;
}

/* ---- Any thread ---- */

uint32_t cluster_self(const struct cluster *cluster);

/* The shard that holds the root directory now: the founder, or its successor. */
uint32_t cluster_root(const struct cluster *cluster);

/* The same on every member and after a restart, to sign capabilities with. */
const uint8_t *cluster_secret(const struct cluster *cluster);

/* Whether another target has had the time to object that this one is on the wrong store. */
bool cluster_knows_store(const struct cluster *cluster);

/* How the membership thread is doing. */
struct cluster_status {
	uint32_t aggregator;
	bool uses_etcd;
	bool etcd_connected;
	uint64_t rounds;
	uint64_t fabric_messages; /* that it has sent in them */
	uint64_t control_messages;
};

struct cluster_status cluster_get_status(const struct cluster *cluster);

/* ---- The members, this target first ---- */

unsigned cluster_member_count(const struct cluster *cluster);
const struct cluster_member *cluster_member_at(const struct cluster *cluster, unsigned index);

/* These return NULL if there is none. */
const struct cluster_member *cluster_find(const struct cluster *cluster, uint32_t shard);
const struct cluster_member *cluster_find_name(const struct cluster *cluster, const char *name,
					       size_t length);

/* The shard itself, or if it is retired, the last of its successors. */
uint32_t cluster_current(const struct cluster *cluster, uint32_t shard);

static inline bool
cluster_serves(const struct cluster *cluster, uint32_t shard)
{
	return cluster_current(cluster, shard) == cluster_self(cluster);
}

/* This store's, as the other members know it. */
static inline uint32_t
cluster_incarnation(const struct cluster *cluster)
{
	return cluster_member_at(cluster, 0)->stats.incarnation;
}

/* Serves BB_OP_MAP, which lists the members for a client. */
int op_map(struct cluster *cluster, struct call *call);

/*
 * Told when a member is new, has come up or gone down, has restarted, or has another state or health.
 * `changed` must not wait.
 */
struct cluster_watcher {
	void (*changed)(struct cluster_watcher *watcher, const struct cluster_member *member);
	LIST_ENTRY(cluster_watcher) link;
};

void cluster_watch(struct cluster *cluster, struct cluster_watcher *watcher);
void cluster_unwatch(struct cluster *cluster, struct cluster_watcher *watcher);

/*
 * On a fiber. Returns when the state is in force and durable on this target. It reaches the others within
 * moments, and one that is down when it returns. `successor` counts only for CLUSTER_RETIRED, which is final.
 */
int cluster_set_state(struct cluster *cluster, uint32_t shard, enum cluster_state state, uint32_t successor);
