/*
 * Many clients in one thread, each with its own session and fabric connection, and all with requests
 * outstanding. They belong to JOBS jobs in turn, and work on /crowd, of at least 16 MiB.
 *
 *     crowd read CLIENTS JOBS SECONDS    prints how many 4 KiB reads they make in a second
 *     crowd stay CLIENTS JOBS SECONDS    each fills its connection's buffers both ways; says so, and stays
 */
#include <err.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "bbio.h"
#include "proto/proto.h"
#include "timing.h"
#include "util/random.h"

#define DEPTH 16
#define FILE_BYTES (16 * BB_MIB)

struct client {
	struct bbio *bbio;
	struct bbio_queue *queue;
	struct bbio_file file;
	struct bbio_io ios[DEPTH];
};

static void
join(struct client *client, unsigned long job)
{
	struct bbio_options options;
	struct bbio_message why = {"no memory"};

	if (bbio_options_init(&options, &why) != 0) {
		errx(2, "%s", why.text);
	}
	snprintf(options.job_id, sizeof(options.job_id), "crowd-%lu", job);
	client->bbio = bbio_create(&options);

	int rc = client->bbio == NULL
			 ? -1
			 : bbio_open(client->bbio, BBIO_PATH("/crowd"), O_RDWR, 0, &client->file, NULL);

	if (rc != 0 || bbio_queue_create(client->bbio, &client->queue) != 0) {
		errx(1, "cannot open /crowd: %s", strerror(-rc));
	}
}

static void
submit(struct client *client, enum bbio_op op, size_t size)
{
	static char buffer[BB_INLINE_READ_MAX];
	static uint64_t random;

	for (size_t i = 0; i < DEPTH; i++) {
		client->ios[i] = (struct bbio_io){
			.op = op,
			.file = client->file,
			.buffer = buffer,
			.size = size,
			.offset = (off_t)(bb_random_below(&random, FILE_BYTES / size) * size),
		};
		bbio_submit(client->queue, &client->ios[i]);
	}
	bbio_flush(client->queue);
}

static void
reap(struct client *client)
{
	struct bbio_io *done[DEPTH];
	int count = bbio_reap(client->queue, done, DEPTH, DEPTH, -1);

	for (int i = 0; i < DEPTH; i++) {
		if (i >= count || done[i]->result != (ssize_t)done[i]->size) {
			errx(1, "a transfer has failed: %s",
			     i < count ? strerror(-done[i]->error) : "it was lost");
		}
	}
}

static void
transfer(struct client *client, enum bbio_op op, size_t size)
{
	submit(client, op, size);
	reap(client);
}

static double
read_in_turn(struct client *clients, size_t count, uint64_t duration_ns)
{
	uint64_t reads = 0;

	for (size_t i = 0; i < count; i++) {
		submit(&clients[i], BBIO_READ, BB_BLOCK_SIZE);
	}
	uint64_t began_ns = now_ns();

	for (size_t i = 0; i != 0 || now_ns() - began_ns < duration_ns; i = (i + 1) % count, reads += DEPTH) {
		reap(&clients[i]);
		submit(&clients[i], BBIO_READ, BB_BLOCK_SIZE);
	}
	return (double)reads * BB_NS_PER_SEC / (double)(now_ns() - began_ns);
}

int
main(int argc, char **argv)
{
	size_t count = argc == 5 ? strtoul(argv[2], NULL, 10) : 0;
	size_t jobs = argc == 5 ? strtoul(argv[3], NULL, 10) : 0;
	struct rlimit limit;

	if (count == 0 || jobs == 0) {
		errx(2, "usage: crowd read|stay CLIENTS JOBS SECONDS");
	}
	unsigned seconds = (unsigned)strtoul(argv[4], NULL, 10);
	bool stays = strcmp(argv[1], "stay") == 0;
	struct client *clients = calloc(count, sizeof(*clients));

	if (clients == NULL || getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
	    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) != 0) {
		err(1, "no room for %zu clients", count);
	}
	for (size_t i = 0; i < count; i++) {
		join(&clients[i], i % jobs);
		transfer(&clients[i], BBIO_READ, stays ? BB_INLINE_READ_MAX : BB_BLOCK_SIZE);
		if (stays) {
			transfer(&clients[i], BBIO_WRITE, BB_INLINE_WRITE_MAX);
		}
	}
	if (stays) {
		puts("connected");
		fflush(stdout);
		sleep(seconds);
	} else {
		printf("%.1f\n", read_in_turn(clients, count, seconds * BB_NS_PER_SEC));
	}
	exit(0);
}
