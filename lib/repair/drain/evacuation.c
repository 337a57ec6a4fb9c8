/*
 * How far this home has come in moving its files' data off each draining target, which asks for that by
 * VACATE.
 */
#include "repair/drain/drain.h"
#include "repair/repair.h"

/* NULL if the shard is no member's. */
static struct evacuation *
evacuation_of(struct drain *drain, uint32_t shard)
{
	for (unsigned i = 0; i < cluster_member_count(drain->meta->cluster); i++) {
		if (cluster_member_at(drain->meta->cluster, i)->shard == shard) {
			return &drain->evacuations[i];
		}
	}
	return NULL;
}

bool
evacuations_begin_pass(struct drain *drain)
{
	struct cluster *cluster = drain->meta->cluster;
	bool is_needed = false;

	if (drain->meta->freeze.is_on || !cluster_serves(cluster, cluster_self(cluster))) {
		return false;
	}
	for (unsigned i = 0; i < cluster_member_count(cluster); i++) {
		const struct cluster_member *member = cluster_member_at(cluster, i);

		if (member->state == CLUSTER_DRAINING && drain->evacuations[i].progress != VACATED) {
			drain->evacuations[i] =
				(struct evacuation){SO_FAR_VACATED, member->stats.incarnation};
			is_needed = true;
		}
	}
	return is_needed;
}

void
evacuations_end_pass(struct drain *drain)
{
	for (unsigned i = 0; i < cluster_member_count(drain->meta->cluster); i++) {
		if (drain->evacuations[i].progress == SO_FAR_VACATED) {
			drain->evacuations[i].progress = VACATED;
		}
	}
}

/* An object of a store that the target no longer has is lost. There is nothing to move, and it stays lost. */
bool
evacuations_include(struct drain *drain, const struct storage_target *target)
{
	const struct cluster_member *member = cluster_find(drain->meta->cluster, target->shard);

	if (member == NULL || member->state != CLUSTER_DRAINING) {
		return false;
	}
	uint32_t incarnation = evacuation_of(drain, target->shard)->incarnation;

	return incarnation == target->incarnation || incarnation == 0;
}

void
evacuation_start_over(struct drain *drain, uint32_t shard)
{
	struct evacuation *evacuation = evacuation_of(drain, shard);

	if (evacuation != NULL) {
		evacuation->progress = NOT_LOOKED_AT;
	}
}

void
evacuations_start_over(struct drain *drain)
{
	for (unsigned i = 0; i < cluster_member_count(drain->meta->cluster); i++) {
		drain->evacuations[i].progress = NOT_LOOKED_AT;
	}
}

int
op_vacate(struct repair *repair, struct call *call)
{
	struct drain *drain = repair->drain;
	struct evacuation *evacuation = evacuation_of(drain, call->wire->arg.uid);
	bool is_vacated = evacuation != NULL && evacuation->progress == VACATED;

	/*
	 * The asker may have run on a wrong device for a moment. A pass at that time took its stripes for
	 * lost and left them. Now it is back on its own store, so they must be moved after all.
	 */
	if (is_vacated && evacuation->incarnation != 0 && evacuation->incarnation != call->wire->arg.gid) {
		evacuation->progress = NOT_LOOKED_AT;
		is_vacated = false;
		worker_wake(&drain->job.worker);
	}
	call->request->reply.value = is_vacated && !meta_has_arrival(drain->meta) ? 0 : EBUSY;
	return call_sync(call);
}
