/* bbrun [options] COMMAND: puts the options into the environment and becomes COMMAND, with libbbio preloaded.
 */
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bbio.h"
#include "cli/flags.h"

/* As env(1) and the shells have them. */
enum {
	EXIT_OWN_FAILURE = 125,
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127
};

#define LIBRARY "/lib/libbbio.so"

__attribute__((noreturn, format(printf, 2, 3))) static void
die(int status, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	fputs("bbrun: ", stderr);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	va_end(arguments);
	exit(status);
}

static void
show_help(void)
{
	puts("usage: bbrun [options] COMMAND [ARGUMENT...]\n\n"
	     "Runs COMMAND so that it, and all that it starts, finds the burst buffer at the mount.\n"
	     "Each option sets the variable beside it.\n");
	flags_show_settings();
	puts("  -h, --help\n  -V, --version\n\n"
	     "examples:\n"
	     "  bbrun cp -r input /bb/input\n"
	     "  bbrun --servers io1:7420 --job-id 1234 --job-size 4 ./simulate /bb/out\n\n"
	     "The exit status is COMMAND's; or 125 if bbrun fails, 126 if COMMAND cannot be run, 127 if it "
	     "is not found.");
}

static void export(const char *variable, const char *value)
{
	if (setenv(variable, value, 1) != 0) {
		die(EXIT_OWN_FAILURE, "cannot set %s: %s", variable, strerror(errno));
	}
}

/* Returns the command and its arguments. */
static char **
read_flags(int argc, char **argv)
{
	static const struct option own[] = {
		{"help", no_argument, NULL, 'h'}, {"version", no_argument, NULL, 'V'}, {0}};
	const struct option *flags = flags_with_settings(own);
	struct bbio_message why;

	for (;;) {
		const char *word = argv[optind];
		int flag = getopt_long(argc, argv, "+:hV", flags, NULL);

		switch (flag) {
		case -1:
			return argv + optind;
		case 'h':
			show_help();
			exit(0);
		case 'V':
			puts("bbrun " BB_VERSION);
			exit(0);
		case ':':
			die(EXIT_OWN_FAILURE, "%s needs a value; see bbrun --help", word);
		case '?':
			die(EXIT_OWN_FAILURE, "%s is not an option; see bbrun --help", word);
		default:
			if (flags_export_setting(flag, optarg, &why) != 0) {
				die(EXIT_OWN_FAILURE, "%s", why.text);
			}
		}
	}
}

/* PREFIX/bin/bbrun uses PREFIX/lib/libbbio.so, whatever links led to it. */
static void
find_library(char path[PATH_MAX + sizeof(LIBRARY)])
{
	if (realpath("/proc/self/exe", path) == NULL) {
		die(EXIT_OWN_FAILURE, "cannot find my own path: %s; mount /proc", strerror(errno));
	}
	for (int level = 0; level < 2 && strrchr(path, '/') != NULL; level++) {
		*strrchr(path, '/') = '\0';
	}
	memcpy(path + strlen(path), LIBRARY, sizeof(LIBRARY));
	if (access(path, R_OK) != 0) {
		die(EXIT_OWN_FAILURE, "cannot read %s: %s; keep bin/ and lib/ side by side", path,
		    strerror(errno));
	}
	if (strpbrk(path, " :") != NULL) {
		die(EXIT_OWN_FAILURE,
		    "%s has a space or a colon, which LD_PRELOAD cannot carry; install it elsewhere", path);
	}
}

static bool
list_has(const char *list, const char *word)
{
	while (*list != '\0') {
		size_t length = strcspn(list, " :");

		if (length == strlen(word) && memcmp(list, word, length) == 0) {
			return true;
		}
		list += length + (list[length] != '\0');
	}
	return false;
}

/* Ours goes last, since sanitizers' libraries insist on coming first. */
static void
add_preload(const char *library)
{
	const char *others = getenv("LD_PRELOAD") ?: "";
	char *list;

	if (list_has(others, library)) {
		return;
	}
	if (asprintf(&list, "%s%s%s", others, *others != '\0' ? ":" : "", library) < 0) {
		die(EXIT_OWN_FAILURE, "out of memory");
	}
	export("LD_PRELOAD", list);
	free(list);
}

int
main(int argc, char **argv)
{
	char library[PATH_MAX + sizeof(LIBRARY)];
	struct bbio_options options;
	struct bbio_message why;
	char **command;

	command = read_flags(argc, argv);
	if (command[0] == NULL) {
		die(EXIT_OWN_FAILURE, "no command was given; try bbrun ls /bb, or see bbrun --help");
	}
	/* The variables that no option has replaced. */
	if (bbio_options_init(&options, &why) != 0) {
		die(EXIT_OWN_FAILURE, "%s", why.text);
	}
	find_library(library);
	add_preload(library);
	execvp(command[0], command);
	if (errno == ENOENT) {
		die(EXIT_NOT_FOUND, "%s: command not found", command[0]);
	}
	die(EXIT_CANNOT_RUN, "cannot run %s: %s", command[0], strerror(errno));
}
