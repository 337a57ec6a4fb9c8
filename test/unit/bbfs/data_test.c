#include <stdio.h>
#include <unistd.h>

#include "calls.h"

TEST(overwriting_the_start_of_a_file_keeps_the_rest)
{
	MOUNTED(16);
	uint64_t ino = make_file("f");

	ASSERT_EQ(fill(ino, 0, 1000, 'a'), 0);
	ASSERT_EQ(fill(ino, 0, 10, 'b'), 0);
	crash_and_mount();
	ASSERT_EQ(attr_of("f").size, 1000);
	ASSERT_EQ(holds(ino, 0, 10, 'b'), 1);
	ASSERT_EQ(holds(ino, 10, 990, 'a'), 1);
	ASSERT_EQ(holds(ino, 10, 991, 'a'), 0);
}

TEST(extending_after_a_truncation_gives_zeros)
{
	static const uint64_t cuts[] = {0, 1, 4095, 4096, 5000, 131072, 131073};

	MOUNTED(16);
	uint64_t ino = make_file("f");

	for (size_t i = 0; i < BB_COUNT_OF(cuts); i++) {
		ASSERT_EQ(fill(ino, 0, 300000, 'a'), 0);
		ASSERT_EQ(resize(ino, cuts[i]), 0);
		ASSERT_EQ(i % 2 ? resize(ino, 300001) : fill(ino, 300000, 1, 0), 0);
		ASSERT_EQ(holds(ino, 0, cuts[i], 'a'), 1);
		ASSERT_EQ(holds(ino, cuts[i], 300001 - cuts[i], 0), 1);
	}
}

TEST(a_file_made_again_has_only_its_new_data)
{
	MOUNTED(16, 16);
	for (int round = 1; round < 200; round++) {
		uint64_t ino = make_file("f");

		ASSERT_EQ(fill(ino, 5000, 100000, round), 0);
		ASSERT_EQ(holds(ino, 0, 5000, 0), 1);
		ASSERT_EQ(holds(ino, 5000, 100000, round), 1);
		ASSERT_EQ(unlink_at("f"), 0);
		ASSERT_EQ(holds(ino, 0, 1, 0), -ESTALE);
	}
}

TEST(all_the_space_returns_each_time_that_a_full_store_is_emptied)
{
	MOUNTED(16);
	uint64_t total = info().total_bytes;

	for (int round = 1; round <= 20; round++) {
		ASSERT_EQ(fill_store(make_file("f"), round), total);
		ASSERT_EQ(info().free_bytes, 0);
		ASSERT_EQ(unlink_at("f"), 0);
		ASSERT_EQ(info().free_bytes, total);
	}
}

TEST(a_full_store_can_still_overwrite_and_truncate)
{
	MOUNTED(16);
	uint64_t ino = make_file("f");
	uint64_t size = fill_store(ino, 'a');
	struct request *requests[8];

	for (size_t i = 0; i < BB_COUNT_OF(requests); i++) {
		requests[i] = begin(bbfs_write, ino, i * BB_MIB + 1, BB_MIB, 'b');
	}
	for (size_t i = 0; i < BB_COUNT_OF(requests); i++) {
		ASSERT_EQ(await(requests[i]), 0);
	}
	ASSERT_EQ(fill(ino, size - 1, 2, 'c'), -ENOSPC);
	ASSERT_EQ(resize(ino, size - 1), 0);
	crash_and_mount();
	ASSERT_EQ(holds(ino, 1, 8 * BB_MIB, 'b'), 1);
	ASSERT_EQ(holds(ino, 8 * BB_MIB + 1, size - 8 * BB_MIB - 2, 'a'), 1);
}

