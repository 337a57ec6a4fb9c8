/* The duty that fetches a directory's names. Each becomes an inode with its attributes and no data. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "cache/model.h"

#define ADOPTIONS_AT_ONCE 256

/* The duty's text is a list of these. */
struct found {
	size_t length;
	struct bbfs_attr attr;
	char strings[]; /* its name, and a link's target */
};

/* ---- On a thread ---- */

static struct bbfs_time
to_store(struct timespec time)
{
	return (struct bbfs_time){time.tv_sec, (uint32_t)time.tv_nsec};
}

static int
add_found(struct duty *duty, size_t *capacity, int directory, const char *name)
{
	char target[BBFS_PATH_MAX];
	struct stat st;
	ssize_t length = fstatat(directory, name, &st, AT_SYMLINK_NOFOLLOW);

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
	found->attr = (struct bbfs_attr){.size = S_ISREG(st.st_mode) ? (uint64_t)st.st_size : 0,
					 .mode = st.st_mode,
					 .nlink = st.st_nlink,
					 .uid = st.st_uid,
					 .gid = st.st_gid,
					 .atime = to_store(st.st_atim),
					 .mtime = to_store(st.st_mtim),
					 .ctime = to_store(st.st_ctim)};
	target[length] = '\0';
	stpcpy(stpcpy(found->strings, name) + 1, target);
	duty->text_bytes += size;
	return 0;
}

static bool
is_shown(const char *name)
{
	return strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && strlen(name) <= BBFS_NAME_MAX &&
	       strncmp(name, BB_DRAFT_PREFIX, strlen(BB_DRAFT_PREFIX)) != 0;
}

static int
read_directory(struct backing_job *job)
{
	struct duty *duty = duty_of(job);
	int fd = backing_open(g_options.backing, duty->path, O_RDONLY | O_DIRECTORY, 0);
	DIR *directory = fd >= 0 ? fdopendir(fd) : NULL;
	size_t capacity = 0;
	int rc = 0;

	if (directory == NULL) {
		return fd < 0 ? fd : close(fd) ?: -ENOMEM;
	}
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
	return rc;
}

/* ---- On the reactor ---- */

/* One that is there already comes from a listing that was cut short. The directory keeps its times. */
static int
adopt(struct node *directory, const struct found *found)
{
	static const struct bbfs_caller superuser;
	const char *target = found->strings + strlen(found->strings) + 1;
	uint64_t growth = NODE_RECORD_BYTES + BBFS_CALL_BYTES + strlen(target);
	struct bbfs *fs = store_fs();
	struct bbfs_place place;
	struct bbfs_attr before;
	uint64_t ino;

	if (bbfs_look_up(fs, directory->ino, found->strings, &place) != 0) {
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

		node->flags = S_ISDIR(node->type) ? NODE_UNLISTED : NODE_PRISTINE;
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

static int
mark_listed(struct node *directory)
{
	directory->flags &= ~NODE_UNLISTED;

	int rc = node_save(directory);

	directory->flags |= rc != 0 ? NODE_UNLISTED : 0;
	bbfs_bar(store_fs(), directory->ino, rc != 0);
	return rc;
}

static void
adopt_some(struct duty *duty)
{
	int rc = duty->cache->record.closing ? -ESTALE : 0;

	for (int count = 0; rc == 0 && duty->text_done < duty->text_bytes; count++) {
		const struct found *found = (const struct found *)(duty->text + duty->text_done);

		rc = count < ADOPTIONS_AT_ONCE ? adopt(duty->node, found) : -EAGAIN;
		duty->text_done += rc == 0 ? found->length : 0;
	}
	rc = rc ?: mark_listed(duty->node);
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
		duty_end(duty_of(job), status);
	}
}

void
duty_list(struct duty *duty)
{
	duty_submit(duty, read_directory, on_read);
}
