#include "target/target.h"

#include <stdlib.h>

#include "admin/task.h"
#include "cache/cache.h"
#include "cluster/cluster.h"
#include "cluster/join.h"
#include "cluster/relay.h"
#include "cluster/settings.h"
#include "data/data.h"
#include "forward/forward.h"
#include "meta/clients/client.h"
#include "meta/clients/restore.h"
#include "meta/meta.h"
#include "repair/repair.h"
#include "repair/scrub.h"
#include "rpc/peer.h"
#include "rpc/session.h"
#include "staging/staging.h"
#include "target/backend.h"

static bool
is_cached(void *context, uint64_t ino)
{
	struct target *target = context;

	return cache_holds(target->caches, ino);
}

static int
check_movable(void *context, struct bb_error *error)
{
	struct target *target = context;

	if (cache_count(target->caches) > 0) {
		return bb_fail(error, -EBUSY, "it holds caches; undo those first, with bbstage uncache");
	}
	if (target->count_exports != NULL && target->count_exports() > 0) {
		return bb_fail(error, -EBUSY, "it serves files as bdevs; delete those first");
	}
	return 0;
}

/* Each is made from those before it. Returns false if memory is short. */
static bool
create_services(struct target *target, const struct target_config *config)
{
	const struct staging_config staging = {config->backing, config->stager_uid, config->believes_clients};
	struct server *server = target->server;
	struct cluster *cluster = target->cluster = cluster_create(server, &config->cluster);

	return (target->data = data_create(target->store, cluster)) != NULL &&
	       (target->clients = clients_create(server, cluster)) != NULL &&
	       (target->meta = meta_create(server, cluster, target->clients)) != NULL &&
	       (target->scrubber = scrubber_create(server, config->scrub_interval_ns)) != NULL &&
	       (target->repair = repair_create(target->meta, target->data, check_movable, target)) != NULL &&
	       (target->caches = caches_create(server, cluster, target->meta, config->backing)) != NULL &&
	       (target->staging = staging_create(server, cluster, &staging)) != NULL &&
	       (target->admin = admin_create(server, cluster)) != NULL;
}

int
target_create(struct target *target, struct env *env, const struct target_config *config,
	      struct bb_error *error)
{
	int rc = 0;

	*target = (struct target){.env = env};
	if ((target->store = store_create(env, &config->store)) == NULL ||
	    (target->server = server_create(target->store, &target->backend, &config->server)) == NULL ||
	    !create_services(target, config)) {
		return bb_fail(error, -ENOMEM, "out of memory");
	}
	target->meta->is_cached = is_cached;
	target->meta->hook_context = target;
	if (config->store.drive_count == 0) {
		rc = forward_create(target->clients, config->backing, &config->forward, &target->forward,
				    error);
	}
	backend_init(target);
	return rc;
}

void
target_destroy(struct target *target)
{
	forward_destroy(target->forward);
	admin_destroy(target->admin);
	staging_destroy(target->staging);
	caches_destroy(target->caches);
	repair_destroy(target->repair);
	meta_destroy(target->meta);
	scrubber_destroy(target->scrubber);
	clients_destroy(target->clients);
	data_destroy(target->data);
	cluster_destroy(target->cluster);
	server_destroy(target->server);
	store_destroy(target->store);
}

/* ---- Each service's stop is harmless if its start has failed, or has never been called ---- */

int
target_load(struct target *target, struct bb_error *error)
{
	if (target->forward != NULL) {
		return forward_start(target->forward, error);
	}
	int rc = store_mount(target->store, error) ?: cluster_start(target->cluster, error);

	if (rc != 0) {
		return rc;
	}
	evictions_load(&target->clients->evictions, target->store);
	rc = meta_load(target->meta, error) ?: repair_load(target->repair, error);
	return rc ?: caches_start(target->caches, error);
}

int
target_unload(struct target *target, struct bb_error *error)
{
	if (target->forward != NULL) {
		forward_stop(target->forward);
		return 0;
	}
	caches_stop(target->caches);
	cluster_stop(target->cluster);
	return store_unmount(target->store, error);
}

int
target_prepare(struct target *target, struct bb_error *error)
{
	int rc = clients_start(target->clients, error);

	if (rc != 0 || target->forward != NULL) {
		return rc;
	}
	return scrubber_start(target->scrubber, error) ?: settings_start(target->cluster);
}

void
target_dismiss(struct target *target)
{
	if (target->forward != NULL) {
		forward_limit_stop(target->forward);
	} else {
		relays_stop(target->cluster);
		settings_stop(target->cluster);
		scrubber_stop(target->scrubber);
	}
	peers_stop(target->server);
	sessions_end_all(target->server);
	clients_stop(target->clients);
}

int
target_join(struct target *target, struct bb_error *error)
{
	if (target->forward != NULL) {
		return 0;
	}
	int rc = cluster_join(target->cluster, error);

	if (rc != 0 || target->is_stopping) {
		return rc;
	}
	settings_open(target->cluster);
	rc = meta_start(target->meta, error) ?: repair_start(target->repair, error);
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
	repair_stop(target->repair);
	meta_stop(target->meta);
}

void
target_interrupt(struct target *target)
{
	target->is_stopping = true;
	cluster_give_up(target->cluster);
}
