/* The drain's worker: the steps of a drain, in their order. */
#include "repair/drain/drain.h"

static int
ask_home(struct drain *drain, const struct cluster_member *home)
{
	struct cluster *cluster = drain->meta->cluster;
	struct peer_call call = {
		.request = {.op = BB_OP_VACATE,
			    .arg = {.uid = cluster_self(cluster), .gid = cluster_incarnation(cluster)}}};
	int rc = cluster_call(cluster, drain->job.caller, home->shard, DRAIN_CALL_TIMEOUT_NS, &call)
			 ?: bb_verdict(&call.reply);

	if (rc == -EHOSTDOWN) {
		bb_error_set(&drain->note, "waiting for %s, which is down", home->name);
	} else if (rc != 0 && health_is_read_only(home->stats.health)) {
		bb_error_set(&drain->note, "waiting for %s, which is read-only until it is restarted",
			     home->name);
	} else if (rc != 0) {
		bb_error_set(&drain->note, "waiting for %s to move its files' stripes", home->name);
	}
	return rc;
}

static unsigned
count_retired(struct cluster *cluster)
{
	unsigned count = 0;

	for (unsigned i = 0; i < cluster_member_count(cluster); i++) {
		count += cluster_member_at(cluster, i)->state == CLUSTER_RETIRED;
	}
	return count;
}

/*
 * Whether no home has a segment here. This target cannot tell by itself, since a segment that has yet to be
 * written shows in no object. All must say so in one round. If a home that has yet to be asked hands its
 * files to one that has answered, nobody has answered for those files, so a retirement during the round voids
 * it.
 */
static bool
is_vacated(struct drain *drain)
{
	struct cluster *cluster = drain->meta->cluster;
	unsigned retired = count_retired(cluster);

	for (unsigned i = 0; i < cluster_member_count(cluster); i++) {
		const struct cluster_member *home = cluster_member_at(cluster, i);

		if (home->state != CLUSTER_RETIRED && ask_home(drain, home) != 0) {
			return false;
		}
	}
	return count_retired(cluster) == retired;
}

static uint64_t
work(struct worker *worker)
{
	struct drain *drain = BB_CONTAINER_OF(worker, struct drain, job.worker);
	struct meta *meta = drain->meta;
	bool is_arriving = takeover_tend(drain) != 0;
	bool has_moved_all = migrator_pass(drain) == 0;

	if (cluster_serves(meta->cluster, cluster_self(meta->cluster)) &&
	    (meta->freeze.is_on || meta_is_draining(meta))) {
		if (meta->freeze.is_on || (has_moved_all && is_vacated(drain))) {
			handover_run(drain);
		}
		return WORKER_RETRY_NS;
	}
	if (has_moved_all) {
		drain->note.text[0] = '\0';
	}
	return is_arriving || !has_moved_all ? WORKER_RETRY_NS : WORKER_IDLE_NS;
}

static void
on_member_changed(struct cluster_watcher *watcher, const struct cluster_member *member)
{
	struct drain *drain = BB_CONTAINER_OF(watcher, struct drain, job.watcher);
	struct meta *meta = drain->meta;

	if (member->state != CLUSTER_DRAINING) {
		evacuation_start_over(drain, member->shard);
	}
	worker_wake(&drain->job.worker);
	if (!drain->has_logged_retirement && !cluster_serves(meta->cluster, cluster_self(meta->cluster))) {
		drain->has_logged_retirement = true;
		env_log(meta->env,
			meta->freeze.is_on
				? "this target is empty and has left the cluster; it can be stopped"
				: "this target has been written off, and takes no more changes; stop it");
	}
}

int
drain_start(struct drain *drain, struct bb_error *error)
{
	return background_job_start(&drain->job, drain->meta->cluster, "bbtarget-drain", work,
				    on_member_changed, error);
}
