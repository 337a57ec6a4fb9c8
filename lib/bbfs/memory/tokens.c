/*
 * The tokens of the latest changes that had one. They are items, so cleaning the log does not lose them.
 * Writes have a ring of their own, so that they never push out the token of a rename or an append.
 */
#include "bbfs/store.h"
#include "util/random.h"

static uint64_t
slot_count(const struct bbfs *fs)
{
	return (uint64_t)TOKEN_RINGS * fs->identity.token_slots;
}

static struct token_list *
bucket_for(const struct bbfs *fs, uint64_t token)
{
	uint64_t state = token ^ fs->identity.log_id;

	return &fs->tokens.buckets[bb_random_below(&state, slot_count(fs))];
}

static const struct token_record *
find(const struct bbfs *fs, uint64_t token)
{
	const struct token *slot;

	LIST_FOREACH(slot, bucket_for(fs, token), hashed) {
		if (slot->record.token == token) {
			return &slot->record;
		}
	}
	return NULL;
}

void
bbfs_tokens_init(struct bbfs *fs)
{
	fs->tokens.slots = bbfs_must(calloc(slot_count(fs), sizeof(*fs->tokens.slots)));
	fs->tokens.buckets = bbfs_must(calloc(slot_count(fs), sizeof(*fs->tokens.buckets)));
	/* Charged in advance, so that a token never stands in the way of a removal. */
	fs->log.live_bytes += bbfs_tokens_bytes(fs);
}

uint64_t
bbfs_tokens_bytes(const struct bbfs *fs)
{
	return slot_count(fs) * sizeof(struct token_record);
}

struct token *
bbfs_token_slot(const struct bbfs *fs, enum token_ring ring, uint64_t serial)
{
	return &fs->tokens
			.slots[(uint64_t)ring * fs->identity.token_slots + serial % fs->identity.token_slots];
}

/* A slot that the ring is about to reach is not worth having. */
uint64_t
bbfs_token_serial(const struct bbfs *fs, enum token_ring ring, uint64_t spent_token)
{
	const struct token_record *spent = spent_token != 0 ? find(fs, spent_token) : NULL;
	uint64_t latest = fs->tokens.serials[ring];

	return spent != NULL && spent->ring == ring && latest - spent->serial < fs->identity.token_slots / 2
		       ? spent->serial
		       : latest + 1;
}

void
bbfs_tokens_set(struct bbfs *fs, const struct token_record *record)
{
	struct token *slot = bbfs_token_slot(fs, record->ring, record->serial);

	if (slot->item.type != 0) {
		LIST_REMOVE(slot, hashed);
	}
	slot->record = *record;
	LIST_INSERT_HEAD(bucket_for(fs, record->token), slot, hashed);
	bbfs_item_renew(fs, &slot->item, RECORD_TOKEN);
	fs->tokens.serials[record->ring] = bb_max(fs->tokens.serials[record->ring], record->serial);
}

bool
bbfs_recall(const struct bbfs *fs, uint64_t token, uint64_t *result)
{
	const struct token_record *record = find(fs, token);

	if (record != NULL) {
		*result = record->result;
	}
	return record != NULL;
}

bool
bbfs_recall_write(const struct bbfs *fs, uint64_t token, uint32_t witness, uint64_t *blocks_gained)
{
	const struct token_record *record = find(fs, token);

	if (record == NULL || record->ring != RING_OF_WRITES || record->result >> 32 != witness) {
		return false;
	}
	*blocks_gained = (uint32_t)record->result;
	return true;
}

int
bbfs_note(struct bbfs *fs, uint64_t token, uint64_t result)
{
	int status = bbfs_log_admit(fs, sizeof(struct token_record), 0);

	if (status == 0) {
		bbfs_emit_token(fs, token, result);
	}
	return status;
}
