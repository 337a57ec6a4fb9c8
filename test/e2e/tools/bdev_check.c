/*
 * bdev_check FILE file|slow [SPDK's options]: drives the file bdev, alone or under the slow one, with the
 * kinds of I/O that the store never sends. Each step starts when all I/O of the one before has completed.
 */
#include <sys/resource.h>

#include "spdk/bdev.h"
#include "spdk/env.h"
#include "spdk/event.h"
#include "spdk/thread.h"

#include "bdev/file/bdev_file.h"
#include "bdev/slow/bdev_slow.h"
#include "util/util.h"

#define BLOCK ((size_t)BDEV_FILE_BLOCK_BYTES)
#define BLOCKS 2000 /* more than a ring holds */

#define CHECK(condition) check((condition), #condition, __LINE__)

static struct {
	const char *path;
	bool slow;
	int fd;
	struct spdk_bdev_desc *desc;
	struct spdk_io_channel *channel;
	char *written;
	char *read;
	size_t step;
	unsigned pending;
	unsigned failed;
} run;

static void next_step(void);

static void
check(bool holds, const char *text, int line)
{
	if (!holds) {
		fprintf(stderr, "line %d: %s does not hold\n", line, text);
		_exit(1);
	}
}

static void
done(struct spdk_bdev_io *io, bool success, void *context)
{
	(void)context;
	spdk_bdev_free_io(io);
	run.failed += !success;
	if (--run.pending == 0) {
		next_step();
	}
}

static void
started(int rc)
{
	CHECK(rc == 0);
	run.pending++;
}

static void
write_more_than_a_ring_holds(void)
{
	for (size_t i = 0; i < BLOCKS * BLOCK; i++) {
		run.written[i] = (char)(1 + i % 251);
	}
	for (size_t i = 0; i < BLOCKS; i++) {
		started(spdk_bdev_write_blocks(run.desc, run.channel, run.written + i * BLOCK, i, 1, done,
					       NULL));
	}
}

static void
flush(void)
{
	started(spdk_bdev_flush_blocks(run.desc, run.channel, 0, BLOCKS, done, NULL));
}

static void
zero_some_and_unmap_the_rest(void)
{
	memset(run.written + 3 * BLOCK, 0, 5 * BLOCK);
	started(spdk_bdev_write_zeroes_blocks(run.desc, run.channel, 3, 5, done, NULL));
	if (spdk_bdev_io_type_supported(spdk_bdev_desc_get_bdev(run.desc), SPDK_BDEV_IO_TYPE_UNMAP)) {
		started(spdk_bdev_unmap_blocks(run.desc, run.channel, BLOCKS, BLOCKS, done, NULL));
	}
}

static void
read_into_vectors(void)
{
	static struct iovec iov[3];

	iov[0] = (struct iovec){run.read, BLOCK};
	iov[1] = (struct iovec){run.read + BLOCK, 7 * BLOCK};
	iov[2] = (struct iovec){run.read + 8 * BLOCK, (BLOCKS - 8) * BLOCK};
	started(spdk_bdev_readv_blocks(run.desc, run.channel, iov, 3, 0, BLOCKS, done, NULL));
}

static void
reset_done(struct spdk_bdev_io *io, bool success, void *context)
{
	CHECK(run.pending == 1);
	done(io, success, context);
}

static void
reset_behind_a_flush(void)
{
	flush();
	started(spdk_bdev_reset(run.desc, run.channel, reset_done, NULL));
}

static void
read_into_an_unaligned_buffer(void)
{
	CHECK(memcmp(run.read, run.written, BLOCKS * BLOCK) == 0);
	started(spdk_bdev_read_blocks(run.desc, run.channel, run.read + 1, 100, 2, done, NULL));
}

/* It may be complete before it has reached the file. */
static void
write_alone(void)
{
	CHECK(memcmp(run.read + 1, run.written + 100 * BLOCK, 2 * BLOCK) == 0);
	memset(run.written, 'a', 3 * BLOCK);
	started(spdk_bdev_write_blocks(run.desc, run.channel, run.written, 20, 3, done, NULL));
}

