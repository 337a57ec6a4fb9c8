/* The root's worker. For each intent (see intents.h) the homes do their part, and then the root does. */
#include "meta/trees/coordinator.h"

#include <stdio.h>

#include "meta/trees/stubs.h"
#include "store/commit.h"

static const struct bbfs_caller superuser;

/* One try at an intent, with what is known of the directory that each of its names stands for. */
struct attempt {
	unsigned slot;
	struct intent intent;
	struct subject {
		uint32_t home; /* 0 unless the name is a stub's */
		struct bb_attr attr;
		int verdict;
		uint32_t incarnation; /* of the store that gave the verdict */
	} subjects[2];
};

static void
look_up_subject(struct meta *meta, const char *name, struct subject *subject)
{
	struct bbfs_place place;
	struct bbfs_attr attr;
	struct stub stub;
	int rc = stub_load(meta, bbfs_look_up(meta->fs, BBFS_ROOT, name, &place), &stub);

	if (rc == -EIO) {
		subject->verdict = rc;
	} else if (rc == 0 && bbfs_getattr(meta->fs, place.ino, &attr) == 0) {
		subject->home = cluster_current(meta->cluster, stub.home);
		subject->attr = call_attr_to_wire(&attr);
	}
}

/* ---- The homes' part. These return 0 if the homes have answered, whatever their verdicts ---- */

static int
give_order(struct trees *trees, struct attempt *attempt, unsigned which, enum bb_tree_order order)
{
	struct subject *subject = &attempt->subjects[which];
	struct bb_tree tree = {.order = order, .owner = attempt->intent.owner, .attr = subject->attr};
	struct peer_call call = {.request.op = BB_OP_TREE,
				 .arguments = {&tree, sizeof(tree)},
				 .strings = {attempt->intent.names[which]}};

	if (subject->home == 0 || (order == BB_TREE_CHECK && tree.owner == BB_ANY_OWNER)) {
		return 0;
	}
	int rc = cluster_call(trees->meta->cluster, trees->job.caller, subject->home, TREES_CALL_TIMEOUT_NS,
			      &call);

	subject->verdict = bb_verdict(&call.reply);
	subject->incarnation = call.reply.value >> 32;
	return rc;
}

static int
give_orders(struct trees *trees, struct attempt *attempt)
{
	bool exchanges = attempt->intent.flags & RENAME_EXCHANGE;
	int rc;

	switch (attempt->intent.kind) {
	case INTENT_MAKE:
		return give_order(trees, attempt, 0, BB_TREE_MAKE);
	case INTENT_REMOVE:
		return give_order(trees, attempt, 0, BB_TREE_REMOVE);
	case INTENT_RENAME:
		rc = give_order(trees, attempt, 0, BB_TREE_CHECK);
		if (rc != 0 || attempt->subjects[0].verdict != 0) {
			return rc;
		}
		return give_order(trees, attempt, 1, exchanges ? BB_TREE_CHECK : BB_TREE_REMOVE);
	default:
		return give_order(trees, attempt, 0, BB_TREE_NAME)
			       ?: give_order(trees, attempt, 1, BB_TREE_NAME);
	}
}

/* ---- The root's part ---- */

static void
confirm_or_drop(struct meta *meta, const struct subject *subject, const struct bbfs_place *place,
		bool home_has_tree)
{
	const struct stub stub = {subject->home, subject->incarnation};

	if (stub.home != 0 && home_has_tree) {
		bbfs_set_private(meta->fs, place->ino, STUB_ATTRIBUTE,
				 stub.home != cluster_self(meta->cluster) ? &stub : NULL, sizeof(stub));
	} else if (stub.home != 0) {
		bbfs_remove(meta->fs, &superuser, place, true);
	}
}

/* Within a change. Returns the outcome of the client's call. */
static int
do_own_part(struct meta *meta, const struct attempt *attempt, const struct bbfs_place places[2])
{
	const struct subject *subjects = attempt->subjects;
	int verdict = subjects[0].verdict ?: subjects[1].verdict;

	switch (attempt->intent.kind) {
	case INTENT_MAKE:
		confirm_or_drop(meta, &subjects[0], &places[0], verdict == 0);
		return verdict;
	case INTENT_REMOVE:
		/*
		 * If the root has succeeded the home meanwhile, it gave the order to itself, and the name is
		 * gone.
		 */
		if (verdict != 0 || places[0].ino == 0) {
			return verdict;
		}
		return bbfs_remove(meta->fs, &superuser, &places[0], true);
	case INTENT_RENAME:
		return verdict
			       ?: bbfs_rename(meta->fs, &superuser, &places[0], &places[1],
					      attempt->intent.flags);
	default:
		for (unsigned i = 0; i < 2; i++) {
			confirm_or_drop(meta, &subjects[i], &places[i], subjects[i].verdict != -ENOENT);
		}
		return attempt->intent.outcome;
	}
}

