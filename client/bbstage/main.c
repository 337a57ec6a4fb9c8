/* bbstage's command line. */
#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bbstage.h"
#include "cli/flags.h"
#include "util/units.h"

#define PARALLEL_MAX 16 /* a target runs no more for one user */

struct settings g_settings = {.parallel = 8, .part_bytes = 64 * BB_MIB};

static const char *as_user;
static bool discard;
static bool read_only;

void
die(int status, const char *format, ...)
{
	va_list arguments;

	progress_erase();
	va_start(arguments, format);
	fputs("bbstage: ", stderr);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	va_end(arguments);
	fflush(stdout);
	_exit(status); /* other threads may be inside the client */
}

void *
must(void *allocated)
{
	if (allocated == NULL) {
		die(EXIT_FAILURE, "out of memory");
	}
	return allocated;
}

char *
join_path(const char *directory, const char *name)
{
	char *path = NULL;

	return must(asprintf(&path, "%s/%s", strcmp(directory, "/") == 0 ? "" : directory, name) < 0 ? NULL
												     : path);
}

static void
show_help(void)
{
	puts("usage: bbstage [options] in|out SOURCE DESTINATION\n"
	     "       bbstage [options] cache BACKING_DIRECTORY DIRECTORY\n"
	     "       bbstage [options] drain|refresh|uncache|status DIRECTORY\n\n"
	     "Has the targets move data between their backing file system and the burst buffer.\n\n"
	     "commands:\n"
	     "  in       copy a file or a tree into the burst buffer; run it again to resume\n"
	     "  out      copy one to the backing file system\n"
	     "  cache    make an empty directory mirror one on the backing file system\n"
	     "  drain    wait until all that was changed in a cache is on the backing file system\n"
	     "  refresh  take in what has changed in a cache's backing directory\n"
	     "  uncache  drain a cache, and leave its directory empty and ordinary\n"
	     "  status   show what a cache has yet to drain, and its conflicts\n\n"
	     "options:\n"
	     "  --user USER       act for this name or +UID; for root and for the targets' --stager\n"
	     "  --force           copy also the files that have their source's size, time and mode\n"
	     "  --reread          out: verify from the backing storage itself, not from its cache\n"
	     "  --parallel COUNT  copies at once on each target (default: 8)\n"
	     "  --part-size SIZE  share out, and resume, large files in such parts (default: 64M)\n"
	     "  --read-only       cache: one that cannot be written; any number may mirror a directory\n"
	     "  --discard         uncache: give up what has not been drained\n"
	     "  --progress        draw the bar even if standard error is not a terminal\n"
	     "  -q, --quiet       print only failures\n"
	     "  -h, --help\n  -V, --version");
	flags_show_settings();
	puts("\nexamples:\n"
	     "  bbstage in /scratch/me/input /bb/job/input\n"
	     "  bbstage out /bb/job/results /scratch/me/results\n"
	     "  bbstage cache /scratch/me/run /bb/run\n\n"
	     "The exit status is 0, 1 if anything failed, or 2 for a mistake in the command.");
}

static void
take_flag(int flag, const char *value)
{
	struct bb_error error;
	uint64_t count;

	switch (flag) {
	case 'h':
		show_help();
		exit(0);
	case 'V':
		puts("bbstage " BB_VERSION);
		exit(0);
	case 'q':
		g_settings.quiet = true;
		return;
	case 'B':
		g_settings.bar = true;
		return;
	case 'D':
		discard = true;
		return;
	case 'O':
		read_only = true;
		return;
	case 'F':
	case 'R':
		g_settings.task.flags |= flag == 'F' ? BB_STAGE_TASK_FORCE : BB_STAGE_TASK_REREAD;
		return;
	case 'U':
		as_user = value;
		return;
	case 'P':
		if (bb_parse_count(value, 1, PARALLEL_MAX, &count, &error) != 0) {
			die(EXIT_USAGE, "--parallel: %s", error.text);
		}
		g_settings.parallel = (unsigned)count;
		return;
	default: /* --part-size */
		if (bb_parse_size(value, &count, &error) != 0) {
			die(EXIT_USAGE, "--part-size: %s", error.text);
		}
		if (count < BB_MIB || count > INT64_MAX / 2) {
			die(EXIT_USAGE, "--part-size: \"%s\" is not between 1 MiB and 4 EiB", value);
		}
		g_settings.part_bytes = bb_round_up(count, BB_MIB);
	}
}

