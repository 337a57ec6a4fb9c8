#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "calls.h"

#define DIRECTORY (S_IFDIR | 0755)

static struct bbfs_place place;

static int
resolve(const char *path, enum bbfs_follow follow)
{
	return bbfs_resolve(rig->fs, &caller, BBFS_ROOT, path, follow, &place);
}

static const char *
repeated(char byte, size_t count)
{
	static char text[BBFS_PATH_MAX + 1];

	memset(text, byte, count);
	text[count] = '\0';
	return text;
}

TEST(paths_follow_dots_slashes_and_links)
{
	char path[BBFS_PATH_MAX];

	MOUNTED(16);
	ASSERT_EQ(make("d", DIRECTORY) | make("d/e/", DIRECTORY), 0);
	ASSERT_EQ(make_symlink("d/up", "../d/e") | make_symlink("file", "d/up/f") |
			  make_symlink("loose", "d/new"),
		  0);
	uint64_t ino = make_file("d/e/f");

	ASSERT_EQ(ino_of("//d/./up/../e//f"), ino);
	CU_ASSERT(resolve("file", BBFS_FOLLOW) == 0 && place.ino == ino && place.links_followed == 2);
	CU_ASSERT(resolve("file", BBFS_NOFOLLOW) == 0 && place.ino == ino_of("file") && place.ino != ino);
	CU_ASSERT(resolve("d/up/", BBFS_NOFOLLOW) == 0 && place.ino == ino_of("d/e"));
	CU_ASSERT(resolve("d/up/", BBFS_ENTRY_ONLY) == 0 && place.ino == ino_of("d/up") &&
		  place.trailing_slash);
	CU_ASSERT(resolve("loose", BBFS_FOLLOW) == 0 && place.ino == 0 && place.parent == ino_of("d"));
	CU_ASSERT_STRING_EQUAL(place.name, "new");
	CU_ASSERT(resolve("", BBFS_FOLLOW) == 0 && place.ino == BBFS_ROOT && place.parent == 0);
	CU_ASSERT(bbfs_path_of(rig->fs, ino, path) == 0 && strcmp(path, "/d/e/f") == 0);
	CU_ASSERT(bbfs_path_of(rig->fs, BBFS_ROOT, path) == 0 && strcmp(path, "/") == 0);
	ASSERT_EQ(attr_of("file").size, 6);
}

TEST(bad_paths_give_the_errno_of_linux)
{
	MOUNTED(16);
	make_file("f");
	ASSERT_EQ(make_symlink("loop", "loop"), 0);
	ASSERT_EQ(resolve("no/x", BBFS_FOLLOW), -ENOENT);
	ASSERT_EQ(resolve("f/x", BBFS_FOLLOW), -ENOTDIR);
	ASSERT_EQ(resolve("f/", BBFS_NOFOLLOW), -ENOTDIR);
	ASSERT_EQ(resolve("f/.", BBFS_ENTRY_ONLY), -ENOTDIR);
	ASSERT_EQ(resolve("loop", BBFS_FOLLOW), -ELOOP);
	ASSERT_EQ(make(repeated('n', 255), S_IFREG), 0);
	ASSERT_EQ(make(repeated('n', 256), S_IFREG), -ENAMETOOLONG);
	ASSERT_EQ(resolve(repeated('/', 4095), BBFS_FOLLOW), 0);
	ASSERT_EQ(resolve(repeated('/', 4096), BBFS_FOLLOW), -ENAMETOOLONG);
	ASSERT_EQ(make_symlink("l", repeated('t', 4096)), -ENAMETOOLONG);
	ASSERT_EQ(make_symlink("l", ""), -ENOENT);
	ASSERT_EQ(make_symlink("l", repeated('t', 4095)), 0);
	ASSERT_EQ(bbfs_resolve(rig->fs, &caller, 77, "x", BBFS_FOLLOW, &place), -ESTALE);
}

