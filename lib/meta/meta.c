#include "meta/meta.h"

#include "cluster/cluster.h"
#include "legacy.h"
#include "meta/layout/layout.h"
#include "meta/trees/trees.h"
#include "repair/drain/drain.h"
#include "repair/gc/tidy.h"
#include "repair/janitor.h"
#include "store/private.h"
#include "store/store.h"

static void
on_member_changed(struct cluster_watcher *watcher, const struct cluster_member *member)
{
	(void)watcher;
	intents_note_member(member);
	tidy_note_member(member);
	drain_note_member(member);
}

static struct cluster_watcher watcher;

void
spread_load(step_done_fn done)
{
	struct bb_error error;

	if (cluster_self(g_target.cluster) == 0) {
		done(0, NULL);
		return;
	}
	bbfs_watch(g_target.store->fs, layout_forget);

	/* Without these it is not known which trees are this target's to serve, or under which names. */
	int rc = handover_load() ?: arrival_load() ?: intents_load();

	done(rc != 0 ? private_refuse_store(g_target.store, &error) : 0, &error);
}

void
spread_start(step_done_fn done)
{
	struct bb_error error;

	if (cluster_self(g_target.cluster) == 0) {
		done(0, NULL);
		return;
	}
	watcher.changed = on_member_changed;
	cluster_watch(g_target.cluster, &watcher);
	done(drain_start(&error) ?: intents_start(&error) ?: tidy_start(&error), &error);
}

void
spread_stop(step_done_fn done)
{
	if (watcher.changed != NULL) {
		cluster_unwatch(g_target.cluster, &watcher);
	}
	janitors_stop(done);
}

bool
meta_has_handed_over(struct meta *context_)
{
	return cluster_self(g_target.cluster) != 0 &&
	       (handover_is_frozen() || !cluster_serves(g_target.cluster, cluster_self(g_target.cluster)));
}

int
meta_screen(struct meta *context_, struct call *call)
{
	uint32_t self = cluster_self(g_target.cluster);

	if (self == 0) {
		return 0;
	}
	if (!cluster_serves(g_target.cluster, self)) {
		return call_refer(call, cluster_current(g_target.cluster, self), 0, "");
	}
	if (handover_is_frozen()) {
		call->request->reply.value = handover_is_getting_on();
		return -BB_EBUSY;
	}
	if (call->wire->file.ino == BBFS_ROOT && cluster_root(g_target.cluster) != self &&
	    call->request->payload.strings[0][0] == '\0') {
		return call_refer(call, cluster_root(g_target.cluster), 0, "");
	}
	return 0;
}

void
meta_get_space(struct meta *context_, struct bb_statfs *space)
{
	const struct cluster_member *self = cluster_find(g_target.cluster, cluster_self(g_target.cluster));
	struct bbfs_info info;

	bbfs_get_info(g_target.store->fs, &info);
	*space = (struct bb_statfs){0, info.total_bytes, info.free_bytes, info.inodes, info.free_inodes};
	memcpy(&space->id, info.uuid, sizeof(space->id));
	if (cluster_self(g_target.cluster) == 0) {
		return;
	}
	space->id = cluster_root(g_target.cluster);
	if (!cluster_takes_data(self)) {
		space->free_bytes = space->free_inodes = 0;
	}
	for (unsigned i = 0; i < cluster_member_count(g_target.cluster); i++) {
		const struct cluster_member *member = cluster_member_at(g_target.cluster, i);
		bool takes = cluster_takes_data(member);

		if (member != self && member->state != CLUSTER_RETIRED) {
			space->total_bytes += member->stats.total_bytes;
			space->inodes += member->stats.inodes;
			space->free_bytes += takes ? member->stats.free_bytes : 0;
			space->free_inodes += takes ? member->stats.free_inodes : 0;
		}
	}
}
