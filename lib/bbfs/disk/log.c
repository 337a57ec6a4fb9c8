/*
 * The ring of batches. Records gather in the open batch while the one before is written and flushed. Since a
 * batch is written only when the one before is durable, a crash can tear only the last.
 *
 * The checkpoint is continuous: the oldest items are logged again, which lets the tail pass them. A change is
 * admitted only while the free part of the ring could take every item again, and the items never fill more
 * than a third of it. So cleaning can always finish, and when it has there is room.
 */
#include "bbfs/store.h"

#define HISTORY_BLOCKS \
	(16 * BB_MIB / BLOCK) /* replayed beyond twice the live bytes, before cleaning starts */
#define CLEANING_RATIO 4      /* bytes logged again for each byte of new records */

/* ---- Positions and room ---- */

void
bbfs_log_measure(struct bbfs *fs)
{
	struct log *log = &fs->log;

	log->ring_blocks = 0;
	for (uint32_t i = 0; i < fs->member_count; i++) {
		fs->members[i].ring_start = log->ring_blocks;
		log->ring_blocks += fs->members[i].ring_blocks;
	}
	/* Up to a batch is skipped at the end of each member's part. */
	log->slack_blocks = (uint64_t)(6 + fs->member_count) * fs->identity.batch_blocks;
	log->live_bytes_max = (log->ring_blocks - log->slack_blocks) * BLOCK / 3;
}

uint32_t
bbfs_log_member(const struct bbfs *fs, uint64_t position)
{
	uint32_t member = fs->member_count - 1;

	while (position < fs->members[member].ring_start) {
		member--;
	}
	return member;
}

uint64_t
bbfs_log_address(const struct bbfs *fs, uint64_t position)
{
	uint32_t member = bbfs_log_member(fs, position);

	return address_of(member, LABEL_COPIES + position - fs->members[member].ring_start);
}

/* Where the batch after one of `blocks` at the head goes: a place with room for the largest. */
static uint64_t
position_after(const struct bbfs *fs, uint64_t blocks)
{
	const struct member *member = &fs->members[bbfs_log_member(fs, fs->log.head)];
	uint64_t end = member->ring_start + member->ring_blocks;
	uint64_t next = fs->log.head + blocks;

	return next + fs->identity.batch_blocks <= end ? next : end % fs->log.ring_blocks;
}

static uint64_t
distance(const struct log *log, uint64_t from, uint64_t to)
{
	return to >= from ? to - from : log->ring_blocks - from + to;
}

static uint64_t
free_blocks(const struct log *log)
{
	return log->ring_blocks - distance(log, log->tail, log->head);
}

/* What logging every item again can take. Headers and padding add under an eighth to full batches. */
static uint64_t
lap_blocks(const struct log *log)
{
	return blocks_for(log->live_bytes + log->live_bytes / 8) + log->slack_blocks;
}

static bool
is_tight(const struct log *log)
{
	return free_blocks(log) < lap_blocks(log);
}

static uint64_t
open_room(const struct bbfs *fs)
{
	return fs->identity.batch_blocks * BLOCK - fs->log.open_bytes;
}

int
bbfs_log_admit(struct bbfs *fs, uint64_t bytes, uint64_t growth)
{
	const struct log *log = &fs->log;

	if (fs->failure != 0 || log->begun > 0) {
		return fs->failure;
	}
	if (growth > 0 && log->live_bytes + growth > log->live_bytes_max) {
		return fs->forest.detached != NULL || fs->doomed.count > 0 ? -EAGAIN : -ENOSPC;
	}
	if (bytes > open_room(fs) || is_tight(log)) {
		return -EAGAIN;
	}
	fs->change_count++;
	fs->awake = true;
	return 0;
}

int
bbfs_begin(struct bbfs *fs, uint64_t bytes, uint64_t growth)
{
	int status = bbfs_log_admit(fs, bytes, growth);

	fs->log.begun += status == 0;
	return status;
}

void
bbfs_end(struct bbfs *fs)
{
	fs->log.begun--;
}

void *
bbfs_log_draft(struct bbfs *fs, enum record_type type, uint64_t size)
{
	char *start = fs->log.open + fs->log.open_bytes;
	struct record header = {.type = type, .size = size};
	uint64_t room = record_room(size);

	assert(room <= open_room(fs));
	memset(start, 0, 8);
	memset(start + room - 8, 0, 8);
	memcpy(start, &header, sizeof(header));
	fs->log.open_bytes += room;
	return start;
}

void
bbfs_log_emit(struct bbfs *fs, const struct record *record)
{
	if (!bbfs_apply(fs, record)) {
		abort();
	}
}

/* ---- Cleaning ---- */

static bool
wants_cleaning(const struct log *log)
{
	uint64_t margin = (log->ring_blocks - log->slack_blocks) / 8;
	uint64_t for_room = log->ring_blocks - bb_min(lap_blocks(log) + margin, log->ring_blocks);
	uint64_t for_replay = 2 * blocks_for(log->live_bytes) + HISTORY_BLOCKS;

	return distance(log, TAILQ_FIRST(&log->items)->position, log->head) > bb_min(for_room, for_replay);
}

/* Felled chunks are still items, and must not be logged again. */
static void
clean(struct bbfs *fs)
{
	struct log *log = &fs->log;
	uint64_t new_bytes = log->open_bytes - sizeof(struct batch);
	uint64_t goal =
		new_bytes == 0 || is_tight(log) ? UINT64_MAX : CLEANING_RATIO * bb_max(new_bytes, BLOCK);

	while (fs->forest.detached == NULL && log->open_bytes - new_bytes < goal && wants_cleaning(log) &&
	       bbfs_item_bytes(TAILQ_FIRST(&log->items)) <= open_room(fs)) {
		bbfs_emit_again(fs, TAILQ_FIRST(&log->items));
	}
}

