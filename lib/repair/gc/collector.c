/* The home's side: empties the queues of meta/layout/garbage.h. */
#include <string.h>

#include "repair/gc/gc.h"
#include "store/commit.h"
#include "store/private.h"

/* A write or a drain may be waiting for the truncation that could not be made. */
#define STUCK_RETRY_NS (WORKER_RETRY_NS / 10)

/* ---- Dropping ---- */

/* Keeps what a target that is up has not taken. One that is down sweeps when it is back. */
static void
send_drop_list(struct gc *gc, struct drop_list *list)
{
	while (list->count > 0) {
		size_t count = bb_min(list->count, BB_OBJECTS_MAX);
		struct peer_call call = {
			.request = {.op = BB_OP_DROP, .arg.uid = list->shard},
			.data = {&list->objects[list->count - count], count * sizeof(list->objects[0])}};
		int rc = cluster_call(gc->meta->cluster, gc->job.caller, list->shard, GC_CALL_TIMEOUT_NS,
				      &call);

		if (rc != 0 && rc != -EHOSTDOWN) {
			return;
		}
		list->count -= count;
		gc->drops.object_count -= count;
	}
}

/* Returns false if some are to be sent again. */
static bool
send_drops(struct gc *gc)
{
	drops_move(&gc->drops, &gc->meta->garbage.drops);
	/*
	 * If an object went before its file's removal was durable, a crash would bring back a file without
	 * data.
	 */
	if (gc->drops.object_count == 0 || store_sync(gc->meta->store) != 0) {
		return true;
	}
	for (unsigned i = 0; i < gc->drops.list_count; i++) {
		send_drop_list(gc, &gc->drops.lists[i]);
	}
	if (gc->drops.object_count > 0) {
		return false;
	}
	drops_free(&gc->drops);
	return true;
}

/* ---- Truncating and counting ---- */

/* One try at a file. Its objects are in gc->objects. */
struct tally {
	struct recount wanted;
	struct layout layout;
	unsigned object_count;
	uint64_t blocks_before; /* what the inode said when the try began */
	uint64_t blocks;
	bool is_exact; /* every object has been counted, and none is a partial copy of another */
};

static void
add_object(struct gc *gc, struct tally *tally, const struct storage_target *target, bool is_truncated)
{
	unsigned i = 0;

	while (i < tally->object_count && memcmp(&gc->objects[i].target, target, sizeof(*target)) != 0) {
		i++;
	}
	/* Segments come in order and the new end is in the last, so a later one overrules an earlier. */
	gc->objects[i] = (struct counted_object){*target, is_truncated};
	tally->object_count += i == tally->object_count;
}

/* Fails if the file is gone, or if it is not known which targets are to truncate it. */
static int
list_objects(struct gc *gc, struct tally *tally)
{
	struct meta *meta = gc->meta;
	struct layout *layout = &tally->layout;
	struct segment segment;
	int rc = layout_load(meta, tally->wanted.ino, layout);

	if (rc != 0) {
		return rc;
	}
	LAYOUT_FOREACH_SEGMENT(index, layout) {
		bool is_truncated =
			segment_span_of(index, layout->stripe_bytes).end > layout->truncate_offset;

		if (layout_load_segment(meta, tally->wanted.ino, layout, index, &segment) != 0) {
			if (is_truncated) {
				return -EIO;
			}
			tally->is_exact = false;
			continue;
		}
		tally->is_exact &= segment.leaving == 0;
		for (unsigned i = 0; i < segment.target_count; i++) {
			const struct storage_target *target = &segment.targets[i];

			if (cluster_current(meta->cluster, target->shard) == target->shard) {
				add_object(gc, tally, target, is_truncated);
			}
		}
	}
	return 0;
}

static int
truncate_and_count(struct gc *gc, struct tally *tally, const struct counted_object *counted, uint32_t flags)
{
	uint64_t keep_bytes = counted->is_truncated ? tally->layout.truncate_offset : BB_KEEP_ALL;
	struct bb_object object =
		layout_object(tally->wanted.ino, &tally->layout, counted->target.epoch, keep_bytes);
	struct peer_call call = {.request = {.op = BB_OP_TRUNCATE_OBJECT,
					     .size = tally->layout.generation,
					     .arg.flags = flags},
				 .arguments = {&object, sizeof(object)}};
	int rc = cluster_call(gc->meta->cluster, gc->job.caller, counted->target.shard, GC_CALL_TIMEOUT_NS,
			      &call);

	if (rc == 0) {
		tally->blocks += call.reply.value;
	}
	return rc;
}

