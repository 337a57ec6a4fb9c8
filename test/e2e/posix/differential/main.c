/* Runs the two sides for each seed, and compares their lines. The local side runs without the preload. */
#include <err.h>
#include <getopt.h>
#include <signal.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include "differential.h"
#include "util/units.h"

#define USAGE \
	"usage: differential [--seed FIRST] [--seeds COUNT] [--calls COUNT] [--context LINES] [--without " \
	"FEATURE]... LOCAL TESTED"
#define LINE_BYTES 2048

static const struct {
	const char *name;
	enum feature feature;
} feature_names[] = {
	{"xattrs", XATTRS},
	{"tmpfile", TMPFILE},
	{"rename-flags", RENAME_FLAGS},
	{"fallocate", FALLOCATE},
	{"sticky", STICKY},
	{"locks", LOCKS},
	{"foreign-links", FOREIGN_LINKS},
	{"set-id", SET_ID},
	{"o-path", PATH_DESCRIPTORS},
	{"refusals", REFUSALS},
};

static struct {
	uint64_t first_seed;
	uint64_t seeds;
	uint64_t calls;
	uint64_t context;
	unsigned left_out;
	char program[PATH_MAX];
	char directories[2][PATH_MAX];
} run = {.first_seed = 1, .seeds = 1, .calls = 1000, .context = 12};

static uint64_t succeeded, failed; /* of the calls that were alike */

static bool
is_protected(const char *what)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/sys/fs/protected_%s", what);

	FILE *file = fopen(path, "r");
	bool on = file != NULL && getc(file) != '0';

	if (file != NULL) {
		fclose(file);
	}
	return on;
}

/* What the local file system has, and where the kernel's settings agree with the target's fixed rules. */
static unsigned
probe_features(const char *local)
{
	int directory = open(local, O_RDONLY | O_DIRECTORY);
	int unnamed = openat(directory, ".", O_TMPFILE | O_RDWR, 0600);
	unsigned features = LOCKS | SET_ID | PATH_DESCRIPTORS | REFUSALS | (geteuid() == 0 ? USERS : 0) |
			    (unnamed >= 0 ? TMPFILE : 0);
	char names[2][32];

	snprintf(names[0], sizeof(names[0]), "probe-%d", getpid());
	snprintf(names[1], sizeof(names[1]), "probed-%d", getpid());

	int fd = openat(directory, names[0], O_CREAT | O_EXCL | O_RDWR, 0600);

	if (fd < 0) {
		err(2, "cannot write in %s", local);
	}
	features |= fsetxattr(fd, "user.a", "", 0, 0) == 0 ? XATTRS : 0;
	features |= fallocate(fd, 0, 0, 1) == 0 ? FALLOCATE : 0;
	features |=
		renameat2(directory, names[0], directory, names[1], RENAME_NOREPLACE) == 0 ? RENAME_FLAGS : 0;
	features |= geteuid() != 0 || (!is_protected("symlinks") && !is_protected("regular")) ? STICKY : 0;
	features |= is_protected("hardlinks") ? FOREIGN_LINKS : 0;
	unlinkat(directory, names[features & RENAME_FLAGS ? 1 : 0], 0);
	close(fd);
	close(unnamed);
	close(directory);
	return features;
}

struct runner {
	pid_t pid;
	FILE *output;
	char line[LINE_BYTES];
};

__attribute__((noreturn)) static void
become_side(int which, uint64_t seed, unsigned features)
{
	int padding = (int)(strlen(run.directories[!which]) - strlen(run.directories[which]));
	char *root, *numbers[3];

	if (which == 0) {
		unsetenv("LD_PRELOAD");
	}
	if (asprintf(&root, "%s/side%d-%d-%lu-%0*d/root", run.directories[which], which, getppid(), seed,
		     1 + (padding > 0 ? padding : 0), 0) >= 0 &&
	    asprintf(&numbers[0], "%lu", seed) >= 0 && asprintf(&numbers[1], "%u", features) >= 0 &&
	    asprintf(&numbers[2], "%lu", run.calls) >= 0) {
		execl(run.program, run.program, "--side", root, numbers[0], numbers[1], numbers[2], NULL);
	}
	err(1, "cannot run %s", run.program);
}

