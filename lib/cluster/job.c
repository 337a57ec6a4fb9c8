#include "cluster/job.h"

#include <errno.h>

#include "cluster/context.h"

int
background_job_start(struct background_job *job, struct cluster *cluster, const char *name,
		     uint64_t (*pass)(struct worker *worker),
		     void (*changed)(struct cluster_watcher *watcher, const struct cluster_member *member),
		     struct bb_error *error)
{
	job->caller = peer_caller_create(cluster->server, &(struct peer_identity){.job_id = name});
	if (job->caller == NULL) {
		return bb_fail(error, -ENOMEM, "no memory for the job %s", name);
	}
	job->cluster = cluster;
	job->watcher.changed = changed;
	cluster_watch(cluster, &job->watcher);
	return worker_start(&job->worker, cluster->env, pass, error);
}

void
background_job_stop(struct background_job *job)
{
	if (job->caller != NULL) {
		cluster_unwatch(job->cluster, &job->watcher);
		peer_caller_cancel(job->caller);
		worker_stop(&job->worker);
		peer_caller_destroy(job->caller);
		job->caller = NULL;
	}
}