TEST(a_path_that_leaves_the_store_says_what_remains)
{
	MOUNTED(16);
	ASSERT_EQ(make("d", DIRECTORY) | make_symlink("d/out", "/etc") | make_symlink("d/up", "../../x"), 0);
	ASSERT_EQ(resolve("d/out/passwd", BBFS_NOFOLLOW), BBFS_ESCAPED);
	CU_ASSERT_STRING_EQUAL(place.escape, "/etc/passwd");
	ASSERT_EQ(resolve("d/up/y", BBFS_FOLLOW), BBFS_ESCAPED);
	CU_ASSERT_STRING_EQUAL(place.escape, "../x/y");
}

TEST(making_and_removing_names_give_the_errno_of_linux)
{
	MOUNTED(16);
	ASSERT_EQ(make("d", DIRECTORY) | make("d/f", S_IFREG) | make_symlink("l", "d"), 0);
	ASSERT_EQ(make("d/.", DIRECTORY), -EEXIST);
	ASSERT_EQ(make("/", DIRECTORY), -EEXIST);
	ASSERT_EQ(make("new/", S_IFREG), -ENOENT);
	ASSERT_EQ(make_symlink("new/", "x"), -ENOENT);
	ASSERT_EQ(make("fifo", S_IFIFO), -EPERM);
	ASSERT_EQ(make_link("d", "new"), -EPERM);
	ASSERT_EQ(make_link("d", "l"), -EEXIST);
	ASSERT_EQ(unlink_at("d"), -EISDIR);
	ASSERT_EQ(unlink_at("d/f/"), -ENOTDIR);
	ASSERT_EQ(rmdir_at("l/"), -ENOTDIR);
	ASSERT_EQ(rmdir_at("d"), -ENOTEMPTY);
	ASSERT_EQ(rmdir_at("d/."), -EINVAL);
	ASSERT_EQ(rmdir_at("d/.."), -ENOTEMPTY);
	ASSERT_EQ(rmdir_at("/"), -EBUSY);
	ASSERT_EQ(move("d/.", "x", 0), -EBUSY);
	ASSERT_EQ(move("d/f", "x/", 0), -ENOTDIR);
	ASSERT_EQ(move("d/f", "l", RENAME_NOREPLACE), -EEXIST);
	ASSERT_EQ(move("d/f", "l", RENAME_NOREPLACE | RENAME_EXCHANGE), -EINVAL);
	ASSERT_EQ(move("d", "d/x", 0), -EINVAL);
	ASSERT_EQ(move("d/", "e/", 0), 0);
}

TEST(only_the_first_class_that_matches_grants_access)
{
	MOUNTED(16);
	become(10, 20);
	ASSERT_EQ(make("f", S_IFREG | 0046) | make("d", S_IFDIR | 0740), 0);
	ASSERT_EQ(bbfs_access(rig->fs, &caller, ino_of("f"), R_OK), -EACCES);
	become(11, 21);
	ASSERT_EQ(bbfs_access(rig->fs, &caller, ino_of("f"), R_OK | W_OK), 0);
	caller.groups = (uint32_t[]){5, 20};
	caller.group_count = 2;
	ASSERT_EQ(bbfs_access(rig->fs, &caller, ino_of("f"), W_OK), -EACCES);
	ASSERT_EQ(resolve("d/x", BBFS_FOLLOW), -EACCES);
	become(0, 0);
	ASSERT_EQ(bbfs_access(rig->fs, &caller, ino_of("f"), R_OK | W_OK), 0);
	ASSERT_EQ(bbfs_access(rig->fs, &caller, ino_of("f"), X_OK), -EACCES);
}

TEST(strangers_cannot_change_a_directory_nor_take_names_from_a_sticky_one)
{
	MOUNTED(16);
	become(10, 10);
	ASSERT_EQ(make("d", DIRECTORY) | make("d/f", S_IFREG | 0644) | make("f", S_IFREG | 0666), 0);
	ASSERT_EQ(make("open", S_IFDIR | 0777) | make("open/sub", DIRECTORY), 0);
	become(11, 11);
	make_file("mine");
	ASSERT_EQ(make("d/f", S_IFREG), -EEXIST);
	ASSERT_EQ(make("d/g", S_IFREG), -EACCES);
	ASSERT_EQ(unlink_at("d/f"), -EACCES);
	ASSERT_EQ(unlink_at("f"), -EPERM);
	ASSERT_EQ(move("f", "g", 0), -EPERM);
	ASSERT_EQ(move("mine", "f", 0), -EPERM);
	ASSERT_EQ(move("open/sub", "sub", 0), -EACCES);
	ASSERT_EQ(move("open/sub", "open/other", 0), 0);
	ASSERT_EQ(make_link("d/f", "pinned"), -EPERM);
	ASSERT_EQ(make_link("f", "pinned"), 0);
}

