/* A file is changed by its descriptor, since its name may become another's at any time. */
#include "cache/backing/contents.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "cache/backing/errors.h"

int
backing_file_close(void *backing_file)
{
	struct backing_file *file = backing_file;
	int rc = file->fd >= 0 ? bb_status(close(file->fd)) : 0;

	file->fd = -1;
	return rc;
}

int
backing_file_check_version(void *backing_file)
{
	const struct backing_file *file = backing_file;
	struct stat st;
	int rc = backing_stat(file->fd, "", &st);

	return rc == 0 && !version_is(&file->version, S_IFREG, &st) ? -ESTALE : rc;
}

int
backing_file_open_to_read(void *backing_file)
{
	struct backing_file *file = backing_file;
	int fd = backing_open(file->backing, file->path, O_RDONLY | O_NOFOLLOW, 0);

	if (fd < 0) {
		return fd == -ELOOP || fd == -ENOTDIR ? -ESTALE : fd;
	}
	file->fd = fd;
	return backing_file_check_version(file);
}

/* Returns a descriptor with O_PATH. If its directory is missing too, the file system may only be away. */
static int
find_file(const struct backing_file *file, struct stat *st)
{
	const char *name = "";
	int parent = backing_open_parent(file->backing, file->path, &name);

	if (parent < 0) {
		return parent;
	}
	int fd = backing_open_at(parent, name, O_PATH | O_NOFOLLOW, 0);
	int rc = fd < 0 ? fd : backing_stat(fd, "", st);

	close(parent);
	if (fd >= 0 && rc != 0) {
		close(fd);
	}
	if (rc == -ENOENT) {
		return -BB_STAGE_EMISSING;
	}
	return rc ?: fd;
}

int
backing_file_check_pending(void *pending_check)
{
	const struct pending_check *check = pending_check;
	struct backing_file *file = check->file;
	struct stat st = {0};
	int fd = find_file(file, &st);

	if (fd < 0) {
		return fd == -ENOENT || fd == -BB_STAGE_EMISSING ? 0 : fd;
	}
	if (version_is_file(&file->version, file->attr.mode, &st) &&
	    pending_write_explains(&check->pending, &file->version, fd, &st)) {
		file->version = version_of(&st);
	}
	close(fd);
	return 0;
}

/* ---- Writing ---- */

static int
open_version(struct file_update *update, struct stat *st)
{
	int fd = find_file(update->file, st);

	if (fd < 0) {
		return fd;
	}
	update->file->fd = fd;
	update->size = (uint64_t)st->st_size;
	return version_is(&update->file->version, update->file->attr.mode, st) ? 0 : -BB_STAGE_EUNSEEN;
}

/* A file may be read-only and still open for writing in the store. It gets its mode back at the end. */
static int
reopen_to_write(struct file_update *update, const struct stat *st, int flags)
{
	const struct backing_fd_path path = backing_fd_path(update->file->fd);
	int fd = open(path.text, O_WRONLY | O_CLOEXEC | flags);
	int rc = bb_status(fd);

	if (rc == -EACCES && chmod(path.text, (st->st_mode & ALLPERMS) | S_IWUSR) == 0) {
		update->is_unaccounted = true;
		fd = open(path.text, O_WRONLY | O_CLOEXEC | flags);
		rc = bb_status(fd);
	}
	if (rc == 0) {
		close(update->file->fd);
		update->file->fd = fd;
		update->is_open_to_write = update->is_unaccounted = true;
	}
	return rc;
}

static int
resize(struct file_update *update, uint64_t size)
{
	int rc = size != update->size ? bb_status(ftruncate(update->file->fd, (off_t)size)) : 0;

	update->size = rc == 0 ? size : update->size;
	return rc;
}

/*
 * It gets its full size at once, so that a process which had it open already appends beyond what is written.
 */
int
backing_file_open_to_write(void *file_update)
{
	struct file_update *update = file_update;
	struct stat st = {0};
	int rc = open_version(update, &st) ?: reopen_to_write(update, &st, 0);

	rc = rc ?: resize(update, bb_min(update->size, update->file->backed_bytes));
	return rc ?: resize(update, bb_max(update->size, update->file->attr.size));
}

