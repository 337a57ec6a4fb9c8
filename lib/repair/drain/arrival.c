/*
 * The heir's side. What arrives is marked, and out of reach until the heir commits, which it alone decides:
 * it records that, and then retires the other. An attempt that falls silent, or that a crash cuts short, is
 * undone.
 */
#include "bbfs/shard.h"
#include "legacy.h"
#include "meta/clients/restore.h"
#include "meta/trees/trees.h"
#include "repair/drain/drain.h"
#include "store/private.h"
#include "store/store.h"

#define ARRIVAL_ATTRIBUTE "spread.arrival"
#define MARK_ATTRIBUTE "spread.arriving"
#define CLIENTS_ATTRIBUTE "spread.arrival.clients."
#define SILENCE_NS (10 * BB_NS_PER_SEC)
#define ENTRIES_PER_LOOK 256

/* As it is stored. */
struct arrival_record {
	uint64_t attempt;
	uint32_t from; /* 0 if none is under way */
	uint32_t committed;
};

static struct {
	struct arrival_record record;
	bool abandoned;
	uint64_t restored_requests; /* of those that brought records of clients */
	enum {
		NOT_RETIRED,
		RETIRING,
		RETIRED
	} sender;
	uint64_t heard_ns;
	struct top_entry tended;
} arrival;

int
arrival_load(void)
{
	int rc = private_load(g_target.store, BBFS_ROOT, ARRIVAL_ATTRIBUTE, &arrival.record,
			      sizeof(arrival.record));

	arrival.abandoned = !arrival.record.committed;
	if (rc != 0) {
		return rc == -ENODATA ? 0 : rc;
	}
	if (arrival.record.from == 0 || arrival.record.committed > 1) {
		return private_reject(g_target.store, BBFS_ROOT, ARRIVAL_ATTRIBUTE);
	}
	for (struct top_entry entry = {0}; trees_next(&entry);) {
		if (private_load(g_target.store, entry.ino, MARK_ATTRIBUTE, NULL, 0) == -EIO) {
			return -EIO;
		}
	}
	return 0;
}

bool
arrival_is_under_way(void)
{
	return arrival.record.from != 0;
}

bool
arrival_marks(uint64_t ino)
{
	return arrival_is_under_way() &&
	       bbfs_get_private(g_target.store->fs, ino, MARK_ATTRIBUTE, NULL, 0) == 0;
}

bool
arrival_hides(uint64_t ino)
{
	return arrival_marks(ino) &&
	       !(arrival.record.committed && cluster_serves(g_target.cluster, arrival.record.from));
}

