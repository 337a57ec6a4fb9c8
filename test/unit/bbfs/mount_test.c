#include <stdio.h>
#include <sys/xattr.h>
#include <zlib.h>

#include "bbfs/store.h"
#include "calls.h"

/* With nothing written. */
static void
assert_refused(uint32_t which, int status, const char *text)
{
	for (uint32_t i = 0; i < rig->disk_count; i++) {
		rig->disks[i].counts[BBFS_DEVICE_WRITE] = 0;
	}
	ASSERT_EQ(rig_mount_some(rig, which, false), status);
	ASSERT_HAS(rig->error.text, text);
	for (uint32_t i = 0; i < rig->disk_count; i++) {
		ASSERT_EQ(rig->disks[i].counts[BBFS_DEVICE_WRITE], 0);
	}
}

static void
format(uint32_t which)
{
	ASSERT_EQ(rig_mount_some(rig, which, true), 0);
	ASSERT_EQ(rig_unmount(rig), 0);
}

TEST(blank_devices_are_formatted_once)
{
	MOUNTED(16, 16);
	struct bbfs_info first = info();

	CU_ASSERT(first.formatted && first.inodes == 1 && attr_of("/").mode == (S_IFDIR | 01777));
	ASSERT_EQ(rig_unmount(rig) | rig_mount(rig), 0);
	CU_ASSERT(!info().formatted && memcmp(info().secret, first.secret, sizeof(first.secret)) == 0);
}

TEST(a_device_of_many_tebibytes_is_formatted_in_a_few_writes)
{
	BLANK(16);
	struct disk *disk = rig_add_disk(rig, 8192 * BB_GIB, false);

	ASSERT_EQ(rig_mount_some(rig, 2, false), 0);
	CU_ASSERT(disk->counts[BBFS_DEVICE_WRITE] < 10 && info().total_bytes > 8050 * BB_GIB);
	ASSERT_EQ(fill(make_file("f"), 0, BB_MIB, 'a') | rig_unmount(rig) | rig_mount_some(rig, 2, false), 0);
	ASSERT_EQ(holds(ino_of("f"), 0, BB_MIB, 'a'), 1);
}

TEST(foreign_data_at_either_end_is_refused_unless_it_is_to_be_erased)
{
	static const uint64_t offsets[] = {0, BB_MIB - 1, 15 * BB_MIB, 16 * BB_MIB - 1};

	for (size_t i = 0; i < BB_COUNT_OF(offsets); i++) {
		BLANK(16, 16);
		rig_poke(&rig->disks[1], offsets[i], "x", 1);
		assert_refused(3, -EMEDIUMTYPE,
			       "disk1 holds data that is not bbfs; pass --format to erase it");
		format(3);
		ASSERT_EQ(rig_mount(rig), 0);
	}
}

TEST(a_small_device_or_none_is_refused)
{
	BLANK(16, 15);
	assert_refused(3, -ENOSPC, "disk1 is too small, at 15");
	assert_refused(0, -EINVAL, "cannot have 0 devices");
}

TEST(a_missing_member_is_refused_even_with_a_blank_in_its_place)
{
	BLANK(16, 16, 16);
	format(3);
	assert_refused(1, -ENODEV, "disk0 belongs to a store of 2 devices, of which number");
	assert_refused(2, -ENODEV, "is missing");
	assert_refused(5, -ENODEV, "is missing");
}

TEST(members_of_two_stores_are_refused)
{
	BLANK(16, 16);
	format(1);
	format(2);
	assert_refused(3, -EINVAL, "belong to different stores");
}

TEST(a_copy_of_a_member_is_refused_beside_it_or_once_it_is_out_of_date)
{
	BLANK(16, 16, 16);
	format(1);
	rig_poke(&rig->disks[1], 0, rig->disks[0].medium.bytes, BB_MIB);
	assert_refused(3, -EINVAL, "are the same member of one store");
	ASSERT_EQ(rig_mount_some(rig, 5, false), 0);
	ASSERT_EQ(rig_unmount(rig), 0);
	assert_refused(6, -EUCLEAN, "disk1 is an old copy, from before disk2 joined");
}

TEST(a_device_that_has_shrunk_is_refused)
{
	BLANK(32);
	format(1);
	rig->disks[0].device.size_bytes -= BLOCK;
	assert_refused(1, -EUCLEAN, "disk0 has shrunk from 33554432 to 33550336 bytes");
}

