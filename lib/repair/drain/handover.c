/*
 * The side that leaves. It freezes, checks that no data is left, and sends its names to an heir. It records
 * that it has offered them before it asks the heir to commit, and from then on stays frozen, across a crash
 * too, until the heir has said whether it took them.
 */
#include <sodium.h>

#include "bbfs/shard.h"
#include "legacy.h"
#include "meta/clients/restore.h"
#include "meta/trees/trees.h"
#include "repair/drain/drain.h"
#include "store/private.h"
#include "store/store.h"

#define OFFER_ATTRIBUTE "spread.offer"
#define FILES_PER_LOOK 1024
#define STALLED_NS (5 * BB_NS_PER_SEC)
#define NO_ROOM_RETRY_NS (60 * BB_NS_PER_SEC)

struct offer {
	uint64_t attempt;
	uint32_t successor;
	uint32_t reserved;
};

static struct {
	bool frozen;
	bool offered;
	bool retiring;
	struct offer offer;
	char heir_name[CLUSTER_NAME_MAX + 1];
	uint64_t got_on_ns;
	uint64_t heir_gone_ns; /* when it was first seen to have been retired, or 0 */
	/* As the last attempt began, and whether the heir then ran out of room. */
	uint64_t inodes;
	uint64_t heirs_free_inodes;
	bool lacked_room;
} handover;

int
handover_load(void)
{
	int rc = private_load(g_target.store, BBFS_ROOT, OFFER_ATTRIBUTE, &handover.offer,
			      sizeof(handover.offer));

	if (rc == 0 && (handover.offer.successor == 0 || handover.offer.reserved != 0)) {
		return private_reject(g_target.store, BBFS_ROOT, OFFER_ATTRIBUTE);
	}
	handover.frozen = handover.offered = rc == 0;
	snprintf(handover.heir_name, sizeof(handover.heir_name), "its heir");
	return rc == -ENODATA ? 0 : rc;
}

bool
handover_is_frozen(void)
{
	return handover.frozen;
}

bool
handover_is_getting_on(void)
{
	return janitor_now_ns() - handover.got_on_ns < STALLED_NS;
}

/* ---- Steps on the store's reactor ---- */

static const struct cluster_member *
choose_heir(void)
{
	const struct cluster_member *best = NULL;

	for (unsigned i = 0; i < cluster_member_count(g_target.cluster); i++) {
		const struct cluster_member *member = cluster_member_at(g_target.cluster, i);

		if (cluster_takes_data(member) &&
		    (best == NULL || member->stats.free_inodes > best->stats.free_inodes)) {
			best = member;
		}
	}
	return best;
}

static int
prepare(void *unused)
{
	const struct cluster_member *successor = choose_heir();
	struct bb_error why = {"no other target is up and healthy, to take its directories"};
	struct bbfs_info info;

	(void)unused;
	if (successor == NULL || drain_check_movable(&why) != 0) {
		drain_report("%s", why.text);
		return -EBUSY;
	}
	bbfs_get_info(g_target.store->fs, &info);
	/* Each attempt holds up this target's trees and fills the heir's log. */
	if (handover.lacked_room && janitor_now_ns() - handover.got_on_ns < NO_ROOM_RETRY_NS &&
	    info.inodes >= handover.inodes && successor->stats.free_inodes <= handover.heirs_free_inodes) {
		drain_report("no target has room for the names of its %" PRIu64
			     " files; remove files or add a target",
			     info.inodes);
		return -EBUSY;
	}
	handover.lacked_room = false;
	handover.inodes = info.inodes;
	handover.heirs_free_inodes = successor->stats.free_inodes;
	handover.heir_gone_ns = 0;
	handover.offer = (struct offer){.successor = successor->shard};
	randombytes_buf(&handover.offer.attempt, sizeof(handover.offer.attempt));
	memcpy(handover.heir_name, successor->name, sizeof(handover.heir_name));
	return 0;
}

