/*
 * The differential test. Two processes, the sides, draw the same calls from one seed and make them, one in a
 * local directory and one in the directory under test. Each prints a line for every call and for every file
 * of its final tree, and their parent compares the lines. A side prints only what Linux fixes for every file
 * system: no sizes or link counts of directories, no order of entries, no exact place of a hole.
 * Nor is it fixed whether a bad path or another bad argument is reported first, so they seldom come together.
 *
 * The paths cannot leave a side's tree. Every name leads to something strictly inside it, since a link's
 * target ends in a name too; so "name/.." is inside, and "../name" at worst asks the tree's parent, which is
 * read-only and has no such name. No call is made as root.
 *
 *     main.c     starts the sides and compares them
 *     side.c     a side's life: its users, its children and its final tree
 *     draw.c     random arguments
 *     names.c    the calls on paths
 *     files.c    the calls on descriptors
 */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/util.h"

#define FIRST_FD 3
#define LAST_FD 12
#define FIRST_ID 61001 /* of the users and groups, which need not exist */
#define ID_COUNT 3
#define OLD_TIME_MAX 1000000000 /* times that the test sets are below this, and the clock is above */

/* What is left out where the local file system, the kernel's settings or the command line say so. */
enum feature {
	USERS = 1 << 0,
	XATTRS = 1 << 1,
	TMPFILE = 1 << 2,
	RENAME_FLAGS = 1 << 3,
	FALLOCATE = 1 << 4,
	STICKY = 1 << 5,
	FOREIGN_LINKS = 1 << 6,
	LOCKS = 1 << 7,
	SET_ID = 1 << 8,
	PATH_DESCRIPTORS = 1 << 9,
	REFUSALS = 1 << 10, /* modes that refuse the owner something */
};

struct side {
	const char *root; /* as long as the other side's, so that absolute links have one size */
	uint64_t random;
	unsigned features;
	bool is_child;
};

extern struct side side;

struct call {
	void (*make)(void);
	unsigned weight;
	unsigned needs;
};

/* Each ends with a zeroed entry. */
extern const struct call name_calls[];
extern const struct call file_calls[];

/* ---- side.c ---- */

int side_main(char **words);

/* Prints a call and its result, or errno if that is negative. Returns whether it succeeded. */
__attribute__((format(printf, 2, 3))) bool report(long result, const char *format, ...);

void describe(const struct stat *st);
void describe_link(const char *target, size_t length);
void describe_xattr_names(const char *names, size_t size);

/* Sorts the lines, prints them and frees them. */
void describe_sorted(char **lines, size_t count);

/* ---- draw.c ---- */

#define ONE_OF(...) (((const long[]){__VA_ARGS__})[below(BB_COUNT_OF(((const long[]){__VA_ARGS__})))])

enum likely {
	ANYTHING,
	A_FILE,
	A_DIRECTORY,
	A_LINK,
};

struct path {
	int at;
	char text[PATH_MAX];
	char shown[128]; /* with `at`, and the same on both sides */
};

uint64_t below(uint64_t bound);
bool chance(unsigned percent);
int sometimes(unsigned percent, int flag);

struct path draw_path(enum likely likely);	  /* from the working directory, or absolute */
struct path draw_path_at(enum likely likely);	  /* perhaps from a descriptor */
struct path draw_paired_path(enum likely likely); /* for a call with two: never empty or too long */
struct path draw_link_target(void);
int draw_fd(void);
mode_t draw_mode(void);
off_t draw_offset(void);
size_t draw_size(void);
void draw_bytes(void *buffer, size_t size);

#define SIZE_DRAWN_MAX (300 * BB_KIB)
