/*
 * The side that leaves. It freezes, checks that no data is left, and sends its names to a successor. It
 * records that it has offered them before it asks the successor to commit, and from then on stays frozen,
 * across a crash too, until the successor has said whether it took them.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "meta/clients/restore.h"
#include "meta/trees/intents.h"
#include "meta/trees/stubs.h"
#include "repair/drain/drain.h"
#include "store/commit.h"
#include "store/private.h"

#define OFFER_ATTRIBUTE "spread.offer"
#define FILES_PER_YIELD 1024
#define NO_ROOM_RETRY_NS (60 * BB_NS_PER_SEC)
#define RETIREMENT_NEWS_NS (5 * BB_NS_PER_SEC)

int
handover_load(struct drain *drain)
{
	struct meta *meta = drain->meta;
	struct handover *handover = &drain->handover;
	int rc = private_load(meta->store, BBFS_ROOT, OFFER_ATTRIBUTE, &handover->offer,
			      sizeof(handover->offer));

	if (rc == 0 && (handover->offer.successor == 0 || handover->offer.reserved != 0)) {
		return private_reject(meta->store, BBFS_ROOT, OFFER_ATTRIBUTE);
	}
	meta->freeze.is_on = handover->is_offered = rc == 0;
	snprintf(handover->successor_name, sizeof(handover->successor_name), "its heir");
	return rc == -ENODATA ? 0 : rc;
}

static void
note_progress(struct meta *meta)
{
	meta->freeze.progress_ns = meta->env->now_ns;
}

/* Returns the call's status or else the verdict, and leaves the reply in `call`. */
static int
tell_successor(struct drain *drain, enum bb_hand_over_step step, struct peer_call *call)
{
	struct cluster *cluster = drain->meta->cluster;
	struct handover *handover = &drain->handover;

	call->request.op = BB_OP_HAND_OVER;
	call->request.offset = handover->offer.attempt;
	call->request.arg.flags = step;
	call->request.arg.uid = cluster_self(cluster);

	int rc = cluster_call(cluster, drain->job.caller, handover->offer.successor, DRAIN_CALL_TIMEOUT_NS,
			      call);

	if (rc != 0) {
		call->reply.value = 0; /* it is no verdict */
	}
	int verdict = bb_verdict(&call->reply);

	handover->lacked_room |= verdict == -ENOSPC;
	if (rc != 0 || verdict != 0) {
		/* The protocol's own statuses have no text. */
		int cause = rc < -BB_EESCAPED ? -EBUSY : rc;

		bb_error_set(&drain->note, "cannot hand its directories to %s yet: %s",
			     handover->successor_name, strerror(-(cause ?: verdict)));
	}
	return rc ?: verdict;
}

/* ---- Up to the offer ---- */

static const struct cluster_member *
choose_successor(struct cluster *cluster)
{
	const struct cluster_member *best = NULL;

	for (unsigned i = 0; i < cluster_member_count(cluster); i++) {
		const struct cluster_member *member = cluster_member_at(cluster, i);

		if (cluster_takes_data(member) &&
		    (best == NULL || member->stats.free_inodes > best->stats.free_inodes)) {
			best = member;
		}
	}
	return best;
}

static int
begin_attempt(struct drain *drain)
{
	struct meta *meta = drain->meta;
	struct handover *handover = &drain->handover;
	const struct cluster_member *successor = choose_successor(meta->cluster);
	struct bbfs_info info;

	if (successor == NULL) {
		return bb_fail(&drain->note, -EBUSY,
			       "no other target is up and healthy, to take its directories");
	}
	if (drain->check_movable(drain->hook_context, &drain->note) != 0) {
		return -EBUSY;
	}
	bbfs_get_info(meta->fs, &info);
	/*
	 * Each attempt holds up this target's trees and fills the successor's log, so a hopeless one is not
	 * repeated.
	 */
	if (handover->lacked_room && meta->env->now_ns - meta->freeze.progress_ns < NO_ROOM_RETRY_NS &&
	    info.inodes >= handover->inodes &&
	    successor->stats.free_inodes <= handover->successors_free_inodes) {
		return bb_fail(&drain->note, -EBUSY,
			       "no target has room for the names of its %" PRIu64
			       " files; remove files or add a target",
			       info.inodes);
	}
	*handover = (struct handover){
		.offer = {.attempt = env_random64(meta->env), .successor = successor->shard},
		.inodes = info.inodes,
		.successors_free_inodes = successor->stats.free_inodes,
	};
	memcpy(handover->successor_name, successor->name, sizeof(handover->successor_name));
	return tell_successor(drain, BB_HAND_OVER_BEGIN, &(struct peer_call){0});
}