/* -EBADMSG if a target cannot truncate its object. The others truncate theirs all the same. */
static int
visit_objects(struct gc *gc, struct tally *tally)
{
	int refusal = 0;

	for (unsigned i = 0; i < tally->object_count; i++) {
		const struct counted_object *counted = &gc->objects[i];

		if (!counted->is_truncated && !tally->is_exact) {
			continue;
		}
		int rc = truncate_and_count(gc, tally, counted, 0);

		/*
		 * Force comes only at a second try, so that one failed read of the last block does not lose
		 * it.
		 */
		if (rc == -EBADMSG && tally->wanted.by_force) {
			rc = truncate_and_count(gc, tally, counted, BB_TRUNCATE_OBJECT_FORCE);
		}
		if (rc == -EBADMSG) {
			refusal = rc;
		} else if (rc != 0 && counted->is_truncated) {
			return rc;
		}
		tally->is_exact &= rc == 0;
	}
	return refusal;
}

/* -EBUSY if the layout has changed since the try began. A count that a write has overtaken is not kept. */
static int
store_tally(struct meta *meta, const struct tally *tally)
{
	uint64_t ino = tally->wanted.ino;
	struct layout layout;

	if (meta->freeze.is_on || layout_load(meta, ino, &layout) != 0 ||
	    layout.generation != tally->layout.generation) {
		return -EBUSY;
	}
	int rc = bbfs_begin(meta->fs, LAYOUT_CHANGE_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	if (tally->is_exact && bbfs_blocks_elsewhere(meta->fs, ino) == tally->blocks_before) {
		bbfs_set_blocks_elsewhere(meta->fs, ino, tally->blocks);
	}
	layout.truncate_offset = NO_TRUNCATION;
	layout_store(meta, ino, &layout);
	bbfs_end(meta->fs);
	return 0;
}

/*
 * Returns 0 if the file can leave the queue. `wanted` is in the queue, where requests may change it
 * meanwhile.
 */
static int
recount_file(struct gc *gc, const struct recount *wanted)
{
	struct meta *meta = gc->meta;
	struct tally tally = {.wanted = *wanted, .is_exact = true};

	if (list_objects(gc, &tally) != 0) {
		return 0;
	}
	/*
	 * What the migrator has read must land before the objects are truncated, or it would bring old bytes
	 * back.
	 */
	if (meta->hold.ino == wanted->ino) {
		return -EBUSY;
	}
	meta->garbage.counted_ino = wanted->ino;
	tally.blocks_before = bbfs_blocks_elsewhere(meta->fs, wanted->ino);

	/*
	 * Objects are truncated only once the file's truncation is durable, and counted only after its drops.
	 * A log that has failed stays so until a restart, so the file is then not tried again.
	 */
	if (store_sync(meta->store) != 0) {
		return 0;
	}
	send_drops(gc);

	int rc = visit_objects(gc, &tally) ?: STORE_APPLY(meta->store, store_tally(meta, &tally));

	/*
	 * A truncation that a target cannot make stays in the layout, and is tried again at the file's next
	 * use or sweep: a drive that fails reads for a while may yet give the block back.
	 */
	if (rc == -EBADMSG && wanted->by_force == tally.wanted.by_force) {
		private_complain(meta->store, wanted->ino,
				 "a target cannot truncate its stripes; see that target's log");
		return 0;
	}
	/*
	 * Files that wait for a target to return must leave room in the queue. A file's next use brings it
	 * back.
	 */
	if (rc == -EHOSTDOWN && meta->garbage.recount_count > RECOUNTS_MAX / 2) {
		return 0;
	}
	return rc == 0 && meta->garbage.counted_ino != wanted->ino ? -EBUSY : rc;
}

/* Returns false if some are to be tried again. */
static bool
recount_files(struct gc *gc)
{
	struct cluster *cluster = gc->meta->cluster;
	struct garbage *garbage = &gc->meta->garbage;
	unsigned index = 0;

	while (index < garbage->recount_count && worker_pause(&gc->job.worker, 0) == 0 &&
	       cluster_serves(cluster, cluster_self(cluster))) {
		if (recount_file(gc, &garbage->recounts[index]) == 0) {
			garbage->recounts[index] = garbage->recounts[--garbage->recount_count];
		} else {
			index++;
		}
	}
	return index == 0;
}

/* ---- The worker ---- */

static uint64_t
collect(struct worker *worker)
{
	struct gc *gc = BB_CONTAINER_OF(worker, struct gc, job.worker);
	bool is_done = send_drops(gc);

	is_done &= recount_files(gc);
	return bb_min(sweep_some(gc), is_done ? WORKER_IDLE_NS : STUCK_RETRY_NS);
}

/* A home that was down, or that has lost its store or been written off, has not sent all its drops. */
static void
on_member_changed(struct cluster_watcher *watcher, const struct cluster_member *member)
{
	struct gc *gc = BB_CONTAINER_OF(watcher, struct gc, job.watcher);

	if (member->up || member->state == CLUSTER_RETIRED) {
		gc->data->wants_sweep = true;
		worker_wake(&gc->job.worker);
	}
}

int
gc_start(struct gc *gc, struct bb_error *error)
{
	return background_job_start(&gc->job, gc->meta->cluster, "bbtarget-tidy", collect, on_member_changed,
				    error);
}
