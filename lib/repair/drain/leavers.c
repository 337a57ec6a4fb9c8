/* How far this home has come in moving its files' data off each target that is being emptied. */
#include "legacy.h"
#include "meta/layout/zone.h"
#include "repair/drain/drain.h"

enum progress {
	NOT_LOOKED_AT,
	SO_FAR_VACATED,
	VACATED
};

struct leaver {
	enum progress progress;
	uint32_t incarnation; /* of the store that the last pass took it to have, or 0 for any */
};

static struct leaver leavers[BB_MEMBERS_MAX]; /* by a member's index */

static struct leaver *
leaver_of(uint32_t shard)
{
	static struct leaver none;

	for (unsigned i = 0; i < bb_min(cluster_member_count(g_target.cluster), BB_MEMBERS_MAX); i++) {
		if (cluster_member_at(g_target.cluster, i)->shard == shard) {
			return &leavers[i];
		}
	}
	return &none;
}

void
leavers_note_member(const struct cluster_member *member)
{
	if (member->state != CLUSTER_DRAINING) {
		leaver_of(member->shard)->progress = NOT_LOOKED_AT;
	}
}

void
leavers_start_over(void)
{
	for (size_t i = 0; i < BB_COUNT_OF(leavers); i++) {
		leavers[i].progress = NOT_LOOKED_AT;
	}
}

void
leavers_note_left_over(uint32_t shard)
{
	leaver_of(shard)->progress = NOT_LOOKED_AT;
}

int
op_vacate(struct repair *context_, struct call *call)
{
	struct leaver *leaver = leaver_of(call->wire->arg.uid);

	/*
	 * It may have been started on a wrong device for a moment, and a pass then took its stripes for lost.
	 */
	if (leaver->progress == VACATED && leaver->incarnation != 0 &&
	    leaver->incarnation != call->wire->arg.gid) {
		leaver->progress = NOT_LOOKED_AT;
		drain_wake();
	}
	bool is_vacated = leaver->progress == VACATED && !arrival_is_under_way();

	call->request->reply.value = is_vacated ? 0 : EBUSY;
	return call_sync(call);
}

/* What a store that is no longer there held is lost, and stays so. */
bool
leavers_have(const struct holder *holder)
{
	const struct cluster_member *member = cluster_find(g_target.cluster, holder->shard);

	if (member == NULL || member->state != CLUSTER_DRAINING) {
		return false;
	}
	uint32_t incarnation = leaver_of(holder->shard)->incarnation;

	return incarnation == holder->incarnation || incarnation == 0;
}

int
leavers_begin_pass(void *unused)
{
	bool is_needed = false;

	(void)unused;
	if (handover_is_frozen() || !cluster_serves(g_target.cluster, cluster_self(g_target.cluster))) {
		return 0;
	}
	for (unsigned i = 0; i < bb_min(cluster_member_count(g_target.cluster), BB_MEMBERS_MAX); i++) {
		if (cluster_member_at(g_target.cluster, i)->state == CLUSTER_DRAINING &&
		    leavers[i].progress != VACATED) {
			leavers[i] = (struct leaver){
				SO_FAR_VACATED, cluster_member_at(g_target.cluster, i)->stats.incarnation};
			is_needed = true;
		}
	}
	return is_needed;
}

int
leavers_end_pass(void *unused)
{
	(void)unused;
	for (size_t i = 0; i < BB_COUNT_OF(leavers); i++) {
		leavers[i].progress += leavers[i].progress == SO_FAR_VACATED;
	}
	return 0;
}