TEST(a_setgid_directory_passes_on_its_group)
{
	MOUNTED(16);
	become(0, 50);
	ASSERT_EQ(make("d", DIRECTORY) | set("d", BBFS_SET_MODE, (struct bbfs_attr){.mode = 02777}), 0);
	become(10, 10);
	ASSERT_EQ(make("d/sub", S_IFDIR | 04700) | make("d/f", S_IFREG | 02755), 0);
	CU_ASSERT(attr_of("d/sub").gid == 50 && attr_of("d/sub").mode == (S_IFDIR | 02700));
	CU_ASSERT(attr_of("d/f").gid == 50 && attr_of("d/f").mode == (S_IFREG | 0755));
	ASSERT_EQ(set("d/f", BBFS_SET_MODE, (struct bbfs_attr){.mode = 06755}), 0);
	ASSERT_EQ(attr_of("d/f").mode, S_IFREG | 04755);
}

TEST(chown_and_writing_clear_the_set_id_bits)
{
	const struct bbfs_attr set_id = {.mode = 06777};

	MOUNTED(16);
	become(10, 10);
	ASSERT_EQ(make("f", S_IFREG | 06777), 0);
	ASSERT_EQ(set("f", BBFS_SET_UID, (struct bbfs_attr){.uid = 11}), -EPERM);
	ASSERT_EQ(set("f", BBFS_SET_GID, (struct bbfs_attr){.gid = 11}), -EPERM);
	become(11, 11);
	ASSERT_EQ(set("f", BBFS_SET_CHOWN, set_id), -EPERM);
	ASSERT_EQ(set("f", BBFS_SET_MODE, set_id), -EPERM);
	ASSERT_EQ(fill(ino_of("f"), 0, 1, 'a'), 0);
	ASSERT_EQ(attr_of("f").mode, S_IFREG | 0777);
	ASSERT_EQ(set("f", BBFS_SET_CHOWN, set_id), 0);
	become(0, 0);
	ASSERT_EQ(set("f", BBFS_SET_MODE, set_id) | fill(ino_of("f"), 0, 1, 'a'), 0);
	ASSERT_EQ(attr_of("f").mode, S_IFREG | 06777);
	become(10, 11);
	ASSERT_EQ(set("f", BBFS_SET_UID | BBFS_SET_GID, (struct bbfs_attr){.uid = 10, .gid = 11}), 0);
	CU_ASSERT(attr_of("f").gid == 11 && attr_of("f").mode == (S_IFREG | 0777));
}

TEST(only_the_owner_sets_times_but_a_writer_may_touch)
{
	const struct bbfs_attr times = {.atime = {-5, 1}, .mtime = {INT64_C(1) << 33, 999999999}};

	MOUNTED(16);
	become(10, 10);
	ASSERT_EQ(make("shared", S_IFREG | 0666) | make("own", S_IFREG | 0444), 0);
	ASSERT_EQ(set("own", BBFS_SET_MTIME, (struct bbfs_attr){.mtime = {0, 1000000000}}), -EINVAL);
	ASSERT_EQ(set("own", BBFS_SET_ATIME | BBFS_SET_MTIME, times), 0);
	become(11, 11);
	rig->now_ns += 7 * BB_NS_PER_SEC;
	ASSERT_EQ(set("shared", BBFS_SET_ATIME | BBFS_SET_MTIME, times), -EPERM);
	ASSERT_EQ(set("shared", BBFS_SET_MTIME_NOW, times), -EPERM);
	ASSERT_EQ(set("own", BBFS_SET_ATIME_NOW | BBFS_SET_MTIME_NOW, times), -EACCES);
	ASSERT_EQ(set("shared", BBFS_SET_ATIME_NOW | BBFS_SET_MTIME_NOW, times) | sync_store(), 0);
	crash_and_mount();
	ASSERT_EQ(attr_of("shared").atime.sec, attr_of("own").ctime.sec + 7);
	CU_ASSERT(attr_of("own").atime.sec == -5 && attr_of("own").mtime.sec == times.mtime.sec);
	ASSERT_EQ(attr_of("own").mtime.nsec, 999999999);
}

