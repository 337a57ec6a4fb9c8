/* The duty that fetches a directory's names. Each becomes an inode with its attributes and no data. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "cache/duties/listing.h"
#include "legacy.h"
#include "util/clock.h"

/* The most by which a file system's clock for files, if it has nanoseconds, is behind the true one. */
#define FINE_TICK_NS (10 * BB_NS_PER_MS)

/* ---- On a thread ---- */

static int
add_found(struct duty *duty, size_t *capacity, int directory, const char *name)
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
	size_t size = bb_record_span(sizeof(struct found) + strlen(name) + 1 + length + 1);

	if (duty->text_bytes + size > *capacity) {
		*capacity = 2 * *capacity + size;

		char *larger = realloc(duty->text, *capacity);

		if (larger == NULL) {
			return -ENOMEM;
		}
		duty->text = larger;
	}
	struct found *found = (struct found *)(duty->text + duty->text_bytes);

	found->length = size;
	found->st = st;
	found->attr = (struct bbfs_attr){.size = S_ISREG(st.st_mode) ? (uint64_t)st.st_size : 0,
					 .mode = backing_plain_mode(directory, name, st.st_mode),
					 .nlink = st.st_nlink,
					 .uid = st.st_uid,
					 .gid = st.st_gid,
					 .atime = time_to_store(st.st_atim),
					 .mtime = time_to_store(st.st_mtim),
					 .ctime = time_to_store(st.st_ctim)};
	target[length] = '\0';
	stpcpy(stpcpy(found->strings, name) + 1, target);
	duty->text_bytes += size;
	return 0;
}

static bool
is_shown(const char *name)
{
	return strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && strlen(name) <= BBFS_NAME_MAX;
}

/*
 * A file that was changed just now can be changed again, and keep its times. So the listing is not over until
 * the clock has moved on: whatever is fetched after that is the last that was written with those times.
 */
static void
outwait_fresh_times(const struct duty *duty)
{
	uint64_t now_ns = bb_clock_ns(CLOCK_REALTIME), wait_ns = 0;
	const struct found *found;

	for (size_t at = 0; at < duty->text_bytes; at += found->length) {
		found = (const struct found *)(duty->text + at);

		uint64_t tick_ns = FINE_TICK_NS + (has_coarse_times(&found->st) ? BB_NS_PER_SEC : 0);
		uint64_t until_ns =
			(uint64_t)found->attr.ctime.sec * BB_NS_PER_SEC + found->attr.ctime.nsec + tick_ns;

		if (S_ISREG(found->attr.mode) && until_ns > now_ns) {
			wait_ns = bb_max(wait_ns, bb_min(until_ns - now_ns, tick_ns));
		}
	}
	if (wait_ns > 0) {
		usleep((useconds_t)(wait_ns / BB_NS_PER_US));
	}
}

static int
find_rights(struct duty *duty, int fd)
{
	struct stat st;
	int rc = duty->survey != NULL ? backing_survey(fd, duty->attr.gid, duty->survey)
				      : backing_stat(fd, "", &st);

	if (rc == 0) {
		duty->has_rights = true;
		duty->home_mode =
			duty->survey != NULL ? duty->survey->allowed : backing_plain_mode(fd, "", st.st_mode);
		duty->home_gid = duty->survey != NULL ? duty->attr.gid : st.st_gid;
	}
	return rc;
}

static int
read_directory(struct backing_job *job)
{
	struct duty *duty = duty_of(job);
	int flags = O_RDONLY | O_DIRECTORY | (duty->survey != NULL ? 0 : O_NOFOLLOW);
	int fd = backing_open(g_options.backing, duty->path, flags, 0);
	DIR *directory = fd >= 0 ? fdopendir(fd) : NULL;
	size_t capacity = 0;

	if (directory == NULL) {
		return fd < 0 ? fd : close(fd) ?: -ENOMEM;
	}
	int rc = find_rights(duty, fd);

	while (rc == 0) {
		errno = 0;

		const struct dirent *entry = readdir(directory);

		if (entry == NULL) {
			rc = -errno;
			break;
		}
		rc = is_shown(entry->d_name) ? add_found(duty, &capacity, fd, entry->d_name) : 0;
	}
	closedir(directory);
	outwait_fresh_times(duty);
	return rc;
}

/* ---- On the reactor ---- */

