/* api_check MODE: uses the target of BBIO_SERVERS through bbio.h, and exits with 0 if all was as it should
 * be. */
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bbio.h"
#include "util/random.h"
#include "util/util.h"

#define FILE_BYTES (3 * BB_MIB)
#define THREADS 4

#define EXPECT(actual, expected) expect((int64_t)(actual), (int64_t)(expected), #actual, __LINE__)

static struct bbio *client;

static void
expect(int64_t actual, int64_t expected, const char *what, int line)
{
	if (actual != expected) {
		fprintf(stderr, "line %d: %s is %" PRId64 ", not %" PRId64 "\n", line, what, actual,
			expected);
		exit(1);
	}
}

static struct bbio_file
create(const char *stem, uint64_t number)
{
	struct bbio_file file;
	char name[64];

	snprintf(name, sizeof(name), "/%s%" PRIu64, stem, number);
	EXPECT(bbio_open(client, BBIO_PATH(name), O_RDWR | O_CREAT, 0644, &file, NULL), 0);
	return file;
}

static void
fill(char *bytes, size_t size, uint64_t *seed)
{
	uint64_t word = 0;

	for (size_t i = 0; i < size; i++) {
		word = i % 8 == 0 ? bb_random(seed) : word >> 8;
		bytes[i] = (char)word;
	}
}

/* Writes, appends, truncations and reads of every size and alignment, against a copy in memory. */
static void *
follow_model(void *argument)
{
	uint64_t seed = (uintptr_t)argument;
	struct bbio_file file = create("model", seed);
	char *model = calloc(1, FILE_BYTES);
	char *got = malloc(FILE_BYTES);
	uint64_t size = 0;

	for (int step = 0; step < 400; step++) {
		uint64_t kind = bb_random_below(&seed, 8);
		uint64_t at = kind == 0 ? size : bb_random_below(&seed, FILE_BYTES);
		uint64_t length =
			bb_min(bb_random_below(&seed, 2 << bb_random_below(&seed, 21)), FILE_BYTES - at);
		off_t appended_at = 0;

		if (kind < 4) {
			fill(model + at, length, &seed);
			EXPECT(kind == 0 ? bbio_append(client, &file, model + at, length, &appended_at)
					 : bbio_pwrite(client, &file, model + at, length, (off_t)at),
			       length);
			EXPECT(kind == 0 && length > 0 ? (uint64_t)appended_at : at, at);
			size = length > 0 ? bb_max(size, at + length) : size;
		} else if (kind == 4) {
			EXPECT(bbio_truncate(client, BBIO_FILE(&file), (off_t)at), 0);
			memset(model + at, 0, FILE_BYTES - at);
			size = at;
		} else {
			uint64_t there = at < size ? bb_min(length, size - at) : 0;

			EXPECT(bbio_pread(client, &file, got, length, (off_t)at), there);
			EXPECT(memcmp(got, model + at, there), 0);
		}
	}
	EXPECT(bbio_pread(client, &file, got, FILE_BYTES, 0), size);
	EXPECT(memcmp(got, model, size), 0);
	EXPECT(bbio_close(client, &file), 0);
	free(model);
	free(got);
	return NULL;
}

static void
threads(void)
{
	pthread_t all[THREADS];

	for (uintptr_t i = 0; i < THREADS; i++) {
		EXPECT(pthread_create(&all[i], NULL, follow_model, (void *)(i + 1)), 0);
	}
	for (size_t i = 0; i < THREADS; i++) {
		pthread_join(all[i], NULL);
	}
}

static void
move_all(struct bbio_queue *queue, struct bbio_io *ios, int count)
{
	for (int i = 0; i < count; i++) {
		bbio_submit(queue, &ios[i]);
	}
	for (int reaped = 0; reaped < count;) {
		struct bbio_io *done[100];
		int got = bbio_reap(queue, done, 1, 100, -1);

		for (int i = 0; i < got; i++, reaped++) {
			EXPECT(done[i]->result, done[i]->size);
		}
	}
}

/* More operations, and more inline bytes, than a connection has credit for; each shares blocks with the next.
 */