static int
freeze(struct drain *drain)
{
	struct meta *meta = drain->meta;

	if (!meta_is_draining(meta) || meta_has_arrival(meta) || intents_are_pending(meta) ||
	    drain->check_movable(drain->hook_context, NULL) != 0) {
		return bb_fail(&drain->note, -EBUSY, "waiting for changes to top-level directories to end");
	}
	assert(meta->hold.ino == 0);
	meta->freeze.is_on = true;
	note_progress(meta);
	bb_error_set(&drain->note, "handing its directories to %s", drain->handover.successor_name);
	return 0;
}

static int
check_file(struct drain *drain, uint64_t ino)
{
	struct meta *meta = drain->meta;
	struct bbfs_attr attr;

	if (bbfs_getattr(meta->fs, ino, &attr) != 0 || attr.uid == BBFS_OBJECT_UID) {
		return 0;
	}
	/* A change that began before the freeze ends soon, now that no other can begin. */
	while (bbfs_changes_under_way(meta->fs, ino) > 0) {
		if (worker_pause(&drain->job.worker, BB_NS_PER_MS) != 0) {
			return -ESHUTDOWN;
		}
		note_progress(meta);
	}
	if (stub_is_unreadable(meta, ino)) {
		return bb_fail(&drain->note, -EIO,
			       "the home of a top-level directory is not known; see its log");
	}
	if (migrator_has_work_in(drain, ino)) {
		evacuations_start_over(drain);
		return -EBUSY;
	}
	return 0;
}

/*
 * A hand-over carries no data. Some may have been written here between the migrator's last pass and the
 * freeze.
 */
static int
check_files(struct drain *drain)
{
	unsigned count = 0;
	int rc = 0;

	for (uint64_t ino = BBFS_ROOT; ino != 0 && rc == 0; ino = bbfs_next_inode(drain->meta->fs, ino)) {
		rc = check_file(drain, ino);
		if (rc == 0 && ++count % FILES_PER_YIELD == 0) {
			note_progress(drain->meta);
			rc = worker_pause(&drain->job.worker, 0);
		}
	}
	return rc;
}

/* The root sends its stubs too, but for those of the successor's own trees. */
static bool
goes_to_successor(uint64_t ino, void *argument)
{
	struct drain *drain = argument;
	struct meta *meta = drain->meta;

	if (cluster_root(meta->cluster) == cluster_self(meta->cluster)) {
		return tree_home(meta, ino) != drain->handover.offer.successor;
	}
	return tree_is_live(meta, ino);
}

static int
send_names(struct drain *drain)
{
	struct meta *meta = drain->meta;
	struct bbfs_export export = {.with_root = cluster_root(meta->cluster) == cluster_self(meta->cluster),
				     .takes = goes_to_successor,
				     .argument = drain};
	uint64_t parcels[BB_PEER_DATA_MAX / sizeof(uint64_t)];
	size_t size;
	int rc = 0;

	while (rc == 0 && (size = bbfs_export(meta->fs, &export, parcels, sizeof(parcels))) > 0) {
		note_progress(meta);
		rc = tell_successor(drain, BB_HAND_OVER_PARCELS,
				    &(struct peer_call){.data = {parcels, size}});
	}
	return rc;
}

/*
 * Nothing opens, closes or locks a file here any more. If a process ends meanwhile, the successor's probe
 * finds out.
 */