TEST(a_newer_format_is_refused_by_name)
{
	BLANK(16);
	format(1);

	struct label label = *(struct label *)rig->disks[0].medium.bytes;

	label.version = 2;
	label.crc = bbfs_label_crc(&label);
	rig_poke(&rig->disks[0], 0, &label, sizeof(label));
	assert_refused(1, -EPROTONOSUPPORT,
		       "disk0 holds bbfs format 2, and this version reads up to format 1");
}

TEST(one_damaged_label_is_mended_and_two_are_refused)
{
	BLANK(16);
	format(1);
	for (uint64_t copy = 0; copy < LABEL_COPIES; copy++) {
		rig_poke(&rig->disks[0], copy * BLOCK + offsetof(struct label, version), "x", 1);
		ASSERT_EQ(rig_mount(rig), 0);
		ASSERT_EQ(rig_unmount(rig), 0);
	}
	rig_poke(&rig->disks[0], 200, "x", 1);
	rig_poke(&rig->disks[0], BLOCK + 200, "x", 1);
	assert_refused(1, -EUCLEAN, "disk0: both copies of its bbfs label are damaged");
}

TEST(a_device_that_fails_during_the_mount_is_named)
{
	for (int op = BBFS_DEVICE_READ; op <= BBFS_DEVICE_FLUSH; op++) {
		BLANK(16);
		rig->failing_ops = 1 << op;
		rig->fail_one_in = 1;
		ASSERT_EQ(rig_mount(rig), -EIO);
		ASSERT_HAS(rig->error.text, "disk0 failed while the store was being mounted");
	}
}

TEST(a_blank_device_joins_and_adds_its_space)
{
	MOUNTED(16);
	uint64_t size = fill_store(make_file("old"), 'a');

	ASSERT_EQ(rig_unmount(rig), 0);
	rig_add_disk(rig, 64 * BB_MIB, true);
	ASSERT_EQ(rig_mount(rig), 0);
	ASSERT_HAS(rig->last_line, "disk1 was blank, and has joined the store");
	CU_ASSERT(fill_store(make_file("new"), 'b') > 59 * BB_MIB);
	crash_and_mount();
	ASSERT_EQ(holds(ino_of("old"), 0, size, 'a'), 1);
	ASSERT_EQ(rig_unmount(rig), 0);
	assert_refused(1, -ENODEV, "is missing");
}

TEST(a_new_format_replays_nothing_of_the_old_and_shares_no_inode_number)
{
	MOUNTED(16);
	uint64_t old = make_file("old");

	for (int i = 0; i < 10; i++) {
		ASSERT_EQ(fill(old, 0, 100, 'a'), 0);
	}
	ASSERT_EQ(rig_unmount(rig), 0);
	format(1);
	ASSERT_EQ(rig_mount(rig), 0);
	CU_ASSERT(ino_of("old") == 0 && make_file("new") != old && ino_of("new") >> INO_BITS == 0);
	ASSERT_EQ(holds(old, 0, 100, 'a'), -ESTALE);
}

TEST(the_number_of_a_file_that_a_crash_undid_is_not_used_again)
{
	MOUNTED(16);
	uint64_t undone = make_file("f");

	crash_and_mount();
	CU_ASSERT(make_file("f") > undone);
}

TEST(an_unmount_waits_for_what_is_in_flight)
{
	MOUNTED(16);
	uint64_t ino = make_file("f");
	struct request *first = begin(bbfs_write, ino, 0, 100, 'a');
	struct request *second = begin(bbfs_write, ino, 100, 100, 'a');

	ASSERT_EQ(rig_unmount(rig) | await(first) | await(second), 0);
	crash_and_mount();
	ASSERT_EQ(holds(ino, 0, 200, 'a'), 1);
}

/* ---- A kept image: two devices of 16 MiB, end to end, stopped by a crash ---- */

#define IMAGE_DISK_BYTES (16 * BB_MIB)

static void
write_image(const char *path)
{
	MOUNTED(16, 16);
	become(1000, 100);
	ASSERT_EQ(make("d", S_IFDIR | 0750) | make_symlink("l", "d/f"), 0);
	uint64_t ino = make_file("d/old");

	ASSERT_EQ(fill(ino, 0, 200000, 'a') | fill(ino, 5000, 10, 'b') | resize(ino, 150000), 0);
	ASSERT_EQ(fill(make_file("gone"), 0, 1, 'g') | unlink_at("gone") | move("d/old", "d/f", 0), 0);
	ASSERT_EQ(bbfs_setxattr(rig->fs, &caller, ino, "user.a", "value", 5, 0), 0);
	ASSERT_EQ(bbfs_setxattr(rig->fs, &caller, ino, "user.b", "value", 5, 0), 0);
	ASSERT_EQ(bbfs_removexattr(rig->fs, &caller, ino, "user.b") | make_link("d/f", "hard"), 0);
	caller.request_id = 7;
	ASSERT_EQ(await(begin(bbfs_append, ino, 0, 9000, 'c')), 0);

	gzFile file = gzopen(path, "wb9");

	for (int i = 0; i < 2; i++) {
		ASSERT_EQ(gzwrite(file, rig->disks[i].medium.durable, IMAGE_DISK_BYTES), IMAGE_DISK_BYTES);
	}
	ASSERT_EQ(gzclose(file), Z_OK);
}

