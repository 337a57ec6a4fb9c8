#include "cluster/call.h"

#include <errno.h>

#include "cluster/context.h"
#include "proto/cluster.h"
#include "util/util.h"

#define PATIENCE_MIN_NS BB_NS_PER_SEC
#define PAUSE_MIN_NS (200 * BB_NS_PER_US)
#define PAUSE_MAX_NS (50 * BB_NS_PER_MS)
#define MISMATCHES_MAX 3
#define ASKED_OF_A_KIND 4
#define ASKING_PATIENCE_NS (500 * BB_NS_PER_MS)

/* ---- Vouching: see fence.h ---- */

/* Whether the member knows of a retirement that this target has yet to hear of. */
static bool
knows_better(struct cluster *cluster, struct peer_caller *caller, const struct cluster_member *member)
{
	struct bb_member map[BB_INLINE_READ_MAX / sizeof(struct bb_member)];

	for (uint64_t have = 0, total = 1; have < total; have += BB_COUNT_OF(map)) {
		struct peer_call call = {.request = {.op = BB_OP_MAP, .offset = have},
					 .result = {map, sizeof(map)}};

		if (peer_call(caller, member->shard, &member->address, ASKING_PATIENCE_NS, &call) != 0) {
			return false;
		}
		total = call.reply.value;
		for (size_t i = 0; i < (call.reply.length - sizeof(call.reply)) / sizeof(*map); i++) {
			if ((map[i].flags & BB_MEMBER_RETIRED) &&
			    cluster_current(cluster, map[i].shard) == map[i].shard) {
				return true;
			}
		}
	}
	return false;
}

/*
 * Asks some members that are down, since it is they who could have written a target off. And some that are
 * up: what a target knows just after it has been continued from a SIGSTOP is out of date. If none of them
 * knows better, this target may vouch for all that it does not know to be retired.
 */
static void
ask_members(struct cluster *cluster, struct peer_caller *caller)
{
	uint64_t began_ns = env_clock_ns(cluster->env, CLOCK_BOOTTIME);
	unsigned count = cluster_member_count(cluster);
	unsigned first = env_random64(cluster->env) % count;
	unsigned asked[2] = {0};

	for (unsigned i = 0; i < count; i++) {
		const struct cluster_member *member = cluster_member_at(cluster, (first + i) % count);

		if (member->shard != cluster_self(cluster) && member->state != CLUSTER_RETIRED &&
		    asked[member->up]++ < ASKED_OF_A_KIND && knows_better(cluster, caller, member)) {
			return;
		}
	}
	if (peer_caller_pause(caller, 0) == 0) {
		cluster->vouches_until_ns = began_ns + BB_VOUCH_NS;
	}
}

static bool
may_vouch(struct cluster *cluster)
{
	return cluster->vouches_until_ns != 0 &&
	       env_clock_ns(cluster->env, CLOCK_BOOTTIME) < cluster->vouches_until_ns;
}

/* ---- Calling ---- */

static int
try_once(struct cluster *cluster, struct peer_caller *caller, uint32_t shard, uint64_t patience_ns,
	 struct peer_call *call)
{
	const struct cluster_member *member = cluster_find(cluster, shard);
	const union bb_address unknown = {0};

	call->request.flags &= ~BB_FLAG_VOUCHED;
	call->request.flags |= may_vouch(cluster) ? BB_FLAG_VOUCHED : 0;
	return peer_call(caller, shard, member != NULL ? &member->address : &unknown, patience_ns, call);
}

static bool
is_down(struct cluster *cluster, uint32_t shard)
{
	const struct cluster_member *member = cluster_find(cluster, shard);

	return member == NULL || (!member->up && shard != cluster_self(cluster));
}

/*
 * A member that is down may come back at another address, or be replaced, while its old node drops every
 * packet. A try that waited there for the whole timeout would notice neither. Tries grow longer, so that one
 * gets through to a member that is only slow.
 */
static uint64_t
choose_patience_ns(struct cluster *cluster, uint32_t shard, uint64_t left_ns, uint64_t spent_ns)
{
	uint64_t most_ns = is_down(cluster, shard) ? spent_ns / 4 : UINT64_MAX;

	return bb_max(bb_min(left_ns, most_ns), PATIENCE_MIN_NS);
}

static int
call_patiently(struct cluster *cluster, struct peer_caller *caller, uint32_t shard, uint64_t timeout_ns,
	       bool waits_if_down, struct peer_call *call)
{
	struct env *env = cluster->env;
	uint64_t began_ns = env->now_ns;
	uint64_t give_up_ns = began_ns + timeout_ns;
	unsigned mismatches = 0;

	for (uint64_t pause_ns = 0;;
	     pause_ns = bb_min(bb_max(pause_ns * 3 / 2, PAUSE_MIN_NS), PAUSE_MAX_NS)) {
		uint64_t left_ns = give_up_ns - bb_min(give_up_ns, env->now_ns);

		shard = waits_if_down ? cluster_current(cluster, shard) : shard;
		if (!waits_if_down && is_down(cluster, shard)) {
			return -EHOSTDOWN;
		}
		uint64_t patience_ns = choose_patience_ns(cluster, shard, left_ns, env->now_ns - began_ns);
		int rc = try_once(cluster, caller, shard, patience_ns, call);

		switch (rc) {
		case -BB_ECHECKSUM:
			/*
			 * The callee is to check its blocks, which tells damage on the drive from damage on
			 * the way.
			 */
			call->request.flags |= call->request.op == BB_OP_READ ? BB_FLAG_VERIFY : 0;
			if (++mismatches == MISMATCHES_MAX) {
				return -EIO;
			}
			continue;
		case -BB_EUNSURE:
			if (!may_vouch(cluster)) {
				ask_members(cluster, caller);
			}
			break;
		case -BB_EBUSY:
			/* With a value, it says that what it is busy with is getting on. */
			give_up_ns = call->reply.value != 0 ? env->now_ns + timeout_ns : give_up_ns;
			break;
		case -ENOTCONN:
			if (call->cause == EACCES) {
				return -EIO;
			}
			break;
		default:
			return rc;
		}
		/*
		 * The last try is one that begins when the time is up: an earlier one may have met a dead
		 * session.
		 */
		if (left_ns == 0 && env->now_ns >= give_up_ns) {
			return -EIO;
		}
		rc = peer_caller_pause(caller, pause_ns);
		if (rc != 0) {
			return rc;
		}
	}
}

int
cluster_call(struct cluster *cluster, struct peer_caller *caller, uint32_t shard, uint64_t timeout_ns,
	     struct peer_call *call)
{
	return call_patiently(cluster, caller, shard, timeout_ns, false, call);
}

int
cluster_call_waiting(struct cluster *cluster, struct peer_caller *caller, uint32_t shard, uint64_t timeout_ns,
		     struct peer_call *call)
{
	return call_patiently(cluster, caller, shard, timeout_ns, true, call);
}
