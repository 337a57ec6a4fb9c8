/*
 * The storage target's side: it asks each object's home how much of it is still of use, and the home's
 * answer.
 */
#include <string.h>

#include "data/objects.h"
#include "repair/gc/gc.h"
#include "repair/repair.h"
#include "store/commit.h"
#include "store/private.h"

#define FULL_PERIOD_NS (600 * BB_NS_PER_SEC)

/* New objects are asked about this soon, since a write that comes after a truncation makes one anew. */
#define NEW_PERIOD_NS BB_NS_PER_SEC

/* ---- At the home ---- */

/*
 * A file has its layout before it has an object, and for as long as it exists. So an object is freed only if
 * its file is gone, or has a layout that can be read and has no use for it.
 */
static int
check_object(struct meta *meta, struct bb_object *object, uint32_t asker)
{
	struct layout layout;

	object->keep_bytes = BB_KEEP_ALL;
	if (!cluster_serves(meta->cluster, object->origin)) {
		return -BB_EBUSY;
	}
	if (bbfs_getattr(meta->fs, object->ino, &(struct bbfs_attr){0}) == -ESTALE) {
		object->keep_bytes = 0;
		/*
		 * A target that was started on the wrong store would otherwise have all its files' stripes
		 * freed.
		 */
		return asker == cluster_self(meta->cluster) || cluster_knows_store(meta->cluster) ? 0
												  : -BB_EBUSY;
	}
	if (layout_load(meta, object->ino, &layout) != 0 || layout.origin != object->origin) {
		private_complain(meta->store, object->ino,
				 "it has stripes that no layout accounts for; they are kept");
		return 0;
	}
	object->keep_bytes = layout_keep_bytes(meta, object->ino, &layout, asker, object->epoch);
	/* A restart empties the queue of truncations. The sweeps that follow it fill that again, here. */
	if (layout.truncate_offset != NO_TRUNCATION) {
		garbage_recount(&meta->garbage, object->ino);
	}
	return 0;
}

int
op_check_objects(struct repair *repair, struct call *call)
{
	size_t count = call->request->payload.data_bytes / sizeof(struct bb_object);
	struct bb_object *objects =
		memcpy(call->result, call->request->payload.data, count * sizeof(*objects));

	for (size_t i = 0; i < count; i++) {
		int rc = check_object(repair->meta, &objects[i], call->wire->arg.uid);

		if (rc != 0) {
			return rc;
		}
	}
	request_set_result(call->request, count * sizeof(*objects));
	/* The asker frees what it is told to, so the removals behind the answer must be durable first. */
	return call_sync(call);
}

/* ---- At the storage target ---- */

struct batch {
	struct bb_object objects[BB_OBJECTS_MAX];
	unsigned count;
};

/* Moves the objects that have the same home as the first to `taken`, and returns that home. */
static uint32_t
take_one_homes(struct cluster *cluster, struct batch *batch, struct batch *taken)
{
	uint32_t origin = batch->objects[0].origin;
	unsigned left = 0;

	taken->count = 0;
	for (unsigned i = 0; i < batch->count; i++) {
		if (batch->objects[i].origin == origin) {
			taken->objects[taken->count++] = batch->objects[i];
		} else {
			batch->objects[left++] = batch->objects[i];
		}
	}
	batch->count = left;
	return cluster_current(cluster, origin);
}

static int
ask_and_trim(struct gc *gc, uint32_t home, struct batch *asked)
{
	struct meta *meta = gc->meta;
	struct bb_object answers[BB_OBJECTS_MAX];
	size_t size = asked->count * sizeof(answers[0]);
	struct peer_call call = {
		.request = {.op = BB_OP_FIND_GARBAGE, .arg.uid = cluster_self(meta->cluster)},
		.data = {asked->objects, size},
		.result = {answers, size}};
	int rc = cluster_call(meta->cluster, gc->job.caller, home, GC_CALL_TIMEOUT_NS, &call);

	if (rc == 0 && call.reply.length != sizeof(call.reply) + size) {
		return -EPROTO;
	}
	for (unsigned i = 0; i < asked->count && rc == 0; i++) {
		rc = STORE_APPLY(meta->store, objects_trim(gc->data, &answers[i]));
	}
	return rc;
}

/* A full sweep starts from the first object. One for new objects goes on from where the last sweep ended. */
static bool
begin_if_due(struct gc *gc, uint64_t now_ns)
{
	struct sweep *sweep = &gc->sweep;

	if (gc->data->wants_sweep || now_ns >= sweep->full_due_ns) {
		gc->data->wants_sweep = false;
		sweep->cookie = 0;
		sweep->full_due_ns = now_ns + FULL_PERIOD_NS;
	} else if (now_ns < sweep->new_due_ns || !gc->data->has_new_objects) {
		return false;
	}
	gc->data->has_new_objects = false;
	sweep->new_due_ns = now_ns + NEW_PERIOD_NS;
	return true;
}

uint64_t
sweep_some(struct gc *gc)
{
	struct env *env = gc->meta->env;
	struct sweep *sweep = &gc->sweep;
	struct batch batch, asked;

	if (!sweep->is_under_way && !begin_if_due(gc, env->now_ns)) {
		return NEW_PERIOD_NS;
	}
	batch.count = objects_list(gc->data, &sweep->cookie, batch.objects);
	sweep->is_under_way = batch.count == BB_OBJECTS_MAX;
	while (batch.count > 0) {
		uint32_t home = take_one_homes(gc->meta->cluster, &batch, &asked);
		int rc = ask_and_trim(gc, home, &asked);

		/* A home that is down starts another sweep by coming back. */
		if (rc != 0 && rc != -EHOSTDOWN) {
			sweep->full_due_ns = bb_min(sweep->full_due_ns, env->now_ns + 2 * NEW_PERIOD_NS);
		}
	}
	return sweep->is_under_way ? 0 : NEW_PERIOD_NS;
}
