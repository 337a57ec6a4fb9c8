/*
 * Keeps a target that has been written off, and has not heard so, from acknowledging changes.
 *
 * A target that hears none of the others cannot tell whether they are dead or have written it off. It must go
 * on in the first case, so it leaves the question to its clients, which may reach both sides:
 *
 *   1. A target has a lease while it is in touch, through its hub, with more than half of the members. It
 * would then have heard of a write-off, which is refused if the members that it cannot reach are that many.
 *   2. Without the lease, it refuses a change with BB_EUNSURE unless the client vouches for it: the client
 * has asked the other members within BB_VOUCH_NS, and none that answered knew of a write-off.
 *   3. A write-off returns only when every lease and every vouching from before it has run out.
 *
 * A change is checked as it begins. One that began before the write-off returned is lost with the target, as
 * if it had ended before.
 */
#pragma once

#include "proto/proto.h"
#include "util/clock.h"
#include "util/util.h"

/*
 * A hub counts a follower for this long after it has sent what the follower echoes, and grants as much again.
 */
#define FENCE_LEASE_NS (2 * BB_NS_PER_SEC)

/* The extra second is for the news to reach the members that are up. */
#define FENCE_WAIT_NS (BB_VOUCH_NS + BB_NS_PER_SEC)

_Static_assert(2 * FENCE_LEASE_NS <= BB_VOUCH_NS, "a write-off outwaits the leases too");

/* It goes on while a node is suspended. */
static inline uint64_t
fence_now_ns(void)
{
	return bb_clock_ns(CLOCK_BOOTTIME);
}

/* On the envoy. The lease lasts until then. */
void fence_set_lease(uint64_t until_ns);

/* On the store's reactor, in a cluster: whether a client's change may begin. 0 or -BB_EUNSURE. */
int fence_check(struct cluster *cluster, const struct bb_request *change);
