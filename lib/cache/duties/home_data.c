/*
 * Writing a node's home, and setting its attributes: by its descriptor, since its name may become another's.
 */
#include <fcntl.h>
#include <unistd.h>

#include "cache/duties/home.h"

int
home_close(struct backing_job *job)
{
	struct duty *duty = duty_of(job);
	int rc = duty->fd >= 0 ? bb_status(close(duty->fd)) : 0;

	duty->fd = -1;
	return rc;
}

int
home_look(const struct duty *duty)
{
	struct stat st;

	return backing_stat(duty->fd, "", &st) ?: version_is(&duty->version, S_IFREG, &st) ? 0 : -ESTALE;
}

/* Returns a descriptor with O_PATH. If its directory is missing too, the file system may only be away. */
static int
find_home(const struct duty *duty, struct stat *st)
{
	const char *name = "";
	int parent = backing_open_parent(g_options.backing, duty->path, &name);

	if (parent < 0) {
		return parent;
	}
	int fd = backing_open_at(parent, name, O_PATH | O_NOFOLLOW, 0);
	int rc = fd < 0 ? fd : backing_stat(fd, "", st);

	close(parent);
	if (fd >= 0 && rc != 0) {
		close(fd);
	}
	return rc == -ENOENT ? -BB_STAGE_EMISSING : rc ?: fd;
}

int
home_check(struct backing_job *job)
{
	struct duty *duty = duty_of(job);
	struct stat st = {0};
	int fd = find_home(duty, &st);

	if (fd < 0) {
		return fd == -ENOENT || fd == -BB_STAGE_EMISSING ? 0 : fd;
	}
	if (version_is_file(&duty->version, duty->attr.mode, &st) &&
	    intent_explains(&duty->intent, &duty->version, fd, &st)) {
		duty->version = version_of(&st);
	}
	close(fd);
	return 0;
}

static int
open_version(struct duty *duty, struct stat *st)
{
	int fd = find_home(duty, st);

	if (fd < 0) {
		return fd;
	}
	duty->fd = fd;
	duty->home_size = (uint64_t)st->st_size;
	return version_is(&duty->version, duty->attr.mode, st) ? 0 : -BB_STAGE_EUNSEEN;
}

/* A file may be read-only and still open for writing in the store. It gets its mode back at the end. */
static int
reopen_to_write(struct duty *duty, const struct stat *st, int flags)
{
	const struct backing_fd_path path = backing_fd_path(duty->fd);
	int fd = open(path.text, O_WRONLY | O_CLOEXEC | flags);
	int rc = bb_status(fd);

	if (rc == -EACCES && chmod(path.text, (st->st_mode & ALLPERMS) | S_IWUSR) == 0) {
		duty->is_unaccounted = true;
		fd = open(path.text, O_WRONLY | O_CLOEXEC | flags);
		rc = bb_status(fd);
	}
	if (rc == 0) {
		close(duty->fd);
		duty->fd = fd;
		duty->is_open_to_write = duty->is_unaccounted = true;
	}
	return rc;
}

static int
resize(struct duty *duty, uint64_t size)
{
	int rc = size != duty->home_size ? bb_status(ftruncate(duty->fd, (off_t)size)) : 0;

	duty->home_size = rc == 0 ? size : duty->home_size;
	return rc;
}

/*
 * It gets its full size at once, so that a process which had it open already appends beyond what is written.
 */
int
home_open_to_write(struct backing_job *job)
{
	struct duty *duty = duty_of(job);
	struct stat st = {0};
	int rc = open_version(duty, &st) ?: reopen_to_write(duty, &st, 0);

	rc = rc ?: resize(duty, bb_min(duty->home_size, duty->backed_bytes));
	return rc ?: resize(duty, bb_max(duty->home_size, duty->attr.size));
}

/*
 * Unless a user has set the mode, only the owner's bits come from the store. The rest may have been changed
 * outside, or by a default ACL, or be the mask of an ACL. Set-id bits stay with their ids.
 */
