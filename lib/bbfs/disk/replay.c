/*
 * Rebuilds the state from the log. A batch is applied once the next is seen, which proves that it was
 * durable. The last has no such proof, so its data is checked first, unless the label vouches for it.
 */
#include "bbfs/disk/mount.h"

static void
refuse_damaged(struct bbfs *fs, uint64_t position, const char *what)
{
	uint64_t address = bbfs_log_address(fs, position);

	bbfs_mount_next(fs, bb_fail(&fs->mount->error, -EUCLEAN,
				    "%s: the log is damaged at byte %" PRIu64 " (%s); " DAMAGE_REMEDY,
				    fs->members[address_member(address)].device->name,
				    address_block(address) * BLOCK, what));
}

static uint64_t
blocks_to_end(const struct bbfs *fs, uint64_t position)
{
	const struct member *member = &fs->members[bbfs_log_member(fs, position)];

	return member->ring_start + member->ring_blocks - position;
}

bool
bbfs_can_hold_batch(const struct bbfs *fs, uint64_t position)
{
	return position < fs->log.ring_blocks && blocks_to_end(fs, position) >= fs->identity.batch_blocks;
}

void
bbfs_read_window(struct bbfs *fs, uint64_t position, void (*then)(struct bbfs *fs))
{
	struct replay *replay = &fs->mount->replay;

	replay->window_start = position;
	replay->window_blocks = bb_min(WINDOW_BLOCKS, blocks_to_end(fs, position));
	bbfs_submit(fs, bbfs_mount_io(fs, then), BBFS_DEVICE_READ, fs->mount->window,
		    bbfs_log_address(fs, position), replay->window_blocks);
}

const struct batch *
bbfs_batch_in_window(const struct bbfs *fs, uint64_t position)
{
	const struct replay *replay = &fs->mount->replay;

	if (position < replay->window_start ||
	    position + fs->identity.batch_blocks > replay->window_start + replay->window_blocks) {
		return NULL;
	}
	return (const struct batch *)(fs->mount->window + (position - replay->window_start) * BLOCK);
}

bool
bbfs_batch_is_whole(const struct bbfs *fs, const struct batch *batch)
{
	return batch->log_id == fs->identity.log_id && batch->size >= sizeof(*batch) &&
	       batch->size <= fs->identity.batch_blocks * BLOCK && batch->crc == bbfs_batch_crc(batch);
}

static const struct batch *
held(const struct bbfs *fs)
{
	return (const struct batch *)fs->log.sealed;
}

static const struct record *
record_at(const struct batch *batch, uint64_t offset)
{
	return (const struct record *)((const char *)batch + offset);
}

static bool
apply_held(struct bbfs *fs)
{
	const struct batch *batch = held(fs);

	fs->log.head = fs->mount->replay.held_position;
	for (uint64_t at = sizeof(*batch); at < batch->size; at += record_room(record_at(batch, at)->size)) {
		if (!bbfs_apply(fs, record_at(batch, at))) {
			refuse_damaged(fs, fs->log.head, "a record contradicts those before it");
			return false;
		}
	}
	while (bbfs_chunks_reap(fs)) {
	}
	fs->log.head = batch->next;
	fs->log.durable_sequence = batch->sequence;
	return true;
}

/* ---- The last batch ---- */

static void check_more_data(struct bbfs *fs);

static void
compare_data(struct bbfs *fs)
{
	const struct replay *replay = &fs->mount->replay;

	for (uint32_t i = 0; i < replay->crc_count; i++) {
		if (bb_crc32c(0, fs->mount->window + i * BLOCK, BLOCK) != replay->crcs[i]) {
			bbfs_say(fs, "the last commit before the crash did not reach the devices whole, and "
				     "is dropped");
			bbfs_mount_next(fs, 0);
			return;
		}
	}
	check_more_data(fs);
}

static void
read_data(struct bbfs *fs, struct group *group, const struct blocks_record *record)
{
	struct replay *replay = &fs->mount->replay;
	struct mapping mapping;

	bbfs_decode_blocks(record, &mapping);
	for (uint32_t left = mapping.mask; left != 0; left &= left - 1) {
		bbfs_submit(fs, group, BBFS_DEVICE_READ, fs->mount->window + replay->crc_count * BLOCK,
			    mapping.addresses[__builtin_ctz(left)], 1);
		replay->crcs[replay->crc_count++] = mapping.crcs[__builtin_ctz(left)];
	}
}

