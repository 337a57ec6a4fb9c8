/*
 * The timings of the benchmark's preload-* cases. Each prints a median, in nanoseconds.
 *
 *     preload_cost call KIND SECONDS              one call of that kind
 *     preload_cost start PRELOAD SECONDS          a process that does nothing, from spawn to exit
 *     preload_cost stat|read PRELOAD SECONDS FILE from a process's spawn to its first answer about FILE
 *
 * PRELOAD, which may be empty, is for the processes that it starts.
 */
#include <err.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "util/util.h"

#define SAMPLES_MAX 100000
#define CALLS_PER_SAMPLE 1000
#define PRESENT "/usr/bin/env"
#define ABSENT "/usr/bin/no-such-program"

static char **words;
static int zeros;

static uint64_t
now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * BB_NS_PER_SEC + (uint64_t)now.tv_nsec;
}

static int
compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int
print_median(double (*sample)(void))
{
	static double samples[SAMPLES_MAX];
	uint64_t end_ns = now_ns() + strtoull(words[3], NULL, 10) * BB_NS_PER_SEC;
	size_t count = 0;

	do {
		samples[count++] = sample();
	} while (count < SAMPLES_MAX && now_ns() < end_ns);
	qsort(samples, count, sizeof(*samples), compare);
	printf("%.1f\n", samples[count / 2]);
	return 0;
}

/* ---- Calls. Each returns whether it went as it should. ---- */

static bool
call_read(void)
{
	char byte;

	return read(zeros, &byte, 1) == 1;
}

static bool
call_stat(void)
{
	struct stat st;

	return stat(PRESENT, &st) == 0;
}

static bool
call_open_and_close(void)
{
	return close(open(PRESENT, O_RDONLY)) == 0;
}

static bool
call_miss(void)
{
	struct stat st;

	return stat(ABSENT, &st) != 0;
}

static const struct kind {
	const char *name;
	bool (*make)(void);
	unsigned calls;
} kinds[] =
	{
		{"read", call_read, 1},
		{"stat", call_stat, 1},
		{"open", call_open_and_close, 2},
		{"miss", call_miss, 1},
},
  *kind;

static double
sample_calls(void)
{
	uint64_t began_ns = now_ns();

	for (int i = 0; i < CALLS_PER_SAMPLE; i++) {
		if (!kind->make()) {
			err(1, "%s", kind->name);
		}
	}
	return (double)(now_ns() - began_ns) / CALLS_PER_SAMPLE / kind->calls;
}

static int
time_calls(void)
{
	zeros = open("/dev/zero", O_RDONLY);
	for (kind = kinds; kind < kinds + BB_COUNT_OF(kinds); kind++) {
		if (strcmp(words[2], kind->name) == 0) {
			return print_median(sample_calls);
		}
	}
	errx(2, "there is no call \"%s\"", words[2]);
}

/* ---- Processes ---- */

/* Writes the time of its answer to the descriptor after stderr. */
static int
be_child(const char *task, const char *path)
{
	char block[4096];
	struct stat st;

	if (strcmp(task, "start") == 0) {
		return 0;
	}
	if (strcmp(task, "stat") == 0 ? stat(path, &st) != 0
				      : read(open(path, O_RDONLY), block, sizeof(block)) != sizeof(block)) {
		err(1, "%s", path);
	}
	uint64_t answered_ns = now_ns();

	return write(STDERR_FILENO + 1, &answered_ns, sizeof(answered_ns)) != sizeof(answered_ns);
}

static double
sample_process(void)
{
	char *command[] = {words[0], "child", words[1], words[4] ?: "", NULL};
	posix_spawn_file_actions_t actions;
	int ends[2], status;
	pid_t child;

	if (pipe(ends) != 0 || posix_spawn_file_actions_init(&actions) != 0 ||
	    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO + 1) != 0) {
		err(1, "cannot make a pipe");
	}
	uint64_t began_ns = now_ns();

	if (posix_spawn(&child, command[0], &actions, NULL, command, environ) != 0 ||
	    waitpid(child, &status, 0) != child || status != 0) {
		errx(1, "%s has failed", words[1]);
	}
	uint64_t ended_ns = now_ns();

	close(ends[1]);
	if (read(ends[0], &ended_ns, sizeof(ended_ns)) < 0) {
		err(1, "cannot read the child's time");
	}
	close(ends[0]);
	posix_spawn_file_actions_destroy(&actions);
	return (double)(ended_ns - began_ns);
}

int
main(int argc, char **argv)
{
	words = argv;
	if (argc < 4) {
		errx(2, "usage: preload_cost call KIND SECONDS, or preload_cost start|stat|read PRELOAD "
			"SECONDS [FILE]");
	}
	if (strcmp(argv[1], "child") == 0) {
		return be_child(argv[2], argv[3]);
	}
	if (strcmp(argv[1], "call") == 0) {
		return time_calls();
	}
	setenv("LD_PRELOAD", argv[2], 1);
	return print_median(sample_process);
}
