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
#include <unistd.h>

#include "timing.h"

#define CALLS_PER_SAMPLE 1000
#define PRESENT "/usr/bin/env"

static char **words;
static int zeros;

/* ---- Calls. Each returns whether it went as it should. ---- */

static bool
call_read(const char *path)
{
	char byte;

	(void)path;
	return read(zeros, &byte, 1) == 1;
}

static bool
call_stat(const char *path)
{
	struct stat st;

	return stat(path, &st) == 0;
}

static bool
call_open_and_close(const char *path)
{
	return close(open(path, O_RDONLY)) == 0;
}

static bool
miss_stat(const char *path)
{
	return !call_stat(path);
}

static bool
miss_open(const char *path)
{
	return open(path, O_RDONLY) < 0;
}

static const struct kind {
	const char *name;
	bool (*make)(const char *path);
	const char *path;
	unsigned calls;
} kinds[] = {
	{"read", call_read, NULL, 1},
	{"stat", call_stat, PRESENT, 1},
	{"open", call_open_and_close, PRESENT, 2},
	{"miss", miss_stat, "/usr/bin/no-such-program", 1},
	{"miss-link", miss_stat, "/bin/no-such-program", 1},
	{"miss-directory", miss_stat, "/usr/no-such-directory/program", 1},
	{"miss-open", miss_open, "/usr/bin/no-such-program", 1},
};

static const struct kind *kind;

static double
sample_calls(void)
{
	uint64_t began_ns = now_ns();

	for (int i = 0; i < CALLS_PER_SAMPLE; i++) {
		if (!kind->make(kind->path)) {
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
			return print_median(sample_calls, words[3]);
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
	return print_median(sample_process, words[3]);
}
