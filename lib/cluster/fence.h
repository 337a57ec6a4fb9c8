/*
 * Keeps a target that has been written off, and has not heard so, from acknowledging changes.
 *
 * A target that hears none of the others cannot tell whether they are dead or have written it off. It must go
 * on in the first case, so it leaves the question to its clients, which may reach both sides:
 *
 * 1. A target has a lease while it is in touch, through its aggregator, with more than half of the members.
 *    It would then have heard of a write-off, which is refused if that many members cannot be reached.
 * 2. Without the lease, it refuses a change with BB_EUNSURE unless the client vouches for it: the client has
 *    asked the other members within BB_VOUCH_NS, and none that answered knew of a write-off.
 * 3. A write-off returns only when every lease and every vouching from before it has run out.
 *
 * A change is checked as it begins. One that began before the write-off returned is lost with the target, as
 * if it had ended before. membership/heartbeat.c keeps the lease.
 */
#pragma once

#include "env/env.h"
#include "proto/proto.h"
#include "util/util.h"

struct cluster;

/*
 * A follower counts towards its aggregator's majority for this long after the view that it last echoed was
 * sent. The lease that the aggregator then grants lasts as long again.
 */
#define FENCE_LEASE_NS (2 * BB_NS_PER_SEC)

/* The extra second is for the news to reach the members that are up. */
#define FENCE_WAIT_NS (BB_VOUCH_NS + BB_NS_PER_SEC)

_Static_assert(2 * FENCE_LEASE_NS <= BB_VOUCH_NS, "a write-off outwaits the leases too");

/* The clock of leases, which goes on while a node is suspended. */
static inline uint64_t
fence_now_ns(struct env *env)
{
	return env_clock_ns(env, CLOCK_BOOTTIME);
}

/* On the store's reactor, in a cluster: whether a client's change may begin. 0 or -BB_EUNSURE. */
int fence_check(struct cluster *cluster, const struct bb_request *change);
