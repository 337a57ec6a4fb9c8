/* Measures the store's own cost: its device keeps only the log, and finishes every I/O at the next poll. */
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>

#include "bbfs/store.h"
#include "util/random.h"

#define DEVICE_BYTES (16 * BB_GIB)
#define FILE_BYTES BB_GIB
#define DEPTH_MAX 32
#define ROUNDS 5

static struct bbfs *fs;
static char *bytes;
static struct bbfs_device_io *queue[4096];
static size_t queue_length;
static uint64_t seed = 1;
static const struct bbfs_caller user = {.uid = 1000, .gid = 1000};

static uint64_t
clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * BB_NS_PER_SEC + now.tv_nsec;
}

static uint64_t
cpu_ns(void)
{
	return clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

static void
require(int status, const char *what)
{
	if (status != 0) {
		fprintf(stderr, "%s: %s\n", what, strerror(-status));
		exit(1);
	}
}

/* ---- The device and the environment ---- */

static void
submit(struct bbfs_device *device, struct bbfs_device_io *io)
{
	(void)device;
	if (io->origin == NULL) {
		memcpy(io->op == BBFS_DEVICE_READ ? io->buffer : bytes + io->offset,
		       io->op == BBFS_DEVICE_READ ? bytes + io->offset : io->buffer, io->length);
	}
	queue[queue_length++] = io;
}

static bool
turn(void)
{
	int work = fs != NULL ? bbfs_poll(fs) : 0;

	for (; queue_length > 0; work++) {
		struct bbfs_device_io *io = queue[--queue_length];

		io->done(io, 0);
	}
	return work > 0;
}

static void
settle(void)
{
	while (turn()) {
	}
}

static void
draw(void *context, void *buffer, size_t size)
{
	(void)context;
	for (size_t i = 0; i < size; i++) {
		((uint8_t *)buffer)[i] = bb_random(&seed);
	}
}

static void
say(void *context, const char *line)
{
	(void)context;
	fprintf(stderr, "%s\n", line);
}

static void
mounted(void *argument, struct bbfs *store, int status, const struct bb_error *error)
{
	(void)argument;
	require(status, error->text);
	fs = store;
}

/* Drops the store that is mounted, as a crash would. Returns the time that the mount took. */
static uint64_t
restart(bool erase)
{
	static struct bbfs_device device = {.name = "bench", .size_bytes = DEVICE_BYTES, .submit = submit};
	struct bbfs_mount_options options = {
		.env = {.random = draw, .log = say},
		.devices = (struct bbfs_device *[]){&device},
		.device_count = 1,
		.erase = erase,
	};

	if (fs != NULL) {
		bbfs_free(fs);
		fs = NULL;
		malloc_trim(0);
	}
	uint64_t start = cpu_ns();

	require(bbfs_mount(&options, mounted, NULL, NULL), "mount");
	settle();
	return cpu_ns() - start;
}

/* ---- Data ---- */

static uint32_t in_flight;

static void
io_done(struct bbfs_io *io, int status)
{
	(void)io;
	require(status, "I/O");
	in_flight--;
}

static void
start_io(void (*call)(struct bbfs *, struct bbfs_io *), uint64_t ino, uint64_t offset, uint64_t length)
{
	static struct bbfs_io ios[DEPTH_MAX];
	static uint32_t crcs[IO_BLOCKS_MAX];
	static char buffer[BBFS_IO_MAX];
	struct bbfs_io *io = &ios[in_flight++];

	io->ino = ino;
	io->offset = offset;
	io->length = length;
	io->buffer = io->origin = buffer;
	io->crcs = crcs;
	io->done = io_done;
	call(fs, io);
}

static void
finish_ios(void)
{
	while (in_flight > 0) {
		turn();
	}
}

static int
compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double
median(double figures[ROUNDS])
{
	qsort(figures, ROUNDS, sizeof(*figures), compare);
	return figures[ROUNDS / 2];
}

static void
time_io(const char *name, void (*call)(struct bbfs *, struct bbfs_io *), uint64_t ino, uint64_t length,
	uint32_t depth)
{
	uint64_t count = length > BLOCK ? 32768 : 262144;
	double figures[ROUNDS];

	for (int round = 0; round < ROUNDS; round++) {
		uint64_t start = cpu_ns();

		for (uint64_t i = 0; i < count; i++) {
			start_io(call, ino, bb_random_below(&seed, FILE_BYTES / length) * length, length);
			if (in_flight == depth) {
				finish_ios();
			}
		}
		figures[round] = (double)(cpu_ns() - start) / (double)count;
	}
	printf("random %3" PRIu64 " KiB %-5s depth %2u %8.0f ns\n", length / BB_KIB, name, depth,
	       median(figures));
}

/* ---- Names ---- */

enum verb {
	CREATE,
	STAT,
	UNLINK
};

static uint64_t
act(enum verb verb, uint64_t number)
{
	char name[24] = "file.0000000000";
	struct bbfs_place place;
	struct bbfs_attr attr;
	int status;

	for (char *digit = strchr(name, '\0'); number > 0; number /= 10) {
		*--digit = (char)('0' + number % 10);
	}
	require(bbfs_resolve(fs, &user, BBFS_ROOT, name, BBFS_ENTRY_ONLY, &place), name);
	do {
		status = verb == CREATE ? bbfs_create(fs, &user, &place, S_IFREG | 0644, NULL, &place.ino)
			 : verb == STAT ? bbfs_getattr(fs, place.ino, &attr)
					: bbfs_remove(fs, &user, &place, false);
	} while (status == -EAGAIN && turn());
	require(status, name);
	return place.ino;
}

/* Commits after every 32 calls. */
static double
time_names(enum verb verb, uint64_t count)
{
	uint64_t start = cpu_ns();

	for (uint64_t i = 0; i < count; i++) {
		act(verb, i);
		if (i % DEPTH_MAX == 0) {
			turn();
		}
	}
	settle();
	return (double)(cpu_ns() - start) / (double)count;
}

static uint64_t
heap_bytes(void)
{
	struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
}

static void
measure_files(uint64_t count)
{
	enum {
		MAKE_NS,
		STAT_NS,
		UNLINK_NS,
		HEAP_BYTES,
		MOUNT_MS,
		FIGURES
	};
	double figures[FIGURES][ROUNDS];

	for (int round = 0; round < ROUNDS; round++) {
		restart(true);

		uint64_t before = heap_bytes();

		figures[MAKE_NS][round] = time_names(CREATE, count);
		figures[STAT_NS][round] = time_names(STAT, count);
		for (uint64_t i = 0; i < count; i++) {
			start_io(bbfs_write, act(STAT, i), 0, BLOCK);
			if (in_flight == DEPTH_MAX) {
				finish_ios();
			}
		}
		settle();
		figures[HEAP_BYTES][round] = (double)(heap_bytes() - before) / (double)count;
		figures[MOUNT_MS][round] = (double)restart(false) / BB_NS_PER_MS;
		figures[UNLINK_NS][round] = time_names(UNLINK, count);
	}
	printf("%7" PRIu64
	       " files: create %.0f ns, stat %.0f ns, unlink %.0f ns, %.0f bytes each, mount %.0f ms\n",
	       count, median(figures[MAKE_NS]), median(figures[STAT_NS]), median(figures[UNLINK_NS]),
	       median(figures[HEAP_BYTES]), median(figures[MOUNT_MS]));
}

static void
measure_data(void)
{
	restart(true);

	uint64_t start = cpu_ns();

	for (int i = 0; i < 10000000; i++) {
		bbfs_poll(fs);
	}
	printf("idle poll %.1f ns\n", (double)(cpu_ns() - start) / 1e7);

	uint64_t ino = act(CREATE, 0);

	for (uint64_t offset = 0; offset < FILE_BYTES; offset += BBFS_IO_MAX) {
		start_io(bbfs_write, ino, offset, BBFS_IO_MAX);
		finish_ios();
	}
	time_io("write", bbfs_write, ino, 128 * BB_KIB, 8);
	time_io("read", bbfs_read, ino, 128 * BB_KIB, 8);
	time_io("write", bbfs_write, ino, BLOCK, DEPTH_MAX);
	time_io("write", bbfs_write, ino, BLOCK, 1);
	time_io("read", bbfs_read, ino, BLOCK, DEPTH_MAX);
	time_io("read", bbfs_read, ino, BLOCK, 1);
}

int
main(void)
{
	bytes = mmap(NULL, DEVICE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
		     -1, 0);
	require(bytes == MAP_FAILED ? -errno : 0, "mapping the device");
	memset(bytes, 0, DEVICE_BYTES / 16 + BB_MIB); /* the ring, so that its page faults are not measured */
	setvbuf(stdout, NULL, _IOLBF, 0);
	measure_data();
	measure_files(100000);
	measure_files(1000000);
	return 0;
}