static mode_t
mode_for(const struct duty *duty, const struct stat *st)
{
	const struct bbfs_attr *attr = &duty->attr;
	mode_t mode = attr->mode & ALLPERMS & ~(st->st_uid != attr->uid ? S_ISUID : 0) &
		      ~(st->st_gid != attr->gid ? S_ISGID : 0);

	if (!(duty->flags & NODE_REMODED)) {
		mode_t kept = S_ISDIR(st->st_mode) ? ALLPERMS : ACCESSPERMS | mode;

		mode = (st->st_mode & kept & ~S_IRWXU) | (mode & S_IRWXU);
	}
	return mode | (S_ISDIR(st->st_mode) ? (st->st_mode & S_ISGID) | (duty->shuts ? 0 : S_IXUSR) : 0);
}

/* A size that the drain has not given the file is someone else's work. */
static int
look_again(struct duty *duty, struct stat *st)
{
	int rc = backing_stat(duty->fd, "", st);

	if (rc == 0 && S_ISREG(st->st_mode) && (uint64_t)st->st_size != duty->home_size) {
		duty->is_unaccounted = false;
		return -BB_STAGE_EUNSEEN;
	}
	return rc;
}

/* Times may be whole by chance. This tries a fraction on the access time, which is part of no version. */
static bool
drops_fractions(const struct duty *duty, const struct stat *st)
{
	const struct timespec times[2] = {{st->st_atim.tv_sec, BB_NS_PER_SEC - 1}, {.tv_nsec = UTIME_OMIT}};
	struct stat tested;

	return utimensat(AT_FDCWD, backing_fd_path(duty->fd).text, times, 0) == 0 &&
	       backing_stat(duty->fd, "", &tested) == 0 && tested.st_atim.tv_nsec == 0;
}

/*
 * Where times are whole seconds, someone who rewrote the file within this second would leave it with the size
 * and the times that the cache knows. With an mtime of the second before, that shows.
 */
static int
keep_mtime_apart(struct duty *duty, struct stat *st)
{
	struct timespec times[2] = {st->st_atim, {.tv_nsec = UTIME_OMIT}};

	if (!S_ISREG(st->st_mode) || !has_coarse_times(st) || st->st_mtim.tv_sec != st->st_ctim.tv_sec) {
		return 0;
	}
	if (drops_fractions(duty, st)) {
		times[1] = (struct timespec){.tv_sec = st->st_mtim.tv_sec - 1};
	}
	return utimensat(AT_FDCWD, backing_fd_path(duty->fd).text, times, 0) == 0 ? look_again(duty, st) : 0;
}

/* What only its owner may set is left alone on another's file. */
static int
set_attributes(struct duty *duty, struct stat *st)
{
	const struct backing_fd_path path = backing_fd_path(duty->fd);
	const struct bbfs_attr *attr = &duty->attr;
	const struct timespec times[2] = {{attr->atime.sec, attr->atime.nsec},
					  {attr->mtime.sec, attr->mtime.nsec}};
	int rc = 0;

	duty->is_unaccounted = true;
	if ((duty->flags & NODE_REGROUPED) && fchownat(duty->fd, "", -1, attr->gid, AT_EMPTY_PATH) == 0) {
		rc = backing_stat(duty->fd, "", st);
	}
	if (rc == 0 && !S_ISLNK(st->st_mode) && mode_for(duty, st) != (st->st_mode & ALLPERMS)) {
		rc = bb_status(chmod(path.text, mode_for(duty, st)));
	}
	rc = rc ?: bb_status(utimensat(AT_FDCWD, path.text, times, 0));
	return rc == -EPERM || rc == -EOPNOTSUPP ? 0 : rc;
}

/* Also after a failure, since that has changed the home too. */
static int
take_version(struct duty *duty)
{
	struct stat st;
	int rc = look_again(duty, &st) ?: keep_mtime_apart(duty, &st);

	if (rc == 0) {
		duty->version = version_of(&st);
		duty->is_unaccounted = false;
		duty->has_rights = !S_ISLNK(st.st_mode);
		duty->home_mode = backing_plain_mode(duty->fd, "", st.st_mode);
		duty->home_gid = st.st_gid;
	}
	return rc;
}

