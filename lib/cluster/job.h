/*
 * A background job of this target's own: a worker that calls other members under the job's name, and that
 * hears when a member changes. On the store's reactor.
 */
#pragma once

#include "cluster/call.h"
#include "env/worker.h"

/* Starts zeroed. Its owner embeds it, and the two callbacks find the owner by BB_CONTAINER_OF. */
struct background_job {
	struct cluster *cluster;
	struct worker worker;
	struct cluster_watcher watcher;
	struct peer_caller *caller; /* NULL unless it has been started */
};

/* `name` is the job's id at the targets that it calls. `pass` is as for worker_start(). */
int background_job_start(struct background_job *job, struct cluster *cluster, const char *name,
			 uint64_t (*pass)(struct worker *worker),
			 void (*changed)(struct cluster_watcher *watcher,
					 const struct cluster_member *member),
			 struct bb_error *error);

/* On a fiber: cancels its calls, and waits for its pass to end. Harmless if it has not been started. */
void background_job_stop(struct background_job *job);
