/* What a store has for being one shard of a cluster. */
#include <stdio.h>
#include <stdlib.h>

#include "bbfs/shard.h"
#include "calls.h"

#define BLOCK RIG_BLOCK

TEST(private_attributes_last_and_no_caller_sees_them)
{
	char value[8];

	MOUNTED(16);

	uint64_t ino = make_file("/a");
	struct bbfs_attr before = attr_of("/a");

	ASSERT_EQ(bbfs_get_private(rig->fs, ino, "x", value, sizeof(value)), -ENODATA);
	ASSERT_EQ(bbfs_set_private(rig->fs, ino, "x", "one", 4), 0);
	ASSERT_EQ(bbfs_set_private(rig->fs, BBFS_ROOT, "x", "", 0), 0);
	ASSERT_EQ(sync_store(), 0);
	crash_and_mount();
	ASSERT_EQ(bbfs_get_private(rig->fs, ino, "x", value, 3), -ERANGE);
	ASSERT_EQ(bbfs_get_private(rig->fs, ino, "x", value, sizeof(value)), 4);
	CU_ASSERT_STRING_EQUAL(value, "one");
	ASSERT_EQ(bbfs_get_private(rig->fs, BBFS_ROOT, "x", NULL, 0), 0);
	ASSERT_EQ(attr_of("/a").ctime.nsec, before.ctime.nsec);
	ASSERT_EQ(bbfs_listxattr(rig->fs, ino, NULL, 0), 0);
	ASSERT_EQ(bbfs_getxattr(rig->fs, &caller, ino, "private.x", NULL, 0), -EOPNOTSUPP);
	ASSERT_EQ(bbfs_set_private(rig->fs, ino, "x", NULL, 0), 0);
	ASSERT_EQ(bbfs_set_private(rig->fs, ino, "x", NULL, 0), 0);
	ASSERT_EQ(bbfs_get_private(rig->fs, ino, "x", NULL, 0), -ENODATA);
	ASSERT_EQ(bbfs_set_private(rig->fs, ino + 1, "x", "", 0), -ESTALE);
}

static void
crash_after_sync(void)
{
	ASSERT_EQ(sync_store(), 0);
	crash_and_mount();
}

TEST(objects_last_out_of_sight_and_count_against_no_quota)
{
	uint64_t ino;

	MOUNTED(16);
	ASSERT_EQ(bbfs_set_user_quota(rig->fs, 0, BLOCK), 0);
	ASSERT_EQ(bbfs_find_object(rig->fs, "x"), 0);
	ASSERT_EQ(bbfs_remove_object(rig->fs, "x"), -ENOENT);
	ASSERT_EQ(bbfs_make_object(rig->fs, "x", &ino), 0);
	ASSERT_EQ(fill(ino, 100 * BLOCK, 8 * BLOCK, 1), 0);
	crash_after_sync();
	ASSERT_EQ(bbfs_find_object(rig->fs, "x"), ino);
	ASSERT_EQ(holds(ino, 100 * BLOCK, 8 * BLOCK, 1), 1);
	ASSERT_EQ(attr_of("/").nlink, 2);
	ASSERT_EQ(ino_of("/x"), 0);
	ASSERT_EQ(bbfs_shed(rig->fs, ino, 102 * BLOCK), 0);
	ASSERT_EQ(bbfs_data_end(rig->fs, ino), 102 * BLOCK);
	ASSERT_EQ(holds(ino, 102 * BLOCK, 6 * BLOCK, 0), 1);
	ASSERT_EQ(bbfs_remove_object(rig->fs, "x"), 0);
	crash_after_sync();
	ASSERT_EQ(info().free_bytes, info().total_bytes);
}

static uint64_t last_gone;

static void
note_gone(void *fs, uint64_t ino)
{
	last_gone = bbfs_blocks_elsewhere(fs, ino) > 0 ? ino : 0;
}

