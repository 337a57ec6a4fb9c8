/* Which blocks are free. None of this is stored: a mount derives it from the files. */
#include "bbfs/store.h"

#define RESERVE_BLOCKS_MAX (64 * BB_MIB / BLOCK)
#define RECYCLED_PER_POLL 512

static void
mark(struct bbfs *fs, struct member *member, uint64_t block, uint64_t count, bool used)
{
	member->free_blocks += used ? -count : count;
	fs->space.free_blocks += used ? -count : count;
	while (count > 0) {
		uint64_t index = block / 64;
		uint64_t step = bb_min(count, 64 - block % 64);
		uint64_t bits = UINT64_MAX >> (64 - step) << block % 64;
		uint64_t before = bitset_word(&member->used, index);
		uint64_t after = used ? before | bits : before & ~bits;

		assert((before ^ after) == bits);
		bbfs_bitset_store(&member->used, index, after);
		if ((before == 0 || after == 0) && index < member->broken.size) {
			uint64_t word = bitset_word(&member->broken, index / 64);

			bbfs_bitset_store(&member->broken, index / 64, word ^ UINT64_C(1) << index % 64);
		}
		block += step;
		count -= step;
	}
}

void
bbfs_space_init(struct bbfs *fs)
{
	struct space *space = &fs->space;

	for (uint32_t i = 0; i < fs->member_count; i++) {
		struct member *member = &fs->members[i];

		bbfs_bitset_init(&member->used, member->blocks);
		bbfs_bitset_init(&member->broken, member->blocks / 64);
		member->free_blocks = member->blocks;
		space->free_blocks += member->blocks;
		mark(fs, member, 0, LABEL_COPIES + member->ring_blocks, true);
	}
	space->capacity_blocks =
		space->free_blocks - IO_BLOCKS_MAX - bb_min(space->free_blocks / 256, RESERVE_BLOCKS_MAX);
}

bool
bbfs_space_claim(struct bbfs *fs, uint64_t address, uint64_t count)
{
	struct member *member = &fs->members[address_member(address)];

	if (bbfs_bitset_clear_run(&member->used, address_block(address), count) != count) {
		return false;
	}
	mark(fs, member, address_block(address), count, true);
	return true;
}

/* The least busy of those with the most room for it, taking turns among equals. */
static uint32_t
choose_member(struct bbfs *fs, uint64_t count)
{
	uint32_t best = fs->space.next_member;

	for (uint32_t i = 1; i < fs->member_count; i++) {
		uint32_t other = (fs->space.next_member + i) % fs->member_count;
		uint64_t best_room = bb_min(fs->members[best].free_blocks, count);
		uint64_t room = bb_min(fs->members[other].free_blocks, count);

		if (room > best_room ||
		    (room == best_room && fs->members[other].busy_blocks < fs->members[best].busy_blocks)) {
			best = other;
		}
	}
	fs->space.next_member = best + 1 < fs->member_count ? best + 1 : 0;
	return best;
}

static uint64_t
next_clear_or_first(const struct bitset *set, uint64_t from)
{
	uint64_t found = bbfs_bitset_next_clear(set, from);

	return found != BITSET_NONE ? found : bbfs_bitset_next_clear(set, 0);
}

/* Single blocks fill the lowest holes, which leaves long runs for the larger writes that sweep the device. */
static uint64_t
choose_block(const struct member *member, uint64_t count)
{
	if (count == 1) {
		return bbfs_bitset_next_clear(&member->used, 0);
	}
	if (bbfs_bitset_clear_run(&member->used, member->cursor, count) == count) {
		return member->cursor;
	}
	uint64_t word = next_clear_or_first(&member->broken, member->cursor / 64);

	return word != BITSET_NONE ? word * 64 : next_clear_or_first(&member->used, member->cursor);
}

void
bbfs_space_allocate(struct bbfs *fs, uint64_t count, struct run_list *runs)
{
	while (count > 0) {
		uint32_t index = choose_member(fs, count);
		struct member *member = &fs->members[index];
		uint64_t block = choose_block(member, count);
		struct run *run = bbfs_must(bb_pool_get(&fs->run_pool));

		run->address = address_of(index, block);
		run->count = bbfs_bitset_clear_run(&member->used, block, count);
		mark(fs, member, block, run->count, true);
		if (count > 1) {
			member->cursor = block + run->count;
		}
		count -= run->count;
		STAILQ_INSERT_TAIL(runs, run, link);
	}
}

void
bbfs_space_free(struct bbfs *fs, const struct run *run)
{
	mark(fs, &fs->members[address_member(run->address)], address_block(run->address), run->count, false);
}

void
bbfs_space_retire(struct bbfs *fs, uint64_t address, uint64_t count)
{
	struct space *space = &fs->space;
	struct run *run = space->last_retired;

	if (!fs->loaded) {
		return;
	}
	if (!STAILQ_EMPTY(&space->retired) && run->sequence == fs->log.sequence &&
	    run->address + run->count == address && run->count < IO_BLOCKS_MAX) {
		run->count += count;
		return;
	}
	run = bbfs_must(bb_pool_get(&fs->run_pool));
	*run = (struct run){.address = address, .count = count, .sequence = fs->log.sequence};
	STAILQ_INSERT_TAIL(&space->retired, run, link);
	space->last_retired = run;
}

int
bbfs_space_recycle(struct bbfs *fs, uint64_t sequence)
{
	int work = 0;

	for (; work < RECYCLED_PER_POLL; work++) {
		struct run *run = STAILQ_FIRST(&fs->space.retired);

		if (run == NULL || run->sequence > sequence) {
			break;
		}
		STAILQ_REMOVE_HEAD(&fs->space.retired, link);
		bbfs_space_free(fs, run);
		bb_pool_put(&fs->run_pool, run);
	}
	return work;
}