/* Frees the slot. But a rename becomes a claim, which tells the homes the new names. */
static int
conclude(struct meta *meta, const struct attempt *attempt)
{
	struct intent intent = attempt->intent;
	struct bbfs_place places[2];

	for (unsigned i = 0; i < 2; i++) {
		if (tree_is_arriving(meta, bbfs_look_up(meta->fs, BBFS_ROOT, intent.names[i], &places[i]))) {
			return -EBUSY;
		}
	}
	int rc = bbfs_begin(meta->fs, INTENT_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	intent.outcome = do_own_part(meta, attempt, places);
	intent.kind = intent.kind == INTENT_RENAME ? INTENT_CLAIM : INTENT_NONE;
	intents_record(meta, attempt->slot, &intent);
	if (intent.kind == INTENT_NONE) {
		bbfs_note(meta->fs, intent.request_id, (uint64_t)(int64_t)intent.outcome);
	}
	bbfs_end(meta->fs);
	return 0;
}

/*
 * A home has not answered. If it was chosen for a new tree and has gone read-only, perhaps over this very
 * order, the root forgets the call, so the client's next try makes the tree elsewhere. -EBUSY if the intent
 * stands.
 */
static int
withdraw(struct meta *meta, const struct attempt *attempt)
{
	struct bbfs_place place;

	if (attempt->intent.kind != INTENT_MAKE || !home_is_read_only(meta, attempt->subjects[0].home) ||
	    tree_is_arriving(meta, bbfs_look_up(meta->fs, BBFS_ROOT, attempt->intent.names[0], &place))) {
		return -EBUSY;
	}
	int rc = bbfs_begin(meta->fs, INTENT_BYTES, 0);

	if (rc == 0) {
		tree_remove_for_good(meta, &place);
		intents_record(meta, attempt->slot, &(struct intent){0});
		bbfs_end(meta->fs);
	}
	return rc;
}

/* Takes the intent in the slot one stage further. */
static int
advance(struct trees *trees, unsigned slot)
{
	struct meta *meta = trees->meta;
	struct attempt attempt = {.slot = slot, .intent = trees->intents[slot]};

	for (unsigned i = 0; i < 2; i++) {
		look_up_subject(meta, attempt.intent.names[i], &attempt.subjects[i]);
	}
	/* If a home obeyed and a crash then undid the intent, the root would never do its own part. */
	int rc = store_sync(meta->store);

	if (rc != 0) {
		return rc;
	}
	if (give_orders(trees, &attempt) != 0) {
		return STORE_APPLY(meta->store, withdraw(meta, &attempt));
	}
	return STORE_APPLY(meta->store, conclude(meta, &attempt));
}

/* ---- Doubtful stubs ---- */

/* A claim asks the home whether it has the tree, and its conclusion confirms or drops the stub. */
static int
claim_if_doubtful(struct meta *meta, const char *name)
{
	struct bbfs_place place;
	struct stub stub;

	if (meta->freeze.is_on ||
	    stub_load(meta, bbfs_look_up(meta->fs, BBFS_ROOT, name, &place), &stub) != 0 ||
	    !stub_is_doubtful(meta, &stub) || intents_concern(meta, name)) {
		return 0;
	}
	const struct intent intent = intent_for(INTENT_CLAIM, name, "");
	int slot = intents_begin(meta, false);

	if (slot < 0) {
		return slot;
	}
	intents_record(meta, slot, &intent);
	bbfs_end(meta->fs);
	return 0;
}

/* After a failure, such as a full table of intents, the next pass goes on from the same entry. */
static int
review_stubs(struct trees *trees)
{
	struct meta *meta = trees->meta;

	if (trees->review_cookie == 0) {
		if (!trees->is_review_wanted || cluster_root(meta->cluster) != cluster_self(meta->cluster) ||
		    meta->freeze.is_on) {
			return 0;
		}
		trees->is_review_wanted = false;
		trees->review_cookie = BBFS_AFTER_DOTS;
	}
	struct top_entry entry = {.cookie = trees->review_cookie};

	for (unsigned count = 1; !meta->freeze.is_on && trees_next(meta, &entry); count++) {
		int rc = STORE_APPLY(meta->store, claim_if_doubtful(meta, entry.name));

		if (rc == 0 && count % ENTRIES_PER_YIELD == 0) {
			rc = worker_pause(&trees->job.worker, 0);
		}
		if (rc != 0) {
			return rc;
		}
		trees->review_cookie = entry.cookie;
	}
	trees->review_cookie = 0;
	return 0;
}

/* ---- The worker ---- */

static uint64_t
coordinate(struct worker *worker)
{
	struct trees *trees = BB_CONTAINER_OF(worker, struct trees, job.worker);
	bool is_stuck = review_stubs(trees) != 0;

	for (unsigned slot = 0; slot < trees->intent_end && !worker->is_stopping; slot++) {
		int rc = 0;

		if (trees->intents[slot].kind == INTENT_RENAME) {
			rc = advance(trees, slot); /* to a claim */
		}
		if (rc == 0 && trees->intents[slot].kind != INTENT_NONE) {
			rc = advance(trees, slot);
		}
		is_stuck |= rc != 0;
	}
	is_stuck |= announce_trees(trees) != 0;
	return is_stuck ? WORKER_RETRY_NS : WORKER_IDLE_NS;
}

static void
on_member_changed(struct cluster_watcher *watcher, const struct cluster_member *member)
{
	struct trees *trees = BB_CONTAINER_OF(watcher, struct trees, job.watcher);

	(void)member;
	announce_check_root(trees);
	intents_review(trees->meta);
}

int
coordinator_start(struct trees *trees, struct bb_error *error)
{
	on_member_changed(&trees->job.watcher, NULL);
	return background_job_start(&trees->job, trees->meta->cluster, "bbtarget-names", coordinate,
				    on_member_changed, error);
}
