#include <stdio.h>

#include "calls.h"

#define BLOCK RIG_BLOCK

struct search {
	const char *directory;
	uint32_t uid;
	int64_t used_blocks;
};

static void
match(void *argument, const struct bbfs_quota *quota)
{
	struct search *search = argument;

	if (quota->directory != NULL ? strcmp(quota->directory, search->directory) == 0
				     : quota->uid == search->uid) {
		search->used_blocks = (int64_t)(quota->used_bytes / BLOCK);
	}
}

/* -1 if it is not listed. */
static int64_t
used_by(const char *directory, uint32_t uid)
{
	struct search search = {directory, uid, -1};

	bbfs_each_quota(rig->fs, match, &search);
	return search.used_blocks;
}

#define USER(uid) used_by("", uid)
#define DIRECTORY(name) used_by(name, UINT32_MAX)

static void
crash_after_sync(void)
{
	ASSERT_EQ(sync_store(), 0);
	crash_and_mount();
}

TEST(a_user_at_the_quota_can_overwrite_and_remove_but_not_grow)
{
	MOUNTED(16);
	ASSERT_EQ(bbfs_set_user_quota(rig->fs, 7, 10 * BLOCK), 0);
	become(7, 7);

	uint64_t a = make_file("/a"), b = make_file("/b");

	ASSERT_EQ(fill(a, 0, 8 * BLOCK, 1), 0);
	crash_after_sync();
	ASSERT_EQ(fill(b, 0, 3 * BLOCK, 2), -EDQUOT);
	ASSERT_EQ(attr_of("/b").size, 0);
	ASSERT_EQ(fill(b, 1000 * BLOCK, 2 * BLOCK, 2), 0);
	ASSERT_EQ(fill(b, 0, 1, 2), -EDQUOT);
	ASSERT_EQ(fill(a, 5, 7 * BLOCK, 3), 0);
	ASSERT_EQ(resize(a, 4 * BLOCK - 1), 0);
	ASSERT_EQ(USER(7), 6);
	ASSERT_EQ(unlink_at("/b"), 0);
	ASSERT_EQ(bbfs_quota_room(rig->fs, a), 6 * BLOCK);
	become(8, 8);
	ASSERT_EQ(fill(make_file("/c"), 0, 20 * BLOCK, 4), 0);
	ASSERT_EQ(bbfs_set_user_quota(rig->fs, 7, 0), 0);
	crash_after_sync();
	ASSERT_EQ(fill(a, 0, 20 * BLOCK, 5), 0);
}

TEST(writes_in_flight_cannot_pass_a_quota_together)
{
	struct request *requests[8];
	int refused = 0;

	MOUNTED(16);
	ASSERT_EQ(bbfs_set_user_quota(rig->fs, 0, 10 * BLOCK), 0);

	uint64_t file = make_file("/a");

	for (size_t i = 0; i < BB_COUNT_OF(requests); i++) {
		requests[i] = begin(bbfs_write, file, i * 2 * BLOCK, 2 * BLOCK, 1);
	}
	for (size_t i = 0; i < BB_COUNT_OF(requests); i++) {
		refused += await(requests[i]) == -EDQUOT;
	}
	ASSERT_EQ(refused, 3);
	ASSERT_EQ(USER(0), 10);
}

TEST(a_change_of_owner_moves_the_charge)
{
	MOUNTED(16);
	ASSERT_EQ(fill(make_file("/a"), 0, 5 * BLOCK, 1), 0);
	ASSERT_EQ(set("/a", BBFS_SET_UID, (struct bbfs_attr){.uid = 4000000000}), 0);
	for (int round = 0; round < 2; round++) {
		ASSERT_EQ(USER(0), -1);
		ASSERT_EQ(USER(4000000000), 5);
		crash_after_sync();
	}
}

static void
make_project(void)
{
	MOUNTED(16);
	ASSERT_EQ(make("/p", S_IFDIR | 0777), 0);
	ASSERT_EQ(make("/p/d", S_IFDIR | 0777), 0);
	ASSERT_EQ(make("/p/d/empty", S_IFDIR | 0777), 0);
	ASSERT_EQ(fill(make_file("/p/d/a"), 0, 3 * BLOCK, 1), 0);
	ASSERT_EQ(fill(make_file("/p/b"), 0, 2 * BLOCK, 1), 0);
	ASSERT_EQ(make_link("/p/b", "/p/d/b"), 0);
	ASSERT_EQ(bbfs_set_directory_quota(rig->fs, "p", 10 * BLOCK), 0);
}