/* Nobody can sync what they may not open, and some file systems sync no directory. */
static int
sync_home(const struct duty *duty)
{
	bool reopens = !duty->is_open_to_write && !S_ISLNK(duty->attr.mode);
	int own = reopens ? open(backing_fd_path(duty->fd).text, O_RDONLY | O_CLOEXEC) : -1;
	int fd = duty->is_open_to_write ? duty->fd : own;
	int rc = fd >= 0 ? bb_status(fsync(fd)) : 0;

	if (own >= 0) {
		close(own);
	}
	return rc == -EINVAL ? 0 : rc;
}

/* If the name has become another's meanwhile, what was written has gone with the old file. */
static int
check_name(const struct duty *duty)
{
	struct stat st = {0};
	int fd = find_home(duty, &st);

	if (fd < 0) {
		return fd;
	}
	close(fd);
	return version_is_file(&duty->version, duty->attr.mode, &st) ? 0 : -BB_STAGE_EUNSEEN;
}

static int
conclude(struct duty *duty, int status, struct stat *st)
{
	int rc = status ?: set_attributes(duty, st);

	if (duty->is_unaccounted) {
		int taken = take_version(duty);

		rc = bb_stage_is_conflict(taken) ? taken : rc ?: taken;
	}
	rc = rc ?: sync_home(duty);
	rc = rc ?: duty->is_open_to_write ? check_name(duty) : 0;

	int closed = home_close(&duty->job);

	return rc ?: closed;
}

/* A home that is not whole is left no longer than what has been written, so that it does not look whole. */
int
home_finish(struct backing_job *job)
{
	struct duty *duty = duty_of(job);
	bool is_whole = duty->status == 0 && duty->takes_all;
	struct stat st = {0};
	int rc = 0;

	if (duty->is_open_to_write) {
		duty->home_size = bb_max(duty->home_size, duty->written_end);
		/* A write that has failed may have got part of the way. */
		if (duty->status != 0 && backing_stat(duty->fd, "", &st) == 0 &&
		    (uint64_t)st.st_size <= duty->attr.size) {
			duty->home_size = bb_max(duty->home_size, (uint64_t)st.st_size);
		}
		rc = look_again(duty, &st)
			     ?: resize(duty, is_whole ? bb_max(duty->home_size, duty->attr.size)
						      : bb_min(duty->home_size, duty->kept_size));
	}
	return conclude(duty, bb_stage_is_conflict(rc) ? rc : duty->status ?: rc, &st);
}

/* With O_APPEND it overwrites nothing, even if someone else has appended since the look at the version. */
static int
append(struct duty *duty, struct stat *st)
{
	int rc = reopen_to_write(duty, st, O_APPEND);

	for (size_t done = 0; rc == 0 && done < duty->text_bytes;) {
		ssize_t written = write(duty->fd, duty->text + done, duty->text_bytes - done);

		rc = written == 0 ? -EIO : bb_status(written);
		done += rc == 0 ? (size_t)written : 0;
		duty->home_size += rc == 0 ? (uint64_t)written : 0;
	}
	return rc ?: look_again(duty, st);
}

int
home_update(struct backing_job *job)
{
	struct duty *duty = duty_of(job);
	struct stat st = {0};
	int rc = open_version(duty, &st);

	/*
	 * Most drains of a directory only put its times back. One that is no longer the cache's needs none.
	 */
	if (S_ISDIR(duty->attr.mode) && !(duty->flags & (NODE_REMODED | NODE_REGROUPED)) &&
	    (has_lost_home(rc) || rc == -ENOENT)) {
		return home_close(job);
	}
	return conclude(duty, rc ?: duty->text_bytes > 0 ? append(duty, &st) : 0, &st);
}