TEST(devices_of_different_sizes_share_the_load_and_all_fill)
{
	MOUNTED(16, 64, 24);
	uint64_t ino = make_file("f");

	for (uint64_t i = 0; i < 9; i++) {
		ASSERT_EQ(fill(ino, i * BB_MIB, BB_MIB, 'a'), 0);
	}
	for (int i = 0; i < 3; i++) {
		rig->disks[i].counts[BBFS_DEVICE_READ] = 0;
	}
	ASSERT_EQ(holds(ino, 0, 9 * BB_MIB, 'a'), 1);
	for (int i = 0; i < 3; i++) {
		ASSERT_EQ(rig->disks[i].counts[BBFS_DEVICE_READ], 3);
	}
	ASSERT_EQ(fill_store(ino, 'b'), info().total_bytes);
	CU_ASSERT(info().total_bytes > 94 * BB_MIB);
	crash_and_mount();
	ASSERT_EQ(holds(ino, 0, info().total_bytes, 'b'), 1);
}

TEST(a_large_write_is_one_device_write_one_log_write_and_one_flush)
{
	MOUNTED(64);
	uint64_t ino = make_file("f");
	uint64_t *counts = rig->disks[0].counts;

	rig_settle(rig);
	counts[BBFS_DEVICE_WRITE] = counts[BBFS_DEVICE_FLUSH] = 0;
	ASSERT_EQ(fill(ino, 100, BB_MIB, 'a'), 0);
	ASSERT_EQ(counts[BBFS_DEVICE_WRITE], 2);
	ASSERT_EQ(counts[BBFS_DEVICE_FLUSH], 1);
}

TEST(writes_in_flight_together_share_commits_and_blocks)
{
	struct request *requests[100];

	MOUNTED(16);
	uint64_t ino = make_file("f");

	rig->disks[0].counts[BBFS_DEVICE_FLUSH] = 0;
	for (int i = 0; i < 100; i++) {
		requests[i] = begin(bbfs_write, ino, i * 37 % 100 * UINT64_C(1500), 1500, i * 37 % 100);
	}
	for (int i = 0; i < 100; i++) {
		ASSERT_EQ(await(requests[i]), 0);
	}
	CU_ASSERT(rig->disks[0].counts[BBFS_DEVICE_FLUSH] < 30);
	for (int i = 0; i < 100; i++) {
		ASSERT_EQ(holds(ino, i * UINT64_C(1500), 1500, i), 1);
	}
}

TEST(appends_follow_each_other_and_what_was_set_aside)
{
	uint64_t offset;

	MOUNTED(16);
	uint64_t ino = make_file("f");
	struct request *first = begin(bbfs_append, ino, 0, 10000, 'a');
	struct request *second = begin(bbfs_append, ino, 0, BB_MIB, 'b');

	ASSERT_EQ(bbfs_reserve_append(rig->fs, ino, 777, 0, &offset), 0);
	ASSERT_EQ(offset, 10000);
	ASSERT_EQ(await(first), 0);
	ASSERT_EQ(await(second), 0);
	ASSERT_EQ(bbfs_reserve_append(rig->fs, ino, 5, 0, &offset), 0);
	ASSERT_EQ(sync_store(), 0);
	crash_and_mount();
	ASSERT_EQ(await(begin(bbfs_append, ino, 0, 3, 'c')), 0);
	ASSERT_EQ(holds(ino, 0, 10000, 'a'), 1);
	ASSERT_EQ(holds(ino, 10777, BB_MIB, 'b'), 1);
	ASSERT_EQ(holds(ino, offset + 5, 3, 'c'), 1);
}

TEST(a_slow_reader_keeps_its_blocks_while_the_store_is_rewritten)
{
	MOUNTED(16);
	uint64_t ino = make_file("f");

	ASSERT_EQ(fill(ino, 0, 4096, 'a'), 0);

	struct request *slow = begin(bbfs_read, ino, 0, 4096, 0);

	rig->stalled_buffer = slow->buffer;
	for (int i = 0; i < 20; i++) {
		ASSERT_EQ(fill(ino, 0, 4096, 'b'), 0);
	}
	rig->stalled_buffer = NULL;
	rig_settle(rig);
	CU_ASSERT(slow->buffer[0] == 'a' && rig_crcs_match(&slow->io));
	ASSERT_EQ(await(slow), 0);
}