static int
freeze(void *unused)
{
	(void)unused;
	if (!drain_is_on() || arrival_is_under_way() || intents_are_pending() ||
	    drain_check_movable(NULL) != 0) {
		drain_report("waiting for changes to top-level directories to end");
		return -EBUSY;
	}
	handover.frozen = true;
	handover.got_on_ns = janitor_now_ns();
	return 0;
}

/* Returns 1 while there is more. A change that is under way ends soon, now that no other can begin. */
static int
check_files(void *cursor)
{
	uint64_t *ino = cursor;

	handover.got_on_ns = janitor_now_ns();
	for (unsigned i = 0; i < FILES_PER_LOOK && *ino != 0;
	     i++, *ino = bbfs_next_inode(g_target.store->fs, *ino)) {
		struct bbfs_attr attr;

		if (bbfs_getattr(g_target.store->fs, *ino, &attr) != 0 || attr.uid == BBFS_OBJECT_UID) {
			continue;
		}
		if (bbfs_changes_under_way(g_target.store->fs, *ino) > 0) {
			return 1;
		}
		if (stub_is_unreadable(*ino)) {
			drain_report("the home of a top-level directory is not known; see its log");
			return -EIO;
		}
		if (porter_finds_here(*ino)) {
			leavers_start_over();
			return -EBUSY;
		}
	}
	return *ino != 0;
}

static bool
goes_to_heir(uint64_t ino, void *unused)
{
	(void)unused;
	return cluster_root(g_target.cluster) == cluster_self(g_target.cluster)
		       ? tree_home(ino) != handover.offer.successor
		       : tree_is_live(ino);
}

struct shipment {
	struct bbfs_export export;
	uint64_t parcels[BB_PEER_DATA_MAX / sizeof(uint64_t)];
};

static int
pack(void *argument)
{
	struct shipment *shipment = argument;

	handover.got_on_ns = janitor_now_ns();
	return (int)bbfs_export(g_target.store->fs, &shipment->export, shipment->parcels,
				sizeof(shipment->parcels));
}

struct client_records {
	struct record *each;
	size_t count;
};

static int
export_clients(void *argument)
{
	struct client_records *records = argument;

	records->each = clients_export(g_target.clients, &records->count);
	return records->each != NULL ? 0 : -ENOMEM;
}

static int
note_progress(void *unused)
{
	(void)unused;
	handover.got_on_ns = janitor_now_ns();
	return 0;
}

static int
make_offer(void *unused)
{
	/*
	 * The drain may have been stopped as it froze. The offer is no growth: a full store must be able to *
	 * leave.
	 */
	int rc = drain_is_on() ? bbfs_begin(g_target.store->fs, BBFS_CALL_BYTES, 0) : -EBUSY;

	(void)unused;
	if (rc == 0) {
		bbfs_set_private(g_target.store->fs, BBFS_ROOT, OFFER_ATTRIBUTE, &handover.offer,
				 sizeof(handover.offer));
		bbfs_end(g_target.store->fs);
		handover.offered = true;
	}
	return rc;
}

static int
thaw(void *unused)
{
	int rc = bbfs_set_private(g_target.store->fs, BBFS_ROOT, OFFER_ATTRIBUTE, NULL, 0);

	(void)unused;
	if (rc == 0) {
		handover.frozen = handover.offered = false;
		intents_review();
	}
	return rc;
}

/*
 * Had it committed, this target's own retirement would be heard of together with its heir's, or soon after.
 */
static int
has_lost_heir(void *unused)
{
	(void)unused;
	if (cluster_current(g_target.cluster, handover.offer.successor) == handover.offer.successor ||
	    !cluster_serves(g_target.cluster, cluster_self(g_target.cluster))) {
		return false;
	}
	handover.heir_gone_ns = handover.heir_gone_ns ?: janitor_now_ns();
	return janitor_now_ns() - handover.heir_gone_ns > STALLED_NS;
}

