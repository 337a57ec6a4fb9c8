/*
 * bbrun [options] COMMAND: puts the options into the environment and becomes COMMAND, with libbbio preloaded.
 */
#include <dlfcn.h>
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bbio.h"
#include "cli/flags.h"
#include "cluster/etcd.h"
#include "etcd/resolve.h"
#include "summary.h"

/* As env(1) and the shells have them. */
enum {
	EXIT_OWN_FAILURE = 125,
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127
};

#define SERVERS "BBIO_SERVERS"
#define LIBRARY "/lib/libbbio.so"

static void
show_help(void)
{
	puts("usage: bbrun [options] COMMAND [ARGUMENT...]\n\n"
	     "Runs COMMAND so that it, and all that it starts, finds the burst buffer at the mount.\n"
	     "Each option sets the variable beside it.\n");
	flags_show_settings();
	puts("  -s, --summary\n"
	     "      afterwards, tell the bytes, operations and waiting of COMMAND and all that it started\n"
	     "  -h, --help\n  -V, --version\n\n"
	     "examples:\n"
	     "  bbrun cp -r input /bb/input\n"
	     "  bbrun --servers io1:7420 --job-id 1234 --job-size 4 ./simulate /bb/out\n\n"
	     "The exit status is COMMAND's; or 125 if bbrun fails, 126 if COMMAND cannot be run, 127 if it "
	     "is not found.");
}

static void
set_variable(const char *variable, const char *value)
{
	if (setenv(variable, value, 1) != 0) {
		errx(EXIT_OWN_FAILURE, "cannot set %s: %s", variable, strerror(errno));
	}
}

/* Returns the command and its arguments. */
static char **
read_flags(int argc, char **argv, bool *summary)
{
	static const struct option own[] = {{"summary", no_argument, NULL, 's'},
					    {"help", no_argument, NULL, 'h'},
					    {"version", no_argument, NULL, 'V'},
					    {0}};
	static const struct flags flags = {"+:shV", own, EXIT_OWN_FAILURE, etcd_is_address};

	for (int flag; (flag = flags_next(&flags, argc, argv)) != -1;) {
		switch (flag) {
		case 'h':
			show_help();
			exit(0);
		case 'V':
			puts("bbrun " BB_VERSION);
			exit(0);
		default:
			*summary = true;
		}
	}
	return argv + optind;
}

static int
resolve(const char *address, struct bbio_options *options, struct bbio_message *why)
{
	void *library = dlopen("$ORIGIN/../lib/libbbio-etcd.so", RTLD_NOW);
	typeof(resolve_in_etcd) *function = library != NULL ? dlsym(library, "resolve_in_etcd") : NULL;

	if (function == NULL) {
		errx(EXIT_OWN_FAILURE, "cannot load the client of etcd: %s", dlerror());
	}
	return function(address, options->timeout_ns, options->servers, why);
}

/* Checks those that no option has replaced, and resolves an address in etcd. */
static void
read_variables(struct bbio_options *options)
{
	const char *servers = getenv(SERVERS);
	char *in_etcd = servers != NULL && etcd_is_address(servers) ? strdup(servers) : NULL;
	struct bbio_message why;

	if (in_etcd != NULL) {
		unsetenv(SERVERS);
	}
	if (bbio_options_init(options, &why) != 0 ||
	    (in_etcd != NULL && resolve(in_etcd, options, &why) != 0)) {
		errx(EXIT_OWN_FAILURE, "%s", why.text);
	}
	if (in_etcd != NULL) {
		set_variable(SERVERS, options->servers);
	}
	free(in_etcd);
}

/* PREFIX/bin/bbrun uses PREFIX/lib/libbbio.so, whatever links led to it. */
static void
find_library(char path[PATH_MAX + sizeof(LIBRARY)])
{
	if (realpath("/proc/self/exe", path) == NULL) {
		errx(EXIT_OWN_FAILURE, "cannot find my own path: %s; mount /proc", strerror(errno));
	}
	for (int level = 0; level < 2 && strrchr(path, '/') != NULL; level++) {
		*strrchr(path, '/') = '\0';
	}
	memcpy(path + strlen(path), LIBRARY, sizeof(LIBRARY));
	if (access(path, R_OK) != 0) {
		errx(EXIT_OWN_FAILURE, "cannot read %s: %s; keep bin/ and lib/ side by side", path,
		     strerror(errno));
	}
	if (strpbrk(path, " :") != NULL) {
		errx(EXIT_OWN_FAILURE,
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

/* Ours goes last, since sanitizers' libraries insist on coming first. False if it was there. */
static bool
add_preload(const char *library)
{
	const char *others = getenv("LD_PRELOAD") ?: "";
	char *list;

	if (list_has(others, library)) {
		return false;
	}
	if (asprintf(&list, "%s%s%s", others, *others != '\0' ? ":" : "", library) < 0) {
		errx(EXIT_OWN_FAILURE, "out of memory");
	}
	set_variable("LD_PRELOAD", list);
	free(list);
	return true;
}

/* Only a process that has the preload can start what needs the mount to be found or loaded. */
static void
start_again_if_needed(const char *mount, char **command)
{
	if (strstr(command[0], mount) == NULL && strstr(getenv("PATH") ?: "", mount) == NULL &&
	    strstr(getenv("LD_LIBRARY_PATH") ?: "", mount) == NULL) {
		return;
	}
	size_t count = 0;

	while (command[count] != NULL) {
		count++;
	}
	char **words = calloc(count + 3, sizeof(*words));

	if (words != NULL) {
		words[0] = "bbrun";
		words[1] = "--";
		memcpy(words + 2, command, count * sizeof(*words));
		execv("/proc/self/exe", words);
	}
	free(words);
}

int
main(int argc, char **argv)
{
	char library[PATH_MAX + sizeof(LIBRARY)];
	struct bbio_options options;
	bool summary = false;
	char **command = read_flags(argc, argv, &summary);

	if (command[0] == NULL) {
		errx(EXIT_OWN_FAILURE, "no command was given; try bbrun ls /bb, or see bbrun --help");
	}
	read_variables(&options);
	find_library(library);

	bool newly_preloaded = add_preload(library);
	int rc = summary ? summary_fork(&options) : 0;

	if (rc == -ELOOP) {
		errx(EXIT_OWN_FAILURE, "--summary: this is inside %d other summaries; leave one out",
		     BBIO_RUNS_MAX);
	}
	if (rc != 0) {
		errx(EXIT_OWN_FAILURE, "cannot start a process: %s", strerror(-rc));
	}
	if (newly_preloaded) {
		start_again_if_needed(options.mount, command);
	}
	execvp(command[0], command);
	if (errno == ENOENT) {
		errx(EXIT_NOT_FOUND, "%s: command not found", command[0]);
	}
	errx(EXIT_CANNOT_RUN, "cannot run %s: %s", command[0], strerror(errno));
}