TEST(blocks_elsewhere_count_for_the_file_its_owner_and_its_directory)
{
	MOUNTED(16);
	ASSERT_EQ(make("/p", S_IFDIR | 0777), 0);
	ASSERT_EQ(bbfs_set_directory_quota(rig->fs, "p", 100 * BLOCK), 0);
	ASSERT_EQ(bbfs_set_user_quota(rig->fs, 7, 50 * BLOCK), 0);

	uint64_t ino = make_file("/p/a"), other = make_file("/p/b");

	ASSERT_EQ(bbfs_wrote_elsewhere(rig->fs, ino, 60 * BLOCK, 60, 0), 0);
	ASSERT_EQ(bbfs_wrote_elsewhere(rig->fs, ino, 10 * BLOCK, 10, 0), 0);
	crash_after_sync();
	ASSERT_EQ(attr_of("/p/a").size, 60 * BLOCK);
	ASSERT_EQ(attr_of("/p/a").allocated_bytes, 60 * BLOCK);
	ASSERT_EQ(bbfs_quota_room(rig->fs, other), 40 * BLOCK);
	CU_ASSERT_FALSE(bbfs_is_over_quota(rig->fs, ino));
	ASSERT_EQ(set("/p/a", BBFS_SET_UID, (struct bbfs_attr){.uid = 7}), 0);
	CU_ASSERT_TRUE(bbfs_is_over_quota(rig->fs, ino));
	ASSERT_EQ(bbfs_set_blocks_elsewhere(rig->fs, ino, 45), 0);
	bbfs_set_user_abroad(rig->fs, 7, 2 * BLOCK);
	ASSERT_EQ(bbfs_quota_room(rig->fs, ino), 3 * BLOCK);
	bbfs_watch(rig->fs, note_gone, rig->fs);
	ASSERT_EQ(bbfs_hold(rig->fs, ino), 0);
	ASSERT_EQ(unlink_at("/p/a"), 0);
	ASSERT_EQ(last_gone, 0);
	bbfs_release(rig->fs, ino);
	ASSERT_EQ(last_gone, ino);
	ASSERT_EQ(bbfs_quota_room(rig->fs, other), 100 * BLOCK);
}

TEST(the_end_of_a_files_data_covers_the_writes_under_way_and_not_its_size)
{
	MOUNTED(16);

	uint64_t ino = make_file("/a");

	ASSERT_EQ(resize(ino, 1000 * BLOCK), 0);
	ASSERT_EQ(bbfs_data_end(rig->fs, ino), 0);
	ASSERT_EQ(fill(ino, 70 * BLOCK, 1, 1), 0);

	struct request *write = begin(bbfs_write, ino, 200 * BLOCK, 5, 1);

	ASSERT_EQ(bbfs_data_end(rig->fs, ino), 200 * BLOCK + 5);
	ASSERT_EQ(bbfs_shed(rig->fs, ino, 0), -EBUSY);

	struct request *append = begin(bbfs_append, ino, 0, 9, 1);

	ASSERT_EQ(bbfs_data_end(rig->fs, ino), 1000 * BLOCK + 9);
	ASSERT_EQ(await(write), 0);
	ASSERT_EQ(await(append), 0);
}

static int
mark_file(struct bbfs_io *io)
{
	return bbfs_set_private(rig->fs, io->ino, "cut", "", 0);
}

static void
truncate_and_mark(struct bbfs *fs, struct bbfs_io *io)
{
	bbfs_truncate_along(fs, io, mark_file);
}

static int
object_to_it(struct bbfs_io *io)
{
	(void)io;
	return -EIO;
}

static void
truncate_in_vain(struct bbfs *fs, struct bbfs_io *io)
{
	bbfs_truncate_along(fs, io, object_to_it);
}

TEST(a_truncation_that_its_caller_objects_to_changes_nothing)
{
	MOUNTED(16);

	uint64_t ino = make_file("/a");

	ASSERT_EQ(fill(ino, 0, 2 * BLOCK, 1), 0);

	uint64_t free_bytes = info().free_bytes;

	ASSERT_EQ(await(begin(truncate_in_vain, ino, 100, 0, 0)), -EIO);
	ASSERT_EQ(info().free_bytes, free_bytes);
	crash_and_mount();
	ASSERT_EQ(holds(ino, 0, 2 * BLOCK, 1), 1);
}

static void
truncate_by_force(struct bbfs *fs, struct bbfs_io *io)
{
	bbfs_truncate_by_force(fs, io, mark_file);
}