TEST(changes_advance_the_times_that_posix_names)
{
	MOUNTED(16);
	int64_t start = attr_of("/").mtime.sec;

	make_file("f");
	rig->now_ns += BB_NS_PER_SEC;
	ASSERT_EQ(fill(ino_of("f"), 0, 1, 'a'), 0);
	CU_ASSERT(attr_of("f").mtime.sec == start + 1 && attr_of("/").mtime.sec == start);
	rig->now_ns += BB_NS_PER_SEC;
	ASSERT_EQ(move("f", "g", 0), 0);
	CU_ASSERT(attr_of("g").mtime.sec == start + 1 && attr_of("g").ctime.sec == start + 2);
	CU_ASSERT(attr_of("g").atime.sec == start && attr_of("/").mtime.sec == start + 2);
}

TEST(extended_attributes_keep_their_values_and_their_rules)
{
	static char value[BBFS_XATTR_MAX + 1];

	MOUNTED(16);
	uint64_t ino = make_file("f");

	ASSERT_EQ(bbfs_setxattr(rig->fs, &caller, ino, "user.a", "one", 3, XATTR_REPLACE), -ENODATA);
	ASSERT_EQ(bbfs_setxattr(rig->fs, &caller, ino, "user.a", "one", 3, XATTR_CREATE), 0);
	ASSERT_EQ(bbfs_setxattr(rig->fs, &caller, ino, "user.a", "two", 3, XATTR_CREATE), -EEXIST);
	ASSERT_EQ(bbfs_setxattr(rig->fs, &caller, ino, "user.b", NULL, 0, 0), 0);
	ASSERT_EQ(bbfs_setxattr(rig->fs, &caller, ino, "user.c", value, sizeof(value), 0), -E2BIG);
	ASSERT_EQ(bbfs_setxattr(rig->fs, &caller, ino, "trusted.a", "", 0, 0), -EOPNOTSUPP);
	ASSERT_EQ(bbfs_setxattr(rig->fs, &caller, ino, "", "", 0, 0), -ERANGE);
	ASSERT_EQ(sync_store(), 0);
	crash_and_mount();
	become(10, 10);
	ASSERT_EQ(bbfs_listxattr(rig->fs, ino, NULL, 0), 14);
	ASSERT_EQ(bbfs_listxattr(rig->fs, ino, value, 13), -ERANGE);
	CU_ASSERT(bbfs_listxattr(rig->fs, ino, value, 14) == 14 && memcmp(value, "user.a\0user.b", 14) == 0);
	ASSERT_EQ(bbfs_getxattr(rig->fs, &caller, ino, "user.a", value, 2), -ERANGE);
	CU_ASSERT(bbfs_getxattr(rig->fs, &caller, ino, "user.a", value, 3) == 3 &&
		  memcmp(value, "one", 3) == 0);
	ASSERT_EQ(bbfs_removexattr(rig->fs, &caller, ino, "user.a"), -EACCES);
	ASSERT_EQ(bbfs_setxattr(rig->fs, &caller, BBFS_ROOT, "user.a", "", 0, 0), -EPERM);
}

struct page {
	uint64_t cookie;
	int room;
	int seen[10000];
};

static bool
see(void *argument, const char *name, uint64_t ino, uint32_t mode, uint64_t cookie)
{
	struct page *page = argument;

	if (page->room-- == 0) {
		return false;
	}
	CU_ASSERT(cookie > page->cookie && S_ISDIR(mode) == (ino == BBFS_ROOT));
	page->cookie = cookie;
	page->seen[strtol(name, NULL, 10)]++;
	return true;
}

