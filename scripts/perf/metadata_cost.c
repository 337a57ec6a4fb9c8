/*
 * metadata_cost CALL FILES SECONDS: the median nanoseconds of a call in the working directory, which
 * fill_directory has filled. It leaves the files as they were.
 */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "timing.h"

#define CALLS_PER_SAMPLE 100
#define ENTRIES_PER_CALL 50
/* A prime, so that going by it visits every file, and far apart. */
#define STRIDE 7368787

struct name {
	char old[16];
	char new[16];
};

static uint64_t files;

/* ---- Each returns 0 or -1 ---- */

static int
make_old(const struct name *name)
{
	return mknod(name->old, S_IFREG | 0644, 0);
}

static int
stat_old(const struct name *name)
{
	struct stat st;

	return stat(name->old, &st);
}

static int
unlink_old(const struct name *name)
{
	return unlink(name->old);
}

static int
create_new(const struct name *name)
{
	return close(open(name->new, O_WRONLY | O_CREAT | O_EXCL, 0644));
}

static int
unlink_new(const struct name *name)
{
	return unlink(name->new);
}

static int
rename_old(const struct name *name)
{
	return rename(name->old, name->new);
}

static int
rename_new(const struct name *name)
{
	return rename(name->new, name->old);
}

static int
list_some(const struct name *name)
{
	static DIR *directory;

	(void)name;
	directory = directory != NULL ? directory : opendir(".");
	for (int i = 0; directory != NULL && i < ENTRIES_PER_CALL; i++) {
		if (readdir(directory) == NULL) {
			rewinddir(directory);
		}
	}
	return directory != NULL ? 0 : -1;
}

static const struct call {
	const char *name;
	int (*make)(const struct name *name);
	int (*undo)(const struct name *name);
	unsigned entries;
} calls[] = {
	{"stat", stat_old, NULL, 1},
	{"create", create_new, unlink_new, 1},
	{"unlink", unlink_old, make_old, 1},
	{"rename", rename_old, rename_new, 1},
	{"list", list_some, NULL, ENTRIES_PER_CALL},
};

static const struct call *call;

static void
apply(int (*step)(const struct name *name), uint64_t first)
{
	for (uint64_t i = first; i < first + CALLS_PER_SAMPLE; i++) {
		unsigned number = (unsigned)(i * STRIDE % files);
		struct name name;

		snprintf(name.old, sizeof(name.old), "f%07u", number);
		snprintf(name.new, sizeof(name.new), "n%07u", number);
		if (step(&name) != 0) {
			err(1, "%s", name.old);
		}
	}
}

static double
sample_calls(void)
{
	uint64_t first = now_ns() % files;
	uint64_t began_ns = now_ns();
	uint64_t spent_ns;

	apply(call->make, first);
	spent_ns = now_ns() - began_ns;
	if (call->undo != NULL) {
		apply(call->undo, first);
	}
	return (double)spent_ns / CALLS_PER_SAMPLE / call->entries;
}

int
main(int argc, char **argv)
{
	files = argc > 2 ? strtoull(argv[2], NULL, 10) : 0;
	for (call = calls; files >= CALLS_PER_SAMPLE && argc == 4 && call < calls + BB_COUNT_OF(calls);
	     call++) {
		if (strcmp(argv[1], call->name) == 0) {
			return print_median(sample_calls, argv[3]);
		}
	}
	errx(2, "usage: metadata_cost stat|create|unlink|rename|list FILES SECONDS");
}