TEST(a_block_that_a_forced_truncation_cannot_read_never_passes_for_good_again)
{
	MOUNTED(16);

	uint64_t ino = make_file("/a");

	ASSERT_EQ(fill(ino, 0, 3 * BLOCK, 1), 0);
	ASSERT_EQ(await(begin(truncate_by_force, ino, 2 * BLOCK + 100, 0, 0)), 0);
	ASSERT_EQ(holds(ino, 0, 2 * BLOCK + 100, 1), 1);
	rig->failing_ops = 1 << BBFS_DEVICE_READ;
	rig->fail_one_in = 1;
	ASSERT_EQ(await(begin(truncate_by_force, ino, BLOCK + 100, 0, 0)), 0);
	ASSERT_EQ(await(begin(truncate_by_force, ino, BLOCK + 50, 0, 0)), 0);
	rig->failing_ops = 0;
	crash_and_mount();
	ASSERT_EQ(attr_of("/a").size, BLOCK + 50);
	ASSERT_EQ(resize(ino, 3 * BLOCK), 0);
	ASSERT_EQ(holds(ino, 0, BLOCK, 1), 1);
	ASSERT_EQ(holds(ino, BLOCK + 200, 1, 1), -EBADMSG);
	ASSERT_EQ(holds(ino, 2 * BLOCK, BLOCK, 0), 1);
	ASSERT_EQ(fill(ino, BLOCK, BLOCK, 1), 0);
	ASSERT_EQ(holds(ino, 0, 2 * BLOCK, 1), 1);
}

TEST(a_crash_keeps_a_truncation_together_with_what_went_along)
{
	unsigned outcomes[2] = {0};

	for (int steps = 0; steps < 30; steps++) {
		MOUNTED(16);

		uint64_t ino = make_file("/a");

		ASSERT_EQ(fill(ino, 0, 2 * BLOCK, 1), 0);

		struct request *request = begin(truncate_and_mark, ino, 100, 0, 0);

		for (int i = 0; i < steps && !request->done; i++) {
			rig_step(rig);
		}
		crash_and_mount();
		free(request);

		bool marked = bbfs_get_private(rig->fs, ino, "cut", NULL, 0) == 0;

		ASSERT_EQ(attr_of("/a").size, marked ? 100 : 2 * BLOCK);
		outcomes[marked]++;
	}
	CU_ASSERT_TRUE(outcomes[false] > 0 && outcomes[true] > 0);
}

static bool
stop_at_b(void *seen_last, const char *name, uint64_t ino, bool last)
{
	*(bool *)seen_last = last;
	return strcmp(name, "b") == 0 && ino == 0;
}

TEST(a_gate_stops_a_walk_at_the_root_with_what_remains)
{
	struct bbfs_place place;
	bool last;

	MOUNTED(16);
	ASSERT_EQ(make("/a", S_IFDIR | 0777), 0);
	ASSERT_EQ(make_symlink("/a/l", "../b/c"), 0);
	ASSERT_EQ(bbfs_resolve_gated(rig->fs, &caller, 1, "a/l/d/", BBFS_FOLLOW, stop_at_b, &last, &place),
		  BBFS_STOPPED);
	CU_ASSERT_STRING_EQUAL(place.escape, "/b/c/d/");
	CU_ASSERT_FALSE(last);
	ASSERT_EQ(bbfs_resolve_gated(rig->fs, &caller, 1, "b//", BBFS_FOLLOW, stop_at_b, &last, &place),
		  BBFS_STOPPED);
	CU_ASSERT_TRUE(last);
	ASSERT_EQ(bbfs_resolve_gated(rig->fs, &caller, 1, "a/b", BBFS_FOLLOW, stop_at_b, &last, &place), 0);
}

static bool
all_but(uint64_t ino, void *left_out)
{
	return ino != *(uint64_t *)left_out;
}

static size_t
export_all(uint64_t left_out, char *parcels)
{
	struct bbfs_export export = {.with_root = true, .takes = all_but, .argument = &left_out};
	size_t size = 0;

	for (size_t more; (more = bbfs_export(rig->fs, &export, parcels + size, BBFS_PARCEL_MAX)) > 0;) {
		size += more;
	}
	return size;
}