static int
send_clients(struct drain *drain)
{
	size_t count;
	struct record *records = clients_export(drain->meta->clients, &count);
	int rc = records != NULL ? 0 : -ENOMEM;

	for (size_t at = 0; rc == 0 && at < count; at += RECORDS_PER_REQUEST) {
		struct peer_call call = {
			.request.size = at / RECORDS_PER_REQUEST,
			.data = {&records[at], bb_min(count - at, RECORDS_PER_REQUEST) * sizeof(*records)}};

		note_progress(drain->meta);
		rc = tell_successor(drain, BB_HAND_OVER_CLIENTS, &call);
	}
	free(records);
	return rc;
}

static int
store_offer(struct drain *drain)
{
	struct meta *meta = drain->meta;

	/* The operator may have stopped the drain just before it froze. */
	if (!meta_is_draining(meta)) {
		return -EBUSY;
	}
	/* The offer is not counted as growth, since a full store must be able to leave. */
	int rc = bbfs_begin(meta->fs, BBFS_CALL_BYTES, 0);

	if (rc == 0) {
		bbfs_set_private(meta->fs, BBFS_ROOT, OFFER_ATTRIBUTE, &drain->handover.offer,
				 sizeof(drain->handover.offer));
		bbfs_end(meta->fs);
		drain->handover.is_offered = true;
		note_progress(meta);
	}
	return rc;
}

static int
thaw(struct drain *drain)
{
	struct meta *meta = drain->meta;
	int rc = bbfs_set_private(meta->fs, BBFS_ROOT, OFFER_ATTRIBUTE, NULL, 0);

	if (rc == 0) {
		meta->freeze.is_on = drain->handover.is_offered = false;
		intents_review(meta);
	}
	return rc;
}

static int
make_offer(struct drain *drain)
{
	struct store *store = drain->meta->store;
	int rc = begin_attempt(drain) ?: freeze(drain) ?: check_files(drain);

	rc = rc ?: send_names(drain) ?: send_clients(drain) ?: STORE_APPLY(store, store_offer(drain));
	if (!drain->handover.is_offered) {
		STORE_APPLY(store, thaw(drain));
	}
	return rc;
}

/* ---- From the offer on ---- */

/*
 * Whether the successor has been written off without committing. Had it committed, it would have retired this
 * target first, and that news would come with the news of its own retirement, or soon after.
 */
static bool
has_lost_successor(struct drain *drain)
{
	struct meta *meta = drain->meta;
	struct handover *handover = &drain->handover;

	if (cluster_current(meta->cluster, handover->offer.successor) == handover->offer.successor ||
	    !cluster_serves(meta->cluster, cluster_self(meta->cluster))) {
		return false;
	}
	handover->successor_gone_ns = handover->successor_gone_ns ?: meta->env->now_ns;
	return meta->env->now_ns - handover->successor_gone_ns > RETIREMENT_NEWS_NS;
}

void
handover_run(struct drain *drain)
{
	struct meta *meta = drain->meta;
	uint32_t self = cluster_self(meta->cluster);
	struct peer_call commit = {0};

	int rc = drain->handover.is_offered ? 0 : make_offer(drain);

	/*
	 * If the successor committed and a crash then undid the offer, this target would start unfrozen, and
	 * change names that are no longer its own. This is checked in every pass, since the log may have
	 * failed in the pass that made the offer.
	 */
	if (bbfs_failure(meta->fs) != NULL || (rc == 0 && store_sync(meta->store) != 0)) {
		bb_error_set(&drain->note, "cannot record the hand-over: its store is read-only; restart it");
		return;
	}
	if (rc != 0) {
		return;
	}
	assert(meta->freeze.is_on);
	if (tell_successor(drain, BB_HAND_OVER_COMMIT, &commit) == 0) {
		/* The successor has retired this target, and its answer has come sooner than the news. */
		if (cluster_serves(meta->cluster, self)) {
			cluster_set_state(meta->cluster, self, CLUSTER_RETIRED,
					  drain->handover.offer.successor);
		}
	} else if (bb_verdict(&commit.reply) != 0 || has_lost_successor(drain)) {
		STORE_APPLY(meta->store, thaw(drain));
	}
}
