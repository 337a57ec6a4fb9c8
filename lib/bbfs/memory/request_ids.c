/*
 * The request ids of the latest changes that had one. They are items, so cleaning the log does not lose them.
 * Writes have a ring of their own, so that they never push out the request id of a rename or an append.
 */
#include "bbfs/store.h"
#include "util/random.h"

static uint64_t
slot_count(const struct bbfs *fs)
{
	return (uint64_t)REQUEST_ID_RINGS * fs->identity.request_id_slots;
}

static struct request_id_list *
bucket_for(const struct bbfs *fs, uint64_t request_id)
{
	uint64_t state = request_id ^ fs->identity.log_id;

	return &fs->request_ids.buckets[bb_random_below(&state, slot_count(fs))];
}

static const struct request_id_record *
find(const struct bbfs *fs, uint64_t request_id)
{
	const struct request_id *slot;

	LIST_FOREACH(slot, bucket_for(fs, request_id), hashed) {
		if (slot->record.request_id == request_id) {
			return &slot->record;
		}
	}
	return NULL;
}

void
bbfs_request_ids_init(struct bbfs *fs)
{
	fs->request_ids.slots = bbfs_must(calloc(slot_count(fs), sizeof(*fs->request_ids.slots)));
	fs->request_ids.buckets = bbfs_must(calloc(slot_count(fs), sizeof(*fs->request_ids.buckets)));
	/* Charged in advance, so that a request id never stands in the way of a removal. */
	fs->log.live_bytes += bbfs_request_ids_bytes(fs);
}

uint64_t
bbfs_request_ids_bytes(const struct bbfs *fs)
{
	return slot_count(fs) * sizeof(struct request_id_record);
}

struct request_id *
bbfs_request_id_slot(const struct bbfs *fs, enum request_id_ring ring, uint64_t serial)
{
	return &fs->request_ids.slots[(uint64_t)ring * fs->identity.request_id_slots +
				      serial % fs->identity.request_id_slots];
}

/* A slot that the ring is about to reach is not worth having. */
uint64_t
bbfs_request_id_serial(const struct bbfs *fs, enum request_id_ring ring, uint64_t spent_request_id)
{
	const struct request_id_record *spent = spent_request_id != 0 ? find(fs, spent_request_id) : NULL;
	uint64_t latest = fs->request_ids.serials[ring];

	return spent != NULL && spent->ring == ring &&
			       latest - spent->serial < fs->identity.request_id_slots / 2
		       ? spent->serial
		       : latest + 1;
}

void
bbfs_request_ids_set(struct bbfs *fs, const struct request_id_record *record)
{
	struct request_id *slot = bbfs_request_id_slot(fs, record->ring, record->serial);

	if (slot->item.type != 0) {
		LIST_REMOVE(slot, hashed);
	}
	slot->record = *record;
	LIST_INSERT_HEAD(bucket_for(fs, record->request_id), slot, hashed);
	bbfs_item_renew(fs, &slot->item, RECORD_REQUEST_ID);
	fs->request_ids.serials[record->ring] = bb_max(fs->request_ids.serials[record->ring], record->serial);
}

bool
bbfs_recall(const struct bbfs *fs, uint64_t request_id, uint64_t *result)
{
	const struct request_id_record *record = find(fs, request_id);

	if (record != NULL) {
		*result = record->result;
	}
	return record != NULL;
}

bool
bbfs_recall_write(const struct bbfs *fs, uint64_t request_id, uint32_t fingerprint, uint64_t *blocks_gained)
{
	const struct request_id_record *record = find(fs, request_id);

	if (record == NULL || record->ring != RING_OF_WRITES || record->result >> 32 != fingerprint) {
		return false;
	}
	*blocks_gained = (uint32_t)record->result;
	return true;
}
