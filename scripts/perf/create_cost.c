/* create_cost SECONDS: the median nanoseconds to create and close a file with bbio.h, which makes no
 * descriptor. */
#include <err.h>
#include <fcntl.h>
#include <string.h>

#include "bbio.h"
#include "timing.h"

#define CALLS_PER_SAMPLE 100

static struct bbio *client;
static char paths[CALLS_PER_SAMPLE][16];

static double
sample_calls(void)
{
	uint64_t began_ns = now_ns();
	struct bbio_file file;
	int rc = 0;

	for (size_t i = 0; i < CALLS_PER_SAMPLE && rc == 0; i++) {
		rc = bbio_open(client, BBIO_PATH(paths[i]), O_WRONLY | O_CREAT | O_EXCL, 0644, &file, NULL)
			     ?: bbio_close(client, &file);
	}
	uint64_t spent_ns = now_ns() - began_ns;

	for (size_t i = 0; i < CALLS_PER_SAMPLE && rc == 0; i++) {
		rc = bbio_unlink(client, BBIO_PATH(paths[i]));
	}
	if (rc != 0) {
		errx(1, "%s", strerror(-rc));
	}
	return (double)spent_ns / CALLS_PER_SAMPLE;
}

int
main(int argc, char **argv)
{
	struct bbio_message why = {"usage: create_cost SECONDS"};
	struct bbio_options options;

	if (argc != 2 || bbio_options_init(&options, &why) != 0 || (client = bbio_create(&options)) == NULL) {
		errx(2, "%s", why.text);
	}
	for (size_t i = 0; i < CALLS_PER_SAMPLE; i++) {
		snprintf(paths[i], sizeof(paths[i]), "/n%zu", i);
	}
	return print_median(sample_calls, argv[1]);
}