/*
 * Unless a user has set the mode, only the owner's bits come from the store. The rest may have been changed
 * outside, or by a default ACL, or be the mask of an ACL. Set-id bits stay with their ids.
 */
static mode_t
mode_for(const struct file_update *update, const struct stat *st)
{
	const struct bbfs_attr *attr = &update->file->attr;
	mode_t mode = attr->mode & ALLPERMS & ~(st->st_uid != attr->uid ? S_ISUID : 0) &
		      ~(st->st_gid != attr->gid ? S_ISGID : 0);

	if (!update->sets_mode) {
		mode_t kept = S_ISDIR(st->st_mode) ? ALLPERMS : ACCESSPERMS | mode;

		mode = (st->st_mode & kept & ~S_IRWXU) | (mode & S_IRWXU);
	}
	return mode |
	       (S_ISDIR(st->st_mode) ? (st->st_mode & S_ISGID) | (update->revokes_search ? 0 : S_IXUSR) : 0);
}

/* A size that the write-back has not given the file is someone else's work. */
static int
look_again(struct file_update *update, struct stat *st)
{
	int rc = backing_stat(update->file->fd, "", st);

	if (rc == 0 && S_ISREG(st->st_mode) && (uint64_t)st->st_size != update->size) {
		update->is_unaccounted = false;
		return -BB_STAGE_EUNSEEN;
	}
	return rc;
}

/* Times may be whole by chance. This tries a fraction on the access time, which is part of no version. */
static bool
drops_fractions(const struct backing_file *file, const struct stat *st)
{
	const struct timespec times[2] = {{st->st_atim.tv_sec, BB_NS_PER_SEC - 1}, {.tv_nsec = UTIME_OMIT}};
	struct stat tested;

	return utimensat(AT_FDCWD, backing_fd_path(file->fd).text, times, 0) == 0 &&
	       backing_stat(file->fd, "", &tested) == 0 && tested.st_atim.tv_nsec == 0;
}

/*
 * Where times are whole seconds, someone who rewrote the file within this second would leave it with the size
 * and the times that the cache knows. With an mtime of the second before, that shows.
 */
static int
keep_mtime_apart(struct file_update *update, struct stat *st)
{
	struct timespec times[2] = {st->st_atim, {.tv_nsec = UTIME_OMIT}};

	if (!S_ISREG(st->st_mode) || !has_coarse_times(st) || st->st_mtim.tv_sec != st->st_ctim.tv_sec) {
		return 0;
	}
	if (drops_fractions(update->file, st)) {
		times[1] = (struct timespec){.tv_sec = st->st_mtim.tv_sec - 1};
	}
	return utimensat(AT_FDCWD, backing_fd_path(update->file->fd).text, times, 0) == 0
		       ? look_again(update, st)
		       : 0;
}

/* What only its owner may set is left alone on another's file. */
static int
set_attributes(struct file_update *update, struct stat *st)
{
	const struct backing_fd_path path = backing_fd_path(update->file->fd);
	const struct bbfs_attr *attr = &update->file->attr;
	const struct timespec times[2] = {{attr->atime.sec, attr->atime.nsec},
					  {attr->mtime.sec, attr->mtime.nsec}};
	int rc = 0;

	update->is_unaccounted = true;
	if (update->sets_group && fchownat(update->file->fd, "", -1, attr->gid, AT_EMPTY_PATH) == 0) {
		rc = backing_stat(update->file->fd, "", st);
	}
	if (rc == 0 && !S_ISLNK(st->st_mode) && mode_for(update, st) != (st->st_mode & ALLPERMS)) {
		rc = bb_status(chmod(path.text, mode_for(update, st)));
	}
	rc = rc ?: bb_status(utimensat(AT_FDCWD, path.text, times, 0));
	return rc == -EPERM || rc == -EOPNOTSUPP ? 0 : rc;
}