static int64_t
seek(uint64_t ino, uint64_t offset, int whence)
{
	uint64_t found;

	return bbfs_seek(rig->fs, ino, offset, whence, &found) ?: (int64_t)found;
}

TEST(a_sparse_file_takes_only_the_blocks_that_were_written)
{
	const uint64_t far = UINT64_C(1) << 50;

	MOUNTED(16);
	uint64_t ino = make_file("f");

	ASSERT_EQ(fill(ino, 8192, 4096, 'a'), 0);
	ASSERT_EQ(fill(ino, 5 * BB_GIB, 1, 'a'), 0);
	ASSERT_EQ(fill(ino, far, 10, 'b'), 0);
	ASSERT_EQ(fill(ino, INT64_MAX, 1, 'b'), -EFBIG);
	ASSERT_EQ(resize(ino, INT64_MAX), -EFBIG);
	crash_and_mount();
	ASSERT_EQ(attr_of("f").allocated_bytes, 3 * 4096);
	ASSERT_EQ(seek(ino, 5, SEEK_HOLE), 5);
	ASSERT_EQ(seek(ino, 5, SEEK_DATA), 8192);
	ASSERT_EQ(seek(ino, 8200, SEEK_HOLE), 12288);
	ASSERT_EQ(seek(ino, 6 * BB_GIB, SEEK_DATA), far);
	ASSERT_EQ(seek(ino, far, SEEK_HOLE), far + 10);
	ASSERT_EQ(seek(ino, far + 10, SEEK_HOLE), -ENXIO);
	ASSERT_EQ(resize(ino, BB_GIB), 0);
	ASSERT_EQ(seek(ino, 12288, SEEK_DATA), -ENXIO);
	ASSERT_EQ(attr_of("f").allocated_bytes, 4096);
}

TEST(a_damaged_block_is_reported_and_the_rest_stays_readable)
{
	MOUNTED(16);
	uint64_t ino = make_file("bad\nname");

	ASSERT_EQ(fill(ino, 0, 4096, 'a'), 0);
	ASSERT_EQ(fill(ino, 4096, 4096, 'b'), 0);
	rig_poke(&rig->disks[0], find_block(&rig->disks[0], 'a') + 7, "x", 1);
	ASSERT_EQ(holds(ino, 0, 1, 'a'), -EBADMSG);
	ASSERT_EQ(fill(ino, 100, 10, 'c'), -EIO);
	ASSERT_HAS(rig->last_line, "/bad?name, at byte 0: the block fails its checksum");
	ASSERT_EQ(resize(ino, 100), -EIO);
	ASSERT_EQ(holds(ino, 4096, 4096, 'b'), 1);
	ASSERT_EQ(fill(ino, 0, 4096, 'c'), 0);
	ASSERT_EQ(holds(ino, 0, 4096, 'c'), 1);
}

TEST(a_failed_read_or_write_names_the_file_and_changes_nothing)
{
	MOUNTED(16);
	uint64_t ino = make_file("f");

	ASSERT_EQ(fill(ino, 0, 8192, 'a'), 0);
	rig->failing_ops = 1 << BBFS_DEVICE_READ | 1 << BBFS_DEVICE_WRITE;
	rig->fail_one_in = 1;
	ASSERT_EQ(holds(ino, 4096, 1, 'a'), -EIO);
	ASSERT_HAS(rig->last_line, "/f, at byte 4096: cannot read disk0");
	ASSERT_EQ(fill(ino, 0, 16384, 'b'), -EIO);
	ASSERT_HAS(rig->last_line, "/f, at byte 0: cannot write disk0");
	rig->failing_ops = 0;
	ASSERT_EQ(holds(ino, 0, 8192, 'a'), 1);
	ASSERT_EQ(fill_store(ino, 'c'), info().total_bytes);
}