/* With a crash whenever the log is busy, after which the store must add up. */
static void
import_all(const char *parcels, size_t size)
{
	int status;

	for (size_t done = 0; (status = bbfs_import(rig->fs, parcels, size, &done, "new")) == -EAGAIN;) {
		crash_after_sync();
	}
	ASSERT_EQ(status, 0);
	crash_after_sync();
}

TEST(a_namespace_moves_to_another_store_with_its_numbers)
{
	static char big[BBFS_XATTR_MAX], text[BBFS_PATH_MAX];
	char *parcels = malloc(BB_MIB);
	uint64_t orphan, result;

	MOUNTED(16);
	ASSERT_EQ(make("/t", S_IFDIR | 0750) | make("/t/d", S_IFDIR | 0700) | make("/stays", S_IFDIR), 0);
	ASSERT_EQ(bbfs_set_directory_quota(rig->fs, "t", 100 * BLOCK), 0);
	for (int i = 0; i < 1000; i++) {
		snprintf(text, sizeof(text), "/t/d/%d", i);
		make_file(text);
	}
	uint64_t ino = make_file("/t/a");

	ASSERT_EQ(sync_store(), 0);
	ASSERT_EQ(bbfs_wrote_elsewhere(rig->fs, ino, 60 * BLOCK, 60, 0), 0);
	ASSERT_EQ(bbfs_setxattr(rig->fs, &caller, ino, "user.a", big, sizeof(big), 0), 0);
	ASSERT_EQ(bbfs_setxattr(rig->fs, &caller, ino, "user.b", big, sizeof(big), 0), 0);
	ASSERT_EQ(make_link("/t/a", "/t/d/b") | make_symlink("/l", "t/a"), 0);
	ASSERT_EQ(set("/", BBFS_SET_MODE, (struct bbfs_attr){.mode = 0755}), 0);
	ASSERT_EQ(bbfs_create_unnamed(rig->fs, &caller, BBFS_ROOT, 0600, true, &orphan), 0);
	ASSERT_EQ(bbfs_note(rig->fs, 77, 5), 0);

	struct bbfs_attr directory = attr_of("/t/d"), top = attr_of("/t");
	size_t size = export_all(ino_of("/stays"), parcels);

	rig_free(rig);
	rig = rig_new(2);
	rig_add_disk(rig, 16 * BB_MIB, true);
	ASSERT_EQ(rig_mount(rig), 0);
	ASSERT_EQ(bbfs_plant(rig->fs, "t", &top), 0);
	for (int round = 0; round < 2; round++) {
		import_all(parcels, size);
		ASSERT_EQ(ino_of("/t/d/b"), ino);
		ASSERT_EQ(attr_of("/t/a").nlink, 2);
		ASSERT_EQ(attr_of("/t/d").mtime.nsec, directory.mtime.nsec);
		ASSERT_EQ(attr_of("/").mode, S_IFDIR | 0755);
		ASSERT_EQ(bbfs_quota_room(rig->fs, ino), 40 * BLOCK);
		ASSERT_EQ(bbfs_getxattr(rig->fs, &caller, ino, "user.b", NULL, 0), sizeof(big));
		ASSERT_EQ(bbfs_readlink(rig->fs, ino_of("/l"), text), 3);
		ASSERT_EQ(bbfs_get_private(rig->fs, top.ino, "new", NULL, 0), 0);
		ASSERT_EQ(ino_of("/stays"), 0);
		ASSERT_EQ(bbfs_hold(rig->fs, orphan), 0);
		CU_ASSERT_TRUE(bbfs_recall(rig->fs, 77, &result) && result == 5);
		ASSERT_EQ(info().inodes, 1006);
	}
	while (bbfs_clear(rig->fs, top.ino) == -EAGAIN) {
		ASSERT_EQ(sync_store(), 0);
	}
	crash_after_sync();
	ASSERT_EQ(info().inodes, 4);
	ASSERT_EQ(bbfs_import(rig->fs, parcels, 100, &(size_t){0}, NULL), -EINVAL);
	free(parcels);
}