static void
mount_image(const char *path)
{
	gzFile file = gzopen(path, "rb");

	CU_ASSERT_PTR_NOT_NULL_FATAL(file);
	BLANK(16, 16);
	for (int i = 0; i < 2; i++) {
		ASSERT_EQ(gzread(file, rig->disks[i].medium.bytes, IMAGE_DISK_BYTES), IMAGE_DISK_BYTES);
	}
	gzclose(file);
	ASSERT_EQ(rig_mount(rig), 0);
}

/* When the format changes, BBFS_WRITE_IMAGE=PATH writes the image of the new one. The old ones stay. */
TEST(an_image_of_format_1_still_mounts)
{
	char text[BBFS_PATH_MAX];
	uint64_t offset;

	if (getenv("BBFS_WRITE_IMAGE") != NULL) {
		write_image(getenv("BBFS_WRITE_IMAGE"));
	}
	mount_image("test/unit/bbfs/format-1.img.gz");

	struct bbfs_attr attr = attr_of("d/f");

	CU_ASSERT(attr.size == 159000 && attr.nlink == 2 && attr.uid == 1000 && attr.gid == 100);
	CU_ASSERT(attr.mtime.sec == 1700000000 && attr_of("d").mode == (S_IFDIR | 0750));
	CU_ASSERT(ino_of("hard") == attr.ino && ino_of("gone") == 0 && info().inodes == 4);
	CU_ASSERT(holds(attr.ino, 0, 5000, 'a') == 1 && holds(attr.ino, 5000, 10, 'b') == 1);
	CU_ASSERT(holds(attr.ino, 5010, 144990, 'a') == 1 && holds(attr.ino, 150000, 9000, 'c') == 1);
	CU_ASSERT(bbfs_readlink(rig->fs, ino_of("l"), text) == 3 && memcmp(text, "d/f", 3) == 0);
	CU_ASSERT(bbfs_listxattr(rig->fs, attr.ino, text, sizeof(text)) == 7 && strcmp(text, "user.a") == 0);
	CU_ASSERT(bbfs_recall(rig->fs, 7, &offset) && offset == 150000);
}

TEST(a_label_that_claims_more_request_ids_than_the_log_can_hold_is_refused)
{
	struct label label;

	MOUNTED(16);
	ASSERT_EQ(rig_unmount(rig), 0);
	memcpy(&label, rig->disks[0].medium.bytes, sizeof(label));
	label.request_id_slots = REQUEST_ID_SLOTS_MAX;
	label.crc = bbfs_label_crc(&label);
	rig_poke(&rig->disks[0], 0, &label, sizeof(label));
	ASSERT_EQ(rig_mount(rig), -EUCLEAN);
}

/* Changes the newest batch of a store that has one directory, and makes its checksum right again. */
static void
forge_last_batch(void (*change)(struct batch *batch))
{
	static _Alignas(struct batch) char bytes[BLOCK];
	struct batch *batch = (struct batch *)bytes;

	MOUNTED(16);
	ASSERT_EQ(make("d", S_IFDIR), 0);
	ASSERT_EQ(sync_store(), 0);

	uint64_t offset = (LABEL_COPIES + rig->fs->log.head - 1) * BLOCK;

	ASSERT_EQ(rig_unmount(rig), 0);
	memcpy(bytes, rig->disks[0].medium.bytes + offset, BLOCK);
	change(batch);
	batch->crc = bbfs_batch_crc(batch);
	rig_poke(&rig->disks[0], offset, bytes, BLOCK);
}

static void
lead_back(struct batch *batch)
{
	batch->next--;
}

static void
miscount_links(struct batch *batch)
{
	((struct inode_record *)(batch + 1))->nlink = 1;
}

TEST(a_log_that_leads_back_into_itself_or_miscounts_a_directory_is_refused)
{
	forge_last_batch(lead_back);
	assert_refused(1, -EUCLEAN, "a record is malformed");
	forge_last_batch(miscount_links);
	assert_refused(1, -EUCLEAN, "its files do not add up");
}