TEST(a_listing_resumes_across_removals_and_a_restart)
{
	static struct page page;
	char name[16];

	MOUNTED(128);
	for (int i = 1; i < 10000; i++) {
		snprintf(name, sizeof(name), "%d", i);
		make_file(name);
	}
	page.room = 5002;
	ASSERT_EQ(bbfs_readdir(rig->fs, BBFS_ROOT, 0, see, &page), 0);
	for (int i = 4000; i < 7000; i++) {
		snprintf(name, sizeof(name), "%d", i);
		ASSERT_EQ(unlink_at(name), 0);
	}
	ASSERT_EQ(sync_store(), 0);
	crash_and_mount();
	page.room = 10000;
	ASSERT_EQ(bbfs_readdir(rig->fs, BBFS_ROOT, page.cookie, see, &page), 0);
	ASSERT_EQ(bbfs_readdir(rig->fs, BBFS_ROOT, UINT64_MAX, see, &page), 0);
	for (int i = 0; i < 10000; i++) {
		ASSERT_EQ(page.seen[i], i == 0 ? 2 : i <= 5000 || i >= 7000);
	}
}

TEST(an_unlinked_file_lives_while_it_is_held_and_waits_after_a_crash)
{
	MOUNTED(16);
	uint64_t claimed = make_file("a"), abandoned = make_file("b");

	ASSERT_EQ(bbfs_hold(rig->fs, claimed) | bbfs_hold(rig->fs, abandoned) | unlink_at("a") |
			  unlink_at("b"),
		  0);
	ASSERT_EQ(fill(claimed, 0, 100, 'a') | fill(abandoned, 0, 100, 'b'), 0);
	crash_and_mount();
	rig_settle(rig);
	ASSERT_EQ(holds(abandoned, 0, 100, 'b'), 1);
	ASSERT_EQ(bbfs_hold(rig->fs, claimed), 0);
	rig->now_ns += BB_NS_PER_SEC;
	rig_settle(rig);
	ASSERT_EQ(holds(abandoned, 0, 100, 'b'), -ESTALE);
	ASSERT_EQ(holds(claimed, 0, 100, 'a'), 1);
	bbfs_release(rig->fs, claimed);
	ASSERT_EQ(info().free_bytes, info().total_bytes);
}

TEST(an_unnamed_file_can_be_named_once_if_it_is_linkable)
{
	uint64_t sealed, linkable;

	MOUNTED(16);
	ASSERT_EQ(bbfs_create_unnamed(rig->fs, &caller, BBFS_ROOT, 0600, false, &sealed), 0);
	ASSERT_EQ(bbfs_create_unnamed(rig->fs, &caller, BBFS_ROOT, 0600, true, &linkable), 0);
	ASSERT_EQ(resolve("f", BBFS_ENTRY_ONLY), 0);
	ASSERT_EQ(bbfs_link(rig->fs, &caller, sealed, &place), -ENOENT);
	ASSERT_EQ(bbfs_link(rig->fs, &caller, linkable, &place), 0);
	ASSERT_EQ(attr_of("f").nlink, 1);
	ASSERT_EQ(unlink_at("f") | resolve("f", BBFS_ENTRY_ONLY), 0);
	ASSERT_EQ(bbfs_link(rig->fs, &caller, linkable, &place), -ENOENT);
}

TEST(a_removed_directory_takes_no_names_but_still_has_a_parent)
{
	uint64_t ino;

	MOUNTED(16);
	ASSERT_EQ(make("d", DIRECTORY), 0);
	uint64_t directory = ino_of("d");

	ASSERT_EQ(bbfs_hold(rig->fs, directory) | rmdir_at("d"), 0);
	ASSERT_EQ(bbfs_resolve(rig->fs, &caller, directory, "f", BBFS_ENTRY_ONLY, &place), 0);
	ASSERT_EQ(bbfs_create(rig->fs, &caller, &place, S_IFREG, NULL, &ino), -ENOENT);
	CU_ASSERT(bbfs_resolve(rig->fs, &caller, directory, "..", BBFS_FOLLOW, &place) == 0 &&
		  place.ino == BBFS_ROOT);
}

TEST(a_place_that_is_out_of_date_cannot_make_a_name_twice)
{
	uint64_t ino;

	MOUNTED(16);
	ASSERT_EQ(resolve("f", BBFS_ENTRY_ONLY), 0);
	make_file("f");
	ASSERT_EQ(bbfs_create(rig->fs, &caller, &place, S_IFREG, NULL, &ino), -EEXIST);
}