TEST(after_a_failed_flush_the_store_is_read_only)
{
	MOUNTED(16);
	uint64_t ino = make_file("f");

	ASSERT_EQ(fill(ino, 0, 4096, 'a'), 0);
	rig->failing_ops = 1 << BBFS_DEVICE_FLUSH;
	rig->fail_one_in = 1;
	ASSERT_EQ(fill(ino, 4096, 4096, 'b'), -EIO);
	ASSERT_HAS(rig->last_line, "disk0: cannot commit");
	rig->failing_ops = 0;
	ASSERT_EQ(make("g", S_IFREG), -EIO);
	ASSERT_EQ(fill(ino, 0, 1, 'b'), -EIO);
	ASSERT_EQ(sync_store(), -EIO);
	ASSERT_EQ(holds(ino, 0, 4096, 'a'), 1);
	ASSERT_EQ(rig_unmount(rig), -EIO);
	crash_and_mount();
	ASSERT_EQ(fill(ino, 0, 1, 'b'), 0);
}

TEST(a_write_that_a_labels_failed_flush_may_have_dropped_is_not_acknowledged)
{
	unsigned refused = 0;

	for (uint64_t seed = 0; seed < 200; seed++) {
		MOUNTED(16);
		uint64_t ino = make_file("f");

		ASSERT_EQ(fill(ino, 0, 4096, 'a'), 0);
		rig_settle(rig);
		/* After a quiet second the label is brought up to date, beside the next write. */
		rig->now_ns += BB_NS_PER_SEC;
		bbfs_poll(rig->fs);
		rig->random = seed;
		rig->failing_ops = 1 << BBFS_DEVICE_FLUSH;
		rig->fail_one_in = 2;

		int status = fill(ino, 0, 4096, 'b');

		rig->failing_ops = 0;
		crash_and_mount();
		refused += status != 0;
		ASSERT_EQ(holds(ino, 0, 4096, 'b') == 1 || status != 0, true);
	}
	CU_ASSERT(refused > 0 && refused < 200);
}

TEST(a_dying_device_does_not_flood_the_log)
{
	MOUNTED(16);
	uint64_t ino = make_file("f");
	unsigned lines = 0;

	ASSERT_EQ(fill(ino, 0, 4096, 'a'), 0);
	rig->failing_ops = 1 << BBFS_DEVICE_READ;
	rig->fail_one_in = 1;
	for (int i = 0; i < 1000; i++) {
		rig->last_line[0] = '\0';
		ASSERT_EQ(holds(ino, 0, 1, 'a'), -EIO);
		lines += rig->last_line[0] != '\0';
	}
	ASSERT_EQ(lines, 20);
	rig->now_ns += BB_NS_PER_SEC;
	ASSERT_EQ(holds(ino, 0, 1, 'a'), -EIO);
	ASSERT_HAS(rig->last_line, "cannot read disk0");
}

TEST(a_steady_load_asks_for_no_more_device_memory)
{
	MOUNTED(16);
	uint64_t ino = make_file("f");

	ASSERT_EQ(fill(ino, 0, 100000, 'a'), 0);
	ASSERT_EQ(fill(ino, 1, 5000, 'a'), 0);

	uint64_t before = rig->buffer_count;

	for (uint64_t i = 0; i < 1000; i++) {
		ASSERT_EQ(fill(ino, i * 90, 5000, 'b'), 0);
	}
	ASSERT_EQ(rig->buffer_count, before);
}

TEST(data_calls_refuse_what_is_not_a_file_or_is_too_long)
{
	MOUNTED(16);
	ASSERT_EQ(make_symlink("l", "x"), 0);
	ASSERT_EQ(fill(BBFS_ROOT, 0, 1, 'a'), -EISDIR);
	ASSERT_EQ(resize(ino_of("l"), 0), -EINVAL);
	ASSERT_EQ(fill(12345, 0, 1, 'a'), -ESTALE);
	ASSERT_EQ(fill(make_file("f"), 0, BBFS_IO_MAX + 1, 'a'), -EINVAL);
	ASSERT_EQ(fill(ino_of("f"), 100, 0, 'a'), 0);
	ASSERT_EQ(attr_of("f").size, 0);
}
