/* The duties that drain and fetch: each opens the node's home, has lanes move the data, and closes it. */
#include <fcntl.h>
#include <unistd.h>

#include "cache/model.h"

#define FETCHES_WITHOUT_ROOM_MAX 100

static int
close_file(struct backing_job *job)
{
	struct duty *duty = duty_of(job);
	int rc = duty->fd >= 0 ? bb_status(close(duty->fd)) : 0;

	duty->fd = -1;
	return rc;
}

/* ---- Draining, on a thread ---- */

/* A file may be read-only and still open for writing in the store. It gets its mode back at the end. */
static int
open_to_write(struct backing_job *job)
{
	struct duty *duty = duty_of(job);
	const char *name = "";
	struct stat st;
	int parent = backing_open_parent(g_options.backing, duty->path, &name);
	int fd = parent < 0 ? parent : backing_open_at(parent, name, O_WRONLY | O_NOFOLLOW, 0);

	if (fd == -EACCES && parent >= 0 &&
	    fchmodat(parent, name, S_IRUSR | S_IWUSR, AT_SYMLINK_NOFOLLOW) == 0) {
		fd = backing_open_at(parent, name, O_WRONLY | O_NOFOLLOW, 0);
	}
	if (parent >= 0) {
		close(parent);
	}
	if (fd < 0) {
		return fd;
	}
	duty->fd = fd;

	int rc = bb_status(fstat(fd, &st)) ?: S_ISREG(st.st_mode) ? 0 : -ESTALE;

	return rc
		       ?: (uint64_t)st.st_size > duty->backed_bytes
			  ? bb_status(ftruncate(fd, (off_t)duty->backed_bytes))
			  : 0;
}

/* What only its owner may set is left alone on another's file. Set-id bits stay with their ids. */
static int
set_attributes(const struct duty *duty, int parent, const char *name)
{
	const struct bbfs_attr *attr = &duty->attr;
	const struct timespec times[2] = {{attr->atime.sec, attr->atime.nsec},
					  {attr->mtime.sec, attr->mtime.nsec}};
	struct stat st;

	if (duty->flags & NODE_REGROUPED) {
		(void)!fchownat(parent, name, -1, attr->gid, AT_SYMLINK_NOFOLLOW);
	}
	int rc = bb_status(fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW));

	if (rc != 0 || (st.st_mode & S_IFMT) != (attr->mode & S_IFMT)) {
		return rc ?: -ESTALE;
	}
	mode_t mode = attr->mode & ALLPERMS & ~(st.st_uid != attr->uid ? S_ISUID : 0) &
		      ~(st.st_gid != attr->gid ? S_ISGID : 0);

	mode |= S_ISDIR(st.st_mode) ? (st.st_mode & S_ISGID) | (duty->shuts ? 0 : S_IXUSR) : 0;
	if (!S_ISLNK(st.st_mode) && mode != (st.st_mode & ALLPERMS)) {
		rc = bb_status(fchmodat(parent, name, mode, AT_SYMLINK_NOFOLLOW));
	}
	rc = rc ?: bb_status(utimensat(parent, name, times, AT_SYMLINK_NOFOLLOW));
	return rc == -EPERM || rc == -EOPNOTSUPP ? 0 : rc;
}

static int
finish_file(struct duty *duty)
{
	const char *name = "";
	struct stat st;
	int rc = 0;

	if (duty->fd >= 0 && duty->takes_all && (rc = bb_status(fstat(duty->fd, &st))) == 0 &&
	    (uint64_t)st.st_size < duty->attr.size) {
		rc = bb_status(ftruncate(duty->fd, (off_t)duty->attr.size));
	}
	int parent = rc ?: backing_open_parent(g_options.backing, duty->path, &name);

	if (parent < 0) {
		return parent;
	}
	rc = set_attributes(duty, parent, name);
	if (duty->fd < 0 && !S_ISLNK(duty->attr.mode)) {
		duty->fd = backing_open_at(parent, name, O_RDONLY | O_NOFOLLOW, 0);
	}
	close(parent);
	return rc ?: duty->fd < 0 || fsync(duty->fd) == 0 || errno == EINVAL ? 0 : -errno;
}

static int
finish_and_close(struct backing_job *job)
{
	int rc = duty_of(job)->status ?: finish_file(duty_of(job));
	int closed = close_file(job);

	return rc ?: closed;
}

/* ---- Draining, on the reactor ---- */

static void
end_ranges(struct duty *duty, const struct range *ranges, unsigned count, uint64_t written_end, int status)
{
	if (status == 0 && written_end > 0) {
		duty->node->backed_bytes =
			bb_min(bb_max(duty->backed_bytes, written_end), duty->node->cut_to);
	}
	for (unsigned i = 0; i < count; i++) {
		slices_end_drain(duty->node, ranges[i], status == 0);
	}
	g_caches.stirred = true;
}

static void
on_drained(struct backing_job *job, int status)
{
	struct duty *duty = duty_of(job);
	struct node *node = duty->node;

	end_ranges(duty, duty->ranges, duty->range_count, duty->written_end, status);
	if (status == 0 && duty->takes_all && S_ISREG(node->type) && (duty->flags & NODE_REWRITTEN)) {
		node->backed_bytes = bb_min(duty->attr.size, node->cut_to);
	}
	node->changed = node->changed || status != 0 || !duty->takes_all;
	node->may_move = node->may_move && status == 0;
	node->is_shut = node->is_shut && (status != 0 || duty->shuts);
	duty_end(duty, status);
}

