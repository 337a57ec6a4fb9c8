#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bdev/file/bdev_file.h"
#include "unit/unit.h"
#include "util/util.h"

static char directory[64];
static char path[80];
static bool created;
static struct bb_error error;

static void
begin(void)
{
	snprintf(directory, sizeof(directory), "/tmp/bdev-file-XXXXXX");
	CU_ASSERT_PTR_NOT_NULL_FATAL(mkdtemp(directory));
	snprintf(path, sizeof(path), "%s/device", directory);
}

static void
end(void)
{
	unlink(path);
	ASSERT_EQ(rmdir(directory), 0);
}

static int
open_device(uint64_t create_bytes, bool erase)
{
	return bdev_file_open(path, create_bytes, erase, &created, &error);
}

static bool
says(const char *words)
{
	return strstr(error.text, directory) != NULL && strstr(error.text, words) != NULL;
}

TEST(a_new_file_is_fully_allocated_and_an_old_one_keeps_its_size)
{
	struct stat st;

	begin();
	ASSERT_EQ(close(open_device(4 * BB_MIB, false)), 0);
	CU_ASSERT(created);
	ASSERT_EQ(close(open_device(8 * BB_MIB, false)), 0);
	CU_ASSERT(!created);
	ASSERT_EQ(stat(path, &st), 0);
	ASSERT_EQ(st.st_size, 4 * BB_MIB);
	CU_ASSERT(st.st_blocks * 512 >= st.st_size);
	end();
}

TEST(a_file_that_cannot_be_allocated_is_removed)
{
	struct rlimit old;
	int rc;

	begin();
	getrlimit(RLIMIT_FSIZE, &old);
	signal(SIGXFSZ, SIG_IGN);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){BB_MIB, old.rlim_max});
	rc = open_device(4 * BB_MIB, false);
	setrlimit(RLIMIT_FSIZE, &old);
	ASSERT_EQ(rc, -EFBIG);
	CU_ASSERT(says("4 MiB") && !created);
	ASSERT_EQ(access(path, F_OK), -1);
	end();
}

TEST(a_missing_file_an_empty_one_and_a_directory_are_refused)
{
	begin();
	ASSERT_EQ(open_device(0, true), -ENOENT);
	CU_ASSERT(says("--size"));
	ASSERT_EQ(close(creat(path, 0600)), 0);
	ASSERT_EQ(open_device(0, true), -EINVAL);
	CU_ASSERT(says("too small"));
	ASSERT_EQ(bdev_file_open(directory, 0, true, &created, &error), -EINVAL);
	CU_ASSERT(says("not a regular file"));
	end();
}

TEST(a_held_file_is_refused_even_for_erasing)
{
	int fd;

	begin();
	fd = open_device(BB_MIB, false);
	ASSERT_EQ(open_device(0, true), -EBUSY);
	CU_ASSERT(says("another target"));
	ASSERT_EQ(close(fd), 0);
	end();
}

TEST(a_foreign_signature_is_named_unless_it_is_to_be_erased)
{
	/* A swap header: version 1, last page 255, and the magic at the end of the first page. */
	const uint32_t header[] = {1, 255};
	int fd;

	begin();
	fd = open_device(BB_MIB, false);
	ASSERT_EQ(pwrite(fd, header, sizeof(header), 1024), sizeof(header));
	ASSERT_EQ(pwrite(fd, "SWAPSPACE2", 10, 4086), 10);
	close(fd);
	ASSERT_EQ(open_device(0, false), -EEXIST);
	CU_ASSERT(says("(swap); pass --format"));
	ASSERT_EQ(close(open_device(0, true)), 0);
	end();
}
