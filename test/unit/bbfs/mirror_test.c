/* What a store has for mirroring another file system. */
#include "bbfs/mirror.h"
#include "calls.h"

#define BLOCK RIG_BLOCK
#define UNIT ((uint64_t)BBFS_EVICT_UNIT)

static void
fill_checked(struct bbfs *fs, struct bbfs_io *io)
{
	rig_set_crcs(io);
	bbfs_fill(fs, io);
}

TEST(filling_and_evicting_last_and_leave_the_attributes_alone)
{
	const struct bbfs_attr far = {
		.size = 8 * UNIT, .mode = 04750, .uid = 7, .gid = 8, .mtime = {1000, 5}};
	bool is_data;

	MOUNTED(16);

	uint64_t ino = make_file("/a");
	uint64_t free_bytes = info().free_bytes;

	ASSERT_EQ(bbfs_mirror_attr(rig->fs, ino, &far), 0);

	for (int round = 1; round <= 150; round++) {
		ASSERT_EQ(await(begin(fill_checked, ino, BLOCK, 4 * UNIT, round)), 0);
		ASSERT_EQ(bbfs_evict(rig->fs, ino, UNIT, 2 * UNIT), 0);
		ASSERT_EQ(sync_store(), 0);
		if (round % 50 == 0) {
			crash_and_mount();
		}
	}
	CU_ASSERT(holds(ino, BLOCK, UNIT - BLOCK, 150) == 1 && holds(ino, UNIT, 2 * UNIT, 0) == 1);
	ASSERT_EQ(holds(ino, 3 * UNIT, UNIT + BLOCK, 150), 1);
	ASSERT_EQ(attr_of("/a").allocated_bytes, 2 * UNIT);
	ASSERT_EQ(free_bytes - info().free_bytes, 2 * UNIT);
	CU_ASSERT(attr_of("/a").mode == (S_IFREG | 04750) && attr_of("/a").mtime.sec == 1000);

	CU_ASSERT(bbfs_run_end(rig->fs, ino, 5, 8 * UNIT, &is_data) == BLOCK && !is_data);
	CU_ASSERT(bbfs_run_end(rig->fs, ino, UNIT, 8 * UNIT, &is_data) == 3 * UNIT && !is_data);
	CU_ASSERT(bbfs_run_end(rig->fs, ino, 3 * UNIT, 8 * UNIT, &is_data) == 4 * UNIT + BLOCK && is_data);
	CU_ASSERT(bbfs_run_end(rig->fs, ino, BLOCK, BLOCK + 9, &is_data) == BLOCK + 9 && is_data);
	ASSERT_EQ(bbfs_evict(rig->fs, ino, BLOCK, UNIT), -EINVAL);
	ASSERT_EQ(bbfs_evict(rig->fs, ino, 0, 8 * UNIT), 0);
	ASSERT_EQ(info().free_bytes, free_bytes);
	ASSERT_EQ(unlink_at("/a"), 0);
}

TEST(a_barred_directory_stops_a_walk_and_an_anchored_one_stays)
{
	struct bbfs_place place;

	MOUNTED(16);
	ASSERT_EQ(make("/d", S_IFDIR | 0755) ?: make("/e", S_IFDIR | 0755), 0);
	bbfs_bar(rig->fs, ino_of("/d"), true);
	bbfs_anchor(rig->fs, ino_of("/d"), true);
	ASSERT_EQ(bbfs_resolve(rig->fs, &caller, BBFS_ROOT, "d/x/y", BBFS_FOLLOW, &place), -EREMOTE);
	ASSERT_EQ(place.parent, ino_of("/d"));
	ASSERT_EQ(rmdir_at("/d"), -ENOTEMPTY);
	ASSERT_EQ(move("/e", "/d", 0), -ENOTEMPTY);
	bbfs_anchor(rig->fs, ino_of("/d"), false);
	ASSERT_EQ(rmdir_at("/d"), 0);
}
