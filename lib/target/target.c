#include "target/target.h"

#include <stdlib.h>

#include "admin/task.h"
#include "cache/cache.h"
#include "cluster/cluster.h"
#include "cluster/join.h"
#include "cluster/settings.h"
#include "data/data.h"
#include "forward/forward.h"
#include "legacy.h"
#include "meta/clients/client.h"
#include "meta/clients/restore.h"
#include "meta/meta.h"
#include "methods/evict.h"
#include "repair/repair.h"
#include "repair/scrub.h"
#include "rpc/peer.h"
#include "rpc/session.h"
#include "staging/staging.h"
#include "target/backend.h"

#define MAKE(type, ...) \
	memcpy(env_must_alloc(env, sizeof(type)), &(type){env, target->store, target->server, __VA_ARGS__}, \
	       sizeof(type))

int
target_create(struct target *target, struct env *env, const struct target_config *config,
	      struct bb_error *error)
{
	*target = (struct target){.env = env, .store = store_create(env, &config->store)};
	target->server = target->store != NULL
				 ? server_create(target->store, &target->backend, &config->server)
				 : NULL;
	if (target->server == NULL) {
		return bb_fail(error, -ENOMEM, "out of memory");
	}

	target->cluster = MAKE(struct cluster, 0);

	target->data = MAKE(struct data, target->cluster);
	target->clients = MAKE(struct clients, target->cluster);

	target->meta = MAKE(struct meta, target->cluster, target->clients);
	target->repair = MAKE(struct repair, target->cluster, target->data, target->clients, target->meta);

	target->caches = caches_create(target->server, target->cluster, target->meta, config->backing);
	if (target->caches == NULL) {
		return bb_fail(error, -ENOMEM, "out of memory");
	}

	const struct staging_config staging = {config->backing, config->stager_uid, config->believes_clients};

	target->staging = staging_create(target->server, target->cluster, &staging);
	target->admin = admin_create(target->server, target->cluster);
	if (target->staging == NULL || target->admin == NULL) {
		return bb_fail(error, -ENOMEM, "out of memory");
	}

	if (config->store.drive_count == 0) {
		target->forward = MAKE(struct forward, target->cluster, target->clients, config->backing);
	}
	backend_init(target);
	return 0;
}

void
target_destroy(struct target *target)
{
	free(target->forward);

	admin_destroy(target->admin);
	staging_destroy(target->staging);

	caches_destroy(target->caches);

	free(target->repair);
	free(target->meta);

	free(target->clients);
	free(target->data);

	free(target->cluster);

	server_destroy(target->server);
	store_destroy(target->store);
}

/* ---- Each service's stop is harmless if its start has failed, or has never been called ---- */

int
target_load(struct target *target, struct bb_error *error)
{
	if (target->forward != NULL) {
		return await_step(forward_start, error);
	}
	int rc = store_mount(target->store, error);

	rc = rc ?: await_step(cluster_start, error);

	rc = rc ?: await_step(evict_load, error);

	rc = rc ?: await_step(spread_load, error);

	return rc ?: caches_start(target->caches, error);
}

int
target_unload(struct target *target, struct bb_error *error)
{
	if (target->forward != NULL) {
		return await_step(forward_stop, error);
	}

	caches_stop(target->caches);

	await_step(cluster_stop, NULL);

	return store_unmount(target->store, error);
}

int
target_prepare(struct target *target, struct bb_error *error)
{
	int rc = await_step(clients_start, error);

	if (target->forward != NULL) {
		return rc;
	}
	rc = rc ?: await_step(scrub_start, error);

	return rc ?: await_step(settings_start, error);
}

void
target_dismiss(struct target *target)
{
	if (target->forward != NULL) {
		await_step(forward_limit_stop, NULL);
	} else {
		await_step(settings_stop, NULL);

		await_step(scrub_stop, NULL);
	}
	peers_stop(target->server);
	sessions_end_all(target->server);
	await_step(clients_stop, NULL);
}

int
target_join(struct target *target, struct bb_error *error)
{
	if (target->forward != NULL) {
		return 0;
	}
	int rc = await_step(cluster_join, error);

	if (rc != 0 || target->is_stopping) {
		return rc;
	}
	rc = await_step(settings_open, error);

	rc = rc ?: await_step(spread_start, error);

	return rc ?: caches_join(target->caches, error);
}

void
target_leave(struct target *target)
{
	if (target->forward != NULL) {
		return;
	}
	admin_stop(target->admin);
	staging_stop(target->staging);

	caches_leave(target->caches);

	await_step(spread_stop, NULL);
}

void
target_interrupt(struct target *target)
{
	target->is_stopping = true;
	cluster_give_up(target->cluster);
}
