/* Reading blocks where they lie. */
#include "unit/bbfs/calls.h"

static uint32_t crcs[BBFS_IO_MAX / BBFS_BLOCK_SIZE + 1];
static struct bbfs_io io;

static void
mount_in_memory(void)
{
	MOUNTED(16);
	rig->disks[0].device.memory = (const char *)rig->disks[0].medium.bytes;
}

static bool
borrow(uint64_t ino, uint64_t offset, uint64_t length, struct bbfs_zero_copy *zero_copy)
{
	io = (struct bbfs_io){.ino = ino, .offset = offset, .length = length, .crcs = crcs};
	return bbfs_zero_copy_begin(rig->fs, &io, zero_copy);
}

TEST(only_blocks_in_a_row_in_memory_are_lent)
{
	struct bbfs_zero_copy zero_copy;

	mount_in_memory();

	uint64_t ino = make_file("/f");

	ASSERT_EQ(fill(ino, RIG_BLOCK, 40 * RIG_BLOCK + 10, 'a'), 0);
	CU_ASSERT_FATAL(borrow(ino, RIG_BLOCK + 5, BBFS_IO_MAX, &zero_copy));
	ASSERT_EQ(io.length, 40 * RIG_BLOCK + 5);
	io.buffer = (void *)zero_copy.blocks;
	CU_ASSERT(zero_copy.blocks[0] == 'a' && rig_crcs_match(&io));
	bbfs_zero_copy_end(rig->fs, &zero_copy);

	CU_ASSERT(!borrow(ino, 0, 2 * RIG_BLOCK, &zero_copy));
	CU_ASSERT(!borrow(ino, 41 * RIG_BLOCK + 10, 1, &zero_copy));
	CU_ASSERT(!borrow(BBFS_ROOT, 0, 1, &zero_copy));
	ASSERT_EQ(fill(ino, 3 * RIG_BLOCK, RIG_BLOCK, 'b'), 0);
	CU_ASSERT(!borrow(ino, RIG_BLOCK, 4 * RIG_BLOCK, &zero_copy));
	rig->disks[0].device.memory = NULL;
	CU_ASSERT(!borrow(ino, RIG_BLOCK, RIG_BLOCK, &zero_copy));
}

TEST(lent_blocks_outlast_their_file_and_writes_wait_for_them)
{
	struct bbfs_zero_copy zero_copy;

	mount_in_memory();

	uint64_t lent = make_file("/lent"), other = make_file("/other");

	ASSERT_EQ(fill(lent, 0, BBFS_IO_MAX, 'a'), 0);
	CU_ASSERT_FATAL(borrow(lent, 0, BBFS_IO_MAX, &zero_copy));
	ASSERT_EQ(unlink_at("/lent"), 0);

	struct request *write = begin(bbfs_write, other, 0, BBFS_IO_MAX, 'b');

	for (int i = 0; i < 32 && !bbfs_zero_copy_stalls_writes(rig->fs); i++) {
		ASSERT_EQ(await(write), 0);
		write = begin(bbfs_write, other, 0, BBFS_IO_MAX, 'b');
		rig_settle(rig);
	}
	CU_ASSERT_FATAL(bbfs_zero_copy_stalls_writes(rig->fs) && !write->done);
	CU_ASSERT(memchr(zero_copy.blocks, 'b', BBFS_IO_MAX) == NULL);
	bbfs_zero_copy_end(rig->fs, &zero_copy);
	ASSERT_EQ(await(write), 0);
}
