#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bbfsck.h"
#include "util/units.h"

#define EXIT_USAGE 2
#define USAGE "usage: bbctl fsck [--salvage DIR] DEVICE..."

static uint64_t fault_count;

__attribute__((format(printf, 1, 0))) static void
print_line(const char *format, va_list arguments)
{
	char line[BBFS_PATH_MAX + 512];

	/* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): both callers start it */
	vsnprintf(line, sizeof(line), format, arguments);
	for (const char *at = line; *at != '\0'; at++) {
		putchar((unsigned char)*at < ' ' || *at == '\x7f' ? '?' : *at);
	}
	putchar('\n');
}

void
say(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_line(format, arguments);
	va_end(arguments);
}

void
report_fault(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_line(format, arguments);
	va_end(arguments);
	fault_count++;
}

static void
check_all(struct bbfs *fs)
{
	for (uint64_t ino = 0; (ino = bbfs_next_inode(fs, ino)) != 0;) {
		char path[BBFS_PATH_MAX];

		if (bbfs_path_of(fs, ino, path) != 0) {
			snprintf(path, sizeof(path), "inode %" PRIu64, ino);
		}
		store_read_file(fs, ino, path, -1);
	}
}

/* A log that a target would refuse is reported, and then read for what it still says. */
static int
mount_somehow(struct bbfs **fs, struct bb_error *error)
{
	int rc = store_mount(BBFS_READ_ONLY, fs, error);
	struct bb_error damage = *error;
	struct bbfs_info info;

	if (rc != -EUCLEAN || (rc = store_mount(BBFS_SALVAGE, fs, error)) != 0) {
		return rc;
	}
	bbfs_get_info(*fs, &info);
	report_fault("%s", damage.text);
	say("commits lost: at least %" PRIu64
	    ". Any file may lack what they changed: it may be missing, old, "
	    "or have zeros for data, with no line below",
	    info.lost_commits);
	return 0;
}

/* Private, since what it receives is everybody's. */
static int
make_destination(const char *path, int *fd, struct bb_error *error)
{
	if (mkdir(path, S_IRWXU) != 0 || (*fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW)) < 0) {
		return bb_fail(error, -EIO, "cannot make %s: %s; give --salvage a new directory", path,
			       strerror(errno));
	}
	return 0;
}

static int
run(char **devices, const char *destination, struct bb_error *error)
{
	struct bbfs *fs = NULL;
	struct bbfs_info info;
	int fd = -1, rc = 0;

	for (; *devices != NULL && rc == 0; devices++) {
		rc = store_add_device(*devices, error);
	}
	rc = rc ?: mount_somehow(&fs, error);
	rc = rc ?: destination != NULL ? make_destination(destination, &fd, error) : 0;
	if (rc != 0) {
		return rc;
	}
	if (destination != NULL) {
		copy_all(fs, fd);
	} else {
		check_all(fs);
	}
	bbfs_get_info(fs, &info);
	say("%" PRIu64 " files and directories, %s of data, %" PRIu64 " fault%s", info.inodes,
	    bb_format_size(info.total_bytes - info.free_bytes).text, fault_count,
	    fault_count == 1 ? "" : "s");
	return 0;
}

int
main(int argc, char **argv)
{
	static const struct option options[] = {
		{"salvage", required_argument, NULL, 's'}, {"help", no_argument, NULL, 'h'}, {0}};
	const char *destination = NULL;
	struct bb_error error = {""};
	int option;

	while ((option = getopt_long(argc, argv, ":", options, NULL)) == 's') {
		destination = optarg;
	}
	if (option != -1 || optind == argc) {
		fputs(USAGE "\n", option == 'h' ? stdout : stderr);
		return option == 'h' ? EXIT_SUCCESS : EXIT_USAGE;
	}
	if (run(argv + optind, destination, &error) != 0) {
		fprintf(stderr, "bbctl: %s\n", error.text);
		return EXIT_FAILURE;
	}
	return fault_count == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
