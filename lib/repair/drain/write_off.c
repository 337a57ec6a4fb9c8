/*
 * Removes a target that will never return. This one is its successor, and inherits nothing. cluster/fence.h
 * says how the other is stopped if it is in fact running.
 */
#include <string.h>

#include "cluster/fence.h"
#include "cluster/relay.h"
#include "meta/meta.h"
#include "repair/repair.h"

#define POLL_NS (50 * BB_NS_PER_MS)

static int
refuse_as_up(const struct cluster_member *member, struct bb_error *error)
{
	return bb_fail(error, -EBUSY, "%s is up; %s", member->name,
		       health_is_read_only(member->stats.health) ? "stop it first, or restart it and drain it"
								 : "drain it, and nothing is lost");
}

static int
refuse_as_stopping(struct bb_error *error)
{
	return bb_fail(error, -ESHUTDOWN, "this target is stopping; ask another");
}

static int
check_successor(struct meta *meta, struct bb_error *error)
{
	struct bb_error cause;

	if (cluster_find(meta->cluster, cluster_self(meta->cluster))->state != CLUSTER_ACTIVE) {
		return bb_fail(error, -EBUSY, "this target is leaving too; ask another");
	}
	if (store_health(meta->store, &cause) != HEALTH_OK) {
		return bb_fail(error, -EIO, "this target cannot be an heir (%.300s); ask another",
			       cause.text);
	}
	return 0;
}

static int
retire(struct meta *meta, const struct cluster_member *member, bool force, struct bb_error *error)
{
	struct cluster_census census;

	if (member->up) {
		return refuse_as_up(member, error);
	}
	int rc = check_successor(meta, error)
			 ?: cluster_take_census(meta->cluster, member->shard, &census, error);

	if (rc != 0) {
		return rc;
	}
	if (census.suspect_answered) {
		return refuse_as_up(member, error);
	}
	if (2 * census.silent > census.members && !force) {
		return bb_fail(error, -EBUSY,
			       "%u of the %u targets do not answer this one, and may be running with %s; ask "
			       "one of those, or pass --force if their nodes are off",
			       census.silent, census.members, member->name);
	}
	rc = cluster_set_state(meta->cluster, member->shard, CLUSTER_RETIRED, cluster_self(meta->cluster));
	return rc != 0 ? bb_fail(error, rc, "the cluster cannot record it: %s", strerror(-rc)) : 0;
}

/* Leases run on CLOCK_BOOTTIME, and an env's timers do not, so this looks at that clock itself. */
static int
outwait_leases(struct repair *repair, struct bb_error *error)
{
	struct env *env = repair->meta->env;
	uint64_t fenced_ns = fence_now_ns(env) + FENCE_WAIT_NS;

	while (fence_now_ns(env) < fenced_ns) {
		if (repair->is_stopping) {
			return refuse_as_stopping(error);
		}
		fiber_sleep(env, POLL_NS);
	}
	return 0;
}

int
repair_write_off(struct repair *repair, const char *name, bool force, struct bb_error *error)
{
	struct meta *meta = repair->meta;
	const struct cluster_member *member = cluster_find_name(meta->cluster, name, strlen(name));

	ASSERT_ON(meta->env);
	if (member == NULL) {
		return bb_fail(error, -ENOENT, "the cluster has no target named \"%s\"", name);
	}
	if (repair->is_stopping) {
		return refuse_as_stopping(error);
	}
	repair->write_off_count++;

	/* If it is retired already, its lease may still run: the earlier call may have been cut short. */
	int rc = member->state == CLUSTER_RETIRED ? 0 : retire(meta, member, force, error);

	rc = rc ?: outwait_leases(repair, error);
	repair->write_off_count--;
	condition_signal(&repair->write_off_ended);
	return rc;
}