/* The attributes and the ranges are of one moment. */
static void
take_ranges(struct duty *duty)
{
	struct node *node = duty->node;

	bbfs_getattr(store_fs(), node->ino, &duty->attr);
	duty->flags = node->flags;
	duty->range_count = duty->range_index = 0;
	slices_begin_drain(duty);
	node->changed = false;
	node->may_move = duty->takes_all;
}

static void go_on(struct duty *duty);

static void
on_synced(struct backing_io *io, ssize_t result)
{
	struct duty *duty = BB_CONTAINER_OF(io, struct duty, sync);

	duty->status = duty->status ?: (int)result;
	end_ranges(duty, duty->synced_ranges, duty->synced_count, duty->synced_end, (int)result);
	duty->synced_count = 0;
	if (duty->awaits_sync) {
		go_on(duty);
	}
}

/* A drain keeps its file open for more, unless that would hold up other work. */
static bool
may_go_on(const struct duty *duty)
{
	const struct cache *cache = duty->cache;
	const struct node *node = duty->node;

	return duty->status == 0 && !duty->takes_all && duty->range_count > 0 && !node->gone &&
	       !node->truncating && node->cut_to == UINT64_MAX && !cache->record.closing &&
	       TAILQ_EMPTY(&cache->work) && TAILQ_EMPTY(&cache->waiting_duties);
}

/* The ranges have been written. The backing file system is kept busy with the next while they are synced. */
static void
go_on(struct duty *duty)
{
	duty->awaits_sync = duty->synced_count > 0;
	if (duty->awaits_sync) {
		return;
	}
	if (!may_go_on(duty)) {
		duty_submit(duty, finish_and_close, on_drained);
		return;
	}
	memcpy(duty->synced_ranges, duty->ranges, sizeof(duty->ranges));
	duty->synced_count = duty->range_count;
	duty->synced_end = duty->written_end;
	duty->sync = (struct backing_io){
		.user = duty->job.user, .op = BACKING_FDATASYNC, .fd = duty->fd, .done = on_synced};
	backing_transfer(g_caches.port, &duty->sync);
	take_ranges(duty);
	lanes_move(duty, go_on);
}

static void
on_opened_to_write(struct backing_job *job, int status)
{
	duty_of(job)->status = status;
	lanes_move(duty_of(job), go_on);
}

void
duty_drain(struct duty *duty)
{
	struct node *node = duty->node;

	if (node->gone) {
		duty_end(duty, 0);
		return;
	}
	node->cut_to = UINT64_MAX;
	take_ranges(duty);
	if (S_ISREG(node->type) && (node->flags & NODE_REWRITTEN)) {
		duty_submit(duty, open_to_write, on_opened_to_write);
	} else {
		duty_submit(duty, finish_and_close, on_drained);
	}
}

/* ---- Fetching ---- */

/* Parts of two versions must not be taken for one file. */
static int
open_to_read(struct backing_job *job)
{
	struct duty *duty = duty_of(job);
	struct stat st;
	int fd = backing_open(g_options.backing, duty->path, O_RDONLY | O_NOFOLLOW, 0);

	if (fd < 0) {
		return fd;
	}
	duty->fd = fd;
	if (fstat(fd, &st) != 0) {
		return -errno;
	}
	bool is_same = (uint64_t)st.st_size == duty->attr.size && st.st_mtim.tv_sec == duty->attr.mtime.sec &&
		       st.st_mtim.tv_nsec == duty->attr.mtime.nsec;

	duty->differs = !is_same;
	return S_ISREG(st.st_mode) ? 0 : -ESTALE;
}

static void
on_fetched(struct backing_job *job, int status)
{
	struct duty *duty = duty_of(job);
	struct node *node = duty->node;
	bool lacked_room = duty->status == -ENOSPC || duty->status == -EDQUOT;

	(void)status;
	/* Others have taken the room. Those who need the data ask again, and wait for more. */
	node->fetches_without_room = lacked_room ? node->fetches_without_room + 1 : 0;
	duty_end(duty,
		 lacked_room && node->fetches_without_room < FETCHES_WITHOUT_ROOM_MAX ? 0 : duty->status);
}

static void
finish_fetch(struct duty *duty)
{
	if (duty->status == 0 && !TAILQ_EMPTY(&duty->needers)) {
		/* What came first, or was there already, must last as long as what came last. */
		slices_note_present(duty->node, duty->ranges[0].start,
				    bb_min(duty->ranges[0].end, duty->node->fetch_limit), true);
		aside_wake_all(&duty->needers, 0);
	}
	duty_submit(duty, close_file, on_fetched);
}

static void
on_opened_to_read(struct backing_job *job, int status)
{
	struct duty *duty = duty_of(job);

	duty->status = status ?: duty->differs && (duty->node->flags & NODE_PRISTINE) ? -ESTALE : 0;
	lanes_move(duty, finish_fetch);
}

void
duty_fetch(struct duty *duty)
{
	duty_submit(duty, open_to_read, on_opened_to_read);
}
