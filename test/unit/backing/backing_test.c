#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backing/backing.h"
#include "unit/unit.h"
#include "util/util.h"

#define THREADS 3
#define STRANGER 61234

/* A directory with the backing one, "pfs", inside it, and a port on that. */
static struct {
	char top[64];
	int top_fd;
	int wake_fd;
	struct backing *backing;
	struct backing_pool *pool;
	struct backing_port *port;
	struct backing_user me;
} rig;

static void
set_up(void)
{
	char path[128];

	snprintf(rig.top, sizeof(rig.top), "/tmp/backing-test-XXXXXX");
	CU_ASSERT_FATAL(mkdtemp(rig.top) != NULL);
	rig.top_fd = open(rig.top, O_PATH);
	ASSERT_EQ(mkdirat(rig.top_fd, "pfs", 0700) ?: fchmodat(rig.top_fd, "pfs", 01777, 0), 0);
	snprintf(path, sizeof(path), "%s//pfs/", rig.top);
	ASSERT_EQ(backing_create(path, &rig.backing, NULL), 0);
	rig.wake_fd = eventfd(0, EFD_NONBLOCK);
	rig.pool = backing_pool_create(rig.backing, "test", THREADS);
	ASSERT_EQ(backing_port_create(rig.pool, rig.wake_fd, &rig.port), 0);
	rig.me = (struct backing_user){geteuid(), getegid(), 0, NULL};
}

static int
remove_one(const char *path, const struct stat *st, int kind, struct FTW *walk)
{
	(void)st;
	(void)kind;
	(void)walk;
	return remove(path);
}

static void
tear_down(void)
{
	CU_ASSERT(rig.port == NULL || backing_port_destroy(rig.port));
	backing_pool_destroy(rig.pool);
	backing_destroy(rig.backing);
	close(rig.wake_fd);
	close(rig.top_fd);
	ASSERT_EQ(nftw(rig.top, remove_one, 8, FTW_DEPTH | FTW_PHYS), 0);
}

/* It sleeps on the eventfd, so a completion that signals nothing fails the test. */
static void
finish_all(void)
{
	eventfd_t count;

	while (backing_port_load(rig.port) > 0) {
		if (backing_poll(rig.port) == 0) {
			int ready = poll(&(struct pollfd){rig.wake_fd, POLLIN, 0}, 1, 60000);

			CU_ASSERT_FATAL(ready != 0);
			eventfd_read(rig.wake_fd, &count);
		}
	}
}

TEST(no_path_leaves_the_backing_directory)
{
	static const char *const ways_out[] = {"..", "../secret", "up/secret", "absolute", "d/../../secret"};
	char secret[128];
	const char *name;

	set_up();
	snprintf(secret, sizeof(secret), "%s/secret", rig.top);
	close(open(secret, O_CREAT | O_WRONLY, 0600));
	ASSERT_EQ(symlinkat("..", rig.top_fd, "pfs/up") ?: symlinkat(secret, rig.top_fd, "pfs/absolute"), 0);
	ASSERT_EQ(mkdirat(rig.top_fd, "pfs/d", 0700) ?: symlinkat("d/../d", rig.top_fd, "pfs/inside"), 0);
	for (size_t i = 0; i < BB_COUNT_OF(ways_out); i++) {
		ASSERT_EQ(backing_open(rig.backing, ways_out[i], O_RDONLY, 0), -EXDEV);
	}
	ASSERT_EQ(backing_open(rig.backing, secret, O_RDONLY, 0), -EXDEV);
	ASSERT_EQ(backing_open(rig.backing, "up/new", O_CREAT | O_WRONLY, 0600), -EXDEV);
	ASSERT_EQ(backing_open_parent(rig.backing, "up/secret", &name), -EXDEV);
	ASSERT_EQ(backing_open_parent(rig.backing, "..", &name), -EINVAL);
	ASSERT_EQ(close(backing_open_parent(rig.backing, "inside/file", &name)), 0);
	CU_ASSERT_STRING_EQUAL(name, "file");
	tear_down();
}

TEST(an_absolute_path_is_below_by_whole_components)
{
	static const char *const cases[][2] = {
		{"/pfs", ""}, {"/pfs/", ""}, {"//./pfs/./a/b", "a/b"}, {"/pfsx/a", NULL}, {"", NULL}};
	char path[128];

	set_up();
	for (size_t i = 0; i < BB_COUNT_OF(cases); i++) {
		snprintf(path, sizeof(path), "%s%s", rig.top, cases[i][0]);

		const char *rest = backing_below(rig.backing, path);

		CU_ASSERT(cases[i][1] == NULL ? rest == NULL
					      : rest != NULL && strcmp(rest, cases[i][1]) == 0);
	}
	tear_down();
}

struct opening {
	struct backing_job job;
	const char *path;
	int flags;
	int result;
};

static int
run_open(struct backing_job *job)
{
	struct opening *opening = (struct opening *)job;
	int fd = backing_open(rig.backing, opening->path, opening->flags, 0640);

	return fd < 0 ? fd : close(fd);
}

static void
note_result(struct backing_job *job, int result)
{
	((struct opening *)job)->result = result;
}

static int
open_as(struct backing_user user, const char *path, int flags)
{
	struct opening opening = {{.user = user, .run = run_open, .done = note_result}, path, flags, 1};

	backing_submit(rig.port, &opening.job);
	finish_all();
	return opening.result;
}

