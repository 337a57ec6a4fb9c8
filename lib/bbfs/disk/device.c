/* The store's only way to its devices, and the blocks of device memory that it borrows for a moment. */
#include "bbfs/store.h"

#define OWN_RETRIES 3
#define SLAB_BLOCKS 32

struct transfer {
	struct bbfs_device_io io;
	struct bbfs *fs;
	struct group *group;
	uint32_t member;
	struct transfer *next_flush;
};

struct spare_block {
	struct spare_block *next;
};

struct spare_slab {
	struct spare_slab *next;
	void *blocks;
};

void
bbfs_devices_init(struct bbfs *fs)
{
	bb_pool_init(&fs->transfer_pool, sizeof(struct transfer));
}

void
bbfs_devices_destroy(struct bbfs *fs)
{
	for (struct spare_slab *slab = fs->spare_slabs, *next; slab != NULL; slab = next) {
		next = slab->next;
		fs->env.free_buffer(fs->env.context, slab->blocks);
		free(slab);
	}
	bb_pool_destroy(&fs->transfer_pool);
}

struct group
bbfs_own_group(void (*done)(struct bbfs *fs, struct group *group))
{
	return (struct group){.retries = OWN_RETRIES, .done = done};
}

/*
 * A device may drop what a failed flush covered, and report another, even one that overlaps it, as a success.
 * So a member has one flush in flight, and after a failure none counts.
 */
static bool
join_flushes(struct member *member, struct transfer *transfer)
{
	struct transfer **link = &member->flush;

	while (*link != NULL) {
		link = &(*link)->next_flush;
	}
	transfer->next_flush = NULL;
	*link = transfer;
	return member->flush == transfer;
}

static int
end_flush(struct member *member, int status)
{
	member->flush_status = member->flush_status ?: status;
	member->flush = member->flush->next_flush;
	if (member->flush != NULL) {
		member->device->submit(member->device, &member->flush->io);
	}
	return member->flush_status;
}

void
bbfs_fail_store(struct bbfs *fs, const char *what, const struct group *group)
{
	if (fs->failure == 0) {
		fs->failure = bb_fail(&fs->why_failed, -EIO, "%s: cannot %s: %s", group->failed->name, what,
				      strerror(-group->status));
		bbfs_say(fs, "%s; the store takes no more changes until it is mounted again",
			 fs->why_failed.text);
		fs->awake = true;
	}
}

const char *
bbfs_failure(const struct bbfs *fs)
{
	return fs->failure == -EIO ? fs->why_failed.text : NULL;
}

/* A hang outweighs other failures, since the group's buffers are then not free again. */
static void
note_failure(struct bbfs *fs, struct group *group, const struct bbfs_device *device, int status)
{
	if (group->status != BBFS_DEVICE_HUNG) {
		group->status = status;
		group->failed = device;
	}
	if (status == BBFS_DEVICE_HUNG && fs->mount == NULL) {
		bbfs_fail_store(fs, "complete a command", group);
	}
}

static void
transferred(struct bbfs_device_io *io, int status)
{
	struct transfer *transfer = BB_CONTAINER_OF(io, struct transfer, io);
	struct bbfs *fs = transfer->fs;
	struct group *group = transfer->group;
	struct member *member = &fs->members[transfer->member];

	fs->has_hung |= status == BBFS_DEVICE_HUNG;
	if (io->op == BBFS_DEVICE_FLUSH) {
		status = end_flush(member, status);
	} else if (status != 0 && !fs->has_hung && group->retries > 0) {
		group->retries--;
		member->device->submit(member->device, io);
		return;
	}
	if (status != 0) {
		note_failure(fs, group, member->device, status);
	} else if (io->op == BBFS_DEVICE_WRITE && member->device->needs_flush) {
		fs->unflushed_members |= UINT64_C(1) << transfer->member;
	}
	member->busy_blocks -= io->length / BLOCK;
	bb_pool_put(&fs->transfer_pool, transfer);
	if (--group->pending == 0) {
		fs->awake = true;
		group->done(fs, group);
	}
}

void
bbfs_submit(struct bbfs *fs, struct group *group, enum bbfs_device_op op, void *buffer, uint64_t address,
	    uint64_t blocks)
{
	struct transfer *transfer = bbfs_must(bb_pool_get(&fs->transfer_pool));
	struct member *member = &fs->members[address_member(address)];

	transfer->io.op = op;
	transfer->io.buffer = buffer;
	transfer->io.offset = address_block(address) * BLOCK;
	transfer->io.length = blocks * BLOCK;
	transfer->io.origin = group->origin;
	transfer->io.done = transferred;
	transfer->fs = fs;
	transfer->group = group;
	transfer->member = address_member(address);
	member->busy_blocks += blocks;
	group->pending++;
	if (op != BBFS_DEVICE_FLUSH || join_flushes(member, transfer)) {
		member->device->submit(member->device, &transfer->io);
	}
}

void
bbfs_spare_put(struct bbfs *fs, void *block)
{
	struct spare_block *spare = block;

	/* A read that was given up may yet fill it, and overwrite the link. */
	if (fs->has_hung) {
		return;
	}
	spare->next = fs->spare_blocks;
	fs->spare_blocks = spare;
}

void *
bbfs_spare_get(struct bbfs *fs)
{
	struct spare_block *spare = fs->spare_blocks;

	if (spare != NULL) {
		fs->spare_blocks = spare->next;
		return spare;
	}
	char *blocks = fs->env.alloc_buffer(fs->env.context, SLAB_BLOCKS * BLOCK);

	if (blocks != NULL) {
		struct spare_slab *slab = bbfs_must(malloc(sizeof(*slab)));

		*slab = (struct spare_slab){.next = fs->spare_slabs, .blocks = blocks};
		fs->spare_slabs = slab;
		for (size_t i = 1; i < SLAB_BLOCKS; i++) {
			bbfs_spare_put(fs, blocks + i * BLOCK);
		}
	}
	return blocks;
}
