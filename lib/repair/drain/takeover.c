/*
 * The successor's side. What arrives is marked, and out of reach until the successor commits, which it alone
 * decides: it records that, and then retires the sender. An attempt that falls silent, or that a crash cuts
 * short, is undone.
 */
#include <inttypes.h>
#include <stdio.h>

#include "meta/clients/client.h"
#include "meta/clients/restore.h"
#include "meta/trees/intents.h"
#include "meta/trees/stubs.h"
#include "repair/drain/drain.h"
#include "repair/repair.h"
#include "store/commit.h"
#include "store/private.h"

#define ARRIVAL_ATTRIBUTE "spread.arrival"
#define CLIENTS_ATTRIBUTE "spread.arrival.clients."
#define SILENCE_NS (10 * BB_NS_PER_SEC)

int
takeover_load(struct drain *drain)
{
	struct meta *meta = drain->meta;
	int rc = private_load(meta->store, BBFS_ROOT, ARRIVAL_ATTRIBUTE, &meta->arrival,
			      sizeof(meta->arrival));

	if (rc != 0) {
		return rc == -ENODATA ? 0 : rc;
	}
	if (meta->arrival.from == 0 || meta->arrival.committed > 1) {
		return private_reject(meta->store, BBFS_ROOT, ARRIVAL_ATTRIBUTE);
	}
	drain->takeover.is_abandoned = !meta->arrival.committed;
	for (struct top_entry entry = {0}; trees_next(meta, &entry);) {
		if (private_load(meta->store, entry.ino, ARRIVAL_MARK_ATTRIBUTE, NULL, 0) == -EIO) {
			return -EIO;
		}
	}
	return 0;
}

static int
store_arrival(struct drain *drain, struct arrival arrival)
{
	struct meta *meta = drain->meta;
	int rc = bbfs_set_private(meta->fs, BBFS_ROOT, ARRIVAL_ATTRIBUTE, arrival.from != 0 ? &arrival : NULL,
				  sizeof(arrival));

	if (rc == 0) {
		meta->arrival = arrival;
		worker_wake(&drain->job.worker);
	}
	return rc;
}

/* ---- The sender's clients, whose records wait in attributes until the commit ---- */

struct attribute_name {
	char text[sizeof(CLIENTS_ATTRIBUTE) + 20];
};

static struct attribute_name
clients_attribute(uint64_t index)
{
	struct attribute_name name;

	snprintf(name.text, sizeof(name.text), CLIENTS_ATTRIBUTE "%" PRIu64, index);
	return name;
}

/* From the last to the first, so that a crash leaves no gap. */
static int
discard_clients(struct bbfs *fs)
{
	uint64_t count = 0;
	int rc = 0;

	while (bbfs_get_private(fs, BBFS_ROOT, clients_attribute(count).text, NULL, 0) >= 0) {
		count++;
	}
	while (count > 0 && rc == 0) {
		rc = bbfs_set_private(fs, BBFS_ROOT, clients_attribute(--count).text, NULL, 0);
	}
	return rc;
}

/*
 * This ends before the sender is retired, so no process has come here for these files yet, and after a crash
 * or a failure it can simply start again.
 */
static int
restore_clients(struct drain *drain)
{
	struct meta *meta = drain->meta;
	struct record records[RECORDS_PER_REQUEST];

	for (uint64_t index = 0;; index++) {
		int size = bbfs_get_private(meta->fs, BBFS_ROOT, clients_attribute(index).text, records,
					    sizeof(records));

		if (size < 0) {
			break;
		}
		clients_restore(meta->clients, records, (size_t)size / sizeof(*records));
		if (worker_pause(&drain->job.worker, 0) != 0) {
			return -ESHUTDOWN;
		}
	}
	clients_review(meta->clients);
	return STORE_COMMIT(meta->store, records_write(&meta->clients->records) ?: discard_clients(meta->fs));
}

/* ---- The sender's requests ---- */

static int
begin(struct drain *drain, struct arrival wanted)
{
	struct meta *meta = drain->meta;

	if (meta_has_arrival(meta)) {
		/* A sender that begins again has given up its earlier attempt. */
		drain->takeover.is_abandoned |= meta->arrival.from == wanted.from && !meta->arrival.committed;
		worker_wake(&drain->job.worker);
		return -EBUSY;
	}
	if (!cluster_takes_data(cluster_find(meta->cluster, cluster_self(meta->cluster)))) {
		return -EBUSY;
	}
	drain->takeover = (struct takeover){0};
	return store_arrival(drain, wanted);
}

