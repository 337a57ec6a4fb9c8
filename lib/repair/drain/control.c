/* What the operator may ask of this target's own drain. */
#include "repair/drain/drain.h"
#include "repair/repair.h"

#include <string.h>

#include "util/units.h"

void
repair_get_drain(struct repair *repair, struct drain_report *report)
{
	struct meta *meta = repair->meta;
	struct bbfs_info info;

	ASSERT_ON(meta->env);
	bbfs_get_info(meta->fs, &info);
	*report = (struct drain_report){
		.state = cluster_find(meta->cluster, cluster_self(meta->cluster))->state,
		.held_bytes = info.total_bytes - info.free_bytes,
		.copied_bytes = repair->drain->copied_bytes,
		.note = repair->drain->note,
	};
}

static int
check_room(struct meta *meta, struct bb_error *error)
{
	uint64_t free_bytes = 0;
	unsigned others = 0;
	struct bbfs_info info;

	bbfs_get_info(meta->fs, &info);
	for (unsigned i = 0; i < cluster_member_count(meta->cluster); i++) {
		const struct cluster_member *member = cluster_member_at(meta->cluster, i);

		if (member->shard != cluster_self(meta->cluster) && cluster_takes_data(member)) {
			free_bytes += member->stats.free_bytes;
			others++;
		}
	}
	if (others == 0) {
		return bb_fail(error, -EHOSTDOWN,
			       "no other target is up, active and healthy, to take its files");
	}
	if (free_bytes < info.total_bytes - info.free_bytes) {
		return bb_fail(error, -ENOSPC,
			       "it holds %s and the others have %s free; remove files or add a target",
			       bb_format_size(info.total_bytes - info.free_bytes).text,
			       bb_format_size(free_bytes).text);
	}
	return 0;
}

/* A store that cannot record the hand-over would freeze its trees for it, and never thaw them. */
static int
check_writable(struct meta *meta, struct bb_error *error)
{
	struct bb_error cause;

	if (!health_is_read_only(store_health(meta->store, &cause))) {
		return 0;
	}
	return bb_fail(error, -EIO,
		       "its store is read-only (%.300s); restart it first, or stop it and pass --lost",
		       cause.text);
}

static int
set_own_state(struct cluster *cluster, enum cluster_state state, struct bb_error *error)
{
	int rc = cluster_set_state(cluster, cluster_self(cluster), state, 0);

	return rc != 0 ? bb_fail(error, rc, "the cluster cannot record it: %s", strerror(-rc)) : 0;
}

int
repair_start_drain(struct repair *repair, struct bb_error *error)
{
	struct meta *meta = repair->meta;
	struct drain *drain = repair->drain;

	ASSERT_ON(meta->env);
	if (meta_has_handed_over(meta) || meta_is_draining(meta)) {
		return 0;
	}
	int rc = check_writable(meta, error) ?: drain->check_movable(drain->hook_context, error);

	return rc ?: check_room(meta, error) ?: set_own_state(meta->cluster, CLUSTER_DRAINING, error);
}

int
repair_stop_drain(struct repair *repair, struct bb_error *error)
{
	struct meta *meta = repair->meta;

	ASSERT_ON(meta->env);
	if (meta_has_handed_over(meta)) {
		return bb_fail(error, -EBUSY,
			       "it is too late: the target has handed its files over, or is doing so");
	}
	return meta_is_draining(meta) ? set_own_state(meta->cluster, CLUSTER_ACTIVE, error) : 0;
}
