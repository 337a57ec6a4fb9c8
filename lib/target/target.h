/*
 * One target, put together from the libraries below. bbtarget makes one, and the simulator several.
 *
 * Its host supplies the envs, the drives, the scheduler and the fabric's listener, accepts connections, and
 * polls the reactors. It goes through these steps, and back through their undoing:
 *
 *     target_create()
 *     server_add_reactor(), server_open(), reactor_start()
 *     target_load()      mounts the store, and reads what the target has kept there
 *     target_prepare()   makes ready for clients
 *     (the host begins to accept connections)
 *     target_join()      finds the other members, and starts the background work
 *
 * All is on the store's reactor, and the steps on a fiber of it. A step that has begun is undone, even if it
 * failed.
 */
#pragma once

#include "cluster/config.h"
#include "forward/forward.h"
#include "rpc/server.h"

struct backing;

struct target_config {
	struct store_config store;
	struct server_config server;
	struct cluster_config cluster;
	struct backing *backing;    /* the parallel file system, or NULL */
	uint32_t stager_uid;	    /* 0 for none */
	bool believes_clients;	    /* about who they are, with no proof */
	uint64_t scrub_interval_ns; /* 0 for never */

	struct forward_settings forward; /* read only if there are no drives */
};

struct target {
	struct env *env;
	struct backend backend;
	bool is_stopping;
	unsigned (*count_exports)(void); /* the host sets it, if it serves files as block devices */

	struct store *store;
	struct server *server;
	struct cluster *cluster;
	struct data *data;
	struct clients *clients;
	struct meta *meta;
	struct repair *repair;
	struct scrubber *scrubber;
	struct caches *caches;
	struct staging *staging;
	struct admin *admin;
	struct forward *forward; /* NULL unless it is an I/O node, which has no drives */
};

/* It reads no clock, and does not use the scheduler. It must be destroyed even if this fails. */
int target_create(struct target *target, struct env *env, const struct target_config *config,
		  struct bb_error *error);
void target_destroy(struct target *target);

int target_load(struct target *target, struct bb_error *error);
int target_unload(struct target *target, struct bb_error *error);

int target_prepare(struct target *target, struct bb_error *error);
/* After the host has stopped accepting connections. */
void target_dismiss(struct target *target);

int target_join(struct target *target, struct bb_error *error);
void target_leave(struct target *target);

/* Not on the steps' fiber: the target is to stop, so a step that waits for other targets must end. */
void target_interrupt(struct target *target);
