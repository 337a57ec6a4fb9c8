/*
 * Staging: carrying out the tasks that bbstage sends, as the user who asks. On the store's reactor, which
 * never waits for the backing file system. README.md says how a task is run.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct backing;
struct call;
struct cluster;
struct server;
struct staging;

struct staging_config {
	const struct backing *backing; /* NULL if the target has none */
	uint32_t stager_uid;	       /* a user besides root who may stage for others, or 0 */
	bool believes_clients;	       /* any client could claim to be anyone, so all may stage for others */
};

/* NULL if memory is short. */
struct staging *staging_create(struct server *server, struct cluster *cluster,
			       const struct staging_config *config);

/*
 * On a fiber. Cancels the tasks and waits for them, but leaves behind any that hang on the backing file
 * system.
 */
void staging_stop(struct staging *staging);

/* After the stop, or if it has had no task. Harmless for NULL. */
void staging_destroy(struct staging *staging);

int op_stage(struct staging *staging, struct call *call);
