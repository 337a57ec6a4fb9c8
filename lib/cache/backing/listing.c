#include "cache/backing/listing.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/clock.h"

/* The most by which a file system's clock for files, if it has nanoseconds, is behind the true one. */
#define FINE_TICK_NS (10 * BB_NS_PER_MS)

static int
add_entry(struct listing *listing, int directory, const char *name)
{
	char target[BBFS_PATH_MAX];
	struct stat st;
	ssize_t length = fstatat(directory, name, &st, AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC);

	if (length == 0 && S_ISLNK(st.st_mode)) {
		length = readlinkat(directory, name, target, sizeof(target) - 1);
	}
	if (length < 0 || (!S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode) && !S_ISLNK(st.st_mode))) {
		return length < 0 && errno != ENOENT ? -errno : 0;
	}
	size_t size = bb_record_span(sizeof(struct listed) + strlen(name) + 1 + length + 1);

	if (listing->size + size > listing->capacity) {
		listing->capacity = 2 * listing->capacity + size;

		char *larger = realloc(listing->records, listing->capacity);

		if (larger == NULL) {
			return -ENOMEM;
		}
		listing->records = larger;
	}
	struct listed *listed = (struct listed *)(listing->records + listing->size);

	listed->length = size;
	listed->st = st;
	listed->attr = (struct bbfs_attr){.size = S_ISREG(st.st_mode) ? (uint64_t)st.st_size : 0,
					  .mode = backing_plain_mode(directory, name, st.st_mode),
					  .nlink = st.st_nlink,
					  .uid = st.st_uid,
					  .gid = st.st_gid,
					  .atime = time_to_store(st.st_atim),
					  .mtime = time_to_store(st.st_mtim),
					  .ctime = time_to_store(st.st_ctim)};
	target[length] = '\0';
	stpcpy(stpcpy(listed->strings, name) + 1, target);
	listing->size += size;
	return 0;
}

static bool
is_shown(const char *name)
{
	return strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && strlen(name) <= BBFS_NAME_MAX;
}

/*
 * A file that was changed just now can be changed again, and keep its times. So the listing is not over until
 * the clock has moved on: whatever is fetched after that is the last that was written with those times. It is
 * the real clock, since the backing file system stamps its files by that.
 */
static void
outwait_fresh_times(const struct listing *listing)
{
	uint64_t now_ns = bb_clock_ns(CLOCK_REALTIME), wait_ns = 0;
	const struct listed *listed;

	for (size_t at = 0; at < listing->size; at += listed->length) {
		listed = (const struct listed *)(listing->records + at);

		uint64_t tick_ns = FINE_TICK_NS + (has_coarse_times(&listed->st) ? BB_NS_PER_SEC : 0);
		uint64_t until_ns =
			(uint64_t)listed->attr.ctime.sec * BB_NS_PER_SEC + listed->attr.ctime.nsec + tick_ns;

		if (S_ISREG(listed->attr.mode) && until_ns > now_ns) {
			wait_ns = bb_max(wait_ns, bb_min(until_ns - now_ns, tick_ns));
		}
	}
	if (wait_ns > 0) {
		usleep((useconds_t)(wait_ns / BB_NS_PER_US));
	}
}

static int
find_rights(struct listing *listing, int fd)
{
	uint32_t gid = listing->file->attr.gid;
	struct stat st;
	int rc;

	if (listing->is_top) {
		rc = backing_survey(fd, gid, &listing->survey);
		listing->rights = (struct backing_rights){rc == 0, listing->survey.allowed, gid};
	} else if ((rc = backing_stat(fd, "", &st)) == 0) {
		listing->rights =
			(struct backing_rights){true, backing_plain_mode(fd, "", st.st_mode), st.st_gid};
	}
	return rc;
}

int
backing_file_list(void *argument)
{
	struct listing *listing = argument;
	int flags = O_RDONLY | O_DIRECTORY | (listing->is_top ? 0 : O_NOFOLLOW);
	int fd = backing_open(listing->file->backing, listing->file->path, flags, 0);

	if (fd < 0) {
		return fd;
	}
	DIR *directory = fdopendir(fd);

	if (directory == NULL) {
		close(fd);
		return -ENOMEM;
	}
	int rc = find_rights(listing, fd);

	while (rc == 0) {
		errno = 0;

		const struct dirent *entry = readdir(directory);

		if (entry == NULL) {
			rc = -errno;
			break;
		}
		rc = is_shown(entry->d_name) ? add_entry(listing, fd, entry->d_name) : 0;
	}
	closedir(directory);
	outwait_fresh_times(listing);
	return rc;
}
