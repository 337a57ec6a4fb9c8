/* Random arguments. There are few names and descriptors, so that calls meet. */
#include "differential.h"
#include "util/random.h"

#define TOO_LONG "<256 bytes>"

uint64_t
below(uint64_t bound)
{
	return bb_random_below(&side.random, bound);
}

bool
chance(unsigned percent)
{
	return below(100) < percent;
}

int
sometimes(unsigned percent, int flag)
{
	return chance(percent) ? flag : 0;
}

static void
add(struct path *path, const char *text, const char *shown)
{
	size_t length = strlen(path->text);
	size_t shown_length = strlen(path->shown);

	snprintf(path->text + length, sizeof(path->text) - length, "%s", text);
	snprintf(path->shown + shown_length, sizeof(path->shown) - shown_length, "%s", shown ?: text);
}

static void
add_name(struct path *path, enum likely likely)
{
	static const char *const letters[] = {
		[ANYTHING] = "defghlm", [A_FILE] = "fgh", [A_DIRECTORY] = "dde", [A_LINK] = "lm"};
	const char *choice = letters[chance(85) ? likely : ANYTHING];
	char name[NAME_MAX + 2] = {choice[below(strlen(choice))]};

	if (chance(1)) {
		bool too_long = chance(50);

		memset(name, 'n', NAME_MAX + too_long);
		add(path, name, too_long ? TOO_LONG : "<255 bytes>");
	} else {
		add(path, name, NULL);
	}
}

static void
add_names(struct path *path, enum likely likely)
{
	static const char *const odd_joints[] = {"//", "/./", "/../"};
	static const char *const odd_ends[] = {"/", "/", "//", "/."};

	for (long depth = ONE_OF(0, 0, 0, 0, 0, 1, 1, 1, 2); depth > 0; depth--) {
		add_name(path, A_DIRECTORY);
		add(path, chance(12) ? odd_joints[below(BB_COUNT_OF(odd_joints))] : "/", NULL);
	}
	add_name(path, likely);
	if (chance(8) && strstr(path->shown, TOO_LONG) == NULL) {
		add(path, odd_ends[below(BB_COUNT_OF(odd_ends))], NULL);
	}
}

static void
add_start(struct path *path)
{
	if (chance(20)) {
		add(path, side.root, "$ROOT");
		add(path, "/", NULL);
	} else if (chance(8)) {
		add(path, chance(50) || !(side.features & REFUSALS) ? "./" : "../", NULL);
	}
}

static struct path
draw_from(int at, enum likely likely)
{
	struct path path = {.at = at};

	if (at != AT_FDCWD) {
		snprintf(path.shown, sizeof(path.shown), "%d:", at);
	}
	if (chance(3)) {
		add(&path, chance(70) ? "." : "", NULL);
		return path;
	}
	add_start(&path);
	if (chance(2)) {
		add_name(&path, A_DIRECTORY);
		add(&path, "/..", NULL);
	} else {
		add_names(&path, likely);
	}
	return path;
}

struct path
draw_path(enum likely likely)
{
	return draw_from(AT_FDCWD, likely);
}

struct path
draw_path_at(enum likely likely)
{
	return draw_from(chance(25) ? draw_fd() : AT_FDCWD, likely);
}

struct path
draw_paired_path(enum likely likely)
{
	struct path path;

	do {
		path = draw_path_at(likely);
	} while (path.text[0] == '\0' || strstr(path.shown, TOO_LONG) != NULL);
	return path;
}

struct path
draw_link_target(void)
{
	struct path path = {.at = AT_FDCWD};

	if (!chance(2)) {
		add_start(&path);
		add_names(&path, ANYTHING);
	}
	return path;
}

int
draw_fd(void)
{
	int fd = FIRST_FD + (int)below(LAST_FD - FIRST_FD + 1);

	for (int tries = 0; tries < 3 && fcntl(fd, F_GETFD) < 0; tries++) {
		fd = FIRST_FD + (int)below(LAST_FD - FIRST_FD + 1);
	}
	return fd;
}

mode_t
draw_mode(void)
{
	mode_t mode = chance(85) ? ONE_OF(0777, 0777, 0777, 0775, 0770, 0755, 0700) : (long)below(01000);

	mode |= side.features & REFUSALS ? 0 : S_IRWXU;
	return mode | (side.features & STICKY ? sometimes(10, S_ISVTX) : 0);
}

off_t
draw_offset(void)
{
	off_t near = chance(92) ? ONE_OF(0, 0, 0, 4096, 8192, 128 * BB_KIB) : ONE_OF(BB_MIB, 4 * BB_GIB);

	return chance(2) ? -2 : chance(30) ? near : labs(near + (off_t)below(6000) - 3000);
}

size_t
draw_size(void)
{
	return chance(25) ? (size_t)ONE_OF(0, 1, 4096, 4096, 16 * BB_KIB, 64 * BB_KIB + 1)
			  : below(ONE_OF(20, 200, 200, 10000, 10000, SIZE_DRAWN_MAX));
}

void
draw_bytes(void *buffer, size_t size)
{
	uint64_t state = below(UINT64_MAX);

	for (size_t at = 0; at < size; at += sizeof(state)) {
		uint64_t word = bb_random(&state);

		memcpy((char *)buffer + at, &word, bb_min(sizeof(word), size - at));
	}
}