void
listing_read(struct duty *duty, void (*done)(struct backing_job *job, int status))
{
	if (duty->node == duty->cache->top) {
		duty->survey = cache_must(malloc(sizeof(*duty->survey)));
	}
	duty_submit(duty, read_directory, done);
}

int
listing_restrict(struct duty *duty)
{
	struct cache *cache = duty->cache;

	if (!duty->has_rights || (duty->node->flags & (NODE_REMODED | NODE_REGROUPED))) {
		return 0;
	}
	if (duty->survey != NULL && strcmp(cache->real_path, duty->survey->path) != 0) {
		memcpy(cache->real_path, duty->survey->path, sizeof(cache->real_path));
		exclusion_announce();
	}
	return node_restrict(duty->node, duty->home_mode, duty->home_gid);
}

/* The directory keeps its times. What a copy or a cache has hidden there is left out. */
int
listing_adopt(struct duty *duty, const struct found *found)
{
	struct node *directory = duty->node;
	static const struct bbfs_caller superuser;
	const char *target = found->strings + strlen(found->strings) + 1;
	uint64_t growth = NODE_RECORD_BYTES + BBFS_CALL_BYTES + strlen(target);
	struct bbfs *fs = g_target.store->fs;
	struct bbfs_place place;
	struct bbfs_attr before;
	uint64_t ino;

	if (bbfs_look_up(fs, directory->ino, found->strings, &place) != 0 ||
	    spot_find(directory, found->strings) != NULL || directory->gone ||
	    strncmp(found->strings, BB_DRAFT_PREFIX, strlen(BB_DRAFT_PREFIX)) == 0) {
		return 0;
	}
	int rc = bbfs_getattr(fs, directory->ino, &before)
			 ?: bbfs_begin(fs, growth + 2 * BBFS_CALL_BYTES, growth);

	if (rc != 0) {
		return rc;
	}
	rc = bbfs_create(fs, &superuser, &place, found->attr.mode, target, &ino);
	if (rc == 0 && (rc = bbfs_mirror_attr(fs, ino, &found->attr)) != 0) {
		bbfs_remove(fs, &superuser, &place, false);
	}
	if (rc == 0) {
		struct node *node = node_add(directory->cache, ino, found->attr.mode);

		node->flags = S_ISDIR(node->type) ? NODE_UNLISTED : 0;
		node->listed_by = duty->serial;
		node->version = version_of(&found->st);
		node->flags |= S_ISREG(node->type) && found->attr.nlink > 1 ? NODE_LINKED : 0;
		node->fetch_limit = node->backed_bytes = found->attr.size;
		node->home = spot_take(node, directory, found->strings);
		node_save(node);
		bbfs_bar(fs, ino, S_ISDIR(node->type));
	}
	bbfs_mirror_attr(fs, directory->ino, &before);
	bbfs_end(fs);
	return rc;
}

int
listing_mark_done(struct node *directory)
{
	directory->flags &= ~NODE_UNLISTED;

	int rc = node_save(directory);

	directory->flags |= rc != 0 ? NODE_UNLISTED : 0;
	bbfs_bar(g_target.store->fs, directory->ino, rc != 0);
	return rc;
}

int
listing_for_some(struct duty *duty, int (*each)(struct duty *duty, const struct found *found))
{
	int rc = duty->cache->record.closing ? -ESTALE : 0;

	for (int count = 0; rc == 0 && duty->text_done < duty->text_bytes; count++) {
		const struct found *found = (const struct found *)(duty->text + duty->text_done);

		rc = count < LISTED_AT_ONCE ? each(duty, found) : -EAGAIN;
		duty->text_done += rc == 0 ? found->length : 0;
	}
	return rc;
}

static void
adopt_some(struct duty *duty)
{
	int rc = listing_restrict(duty) ?: listing_for_some(duty, listing_adopt) ?: listing_mark_done(duty->node);

	if (rc == -EAGAIN) {
		duty_sync(duty, adopt_some);
	} else {
		duty_end(duty, rc);
	}
}

static void
on_read(struct backing_job *job, int status)
{
	if (status == 0) {
		adopt_some(duty_of(job));
	} else {
		duty_end(duty_of(job), status == -ENOTDIR || status == -ELOOP ? -ESTALE : status);
	}
}

void
duty_list(struct duty *duty)
{
	/* A refresh may have listed it meanwhile. */
	if (duty->node->flags & NODE_UNLISTED) {
		listing_read(duty, on_read);
	} else {
		duty_end(duty, 0);
	}
}