static void
read_flags(int argc, char **argv)
{
	static const struct option own[] = {{"help", no_argument, NULL, 'h'},
					    {"version", no_argument, NULL, 'V'},
					    {"quiet", no_argument, NULL, 'q'},
					    {"progress", no_argument, NULL, 'B'},
					    {"discard", no_argument, NULL, 'D'},
					    {"read-only", no_argument, NULL, 'O'},
					    {"force", no_argument, NULL, 'F'},
					    {"reread", no_argument, NULL, 'R'},
					    {"user", required_argument, NULL, 'U'},
					    {"parallel", required_argument, NULL, 'P'},
					    {"part-size", required_argument, NULL, 'S'},
					    {0}};
	static const struct flags flags = {":hVq", own, EXIT_USAGE, NULL};

	for (int flag; (flag = flags_next(&flags, argc, argv)) != -1;) {
		take_flag(flag, optarg);
	}
}

/* As for chown(1), a name goes before a uid, and what follows a "+" is only a uid. */
static const struct passwd *
find_user(const char *name)
{
	bool is_uid = name[0] == '+';
	const struct passwd *user = is_uid ? NULL : getpwnam(name);
	uint64_t uid;

	if (user == NULL && bb_parse_count(name + is_uid, 0, UINT32_MAX - 1, &uid, NULL) == 0) {
		user = getpwuid((uid_t)uid);
	}
	return user;
}

/* Root becomes the user. Anyone else asks the targets to act for them, and keeps out of their job. */
static void
act_for(const char *name)
{
	const struct passwd *user = find_user(name);

	if (user == NULL) {
		die(EXIT_USAGE, "--user: there is no user \"%s\"", name);
	}
	if (user->pw_uid == geteuid()) {
		return;
	}
	if (geteuid() != 0) {
		g_settings.task.flags |= BB_STAGE_TASK_AS_OTHER;
		g_settings.task.uid = user->pw_uid;
		g_settings.client.job_id[0] = g_settings.client.account[0] = '\0';
		g_settings.client.job_size = 0;
		g_settings.client.bandwidth_bytes_per_sec = 0;
	} else if (initgroups(user->pw_name, user->pw_gid) != 0 || setgid(user->pw_gid) != 0 ||
		   setuid(user->pw_uid) != 0) {
		die(EXIT_FAILURE, "cannot become %s: %s", name, strerror(errno));
	}
}

static void
settle(void)
{
	const struct bbio_options *client = &g_settings.client;
	struct bbio_message why;
	mode_t mask = umask(0);

	if (bbio_options_init(&g_settings.client, &why) != 0) {
		die(EXIT_USAGE, "%s", why.text);
	}
	g_settings.client.spin_ns = 0;
	g_settings.directory_mode = ACCESSPERMS & ~mask;
	g_settings.bar = g_settings.bar || (!g_settings.quiet && isatty(STDERR_FILENO));
	g_settings.task.timeout_ns = client->timeout_ns;
	g_settings.task.job_size = client->job_size;
	snprintf(g_settings.task.job_id, sizeof(g_settings.task.job_id), "%s", client->job_id);
	snprintf(g_settings.task.account, sizeof(g_settings.task.account), "%s", client->account);
	g_settings.task.stripe_count = client->stripe_count;
	g_settings.task.stripe_bytes = client->stripe_bytes;
	if (strlen(client->targets) >= sizeof(g_settings.task.targets)) {
		die(EXIT_USAGE, "--targets: the list has over %zu bytes",
		    sizeof(g_settings.task.targets) - 1);
	}
	memcpy(g_settings.task.targets, client->targets, strlen(client->targets));
	if (as_user != NULL) {
		act_for(as_user);
	}
}