/* Returns the verdict, or -EAGAIN or -BB_EBUSY for none yet. */
static int
take_step(struct drain *drain, struct call *call)
{
	struct meta *meta = drain->meta;
	const struct bb_payload *payload = &call->request->payload;
	struct arrival wanted = {.attempt = call->wire->offset, .from = call->wire->arg.uid};
	bool is_current = meta->arrival.from == wanted.from && meta->arrival.attempt == wanted.attempt &&
			  !drain->takeover.is_abandoned;
	uint32_t step = call->wire->arg.flags;

	if (step == BB_HAND_OVER_COMMIT && cluster_serves(meta->cluster, wanted.from)) {
		return 0;
	}
	if (!is_current) {
		return step == BB_HAND_OVER_BEGIN ? begin(drain, wanted) : -ESTALE;
	}
	/* The worker does the rest of a commit. The sender asks again until that has retired it. */
	if (meta->arrival.committed) {
		return step == BB_HAND_OVER_COMMIT ? -BB_EBUSY : -ESTALE;
	}
	if (step == BB_HAND_OVER_COMMIT) {
		wanted.committed = true;
		return store_arrival(drain, wanted) ?: -BB_EBUSY;
	}
	if (step == BB_HAND_OVER_CLIENTS) {
		return bbfs_set_private(meta->fs, BBFS_ROOT, clients_attribute(call->wire->size).text,
					payload->data, payload->data_bytes);
	}
	/* If the log is busy halfway, this handler runs again. The reply's value says how far it came. */
	size_t done = call->request->reply.value;
	int rc = bbfs_import(meta->fs, payload->data, payload->data_bytes, &done, ARRIVAL_MARK_ATTRIBUTE);

	call->request->reply.value = done;
	return rc;
}

int
op_hand_over(struct repair *repair, struct call *call)
{
	struct meta *meta = repair->meta;
	uint32_t step = call->wire->arg.flags, sender = call->wire->arg.uid;

	if (step < BB_HAND_OVER_BEGIN || step > BB_HAND_OVER_COMMIT ||
	    sender == cluster_self(meta->cluster) || cluster_find(meta->cluster, sender) == NULL) {
		return -EINVAL;
	}
	int verdict = take_step(repair->drain, call);

	if (sender == meta->arrival.from) {
		repair->drain->takeover.heard_ns = meta->env->now_ns;
	}
	if (verdict == -EAGAIN || verdict == -BB_EBUSY || verdict == -EIO) {
		return verdict;
	}
	call->request->reply.value = (uint32_t)-verdict;
	return call_sync(call);
}

/* ---- Finishing and undoing ---- */

static int
unmark(struct bbfs *fs, uint64_t ino)
{
	return bbfs_set_private(fs, ino, ARRIVAL_MARK_ATTRIBUTE, NULL, 0);
}

/* The cluster's root keeps its stub, into which the tree was coming. */
static int
undo_entry(struct meta *meta, const struct top_entry *entry)
{
	const struct bbfs_caller superuser = {0};
	struct bbfs_place place;
	struct stub stub;
	int rc = bbfs_clear(meta->fs, entry->ino);
	bool is_directory = rc != -ENOTDIR;

	if (rc != 0 && is_directory) {
		return rc;
	}
	if (cluster_root(meta->cluster) == cluster_self(meta->cluster) &&
	    stub_load(meta, entry->ino, &stub) != -ENODATA) {
		return unmark(meta->fs, entry->ino);
	}
	bbfs_look_up(meta->fs, BBFS_ROOT, entry->name, &place);
	return bbfs_remove(meta->fs, &superuser, &place, is_directory);
}

static int
settle_entry(struct drain *drain, const struct top_entry *entry)
{
	struct meta *meta = drain->meta;

	/* Undoing a large tree takes many runs of this, so it looks for a stop itself. */
	if (drain->job.worker.is_stopping) {
		return -ESHUTDOWN;
	}
	if (!tree_is_arriving(meta, entry->ino)) {
		return 0;
	}
	return drain->takeover.is_abandoned ? undo_entry(meta, entry) : unmark(meta->fs, entry->ino);
}

/* Removes what has arrived, or only its marks, and then the record. */
static int
end_arrival(struct drain *drain)
{
	struct meta *meta = drain->meta;
	struct top_entry entry = {0};

	for (unsigned count = 1; trees_next(meta, &entry); count++) {
		int rc = STORE_APPLY(meta->store, settle_entry(drain, &entry));

		if (rc == 0 && count % ENTRIES_PER_YIELD == 0) {
			rc = worker_pause(&drain->job.worker, 0);
		}
		if (rc != 0) {
			return rc;
		}
	}
	evacuations_start_over(drain);
	intents_review(meta);
	return STORE_APPLY(meta->store,
			   discard_clients(meta->fs) ?: store_arrival(drain, (struct arrival){0}));
}

/*
 * The commit is made durable first. Otherwise a crash could leave the sender retired, and this target would
 * then undo the only copy of its names.
 */
static int
retire_sender(struct drain *drain)
{
	struct meta *meta = drain->meta;
	int rc = store_sync(meta->store) ?: restore_clients(drain);

	if (rc != 0) {
		return rc;
	}
	rc = cluster_set_state(meta->cluster, meta->arrival.from, CLUSTER_RETIRED,
			       cluster_self(meta->cluster));
	drain->takeover.has_retired_sender = rc == 0 || cluster_serves(meta->cluster, meta->arrival.from);
	return drain->takeover.has_retired_sender ? 0 : rc;
}

int
takeover_tend(struct drain *drain)
{
	struct meta *meta = drain->meta;
	struct takeover *takeover = &drain->takeover;

	if (!meta_has_arrival(meta)) {
		return 0;
	}
	if (!meta->arrival.committed) {
		takeover->is_abandoned |= meta->env->now_ns - takeover->heard_ns > SILENCE_NS;
		return takeover->is_abandoned ? end_arrival(drain) : -EBUSY;
	}
	assert(!takeover->is_abandoned);

	int rc = takeover->has_retired_sender ? 0 : retire_sender(drain);

	return rc ?: end_arrival(drain);
}