TEST(a_directory_quota_counts_what_was_there_and_what_comes)
{
	make_project();
	ASSERT_EQ(DIRECTORY("p"), 5);
	ASSERT_EQ(make("/p/new", S_IFDIR | 0777), 0);
	ASSERT_EQ(fill(make_file("/p/new/c"), 0, 5 * BLOCK, 1), 0);
	ASSERT_EQ(move("/p", "/q", 0), 0);
	for (int round = 0; round < 2; round++) {
		ASSERT_EQ(DIRECTORY("q"), 10);
		ASSERT_EQ(fill(ino_of("/q/b"), 0, 3 * BLOCK, 1), -EDQUOT);
		crash_after_sync();
	}
	ASSERT_EQ(fill(make_file("/outside"), 0, 20 * BLOCK, 1), 0);
	ASSERT_EQ(bbfs_set_directory_quota(rig->fs, "q", 0), 0);
	ASSERT_EQ(DIRECTORY("q"), -1);
	ASSERT_EQ(fill(ino_of("/q/b"), 0, 3 * BLOCK, 1), 0);
	ASSERT_EQ(move("/q/d", "/d", 0), 0);
}

TEST(moves_and_links_do_not_get_round_a_directory_quota)
{
	make_project();
	ASSERT_EQ(make("/d", S_IFDIR | 0777), 0);
	ASSERT_EQ(fill(make_file("/big"), 0, 6 * BLOCK, 1), 0);
	ASSERT_EQ(move("/big", "/p/big", 0), -EDQUOT);
	ASSERT_EQ(make_link("/big", "/p/big"), -EXDEV);
	ASSERT_EQ(move("/d", "/p/e", 0), -EXDEV);
	ASSERT_EQ(move("/p/d", "/e", 0), -EXDEV);
	ASSERT_EQ(move("/p", "/d/p", 0), -EXDEV);
	ASSERT_EQ(move("/p/b", "/b", 0), -EXDEV);
	ASSERT_EQ(move("/p/d/a", "/a", 0), 0);
	ASSERT_EQ(move("/big", "/p/big", 0), 0);
	ASSERT_EQ(DIRECTORY("p"), 8);
	ASSERT_EQ(move("/p/big", "/a", RENAME_EXCHANGE), 0);
	ASSERT_EQ(DIRECTORY("p"), 5);
	ASSERT_EQ(move("/p/d", "/p/e", 0), 0);
}

TEST(a_quota_goes_with_its_directory)
{
	MOUNTED(16);
	ASSERT_EQ(make("/p", S_IFDIR | 0777), 0);
	ASSERT_EQ(bbfs_set_directory_quota(rig->fs, "p", BLOCK), 0);
	ASSERT_EQ(bbfs_hold(rig->fs, ino_of("/p")), 0);
	ASSERT_EQ(rmdir_at("/p"), 0);
	ASSERT_EQ(make("/p", S_IFDIR | 0777), 0);
	ASSERT_EQ(DIRECTORY("p"), -1);
	ASSERT_EQ(bbfs_set_directory_quota(rig->fs, "none", BLOCK), -ENOENT);
}

TEST(quotas_are_bounded_and_are_not_extended_attributes)
{
	MOUNTED(64);
	for (uint32_t uid = 0; uid < BBFS_QUOTAS_MAX; uid++) {
		ASSERT_EQ(bbfs_set_user_quota(rig->fs, uid, BLOCK), 0);
		ASSERT_EQ(uid % 256 == 0 ? sync_store() : 0, 0);
	}
	ASSERT_EQ(bbfs_set_user_quota(rig->fs, BBFS_QUOTAS_MAX, BLOCK), -E2BIG);
	ASSERT_EQ(bbfs_set_user_quota(rig->fs, 1, 2 * BLOCK), 0);
	ASSERT_EQ(bbfs_listxattr(rig->fs, BBFS_ROOT, NULL, 0), 0);
	ASSERT_EQ(bbfs_removexattr(rig->fs, &caller, BBFS_ROOT, "quota.1"), -EOPNOTSUPP);
	ASSERT_EQ(bbfs_setxattr(rig->fs, &caller, BBFS_ROOT, "user.a", "", 0, 0), 0);
}