/* Absolute, with no "." and no spare slash. ".." stays, since only the file system knows where it leads. */
static char *
normalise_path(const char *path)
{
	char *directory = path[0] == '/' ? must(strdup("/")) : getcwd(NULL, 0);

	if (directory == NULL || path[0] == '\0') {
		die(EXIT_USAGE, "\"%s\" names no path: %s", path,
		    strerror(directory == NULL ? errno : ENOENT));
	}
	char *whole = join_path(directory, path);
	char *end = whole;

	for (const char *at = whole; *(at += strspn(at, "/")) != '\0';) {
		size_t length = strcspn(at, "/");

		if (length != 1 || at[0] != '.') {
			*end++ = '/';
			end = (char *)memmove(end, at, length) + length;
		}
		at += length;
	}
	end[end == whole] = '\0';
	if (end - whole >= BB_PATH_MAX) {
		die(EXIT_FAILURE, "%.200s...: %s", path, strerror(ENAMETOOLONG));
	}
	free(directory);
	return whole;
}

static const char *
buffer_path(const char *path)
{
	const char *below = bbio_below_mount(&g_settings.client, normalise_path(path));

	if (below == NULL) {
		die(EXIT_USAGE, "%s is not under the burst buffer's mount, %s; see bbstage --help", path,
		    g_settings.client.mount);
	}
	return below[0] != '\0' ? below : "/";
}

static int
run(const char *command, char **words, int count)
{
	static const char *const commands[] = {"in", "out", "cache", "drain", "refresh", "uncache", "status"};
	enum {
		IN,
		OUT,
		CACHE,
		DRAIN,
		REFRESH,
		UNCACHE,
		STATUS,
		NONE
	} which = IN;

	while (which < NONE && strcmp(command, commands[which]) != 0) {
		which++;
	}
	if (which == NONE) {
		die(EXIT_USAGE, "\"%s\" is not a command; see bbstage --help", command);
	}
	if (count != (which <= CACHE ? 2 : 1)) {
		die(EXIT_USAGE, "%s takes %s; see bbstage --help", command,
		    which <= CACHE ? "two paths" : "one path");
	}
	if (discard && which != UNCACHE) {
		die(EXIT_USAGE, "--discard is only for uncache");
	}
	if (read_only && which != CACHE) {
		die(EXIT_USAGE, "--read-only is only for cache");
	}
	const char *inside = buffer_path(words[which == IN || which == CACHE]);
	char *outside = which <= CACHE ? normalise_path(words[which == OUT]) : NULL;
	bool into = count == 2 && words[1][strlen(words[1]) - 1] == '/';

	pool_start();
	switch (which) {
	case IN:
		return command_copy(BB_SIDE_BACKING, backing_spelling(outside), inside, into);
	case OUT:
		return command_copy(BB_SIDE_BUFFER, inside, backing_spelling(outside), into);
	case CACHE:
		return command_cache(backing_spelling(outside), inside, read_only);
	case DRAIN:
		return command_drain(inside);
	case REFRESH:
		return command_refresh(inside);
	case UNCACHE:
		return command_uncache(inside, discard);
	default:
		return command_status(inside);
	}
}

int
main(int argc, char **argv)
{
	read_flags(argc, argv);
	if (optind == argc) {
		die(EXIT_USAGE, "no command was given; see bbstage --help");
	}
	settle();

	int status = run(argv[optind], argv + optind + 1, argc - optind - 1);

	if (fflush(stdout) != 0) {
		die(EXIT_FAILURE, "cannot write to standard output: %s", strerror(errno));
	}
	return status;
}
