#include <stdio.h>

#include "bbfs/store.h"
#include "calls.h"

static const char *
numbered(uint64_t number)
{
	static char name[32];

	snprintf(name, sizeof(name), "file%" PRIu64, number);
	return name;
}

static uint64_t
fill_log(void)
{
	uint64_t count = 0;
	int status;

	while ((status = make(numbered(count), S_IFREG)) == 0) {
		count++;
	}
	ASSERT_EQ(status, -ENOSPC);
	return count;
}

TEST(a_full_log_refuses_growth_but_goes_on_changing_and_empties)
{
	MOUNTED(16);
	ASSERT_EQ(fill(make_file("data"), 0, 8192, 'a'), 0);

	uint64_t count = fill_log();

	CU_ASSERT(count > 4000 && info().free_inodes == 0);
	ASSERT_EQ(fill(ino_of("data"), 8192, BB_MIB, 'b'), -ENOSPC);
	for (uint64_t i = 0; i < 50000; i++) {
		ASSERT_EQ(set(numbered(i % 7), BBFS_SET_UID, (struct bbfs_attr){.uid = i}), 0);
		if (i % 50 == 0) {
			ASSERT_EQ(fill(ino_of("data"), 100, 5000, 'c'), 0);
		}
	}
	crash_and_mount();
	for (uint64_t i = 0; i < count; i++) {
		ASSERT_EQ(unlink_at(numbered(i)), 0);
	}
	ASSERT_EQ(fill_log(), count);
}

/* The label is what frees the ring, so this is the hardest case: the head runs on while the tail stands. */
TEST(crashing_again_and_again_while_the_log_is_tight_does_not_wedge_it)
{
	MOUNTED(16);
	uint64_t count = fill_log();
	uint64_t busy = 0;

	ASSERT_EQ(sync_store(), 0);
	for (int round = 0; round < 60; round++) {
		struct bbfs_attr attr = {0};

		for (int steps = 0; steps < 40 + round; steps++) {
			while (bbfs_setattr(rig->fs, &caller, BBFS_ROOT, BBFS_SET_GID, &attr) == 0) {
			}
			busy += rig->fs->log.open_bytes == sizeof(struct batch);
			rig->stalled_buffer = rig->fs->labeller.block;
			rig_step(rig);
		}
		rig->stalled_buffer = NULL;
		crash_and_mount();
	}
	CU_ASSERT(busy > 0);
	ASSERT_EQ(info().inodes, count + 1);
	ASSERT_EQ(unlink_at(numbered(0)) | sync_store(), 0);
}

TEST(replay_reads_in_proportion_to_what_is_live_and_keeps_old_request_ids)
{
	uint64_t result = 0;

	MOUNTED(4096);
	caller.request_id = 42;
	uint64_t ino = make_file("f");

	caller.request_id = 0;
	for (int i = 0; i < 20000; i++) {
		ASSERT_EQ(set("f", BBFS_SET_UID, (struct bbfs_attr){.uid = i}) | sync_store(), 0);
	}
	rig->disks[0].counts[BBFS_DEVICE_READ] = 0;
	crash_and_mount();
	CU_ASSERT(rig->disks[0].counts[BBFS_DEVICE_READ] <
		  45); /* of 1 MiB each; all of it would take over 100 */
	ASSERT_EQ(attr_of("f").uid, 19999);
	CU_ASSERT(bbfs_recall(rig->fs, 42, &result) && result == ino);
	CU_ASSERT_FALSE(bbfs_recall(rig->fs, 43, &result));
}

TEST(the_latest_request_ids_are_recalled_and_older_ones_make_way)
{
	uint64_t result;

	MOUNTED(16);
	for (caller.request_id = 1; caller.request_id <= 3000; caller.request_id++) {
		ASSERT_EQ(set("/", BBFS_SET_CHOWN, (struct bbfs_attr){0}), 0);
	}
	ASSERT_EQ(sync_store(), 0);
	crash_and_mount();
	for (uint64_t token = 1; token <= 3000; token++) {
		ASSERT_EQ(bbfs_recall(rig->fs, token, &result), token > 3000 - 1024);
	}
}

