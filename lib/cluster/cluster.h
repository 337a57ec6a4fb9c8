/*
 * The cluster, as the rest of the target sees it: its members, its secret, and a client of it.
 *
 * On the store's reactor, unless it says otherwise. All of it is valid from the store's mount on. A target
 * that is alone has one member, itself, whose shard is 0.
 */
#pragma once

#include <sys/queue.h>

#include "cluster/file.h"
#include "store/health.h"
#include "util/util.h"

#define CLUSTER_SECRET_BYTES 16

struct cluster {
	struct env *env;
	struct store *store;
	struct server *server;
	uint64_t vouches_until_ns; /* call.c's, on CLOCK_BOOTTIME */
};

struct call;
int op_map(struct cluster *cluster, struct call *call);

/* This store's, as the other members know it. On the store's reactor. */
uint32_t cluster_incarnation(struct cluster *cluster);

enum cluster_state {
	CLUSTER_ACTIVE,
	CLUSTER_DRAINING, /* it gets no new data or trees */
	CLUSTER_RETIRED,  /* it is gone for good, and `heir` has its trees */
};

/* By enum cluster_state, ending with NULL. */
extern const char *const cluster_state_names[];

/* What a target says of itself. It crosses the fabric as it lies here. */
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
	uint64_t taking_bytes_per_sec; /* what placement goes by: see spread/data/gauge.h */
	/* Over about the last half second. */
	uint32_t busy_permille;
	uint32_t queue_delay_us;
	uint32_t health; /* an enum health */
	uint32_t reserved;
};

/* A member is never freed, and keeps its index. */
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

uint32_t cluster_self(struct cluster *cluster);

/* The shard that holds the root directory now: the founder, or its heir. */
uint32_t cluster_root(struct cluster *cluster);

/* The same on every member and after a restart, to sign tickets with. */
const uint8_t *cluster_secret(struct cluster *cluster);

/* Who a client of the target's own acts for. */
struct cluster_identity {
	uint32_t uid;
	uint32_t gid;
	uint32_t group_count;
	const uint32_t *groups;
	const char *job_id;  /* NULL: the user's own job */
	const char *account; /* may be NULL */
	uint32_t job_size;   /* 0 if not stated */
	uint64_t timeout_ns; /* 0: a client's usual one */
	const char
		*targets; /* these three are for new files, as in bbio_options; NULL and 0 leave the choice */
	uint32_t stripe_count;
	uint32_t stripe_bytes;
};

struct bbio;

/*
 * Not on a reactor. An ordinary client (bbio.h) of the whole cluster, whose sessions are peers': it is
 * believed without MUNGE, and root is not squashed. `who` is copied. NULL if memory is short.
 */
struct bbio *cluster_client(const struct cluster_identity *who);

/* In place of bbio_destroy(). */
void cluster_client_destroy(struct bbio *client);

/* ---- The members, this target among them ---- */

unsigned cluster_member_count(struct cluster *cluster);
const struct cluster_member *cluster_member_at(struct cluster *cluster, unsigned index);

/* These return NULL if there is none. */
const struct cluster_member *cluster_find(struct cluster *cluster, uint32_t shard);
const struct cluster_member *cluster_find_name(struct cluster *cluster, const char *name, size_t length);

/* The shard itself, or if it is retired, the last of its heirs. */
uint32_t cluster_current(struct cluster *cluster, uint32_t shard);

/* Whether another target has had the time to object that this one is on the wrong store. Any thread. */
bool cluster_knows_store(struct cluster *cluster);

static inline bool
cluster_serves(struct cluster *cluster, uint32_t shard)
{
	return cluster_current(cluster, shard) == cluster_self(cluster);
}

/* Told when a member is new, has come up or gone down, has restarted, or has another state or health. */
struct cluster_watcher {
	void (*changed)(struct cluster_watcher *watcher, const struct cluster_member *member);
	LIST_ENTRY(cluster_watcher) link;
};

void cluster_watch(struct cluster *cluster, struct cluster_watcher *watcher);
void cluster_unwatch(struct cluster *cluster, struct cluster_watcher *watcher);

/*
 * Calls back, never at once, when the state is in force and durable on this target. It reaches the others
 * within moments, and one that is down when it returns. `heir` counts only for CLUSTER_RETIRED, which is
 * final.
 */
void cluster_set_state(struct cluster *cluster, uint32_t shard, enum cluster_state state, uint32_t successor,
		       void (*done)(void *context, int status), void *context);
