/* Calling a member whose node falls silent, on a clock that only the calls move. */
#include <errno.h>

#include "cluster/call.h"
#include "cluster/context.h"
#include "unit/unit.h"
#include "util/util.h"

#define SELF 1
#define CALLEE 2
#define TIMEOUT_NS (120 * BB_NS_PER_SEC)
#define NEVER UINT64_MAX

static struct env env;
static struct cluster member_of = {.env = &env};
static struct cluster_member callee;
static uint64_t moves_at_ns; /* from then on it is up, at an address that answers at once */
static uint64_t silence_ns;  /* for which its first address leaves each try unanswered */

const struct cluster_member *
cluster_find(const struct cluster *cluster, uint32_t shard)
{
	(void)cluster;
	(void)shard;
	if (env.now_ns >= moves_at_ns) {
		callee.up = true;
		callee.address.any.sa_family = AF_INET6;
	}
	return &callee;
}

const struct cluster_member *
cluster_member_at(const struct cluster *cluster, unsigned index)
{
	(void)index;
	return cluster_find(cluster, CALLEE);
}

unsigned
cluster_member_count(const struct cluster *cluster)
{
	(void)cluster;
	return 1;
}

uint32_t
cluster_self(const struct cluster *cluster)
{
	(void)cluster;
	return SELF;
}

uint32_t
cluster_current(const struct cluster *cluster, uint32_t shard)
{
	(void)cluster;
	return shard;
}

int
peer_caller_pause(struct peer_caller *caller, uint64_t duration_ns)
{
	(void)caller;
	env.now_ns += duration_ns;
	return 0;
}

int
peer_call(struct peer_caller *caller, uint32_t shard, const union bb_address *address, uint64_t patience_ns,
	  struct peer_call *call)
{
	(void)caller;
	(void)shard;
	if (address->any.sa_family == AF_INET6) {
		return 0;
	}
	env.now_ns += bb_min(patience_ns, silence_ns);
	call->cause = ETIMEDOUT;
	return patience_ns < silence_ns ? -ENOTCONN : 0;
}

static int
call_member(bool is_up, uint64_t silent_for_ns, uint64_t moving_at_ns)
{
	env.now_ns = 0;
	callee = (struct cluster_member){.shard = CALLEE, .up = is_up, .address.any.sa_family = AF_INET};
	silence_ns = silent_for_ns;
	moves_at_ns = moving_at_ns;
	return cluster_call_waiting(&member_of, NULL, CALLEE, TIMEOUT_NS, &(struct peer_call){0});
}

TEST(a_member_that_comes_back_at_another_address_is_found_there_soon)
{
	ASSERT_EQ(call_member(false, NEVER, 10 * BB_NS_PER_SEC), 0);
	CU_ASSERT(env.now_ns < 15 * BB_NS_PER_SEC);
}

TEST(a_slow_member_is_reached_even_if_it_counts_as_down)
{
	ASSERT_EQ(call_member(false, 5 * BB_NS_PER_SEC, NEVER), 0);
}

TEST(a_member_that_is_up_has_the_whole_timeout_for_one_try)
{
	ASSERT_EQ(call_member(true, TIMEOUT_NS / 2, NEVER), 0);
	ASSERT_EQ(env.now_ns, TIMEOUT_NS / 2);
}

TEST(a_member_that_stays_silent_fails_the_call_after_the_timeout)
{
	ASSERT_EQ(call_member(false, NEVER, NEVER), -EIO);
	CU_ASSERT(env.now_ns >= TIMEOUT_NS && env.now_ns < TIMEOUT_NS + 3 * BB_NS_PER_SEC);
}