#define FINGERPRINT 0xfeedf00d

static uint64_t next_spent_token;

static void
write_in_its_place(struct bbfs *fs, struct bbfs_io *io)
{
	io->fingerprint = FINGERPRINT;
	io->spent_request_id = next_spent_token;
	rig_set_crcs(io);
	bbfs_write(fs, io);
}

static int
write_as(uint64_t ino, uint64_t token, uint64_t spent_token)
{
	caller.request_id = token;
	next_spent_token = spent_token;
	return await(begin(write_in_its_place, ino, 0, 2 * RIG_BLOCK, 'w'));
}

TEST(a_stream_of_writes_takes_one_place_for_its_request_ids)
{
	uint64_t result = 0;

	MOUNTED(16);
	uint64_t ino = make_file("f");

	ASSERT_EQ(write_as(ino, 1, 0), 0);
	for (uint64_t token = 10; token < 3000; token++) {
		ASSERT_EQ(write_as(ino, token, token - 1), 0);
	}
	crash_and_mount();
	CU_ASSERT(bbfs_recall_write(rig->fs, 1, FINGERPRINT, &result) && result == 2);
	CU_ASSERT(bbfs_recall_write(rig->fs, 2999, FINGERPRINT, &result) && result == 0);
	CU_ASSERT_FALSE(bbfs_recall_write(rig->fs, 2998, FINGERPRINT, &result));
}

TEST(a_write_is_not_taken_for_another_change_that_had_its_request_id)
{
	uint64_t result;

	MOUNTED(16);
	caller.request_id = 1;
	uint64_t ino = make_file("f");

	ASSERT_EQ(write_as(ino, 2, 0), 0);
	CU_ASSERT_FALSE(bbfs_recall_write(rig->fs, 1, 0, &result));
	CU_ASSERT_FALSE(bbfs_recall_write(rig->fs, 2, FINGERPRINT + 1, &result));
	CU_ASSERT(bbfs_recall_write(rig->fs, 2, FINGERPRINT, &result));
}

TEST(a_write_does_not_take_over_a_place_that_the_ring_is_about_to_reach)
{
	uint64_t result;

	MOUNTED(16);
	uint64_t ino = make_file("f");

	for (uint64_t token = 1; token <= 1024; token++) {
		ASSERT_EQ(write_as(ino, token, 0), 0);
	}
	ASSERT_EQ(write_as(ino, 5000, 2), 0);
	for (uint64_t token = 1025; token <= 1024 + 512; token++) {
		ASSERT_EQ(write_as(ino, token, 0), 0);
	}
	CU_ASSERT(bbfs_recall_write(rig->fs, 5000, FINGERPRINT, &result));
}

TEST(a_huge_file_is_freed_over_many_polls_while_its_space_is_at_once_on_offer)
{
	MOUNTED(64);
	uint64_t ino = make_file("f");
	int polls = 0;

	for (uint64_t i = 0; i < 2000; i++) {
		ASSERT_EQ(fill(ino, i * 4 * BB_MIB, 1, 'a'), 0);
	}
	ASSERT_EQ(unlink_at("f"), 0);
	ASSERT_EQ(info().free_bytes, info().total_bytes);
	for (; rig->fs->forest.detached != NULL; polls++) {
		bbfs_poll(rig->fs);
	}
	CU_ASSERT(polls > 100);
	ASSERT_EQ(fill_store(make_file("g"), 'b'), info().total_bytes);
}

/* ---- Damage ---- */

static uint64_t
head_offset(void)
{
	return address_block(bbfs_log_address(rig->fs, rig->fs->log.head)) * BLOCK;
}

/* Returns where its batch is. */
static uint64_t
commit_file(const char *name)
{
	uint64_t offset = head_offset();

	make_file(name);
	ASSERT_EQ(sync_store(), 0);
	return offset;
}