static void
start_side(struct runner *runner, int which, uint64_t seed, unsigned features)
{
	int ends[2];

	fflush(stdout);
	if (pipe2(ends, O_CLOEXEC) != 0 || (runner->pid = fork()) < 0) {
		err(2, "cannot start a side");
	}
	if (runner->pid == 0) {
		dup2(ends[1], STDOUT_FILENO);
		/* The calls must find no descriptor that is not theirs. */
		for (int fd = FIRST_FD; fd <= 2 * LAST_FD; fd++) {
			close(fd);
		}
		signal(SIGPIPE, SIG_DFL);
		become_side(which, seed, features);
	}
	close(ends[1]);
	runner->output = fdopen(ends[0], "r");
}

static bool
read_line(struct runner *runner)
{
	if (fgets(runner->line, sizeof(runner->line), runner->output) != NULL) {
		return true;
	}
	snprintf(runner->line, sizeof(runner->line), "(it has ended)\n");
	return false;
}

/* A side that is still running ends at its next line. */
static bool
end_side(struct runner *runner)
{
	int status;

	fclose(runner->output);
	return waitpid(runner->pid, &status, 0) == runner->pid && status == 0;
}

static bool
compare(uint64_t seed, unsigned features)
{
	char(*history)[LINE_BYTES] = calloc(run.context, LINE_BYTES);
	struct runner local, tested;
	uint64_t count = 0;
	bool alike;

	if (history == NULL) {
		err(2, "--context");
	}
	start_side(&local, 0, seed, features);
	start_side(&tested, 1, seed, features);
	for (bool more = true;; count++) {
		more = read_line(&local);
		read_line(&tested);
		alike = strcmp(local.line, tested.line) == 0;
		if (!alike || !more) {
			break;
		}
		memcpy(history[count % run.context], local.line, LINE_BYTES);
		if (strstr(local.line, ") = ") != NULL) {
			++*(strstr(local.line, ") = errno") != NULL ? &failed : &succeeded);
		}
	}
	alike &= end_side(&local);
	alike &= end_side(&tested);
	if (!alike) {
		printf("seed %lu fails at line %lu; replay it with --seed %lu --calls %lu\n", seed, count + 1,
		       seed, run.calls);
		for (uint64_t i = count - bb_min(count, run.context); i < count; i++) {
			printf("        %s", history[i % run.context]);
		}
		printf("local:  %stested: %s", local.line, tested.line);
	}
	free(history);
	return alike;
}

static unsigned
feature_named(const char *name)
{
	for (size_t i = 0; i < BB_COUNT_OF(feature_names); i++) {
		if (strcmp(name, feature_names[i].name) == 0) {
			return feature_names[i].feature;
		}
	}
	errx(2, "--without: there is no feature \"%s\"", name);
}

static void
read_flags(int argc, char **argv)
{
	static const struct option flags[] = {
		{"seed", required_argument, NULL, 0},	   {"seeds", required_argument, NULL, 1},
		{"calls", required_argument, NULL, 2},	   {"context", required_argument, NULL, 3},
		{"without", required_argument, NULL, 'w'}, {0},
	};
	uint64_t *const numbers[] = {&run.first_seed, &run.seeds, &run.calls, &run.context};
	struct bb_error error;

	for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
		if (flag == 'w') {
			run.left_out |= feature_named(optarg);
		} else if (flag == '?') {
			errx(2, USAGE);
		} else if (bb_parse_count(optarg, 1, INT64_MAX, numbers[flag], &error) != 0) {
			errx(2, "--%s: %s", flags[flag].name, error.text);
		}
	}
	if (argc - optind != 2) {
		errx(2, USAGE);
	}
	for (int i = 0; i < 2; i++) {
		if (realpath(argv[optind + i], run.directories[i]) == NULL) {
			err(2, "%s", argv[optind + i]);
		}
	}
}

int
main(int argc, char **argv)
{
	uint64_t unlike = 0;

	if (argc >= 5 && strcmp(argv[1], "--side") == 0) {
		return side_main(argv + 2);
	}
	read_flags(argc, argv);
	if (realpath("/proc/self/exe", run.program) == NULL) {
		err(2, "cannot find my own path");
	}
	unsigned features = probe_features(run.directories[0]) & ~run.left_out;

	for (uint64_t i = 0; i < run.seeds; i++) {
		unlike += !compare(run.first_seed + i, features);
	}
	printf("%lu of %lu seeds alike; %lu calls succeeded and %lu failed on both sides", run.seeds - unlike,
	       run.seeds, succeeded, failed);
	for (size_t i = 0; i < BB_COUNT_OF(feature_names); i++) {
		if (!(features & feature_names[i].feature)) {
			printf("; without %s", feature_names[i].name);
		}
	}
	putchar('\n');
	return unlike == 0 ? 0 : 1;
}