static void
deep_queue(void)
{
	enum {
		COUNT = 5000,
		SIZE = 3001
	};
	static struct bbio_io ios[COUNT];
	static char written[COUNT * SIZE], read_back[COUNT * SIZE];
	struct bbio_file file = create("deep", 0);
	struct bbio_queue *queue;
	uint64_t seed = 1;

	fill(written, sizeof(written), &seed);
	EXPECT(bbio_queue_create(client, &queue), 0);
	for (int pass = 0; pass < 2; pass++) {
		for (off_t i = 0; i < COUNT; i++) {
			ios[i] = (struct bbio_io){.op = pass == 0 ? BBIO_WRITE : BBIO_READ,
						  .file = file,
						  .buffer = (pass == 0 ? written : read_back) + i * SIZE,
						  .size = SIZE,
						  .offset = i * SIZE};
		}
		move_all(queue, ios, COUNT);
	}
	EXPECT(memcmp(written, read_back, sizeof(written)), 0);
	EXPECT(bbio_reap(queue, (struct bbio_io *[1]){0}, 1, 1, -1), 0);
	bbio_queue_destroy(queue);
}

static void
handles(void)
{
	struct bbio_file file = create("handle", 0), reader;
	char byte = 'x';

	EXPECT(bbio_open(client, BBIO_PATH("/handle0"), O_RDONLY, 0, &reader, NULL), 0);
	EXPECT(bbio_pwrite(client, &reader, &byte, 1, 0), -EBADF);
	EXPECT(bbio_unlink(client, BBIO_PATH("/handle0")), 0);
	EXPECT(bbio_pwrite(client, &file, &byte, 1, 0), 1);
	EXPECT(bbio_close(client, &file), 0);
	EXPECT(bbio_pwrite(client, &file, &byte, 1, 0), -EBADF);
	EXPECT(bbio_pread(client, &reader, &byte, 1, 0), 1);
	EXPECT(bbio_pread(client, &reader, &byte, 1, -1), -EINVAL);
}

/*
 * Until the file /stop appears, makes changes that would show if they were lost or made twice, and prints
 * each round's number once all of it has been acknowledged.
 */
static void
rounds(void)
{
	struct bbio_file log = create("log", 0), data = create("data", 0);
	static char block[300000], got[sizeof(block)];
	struct stat st;

	for (uint64_t round = 0; bbio_stat(client, BBIO_PATH("/stop"), &st) == -ENOENT; round++) {
		uint64_t seed = round;
		struct bbio_file file;
		off_t at;

		fill(block, sizeof(block), &seed);
		EXPECT(bbio_pwrite(client, &data, block, sizeof(block), 77), sizeof(block));
		EXPECT(bbio_mkdir(client, BBIO_PATH("/d"), 0755), 0);
		EXPECT(bbio_open(client, BBIO_PATH("/d/a"), O_WRONLY | O_CREAT | O_EXCL, 0444, &file, NULL),
		       0);
		EXPECT(bbio_rename(client, BBIO_PATH("/d/a"), BBIO_PATH("/d/b"), 0), 0);
		EXPECT(bbio_unlink(client, BBIO_PATH("/d/b")), 0);
		EXPECT(bbio_pwrite(client, &file, block, 10, 0), 10);
		EXPECT(bbio_close(client, &file), 0);
		EXPECT(bbio_rmdir(client, BBIO_PATH("/d")), 0);
		EXPECT(bbio_append(client, &log, &round, sizeof(round), &at), sizeof(round));
		EXPECT(at, round * sizeof(round));
		EXPECT(bbio_pread(client, &data, got, sizeof(got), 77), sizeof(got));
		EXPECT(memcmp(got, block, sizeof(got)), 0);
		printf("%" PRIu64 "\n", round);
		fflush(stdout);
	}
}

int
main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} modes[] = {
		{"threads", threads}, {"deep-queue", deep_queue}, {"handles", handles}, {"rounds", rounds}};
	struct bbio_options options;

	EXPECT(bbio_options_init(&options, NULL), 0);
	client = bbio_create(&options);
	for (size_t i = 0; argc == 2 && i < BB_COUNT_OF(modes); i++) {
		if (strcmp(argv[1], modes[i].name) == 0) {
			modes[i].run();
			bbio_destroy(client);
			return 0;
		}
	}
	return 2;
}