bool
bbfs_log_wants_label(const struct bbfs *fs)
{
	const struct log *log = &fs->log;
	uint64_t gain = distance(log, log->tail, log->durable_tail);

	return gain > 0 && (is_tight(log) || gain >= bb_min(log->ring_blocks / 16, HISTORY_BLOCKS / 2));
}

/* ---- Committing ---- */

uint32_t
bbfs_batch_crc(const struct batch *batch)
{
	return bb_crc32c(0, (const char *)batch + sizeof(batch->crc), batch->size - sizeof(batch->crc));
}

static void
wake_waiters(struct bbfs *fs)
{
	struct waiter *waiter;

	while ((waiter = STAILQ_FIRST(&fs->log.waiters)) != NULL) {
		bool durable = waiter->sequence <= fs->log.durable_sequence;

		if (!durable && fs->failure == 0) {
			break;
		}
		STAILQ_REMOVE_HEAD(&fs->log.waiters, link);
		waiter->done((struct bbfs_waiter *)waiter, durable ? 0 : fs->failure);
	}
}

static void
committed(struct bbfs *fs, struct group *group)
{
	struct log *log = &fs->log;

	if (group->status != 0) {
		bbfs_fail_store(fs, "commit to the log", group);
	} else {
		log->durable_sequence = log->sequence - 1;
		log->settled_sequence = log->durable_sequence - log->sealed_has_unflushed;
		log->durable_tail = log->sealed_tail;
	}
	log->committing = false;
	wake_waiters(fs);
	if (log->then != NULL) {
		log->then(fs, group->status);
	}
}

/* One flush of each device covers the batch and the data that it maps. */
static void
batch_written(struct bbfs *fs, struct group *group)
{
	if (group->status != 0 || fs->unflushed_members == 0) {
		committed(fs, group);
		return;
	}
	group->done = committed;
	for (; fs->unflushed_members != 0; fs->unflushed_members &= fs->unflushed_members - 1) {
		bbfs_submit(fs, group, BBFS_DEVICE_FLUSH, NULL,
			    address_of(__builtin_ctzll(fs->unflushed_members), 0), 0);
	}
}

void
bbfs_log_commit(struct bbfs *fs, step_fn then)
{
	struct log *log = &fs->log;

	clean(fs);

	struct batch *batch = (struct batch *)log->open;
	uint64_t blocks = blocks_for(log->open_bytes);

	*batch = (struct batch){
		.size = log->open_bytes,
		.log_id = fs->identity.log_id,
		.sequence = log->sequence++,
		.next = position_after(fs, blocks),
		.next_ino = fs->next_ino,
	};
	batch->crc = bbfs_batch_crc(batch);
	memset(log->open + log->open_bytes, 0, blocks * BLOCK - log->open_bytes);

	log->committing = true;
	log->then = then;
	log->sealed_tail = TAILQ_FIRST(&log->items)->position;
	log->sealed_has_unflushed = log->open_has_unflushed;
	log->group = bbfs_own_group(batch_written);
	bbfs_submit(fs, &log->group, BBFS_DEVICE_WRITE, batch, bbfs_log_address(fs, log->head), blocks);

	log->open = log->sealed;
	log->sealed = (char *)batch;
	log->open_bytes = sizeof(*batch);
	log->open_has_unflushed = false;
	log->head = batch->next;
}

/* Even a batch with no new record moves the tail, and settles the batches whose blocks a write waits for. */
static bool
wants_commit(const struct bbfs *fs)
{
	const struct log *log = &fs->log;
	const struct run *retired = STAILQ_FIRST(&fs->space.retired);

	if (log->open_bytes > sizeof(struct batch)) {
		return true;
	}
	if (fs->forest.detached != NULL) {
		return false;
	}
	if (is_tight(log)) {
		return wants_cleaning(log) || log->durable_tail != TAILQ_FIRST(&log->items)->position;
	}
	if (!TAILQ_EMPTY(&fs->short_of_space) && retired != NULL &&
	    retired->sequence > log->settled_sequence) {
		return true;
	}
	return fs->unmounted == NULL && wants_cleaning(log);
}

int
bbfs_log_poll(struct bbfs *fs)
{
	const struct log *log = &fs->log;

	if (fs->failure != 0 && !log->committing && !STAILQ_EMPTY(&log->waiters)) {
		wake_waiters(fs);
		return 1;
	}
	if (log->committing || fs->failure != 0 || !wants_commit(fs)) {
		return 0;
	}
	/* The head must never reach the tail on the label, however late that is written. */
	if (free_blocks(log) <= 3 * (uint64_t)fs->identity.batch_blocks) {
		return 0;
	}
	bbfs_log_commit(fs, NULL);
	return 1;
}

void
bbfs_defer(struct bbfs *fs, struct bbfs_waiter *public, int status)
{
	struct waiter *waiter = (struct waiter *)public;

	waiter->status = status;
	STAILQ_INSERT_TAIL(&fs->deferred, waiter, link);
	fs->awake = true;
}

void
bbfs_sync(struct bbfs *fs, struct bbfs_waiter *public)
{
	struct waiter *waiter = (struct waiter *)public;
	struct log *log = &fs->log;

	waiter->sequence = log->sequence - (log->open_bytes == sizeof(struct batch));
	if (waiter->sequence <= log->durable_sequence) {
		bbfs_defer(fs, public, 0);
	} else if (fs->failure != 0) {
		bbfs_defer(fs, public, fs->failure);
	} else {
		STAILQ_INSERT_TAIL(&log->waiters, waiter, link);
	}
}