static void
on_retired(void *unused, int status)
{
	(void)unused;
	handover.retiring = status == 0;
}

static int
retire(void *unused)
{
	if (!handover.retiring && cluster_serves(g_target.cluster, cluster_self(g_target.cluster))) {
		handover.retiring = true;
		legacy_set_state(g_target.cluster, cluster_self(g_target.cluster), CLUSTER_RETIRED,
				 handover.offer.successor, on_retired, unused);
	}
	return 0;
}

/* ---- On the janitor's thread ---- */

static int
tell_heir(struct janitor *janitor, enum bb_hand_over_step step, uint64_t index, struct iovec data,
	  int *verdict)
{
	struct bbio_raw raw = {.request = {.op = BB_OP_HAND_OVER,
					   .offset = handover.offer.attempt,
					   .size = index,
					   .arg = {.flags = step, .uid = cluster_self(g_target.cluster)}},
			       .data = data};
	int rc = janitor_call(janitor, handover.offer.successor, &raw);

	*verdict = rc == 0 ? bb_verdict(&raw.reply) : 0;
	handover.lacked_room |= *verdict == -ENOSPC;
	if (rc != 0 || *verdict != 0) {
		drain_report("cannot hand its directories to %s yet: %s", handover.heir_name,
			     strerror(rc == 0		  ? -*verdict
				      : rc < -BB_EESCAPED ? EBUSY
							  : -rc));
	}
	return rc ?: *verdict;
}

static int
send_names(struct janitor *janitor)
{
	static struct shipment shipment;
	uint64_t ino = BBFS_ROOT;
	int rc, verdict;

	drain_report("handing its directories to %s", handover.heir_name);
	while ((rc = janitor_look(check_files, &ino)) == 1) {
		janitor_pause(0);
	}
	shipment.export = (struct bbfs_export){.with_root = cluster_root(g_target.cluster) ==
							    cluster_self(g_target.cluster),
					       .takes = goes_to_heir};
	while (rc == 0 && (rc = janitor_look(pack, &shipment)) > 0) {
		rc = tell_heir(janitor, BB_HAND_OVER_PARCELS, 0, (struct iovec){shipment.parcels, rc},
			       &verdict);
	}
	return rc;
}

/*
 * Nothing opens, closes or locks a file here any more. A process that ends meanwhile is found out by the *
 * heir.
 */
static int
send_clients(struct janitor *janitor)
{
	struct client_records records = {0};
	int rc = janitor_look(export_clients, &records), verdict;

	for (size_t at = 0; at < records.count && rc == 0; at += RECORDS_PER_REQUEST) {
		const struct iovec data = {&records.each[at],
					   bb_min(records.count - at, RECORDS_PER_REQUEST) *
						   sizeof(struct record)};

		rc = tell_heir(janitor, BB_HAND_OVER_CLIENTS, at / RECORDS_PER_REQUEST, data, &verdict)
			     ?: janitor_look(note_progress, NULL);
	}
	free(records.each);
	return rc;
}

int
handover_run(struct janitor *janitor)
{
	int rc, verdict;

	if (!handover.offered) {
		rc = janitor_look(prepare, NULL)
			     ?: tell_heir(janitor, BB_HAND_OVER_BEGIN, 0, (struct iovec){0}, &verdict);
		rc = rc ?: janitor_look(freeze, NULL) ?: send_names(janitor);
		rc = rc ?: send_clients(janitor) ?: janitor_change(make_offer, NULL);
		if (!handover.offered) {
			janitor_look(thaw, NULL);
		}
		if (rc != 0) {
			return rc;
		}
	}
	rc = tell_heir(janitor, BB_HAND_OVER_COMMIT, 0, (struct iovec){0}, &verdict);
	if (verdict != 0 || (rc != 0 && janitor_look(has_lost_heir, NULL) == 1)) {
		janitor_look(thaw, NULL);
	}
	return rc ?: janitor_look(retire, NULL);
}