static void
overwrite_its_middle_from_the_same_buffer(void)
{
	memset(run.written, 'b', 3 * BLOCK);
	started(spdk_bdev_write_blocks(run.desc, run.channel, run.written, 21, 1, done, NULL));
}

static void
read_both_back(void)
{
	started(spdk_bdev_read_blocks(run.desc, run.channel, run.read, 20, 3, done, NULL));
}

static void
write_where_the_kernel_refuses(void)
{
	memset(run.written, 'a', BLOCK);
	memset(run.written + 2 * BLOCK, 'a', BLOCK);
	CHECK(memcmp(run.read, run.written, 3 * BLOCK) == 0 && run.failed == 0);
	signal(SIGXFSZ, SIG_IGN);
	CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100 * BLOCK, 100 * BLOCK}) == 0);
	started(spdk_bdev_write_blocks(run.desc, run.channel, run.written, 100, 1, done, NULL));
}

static void
read_across_a_new_end_of_file(void)
{
	struct stat st;

	CHECK(run.failed == 1); /* that write, or the flush after it */
	CHECK(fstat(run.fd, &st) == 0 && st.st_blocks * 512 >= st.st_size);
	CHECK(ftruncate(run.fd, 10 * BLOCK) == 0);
	started(spdk_bdev_read_blocks(run.desc, run.channel, run.read, 8, 4, done, NULL));
}

static void
finish(void)
{
	CHECK(run.failed == 2);
	spdk_put_io_channel(run.channel);
	spdk_bdev_close(run.desc);
	puts("all steps passed");
	spdk_app_stop(0);
}

static void
next_step(void)
{
	static void (*const steps[])(void) = {
		write_more_than_a_ring_holds,
		flush,
		zero_some_and_unmap_the_rest,
		read_into_vectors,
		reset_behind_a_flush,
		read_into_an_unaligned_buffer,
		write_alone,
		overwrite_its_middle_from_the_same_buffer,
		read_both_back,
		write_where_the_kernel_refuses,
		flush,
		read_across_a_new_end_of_file,
		finish,
	};

	steps[run.step++]();
}

static void
ignore_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *context)
{
	(void)type;
	(void)bdev;
	(void)context;
}

static void
begin(void *context)
{
	struct bdev_slow_speed speed;
	bool created;

	(void)context;
	run.fd = bdev_file_open(run.path, 2 * BLOCK * BLOCKS, false, &created, NULL);
	CHECK(run.fd >= 0 && bdev_file_create("file", run.fd, NULL) == 0);
	if (run.slow) {
		CHECK(bdev_slow_parse_speed("1G,op=5us,flush=1ms", &speed, NULL) == 0);
		CHECK(bdev_slow_create("slow", "file", &speed, NULL) == 0);
		CHECK(bdev_slow_set_speed("file", &speed) == -ENODEV);
	}
	CHECK(spdk_bdev_open_ext(run.slow ? "slow" : "file", true, ignore_event, NULL, &run.desc) == 0);
	CHECK(spdk_bdev_has_write_cache(spdk_bdev_desc_get_bdev(run.desc)));
	run.channel = spdk_bdev_get_io_channel(run.desc);
	run.written = spdk_dma_zmalloc(BLOCKS * BLOCK, BLOCK, NULL);
	run.read = spdk_dma_zmalloc(BLOCKS * BLOCK, BLOCK, NULL);
	CHECK(run.channel != NULL && run.written != NULL && run.read != NULL);
	next_step();
}

int
main(int argc, char **argv)
{
	struct spdk_app_opts options;
	int rc;

	CHECK(argc >= 3);
	run.path = argv[1];
	run.slow = strcmp(argv[2], "slow") == 0;
	spdk_app_opts_init(&options, sizeof(options));
	options.name = "bdev_check";
	CHECK(spdk_app_parse_args(argc - 2, argv + 2, &options, NULL, NULL, NULL, NULL) ==
	      SPDK_APP_PARSE_ARGS_SUCCESS);
	rc = spdk_app_start(&options, begin, NULL);
	spdk_app_fini();
	return rc;
}
