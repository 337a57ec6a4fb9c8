#include "meta/meta.h"

#include <stdlib.h>
#include <string.h>

#include "meta/layout/pattern.h"
#include "meta/layout/shrink.h"
#include "meta/trees/coordinator.h"
#include "rpc/server.h"
#include "store/private.h"

#define STALLED_NS (5 * BB_NS_PER_SEC)

struct meta *
meta_create(struct server *server, struct cluster *cluster, struct clients *clients)
{
	struct meta *meta = calloc(1, sizeof(*meta));

	if (meta == NULL) {
		return NULL;
	}
	meta->env = server->store->env;
	meta->store = server->store;
	meta->server = server;
	meta->cluster = cluster;
	meta->clients = clients;
	meta->trees = calloc(1, sizeof(*meta->trees));
	meta->candidates = calloc(BB_MEMBERS_MAX, sizeof(*meta->candidates));
	if (meta->trees == NULL || meta->candidates == NULL) {
		meta_destroy(meta);
		return NULL;
	}
	meta->trees->meta = meta;
	return meta;
}

void
meta_destroy(struct meta *meta)
{
	if (meta != NULL) {
		drops_free(&meta->garbage.drops);
		free(meta->candidates);
		free(meta->trees);
		free(meta);
	}
}

static void
on_file_gone(void *meta, uint64_t ino)
{
	layout_forget(meta, ino);
}

int
meta_load(struct meta *meta, struct bb_error *error)
{
	ASSERT_ON(meta->env);
	meta->fs = meta->store->fs;
	if (cluster_self(meta->cluster) == 0) {
		return 0;
	}
	bbfs_watch(meta->fs, on_file_gone, meta);
	/* Without the intents it is not known which names the top-level directories have. */
	return intents_load(meta) != 0 ? private_refuse_store(meta->store, error) : 0;
}

int
meta_start(struct meta *meta, struct bb_error *error)
{
	return cluster_self(meta->cluster) != 0 ? coordinator_start(meta->trees, error) : 0;
}

void
meta_stop(struct meta *meta)
{
	background_job_stop(&meta->trees->job);
}

bool
meta_is_draining(struct meta *meta)
{
	uint32_t self = cluster_self(meta->cluster);

	return self != 0 && cluster_find(meta->cluster, self)->state == CLUSTER_DRAINING;
}

bool
meta_has_handed_over(struct meta *meta)
{
	uint32_t self = cluster_self(meta->cluster);

	return self != 0 && (meta->freeze.is_on || !cluster_serves(meta->cluster, self));
}

int
meta_screen(struct meta *meta, struct call *call)
{
	uint32_t self = cluster_self(meta->cluster);

	if (self == 0) {
		return 0;
	}
	if (!cluster_serves(meta->cluster, self)) {
		return call_refer(call, cluster_current(meta->cluster, self), 0, "");
	}
	if (meta->freeze.is_on) {
		/* For as long as the hand-over gets further, this has the client wait beyond its timeout. */
		call->request->reply.value = meta->env->now_ns - meta->freeze.progress_ns < STALLED_NS;
		return -BB_EBUSY;
	}
	if (call->wire->file.ino == BBFS_ROOT && cluster_root(meta->cluster) != self &&
	    call->request->payload.strings[0][0] == '\0') {
		return call_refer(call, cluster_root(meta->cluster), 0, "");
	}
	return 0;
}

void
meta_get_space(struct meta *meta, struct bb_statfs *space)
{
	const struct cluster_member *self = cluster_find(meta->cluster, cluster_self(meta->cluster));
	struct bbfs_info info;

	bbfs_get_info(meta->fs, &info);
	*space = (struct bb_statfs){0, info.total_bytes, info.free_bytes, info.inodes, info.free_inodes};
	memcpy(&space->id, info.uuid, sizeof(space->id));
	if (cluster_self(meta->cluster) == 0) {
		return;
	}
	space->id = cluster_root(meta->cluster);
	if (!cluster_takes_data(self)) {
		space->free_bytes = space->free_inodes = 0;
	}
	for (unsigned i = 0; i < cluster_member_count(meta->cluster); i++) {
		const struct cluster_member *member = cluster_member_at(meta->cluster, i);
		bool takes = cluster_takes_data(member);

		if (member != self && member->state != CLUSTER_RETIRED) {
			space->total_bytes += member->stats.total_bytes;
			space->inodes += member->stats.inodes;
			space->free_bytes += takes ? member->stats.free_bytes : 0;
			space->free_inodes += takes ? member->stats.free_inodes : 0;
		}
	}
}