static void
check_more_data(struct bbfs *fs)
{
	struct replay *replay = &fs->mount->replay;
	struct group *group = bbfs_mount_io(fs, compare_data);

	replay->crc_count = 0;
	while (replay->checked_bytes < held(fs)->size && replay->crc_count + CHUNK_BLOCKS <= WINDOW_BLOCKS) {
		const struct record *record = record_at(held(fs), replay->checked_bytes);

		if (record->type == RECORD_BLOCKS && (record->flags & BLOCKS_UNFLUSHED)) {
			read_data(fs, group, (const struct blocks_record *)record);
		}
		replay->checked_bytes += record_room(record->size);
	}
	if (replay->crc_count == 0 && apply_held(fs)) {
		bbfs_mount_next(fs, 0);
	}
}

/* ---- The end of the log: torn, or damaged? ---- */

/* A later batch is written only after the missing one was durable. */
static bool
refused_for_later_batch(struct bbfs *fs)
{
	const struct replay *replay = &fs->mount->replay;

	for (uint64_t i = 0; i < replay->window_blocks; i++) {
		const struct batch *batch = (const struct batch *)(fs->mount->window + i * BLOCK);

		if (batch->log_id == fs->identity.log_id && batch->sequence > replay->sequence) {
			refuse_damaged(fs, replay->position, "later commits follow an unreadable one");
			return true;
		}
	}
	return false;
}

static void
search_next_member(struct bbfs *fs)
{
	if (!refused_for_later_batch(fs)) {
		bool vouched = held(fs)->sequence <= fs->identity.durable_sequence;

		fs->mount->replay.checked_bytes = vouched ? held(fs)->size : sizeof(struct batch);
		check_more_data(fs);
	}
}

static void
search_beyond_end(struct bbfs *fs)
{
	uint64_t position = fs->mount->replay.position;

	if (!refused_for_later_batch(fs)) {
		bbfs_read_window(fs, (position + blocks_to_end(fs, position)) % fs->log.ring_blocks,
				 search_next_member);
	}
}

/* ---- Following the batches ---- */

static bool
is_expected(const struct bbfs *fs, const struct batch *batch)
{
	uint64_t sequence = fs->mount->replay.sequence;

	return bbfs_batch_is_whole(fs, batch) &&
	       (sequence != 0 ? batch->sequence == sequence
			      : batch->sequence > 0 && batch->sequence <= fs->identity.durable_sequence);
}

/* Right after it, or else at the start of the next member's part, which may have joined since. */
static bool
leads_on(const struct bbfs *fs, const struct batch *batch)
{
	uint64_t position = fs->mount->replay.position;
	uint64_t end = position + blocks_to_end(fs, position);
	uint64_t after = position + blocks_for(batch->size);

	return after + fs->identity.batch_blocks <= end ? batch->next == after
							: batch->next == end || batch->next == 0;
}

static bool
is_sound(struct bbfs *fs, const struct batch *batch)
{
	if (!leads_on(fs, batch) || !bbfs_can_hold_batch(fs, batch->next) || batch->next_ino < fs->next_ino ||
	    batch->next_ino >> INO_BITS != 0 || batch->sequence > INT64_MAX) {
		return false;
	}
	fs->next_ino = batch->next_ino;
	for (uint64_t at = sizeof(*batch); at < batch->size; at += record_room(record_at(batch, at)->size)) {
		if (!bbfs_record_is_sound(fs, record_at(batch, at), batch->size - at)) {
			return false;
		}
	}
	return true;
}

static void
scan(struct bbfs *fs)
{
	struct replay *replay = &fs->mount->replay;

	for (const struct batch *batch; (batch = bbfs_batch_in_window(fs, replay->position)) != NULL;) {
		if (!is_expected(fs, batch)) {
			if (replay->sequence <= fs->identity.durable_sequence) {
				refuse_damaged(fs, replay->position,
					       "a commit that was durable is unreadable");
			} else {
				bbfs_read_window(fs, replay->position, search_beyond_end);
			}
			return;
		}
		if (!is_sound(fs, batch)) {
			refuse_damaged(fs, replay->position, "a record is malformed");
			return;
		}
		if (replay->sequence != 0 && !apply_held(fs)) {
			return;
		}
		memcpy(fs->log.sealed, batch, batch->size);
		replay->held_position = replay->position;
		replay->position = batch->next;
		replay->sequence = batch->sequence + 1;
	}
	bbfs_read_window(fs, replay->position, scan);
}

void
bbfs_replay(struct bbfs *fs)
{
	bbfs_log_measure(fs);
	if (!bbfs_can_hold_batch(fs, fs->identity.tail)) {
		refuse_damaged(fs, 0, "the label points outside it");
		return;
	}
	fs->next_ino = fs->identity.ino_base + 1;
	fs->mount->replay.position = fs->identity.tail;
	scan(fs);
}