/* Also after a failure, since that has changed the file too. */
static int
take_version(struct file_update *update)
{
	struct stat st;
	int rc = look_again(update, &st) ?: keep_mtime_apart(update, &st);

	if (rc == 0) {
		update->file->version = version_of(&st);
		update->is_unaccounted = false;
		update->rights.is_known = !S_ISLNK(st.st_mode);
		update->rights.mode = backing_plain_mode(update->file->fd, "", st.st_mode);
		update->rights.gid = st.st_gid;
	}
	return rc;
}

/* Nobody can sync what they may not open, and some file systems sync no directory. */
static int
sync_file(const struct file_update *update)
{
	bool reopens = !update->is_open_to_write && !S_ISLNK(update->file->attr.mode);
	int own = reopens ? open(backing_fd_path(update->file->fd).text, O_RDONLY | O_CLOEXEC) : -1;
	int fd = update->is_open_to_write ? update->file->fd : own;
	int rc = fd >= 0 ? bb_status(fsync(fd)) : 0;

	if (own >= 0) {
		close(own);
	}
	return rc == -EINVAL ? 0 : rc;
}

/* If the name has become another's meanwhile, what was written has gone with the old file. */
static int
check_name(const struct backing_file *file)
{
	struct stat st = {0};
	int fd = find_file(file, &st);

	if (fd < 0) {
		return fd;
	}
	close(fd);
	return version_is_file(&file->version, file->attr.mode, &st) ? 0 : -BB_STAGE_EUNSEEN;
}

static int
conclude(struct file_update *update, int status, struct stat *st)
{
	int rc = status ?: set_attributes(update, st);

	if (update->is_unaccounted) {
		int taken = take_version(update);

		if (rc == 0 || bb_stage_is_conflict(taken)) {
			rc = taken;
		}
	}
	rc = rc ?: sync_file(update);
	if (rc == 0 && update->is_open_to_write) {
		rc = check_name(update->file);
	}

	int closed = backing_file_close(update->file);

	return rc ?: closed;
}

/* A file that is not whole is left no longer than what has been written, so that it does not look whole. */
int
backing_file_finish(void *file_update)
{
	struct file_update *update = file_update;
	const struct backing_file *file = update->file;
	struct stat st = {0};
	int rc = 0;

	if (update->is_open_to_write) {
		update->size = bb_max(update->size, update->written_end);
		/* A write that has failed may have got part of the way. */
		if (update->status != 0 && backing_stat(file->fd, "", &st) == 0 &&
		    (uint64_t)st.st_size <= file->attr.size) {
			update->size = bb_max(update->size, (uint64_t)st.st_size);
		}
		uint64_t size = update->is_whole ? bb_max(update->size, file->attr.size)
						 : bb_min(update->size, update->kept_size);

		rc = look_again(update, &st) ?: resize(update, size);
	}
	if (update->status != 0 && !bb_stage_is_conflict(rc)) {
		rc = update->status;
	}
	return conclude(update, rc, &st);
}

/* With O_APPEND it overwrites nothing, even if someone else has appended since the look at the version. */
static int
append(struct file_update *update, struct stat *st)
{
	int rc = reopen_to_write(update, st, O_APPEND);

	for (size_t done = 0; rc == 0 && done < update->appended_bytes;) {
		ssize_t written =
			write(update->file->fd, update->appended + done, update->appended_bytes - done);

		rc = written == 0 ? -EIO : bb_status(written);
		done += rc == 0 ? (size_t)written : 0;
		update->size += rc == 0 ? (uint64_t)written : 0;
	}
	return rc ?: look_again(update, st);
}

int
backing_file_update(void *file_update)
{
	struct file_update *update = file_update;
	struct stat st = {0};
	int rc = open_version(update, &st);

	/*
	 * Most write-backs of a directory only put its times back. One that is no longer the cache's needs
	 * none.
	 */
	if (S_ISDIR(update->file->attr.mode) && !update->sets_mode && !update->sets_group &&
	    (is_backing_file_lost(rc) || rc == -ENOENT)) {
		return backing_file_close(update->file);
	}
	if (rc == 0 && update->appended_bytes > 0) {
		rc = append(update, &st);
	}
	return conclude(update, rc, &st);
}