TEST(a_job_has_its_users_rights_and_no_more)
{
	const uint32_t group = getegid();
	const struct backing_user stranger = {STRANGER, STRANGER, 0, NULL};
	struct stat st;

	set_up();
	ASSERT_EQ(open_as(rig.me, "mine", O_CREAT | O_WRONLY), 0);
	if (geteuid() != 0) {
		ASSERT_EQ(open_as(stranger, "mine", O_RDONLY), -EPERM);
		tear_down();
		return;
	}
	ASSERT_EQ(open_as(stranger, "mine", O_RDONLY), -EACCES);
	ASSERT_EQ(open_as((struct backing_user){STRANGER, STRANGER, 1, &group}, "mine", O_RDONLY), 0);
	ASSERT_EQ(open_as(stranger, "mine", O_RDONLY), -EACCES);
	ASSERT_EQ(open_as(stranger, "theirs", O_CREAT | O_WRONLY), 0);
	ASSERT_EQ(fstatat(rig.top_fd, "pfs/theirs", &st, 0), 0);
	CU_ASSERT(st.st_uid == STRANGER && st.st_gid == STRANGER);
	ASSERT_EQ(open_as(rig.me, "theirs", O_RDWR), 0);
	ASSERT_EQ(close(backing_open(rig.backing, "mine", O_RDWR, 0)), 0);
	tear_down();
}

static sem_t entered, may_leave;
static _Atomic int running;

static int
hang(struct backing_job *job)
{
	(void)job;
	running++;
	sem_post(&entered);
	sem_wait(&may_leave);
	running--;
	return 0;
}

TEST(hung_calls_take_a_bounded_number_of_threads_and_do_not_hold_up_a_stop)
{
	static struct opening jobs[4 * THREADS];

	set_up();
	sem_init(&entered, 0, 0);
	sem_init(&may_leave, 0, 0);
	for (size_t i = 0; i < BB_COUNT_OF(jobs); i++) {
		jobs[i].job = (struct backing_job){.user = rig.me, .run = hang, .done = note_result};
		backing_submit(rig.port, &jobs[i].job);
	}
	for (int i = 0; i < THREADS; i++) {
		sem_wait(&entered);
	}
	usleep(20000);
	ASSERT_EQ(running, THREADS);
	ASSERT_EQ(backing_poll(rig.port), 0);
	CU_ASSERT_FALSE(backing_port_destroy(rig.port));
	rig.port = NULL;
	tear_down();
	for (int i = 0; i < THREADS; i++) {
		sem_post(&may_leave);
	}
	while (running > 0) {
		usleep(1000);
	}
}

struct block {
	struct backing_io io;
	struct iovec parts[2];
	uint32_t words[256];
	ssize_t result;
};

static void
note_moved(struct backing_io *io, ssize_t result)
{
	((struct block *)io)->result = result;
}

static struct backing_io *
describe(struct block *block, enum backing_op op, int fd, uint64_t offset)
{
	block->parts[0] = (struct iovec){block->words, 100};
	block->parts[1] = (struct iovec){(char *)block->words + 100, sizeof(block->words) - 100};
	block->io = (struct backing_io){.user = rig.me,
					.op = op,
					.fd = fd,
					.parts = block->parts,
					.part_count = 2,
					.offset = offset,
					.done = note_moved};
	return &block->io;
}

TEST(more_transfers_than_a_ring_holds_all_end_and_only_the_last_read_is_short)
{
	static struct block blocks[1000];
	const size_t size = sizeof(blocks->words);

	set_up();

	int fd = backing_open(rig.backing, "data", O_CREAT | O_RDWR, 0600);

	for (uint32_t i = 0; i < BB_COUNT_OF(blocks); i++) {
		blocks[i].words[0] = blocks[i].words[255] = i;
		backing_transfer(rig.port, describe(&blocks[i], BACKING_WRITE, fd, i * size));
		if (i < 100) {
			finish_all(); /* the rest find the user's personality */
		}
	}
	finish_all();
	ASSERT_EQ(ftruncate(fd, BB_COUNT_OF(blocks) * size - 4), 0);
	for (uint32_t i = 0; i < BB_COUNT_OF(blocks); i++) {
		ASSERT_EQ(blocks[i].result, size);
		memset(blocks[i].words, 0xff, size);
		backing_transfer(rig.port, describe(&blocks[i], BACKING_READ, fd, i * size));
	}
	finish_all();
	for (uint32_t i = 0; i < BB_COUNT_OF(blocks); i++) {
		bool last = i + 1 == BB_COUNT_OF(blocks);

		ASSERT_EQ(blocks[i].result, last ? size - 4 : size);
		CU_ASSERT(blocks[i].words[0] == i && blocks[i].words[255] == (last ? UINT32_MAX : i));
	}
	close(fd);
	backing_transfer(rig.port, describe(blocks, BACKING_FSYNC, -1, 0));
	finish_all();
	ASSERT_EQ(blocks->result, -EBADF);
	tear_down();
}

TEST(each_of_more_syncs_than_a_ring_holds_gets_its_own_status)
{
	struct backing_ring *ring = NULL;
	int fds[129], statuses[129];

	set_up();

	int fd = backing_open(rig.backing, "data", O_CREAT | O_RDWR, 0600);

	for (unsigned i = 0; i < BB_COUNT_OF(fds); i++) {
		fds[i] = i % 3 == 2 ? -1 : fd;
		statuses[i] = 1;
	}
	backing_sync_files(&ring, fds, statuses, BB_COUNT_OF(fds));
	for (unsigned i = 0; i < BB_COUNT_OF(fds); i++) {
		ASSERT_EQ(statuses[i], fds[i] < 0 ? -EBADF : 0);
	}
	backing_ring_destroy(ring);
	close(fd);
	tear_down();
}
