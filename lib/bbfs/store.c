/* A store's life in memory: its making, its upkeep and its end. */
#include "bbfs/store.h"

#define TYPICAL_FILE_BYTES \
	(sizeof(struct inode_record) + ENTRY_BYTES(24) + CHUNK_BYTES + CHUNK_BYTES_PER_BLOCK)

static_assert(sizeof(struct waiter) <= sizeof(struct bbfs_waiter), "a waiter fits its public form");

struct bbfs *
bbfs_new(const struct bbfs_env *env)
{
	static const char zeros[BLOCK];
	struct bbfs *fs = bbfs_must(calloc(1, sizeof(*fs)));

	fs->env = bbfs_env_complete(*env);
	fs->zero_crc = bb_crc32c(0, zeros, BLOCK);
	fs->log.open_bytes = sizeof(struct batch);
	TAILQ_INIT(&fs->log.items);
	STAILQ_INIT(&fs->log.waiters);
	STAILQ_INIT(&fs->space.retired);
	STAILQ_INIT(&fs->deferred);
	TAILQ_INIT(&fs->readers);
	TAILQ_INIT(&fs->zero_copy_reads);
	TAILQ_INIT(&fs->let_through);
	TAILQ_INIT(&fs->short_of_space);
	TAILQ_INIT(&fs->short_of_log);
	for (size_t i = 0; i < CHANGE_BUCKETS; i++) {
		TAILQ_INIT(&fs->change_buckets[i].ops);
	}
	bb_pool_init(&fs->inode_pool, sizeof(struct inode));
	bb_pool_init(&fs->small_chunk_pool, sizeof(struct chunk) + SMALL_CHUNK_BLOCKS * sizeof(uint32_t));
	bb_pool_init(&fs->chunk_pool, sizeof(struct chunk) + CHUNK_BLOCKS * sizeof(uint32_t));
	bb_pool_init(&fs->address_pool, CHUNK_BLOCKS * sizeof(uint64_t));
	bb_pool_init(&fs->run_pool, sizeof(struct run));
	bb_pool_init(&fs->account_pool, sizeof(struct account));
	bbfs_forest_init(&fs->forest);
	bbfs_names_init(fs);
	bbfs_devices_init(fs);
	return fs;
}

void
bbfs_free(struct bbfs *fs)
{
	struct bb_pool *pools[] = {&fs->inode_pool,   &fs->small_chunk_pool, &fs->chunk_pool,
				   &fs->address_pool, &fs->run_pool,	     &fs->forest.nodes,
				   &fs->account_pool};
	void *buffers[] = {fs->log.open, fs->log.sealed, fs->labeller.block};

	for (struct item *item = TAILQ_FIRST(&fs->log.items), *next; item != NULL; item = next) {
		next = TAILQ_NEXT(item, link);
		if (item->type == RECORD_ENTRY || item->type == RECORD_XATTR) {
			free(item);
		}
	}
	for (size_t i = 0; i < BB_COUNT_OF(pools); i++) {
		bb_pool_destroy(pools[i]);
	}
	for (size_t i = 0; i < BB_COUNT_OF(buffers); i++) {
		if (buffers[i] != NULL) {
			fs->env.free_buffer(fs->env.context, buffers[i]);
		}
	}
	for (size_t i = 0; i < MEMBERS_MAX; i++) {
		bbfs_bitset_destroy(&fs->members[i].used);
		bbfs_bitset_destroy(&fs->members[i].broken);
	}
	bbfs_names_destroy(&fs->names);
	bbfs_devices_destroy(fs);
	free(fs->request_ids.slots);
	free(fs->request_ids.buckets);
	free(fs->doomed.inodes);
	free(fs->orphans.inodes);
	free(fs);
}

uint64_t
bbfs_change_count(const struct bbfs *fs)
{
	return fs->change_count;
}

uint64_t
bbfs_io_count(const struct bbfs *fs)
{
	return fs->io_count;
}

void
bbfs_get_info(const struct bbfs *fs, struct bbfs_info *info)
{
	const struct space *space = &fs->space;
	const struct log *log = &fs->log;

	*info = (struct bbfs_info){
		.formatted = fs->formatted,
		.total_bytes = space->capacity_blocks * BLOCK,
		.free_bytes =
			(space->capacity_blocks - bb_min(space->mapped_blocks, space->capacity_blocks)) *
			BLOCK,
		.inodes = fs->inode_count,
		.lost_commits = fs->lost_commits,
		.free_inodes = (log->live_bytes_max - bb_min(log->live_bytes, log->live_bytes_max)) /
			       TYPICAL_FILE_BYTES,
	};
	memcpy(info->uuid, fs->identity.uuid, sizeof(info->uuid));
	memcpy(info->secret, fs->identity.secret, sizeof(info->secret));
}

void
bbfs_watch(struct bbfs *fs, void (*gone)(void *context, uint64_t ino), void *context)
{
	fs->gone = gone;
	fs->gone_context = context;
}

/* ---- Polling ---- */

/* What these callbacks defer waits for the next poll. */
static int
run_deferred(struct bbfs *fs)
{
	struct waiter *waiter = STAILQ_FIRST(&fs->deferred);
	int work = 0;

	STAILQ_INIT(&fs->deferred);
	for (struct waiter *next; waiter != NULL; waiter = next, work++) {
		next = STAILQ_NEXT(waiter, link);
		waiter->done((struct bbfs_waiter *)waiter, waiter->status);
	}
	return work;
}

static int
reclaim(struct bbfs *fs)
{
	int work = 0;

	while (work < STEPS_PER_POLL && bbfs_chunks_reap(fs)) {
		work++;
	}
	return work + bbfs_space_recycle(fs, bb_min(fs->log.settled_sequence, bbfs_oldest_read(fs) - 1));
}

static bool
is_at_rest(const struct bbfs *fs)
{
	return fs->op_count == 0 && !fs->log.committing && !fs->labeller.busy && STAILQ_EMPTY(&fs->deferred);
}

static void
finish_unmount(struct bbfs *fs)
{
	void (*done)(void *argument, int status) = fs->unmounted;
	void *argument = fs->unmount_argument;
	int status = fs->failure;

	bbfs_free(fs);
	done(argument, status);
}

void
bbfs_unmount(struct bbfs *fs, void (*done)(void *argument, int status), void *argument)
{
	fs->unmounted = done;
	fs->unmount_argument = argument;
	fs->awake = true;
}

int
bbfs_poll(struct bbfs *fs)
{
	if (!fs->awake) {
		return 0;
	}
	fs->awake = false;

	int work = run_deferred(fs);

	work += bbfs_holds_poll(fs);
	work += reclaim(fs);
	work += bbfs_writes_poll(fs);
	work += bbfs_log_poll(fs);
	work += bbfs_label_poll(fs, fs->unmounted != NULL && is_at_rest(fs));
	if (work == 0 && fs->unmounted != NULL && is_at_rest(fs)) {
		finish_unmount(fs);
		return 1;
	}
	fs->awake |= work > 0;
	return work;
}
