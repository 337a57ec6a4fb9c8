/* The tokens of the latest changes that had one. They are items, so cleaning the log does not lose them. */
#include "bbfs/store.h"
#include "util/random.h"

static struct token_list *
bucket_for(const struct bbfs *fs, uint64_t token)
{
	uint64_t state = token ^ fs->identity.log_id;

	return &fs->tokens.buckets[bb_random_below(&state, fs->identity.token_slots)];
}

void
bbfs_tokens_init(struct bbfs *fs)
{
	uint32_t count = fs->identity.token_slots;

	fs->tokens.slots = bbfs_must(calloc(count, sizeof(*fs->tokens.slots)));
	fs->tokens.buckets = bbfs_must(calloc(count, sizeof(*fs->tokens.buckets)));
	/* Charged in advance, so that a token never stands in the way of a removal. */
	fs->log.live_bytes += count * sizeof(struct token_record);
}

void
bbfs_tokens_set(struct bbfs *fs, const struct token_record *record)
{
	struct token *slot = &fs->tokens.slots[record->serial % fs->identity.token_slots];

	if (slot->item.type != 0) {
		LIST_REMOVE(slot, hashed);
	}
	slot->record = *record;
	LIST_INSERT_HEAD(bucket_for(fs, record->token), slot, hashed);
	bbfs_item_renew(fs, &slot->item, RECORD_TOKEN);
	fs->tokens.serial = bb_max(fs->tokens.serial, record->serial);
}

bool
bbfs_recall(const struct bbfs *fs, uint64_t token, uint64_t *result)
{
	const struct token *slot;

	LIST_FOREACH(slot, bucket_for(fs, token), hashed) {
		if (slot->record.token == token) {
			*result = slot->record.result;
			return true;
		}
	}
	return false;
}