static int
store_record(struct arrival_record record)
{
	int rc = bbfs_set_private(g_target.store->fs, BBFS_ROOT, ARRIVAL_ATTRIBUTE,
				  record.from != 0 ? &record : NULL, sizeof(record));

	if (rc == 0) {
		arrival.record = record;
		drain_wake();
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
discard_clients(void)
{
	uint64_t count = 0;
	int rc = 0;

	while (bbfs_get_private(g_target.store->fs, BBFS_ROOT, clients_attribute(count).text, NULL, 0) >= 0) {
		count++;
	}
	while (count > 0 && rc == 0) {
		rc = bbfs_set_private(g_target.store->fs, BBFS_ROOT, clients_attribute(--count).text, NULL,
				      0);
	}
	return rc;
}

/*
 * Returns 1 while there is more. It ends before the sender is retired, so no process has come here for these
 * files yet, and after a crash it can simply start again.
 */
static int
restore_clients(void *unused)
{
	struct record records[RECORDS_PER_REQUEST];
	int size =
		bbfs_get_private(g_target.store->fs, BBFS_ROOT,
				 clients_attribute(arrival.restored_requests).text, records, sizeof(records));

	(void)unused;
	if (size >= 0) {
		clients_restore(g_target.clients, records, (size_t)size / sizeof(*records));
		arrival.restored_requests++;
		return 1;
	}
	clients_review(g_target.clients);
	return records_write(&g_target.clients->records) ?: discard_clients();
}

/* ---- The sender's requests ---- */

static int
begin(struct arrival_record wanted)
{
	if (arrival_is_under_way()) {
		arrival.abandoned |= arrival.record.from == wanted.from && !arrival.record.committed;
		drain_wake();
		return -EBUSY;
	}
	if (!cluster_takes_data(cluster_find(g_target.cluster, cluster_self(g_target.cluster)))) {
		return -EBUSY;
	}
	arrival.abandoned = false;
	arrival.restored_requests = 0;
	arrival.sender = NOT_RETIRED;
	return store_record(wanted);
}

/* Returns the verdict, or -EAGAIN or -BB_EBUSY for none yet. */
static int
take_step(struct call *call)
{
	const struct bb_payload *payload = &call->request->payload;
	struct arrival_record wanted = {.attempt = call->wire->offset, .from = call->wire->arg.uid};
	bool is_current = arrival.record.from == wanted.from && arrival.record.attempt == wanted.attempt &&
			  !arrival.abandoned;
	uint32_t step = call->wire->arg.flags;

	if (step == BB_HAND_OVER_COMMIT && cluster_serves(g_target.cluster, wanted.from)) {
		return 0;
	}
	if (!is_current) {
		return step == BB_HAND_OVER_BEGIN ? begin(wanted) : -ESTALE;
	}
	if (step == BB_HAND_OVER_COMMIT) {
		wanted.committed = true;
		return arrival.record.committed ? -BB_EBUSY : store_record(wanted) ?: -BB_EBUSY;
	}
	if (arrival.record.committed) {
		return -ESTALE;
	}
	if (step == BB_HAND_OVER_CLIENTS) {
		return bbfs_set_private(call->fs, BBFS_ROOT, clients_attribute(call->wire->size).text,
					payload->data, payload->data_bytes);
	}
	/* The reply's value keeps the place while the request waits for the log. */
	size_t done = call->request->reply.value;
	int rc = bbfs_import(call->fs, payload->data, payload->data_bytes, &done, MARK_ATTRIBUTE);

	call->request->reply.value = done;
	return rc;
}

int
op_hand_over(struct repair *context_, struct call *call)
{
	if (call->wire->arg.flags < BB_HAND_OVER_BEGIN || call->wire->arg.flags > BB_HAND_OVER_COMMIT ||
	    call->wire->arg.uid == cluster_self(g_target.cluster) ||
	    cluster_find(g_target.cluster, call->wire->arg.uid) == NULL) {
		return -EINVAL;
	}
	int verdict = take_step(call);

	if (call->wire->arg.uid == arrival.record.from) {
		arrival.heard_ns = janitor_now_ns();
	}
	if (verdict == -EAGAIN || verdict == -BB_EBUSY || verdict == -EIO) {
		return verdict;
	}
	call->request->reply.value = (uint32_t)-verdict;
	return call_sync(call);
}

/* ---- Finishing and undoing ---- */

static void
on_sender_retired(void *unused, int status)
{
	(void)unused;
	arrival.sender =
		status == 0 || cluster_serves(g_target.cluster, arrival.record.from) ? RETIRED : NOT_RETIRED;
	drain_wake();
}

/* The cluster's root keeps its stub, into which the tree was coming. */
static int
undo_entry(const struct top_entry *entry)
{
	const struct bbfs_caller superuser = {0};
	struct bbfs_place place;
	struct stub stub;
	int rc = bbfs_clear(g_target.store->fs, entry->ino);
	bool is_directory = rc != -ENOTDIR;

	if (rc != 0 && is_directory) {
		return rc;
	}
	if (cluster_root(g_target.cluster) == cluster_self(g_target.cluster) &&
	    stub_load(entry->ino, &stub) != -ENODATA) {
		return bbfs_set_private(g_target.store->fs, entry->ino, MARK_ATTRIBUTE, NULL, 0);
	}
	bbfs_look_up(g_target.store->fs, BBFS_ROOT, entry->name, &place);
	return bbfs_remove(g_target.store->fs, &superuser, &place, is_directory);
}

/* Returns 1 while there is more. */
static int
tend_entries(void)
{
	for (unsigned i = 0; i < ENTRIES_PER_LOOK; i++) {
		struct top_entry next = arrival.tended;
		int rc = 0;

		if (!trees_next(&next)) {
			arrival.tended.cookie = 0;
			leavers_start_over();
			intents_review();
			return discard_clients() ?: store_record((struct arrival_record){0});
		}
		if (arrival_marks(next.ino)) {
			rc = arrival.abandoned ? undo_entry(&next)
					       : bbfs_set_private(g_target.store->fs, next.ino,
								  MARK_ATTRIBUTE, NULL, 0);
		}
		if (rc != 0) {
			return rc;
		}
		arrival.tended = next;
	}
	return 1;
}

static int
is_committed(void *unused)
{
	(void)unused;
	return arrival.record.committed ? 1 : arrival_is_under_way() ? -EBUSY : -ENOENT;
}

static int
tend(void *commit_is_durable)
{
	if (!arrival_is_under_way()) {
		return 0;
	}
	if (!arrival.record.committed) {
		arrival.abandoned |= janitor_now_ns() - arrival.heard_ns > SILENCE_NS;
		return arrival.abandoned ? tend_entries() : -EBUSY;
	}
	if (arrival.sender == NOT_RETIRED && *(bool *)commit_is_durable) {
		arrival.sender = RETIRING;
		legacy_set_state(g_target.cluster, arrival.record.from, CLUSTER_RETIRED,
				 cluster_self(g_target.cluster), on_sender_retired, NULL);
	}
	return arrival.sender == RETIRED ? tend_entries() : -EBUSY;
}

int
arrival_tend(void)
{
	int rc = janitor_change(is_committed, NULL);
	bool commit_is_durable = rc == 1;

	while (rc == 1) {
		rc = janitor_change(restore_clients, NULL);
	}
	if (commit_is_durable && rc != 0) {
		return rc;
	}
	while ((rc = janitor_look(tend, &commit_is_durable)) == 1) {
	}
	return rc;
}
