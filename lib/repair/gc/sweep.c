/* The holder's side: it asks each object's home how much of it is still of use. */
#include "data/objects.h"
#include "legacy.h"
#include "meta/layout/layout.h"
#include "repair/gc/tidy.h"
#include "repair/repair.h"
#include "store/private.h"
#include "store/store.h"

#define FULL_PERIOD_NS (600 * BB_NS_PER_SEC)

/* New objects are asked about this soon, since a write that comes after a truncation makes one anew. */
#define NEW_PERIOD_NS BB_NS_PER_SEC

static struct {
	/* The janitor's own. */
	uint64_t cookie;
	bool under_way;
	uint64_t new_due_ns;
	uint64_t full_due_ns;
} sweep;

/*
 * A file has its layout before it has an object, and for as long as it exists. So an object is freed only if
 * its file is gone, or has a layout that can be read and has no use for it.
 */
static int
judge(struct bb_object *object, uint32_t holder)
{
	struct layout layout;

	object->keep_bytes = BB_KEEP_ALL;
	if (!cluster_serves(g_target.cluster, object->origin)) {
		return -BB_EBUSY;
	}
	if (bbfs_getattr(g_target.store->fs, object->ino, &(struct bbfs_attr){0}) == -ESTALE) {
		object->keep_bytes = 0;
		return holder == cluster_self(g_target.cluster) || cluster_knows_store(g_target.cluster)
			       ? 0
			       : -BB_EBUSY;
	}
	if (layout_load(object->ino, &layout) != 0 || layout.origin != object->origin) {
		private_complain(g_target.store, object->ino,
				 "it has stripes that no layout accounts for; they are kept");
		return 0;
	}
	object->keep_bytes = layout_keep_bytes(object->ino, &layout, holder, object->epoch);
	/* A restart forgets which cuts have yet to be made. */
	if (layout.cut_offset != NO_CUT) {
		tidy_recount(object->ino);
	}
	return 0;
}

int
op_check_objects(struct repair *context_, struct call *call)
{
	size_t count = call->request->payload.data_bytes / sizeof(struct bb_object);
	struct bb_object *objects =
		memcpy(call->result, call->request->payload.data, count * sizeof(*objects));

	for (struct bb_object *object = objects; object < objects + count; object++) {
		int rc = judge(object, call->wire->arg.uid);

		if (rc != 0) {
			return rc;
		}
	}
	request_set_result(call->request, count * sizeof(*objects));
	/* A removal counts only once it is durable. */
	return call_sync(call);
}

struct batch {
	struct bb_object objects[BB_OBJECTS_MAX];
	uint32_t homes[BB_OBJECTS_MAX];
	unsigned count;
};

static int
list_batch(void *argument)
{
	struct batch *batch = argument;

	batch->count = objects_list(g_target.data, &sweep.cookie, batch->objects);
	for (unsigned i = 0; i < batch->count; i++) {
		batch->homes[i] = cluster_current(g_target.cluster, batch->objects[i].origin);
	}
	return 0;
}

static int
trim_batch(void *argument)
{
	struct batch *batch = argument;

	for (; batch->count > 0; batch->count--) {
		int rc = objects_trim(g_target.data, &batch->objects[batch->count - 1]);

		if (rc != 0) {
			return rc;
		}
	}
	return 0;
}

/* Takes those of the batch that have the same home as its first. */
static int
ask_one_home(struct janitor *janitor, struct batch *batch)
{
	static struct bb_object asked[BB_OBJECTS_MAX];
	static struct batch judged;
	uint32_t home = batch->homes[0];
	unsigned left = 0;

	judged.count = 0;
	for (unsigned i = 0; i < batch->count; i++) {
		if (batch->homes[i] == home) {
			asked[judged.count++] = batch->objects[i];
		} else {
			batch->homes[left] = batch->homes[i];
			batch->objects[left++] = batch->objects[i];
		}
	}
	batch->count = left;

	size_t size = judged.count * sizeof(asked[0]);
	struct bbio_raw raw = {.request = {.op = BB_OP_JUDGE, .arg.uid = cluster_self(g_target.cluster)},
			       .data = {asked, size},
			       .result = {judged.objects, size}};
	int rc = janitor_call(janitor, home, &raw);

	return rc
		       ?: raw.reply.length != sizeof(raw.reply) + size ? -EPROTO
								       : janitor_look(trim_batch, &judged);
}

static bool
begin_if_due(uint64_t now_ns)
{
	if (__atomic_exchange_n(&g_target.data->wants_sweep, false, __ATOMIC_SEQ_CST) ||
	    now_ns >= sweep.full_due_ns) {
		sweep.cookie = 0;
		sweep.full_due_ns = now_ns + FULL_PERIOD_NS;
	} else if (now_ns < sweep.new_due_ns ||
		   !__atomic_exchange_n(&g_target.data->has_new_objects, false, __ATOMIC_SEQ_CST)) {
		return false;
	}
	sweep.new_due_ns = now_ns + NEW_PERIOD_NS;
	return true;
}

uint64_t
sweep_some(struct janitor *janitor)
{
	static struct batch batch;

	sweep.under_way = sweep.under_way || begin_if_due(janitor_now_ns());
	if (!sweep.under_way || janitor_look(list_batch, &batch) != 0) {
		return NEW_PERIOD_NS;
	}
	sweep.under_way = batch.count == BB_OBJECTS_MAX;
	while (batch.count > 0) {
		int rc = ask_one_home(janitor, &batch);

		/* A home that is down starts another sweep by coming back. */
		if (rc != 0 && rc != -EHOSTDOWN) {
			sweep.full_due_ns = bb_min(sweep.full_due_ns, janitor_now_ns() + 2 * NEW_PERIOD_NS);
		}
	}
	return sweep.under_way ? 0 : NEW_PERIOD_NS;
}