static int
mount_with_damage_at(uint64_t offset)
{
	rig_crash(rig, true);
	rig_poke(&rig->disks[0], offset + 60, "damage", 6);
	return rig_mount(rig);
}

TEST(a_torn_last_commit_is_dropped)
{
	MOUNTED(16);
	commit_file("a");
	ASSERT_EQ(mount_with_damage_at(commit_file("b")), 0);
	CU_ASSERT(ino_of("a") != 0 && ino_of("b") == 0);
}

TEST(damage_before_a_later_commit_is_refused)
{
	MOUNTED(16);
	uint64_t offset = commit_file("a");

	commit_file("b");
	ASSERT_EQ(mount_with_damage_at(offset), -EUCLEAN);
	ASSERT_HAS(rig->error.text, "disk0: the log is damaged at byte 12288 (later commits follow");
}

TEST(damage_to_the_last_commit_is_refused_after_a_pause_or_a_clean_stop)
{
	for (int clean = 0; clean <= 1; clean++) {
		MOUNTED(16);
		uint64_t offset = commit_file("a");

		if (clean) {
			ASSERT_EQ(rig_unmount(rig), 0);
		} else {
			rig_settle(rig);
			rig->now_ns += BB_NS_PER_SEC;
			rig_settle(rig);
		}
		ASSERT_EQ(mount_with_damage_at(offset), -EUCLEAN);
		ASSERT_HAS(rig->error.text, "a commit that was durable is unreadable");
	}
}

TEST(a_last_commit_whose_data_is_missing_is_dropped_for_good)
{
	static uint8_t block[BLOCK];

	MOUNTED(16);
	uint64_t ino = make_file("f");

	ASSERT_EQ(fill(ino, 0, BLOCK, 'a') | fill(ino, 0, BLOCK, 'b'), 0);

	uint64_t offset = find_block(&rig->disks[0], 'b');

	ASSERT_EQ(mount_with_damage_at(offset), 0);
	ASSERT_HAS(rig->last_line, "did not reach the devices whole");
	ASSERT_EQ(holds(ino, 0, BLOCK, 'a'), 1);
	rig_poke(&rig->disks[0], offset, memset(block, 'b', BLOCK), BLOCK);
	crash_and_mount();
	ASSERT_EQ(holds(ino, 0, BLOCK, 'a'), 1);
}

/* Changes a byte of a batch and mends its CRC, as a fault in memory would. */
TEST(a_log_with_any_byte_wrong_is_mounted_or_refused_without_a_crash)
{
	static uint8_t image[8 * BLOCK];
	int refused = 0;

	MOUNTED(16);
	ASSERT_EQ(make("d", S_IFDIR) | fill(make_file("d/f"), 0, 10000, 'a') | sync_store(), 0);

	uint64_t offset = head_offset();

	ASSERT_EQ(make_symlink("l", "d") | move("d/f", "g", 0) | rmdir_at("d"), 0);
	ASSERT_EQ(resize(ino_of("g"), 5000) | rig_unmount(rig), 0);
	memcpy(image, rig->disks[0].medium.bytes, sizeof(image));
	for (; offset < sizeof(image); offset += BLOCK) {
		for (size_t at = offsetof(struct batch, next); at < ((struct batch *)(image + offset))->size;
		     at++) {
			struct batch *batch = (struct batch *)(rig->disks[0].medium.bytes + offset);

			rig_poke(&rig->disks[0], 0, image, sizeof(image));
			((uint8_t *)batch)[at] ^= 1 << at / 8 % 8;
			batch->crc = bbfs_batch_crc(batch);
			refused += rig_mount(rig) != 0;
			CU_ASSERT(rig->mount_status == 0 || rig->mount_status == -EUCLEAN);
			rig_crash(rig, false);
		}
	}
	CU_ASSERT(refused > 100);
}
