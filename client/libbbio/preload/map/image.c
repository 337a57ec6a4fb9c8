#include "image.h"

#include <errno.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "contents.h"
#include "preload/calls/calls.h"
#include "preload/process/hidden.h"
#include "preload/process/placeholder.h"

_Static_assert(sizeof(struct image) <= ARENA_OBJECT_BYTES, "it comes from the arena");

/* Changes to the list also take the process's mutex, so that a forked child finds it whole. */
static struct image *_Atomic images;
static struct mutex mutex;

/* Images that were left to relatives, whose claims a new one must not share. After exec it is 0 again. */
static uint32_t bequests;

void
images_lock(void)
{
	mutex_lock(&mutex);
}

void
images_unlock(void)
{
	mutex_unlock(&mutex);
}

/* ---- An image's life ---- */

static struct image *
find(uint64_t ino)
{
	struct image *image = images;

	while (image && image->file->is.file.ino != ino) {
		image = image->next;
	}
	return image;
}

static int
make_memfd(struct process *process)
{
	int fd = (int)raw(SYS_memfd_create, "bbtarget", MFD_CLOEXEC);

	return fd < 0 ? fd : hidden_place(process, fd, HELD_BY_IMAGE);
}

static int
create(struct process *process, struct open_file *file, struct image **image)
{
	int fd = make_memfd(process);
	int second = fd < 0 ? fd : make_memfd(process);

	if (second < 0) {
		if (fd >= 0) {
			hidden_close(process, fd);
		}
		return second;
	}
	/* The kernel keeps this for as long as any relative has the image. */
	raw(SYS_flock, second, LOCK_SH);
	process_lock(process);
	*image = contents_prepare(&process->arena) ? arena_get_object(&process->arena) : NULL;
	if (*image) {
		**image = (struct image){images,
					 1,
					 file,
					 .data = fd,
					 .second = second,
					 .clean = -1,
					 .owner = (uint64_t)bequests << 32 | (uint32_t)process->pid,
					 .start = INT64_MAX};
		file->references++;
		images = *image;
	}
	process_unlock(process);
	if (!*image) {
		hidden_close(process, fd);
		hidden_close(process, second);
	}
	return *image ? 0 : -ENOMEM;
}

int
image_get(struct call *call, struct open_file *file, struct image **image)
{
	struct open_file *reader;

	*image = find(file->is.file.ino);
	if (!*image) {
		return create(call->process, file, image);
	}
	image_hold(*image);
	reader = (*image)->file;
	if (file_is_writable(file) && !file_is_writable(reader)) {
		file_hold(call->process, file);
		(*image)->file = file;
		file_put(call->process, reader);
	}
	return 0;
}

void
image_hold(struct image *image)
{
	image->references++;
}

/* Processes that share an open file, but not the image, are rivals too. */
static int
claim(struct call *call, const struct image *image, int type, uint64_t start, uint64_t end)
{
	const struct bbio_lock lock = {
		.kind = BBIO_LOCK_MAP, .type = type, .start = start, .end = end - 1, .owner = image->owner};
	int status = bbio_setlk(client_of(call), &image->file->is.file, &lock);

	return status == -EAGAIN ? -EBUSY : status;
}

int
image_make_writable(struct call *call, struct image *image, off_t start, off_t end)
{
	call->process->has_locked = true;
	return claim(call, image, F_WRLCK, start, end) ?: contents_keep_clean(image);
}

/* Closes an image's descriptors. Returns whether it may have claims, which no relative still needs. */
static bool
close_last(struct process *process, const struct image *image)
{
	bool has_claims = contents_has_clean(image);
	int probe = has_claims && image->forked ? placeholder_reopen(image->second, O_RDONLY) : -1;
	bool is_last = !image->forked;

	hidden_close(process, image->data);
	hidden_close(process, image->second);
	if (probe >= 0) {
		is_last = raw(SYS_flock, probe, LOCK_EX | LOCK_NB) == 0;
		raw(SYS_close, probe);
	}
	bequests += has_claims && !is_last;
	return has_claims && is_last;
}

void
image_put(struct call *call, struct image *image)
{
	struct process *process = call->process;
	struct image ended = *image;

	if (--image->references > 0) {
		return;
	}
	process_lock(process);
	if (images == image) {
		images = image->next;
	}
	for (struct image *other = images; other; other = other->next) {
		other->next = other->next == image ? ended.next : other->next;
	}
	arena_put_object(&process->arena, image);
	process_unlock(process);
	if (close_last(process, &ended)) {
		claim(call, &ended, F_UNLCK, 0, INT64_MAX);
	}
	file_put(process, ended.file);
}

int
image_descriptor(const struct image *image)
{
	return image->data;
}

void
images_move_descriptor(int from, int to)
{
	images_lock();
	for (struct image *image = images; image; image = image->next) {
		image->data = image->data == from ? to : image->data;
		image->second = image->second == from ? to : image->second;
		image->clean = image->clean == from ? to : image->clean;
	}
	images_unlock();
}

void
images_before_fork(void)
{
	for (struct image *image = images; image; image = image->next) {
		image->forked = true;
	}
}

void
images_after_fork_in_child(void)
{
	mutex.state = MUTEX_FREE;
	for (struct image *image = images; image; image = image->next) {
		image->forked = true;
		image->file->references++;
	}
}

/* ---- In step with other calls ---- */

/* Returns the image with the lock held, or NULL without it. Calls on other files never wait for that lock. */
static struct image *
lock_image_of(struct call *call, uint64_t ino)
{
	struct image *image;

	if (!images || process_is_vfork_child(call->process)) {
		return NULL;
	}
	process_lock(call->process);
	image = find(ino);
	process_unlock(call->process);
	if (image) {
		images_lock();
		image = find(ino);
		if (!image) {
			images_unlock();
		}
	}
	return image;
}

int
images_before_read(struct call *call, const struct bbio_file *file, off_t offset, size_t size)
{
	struct image *image = lock_image_of(call, file->ino);
	int status = 0;

	if (image) {
		status = image_write_back(call, image, offset, bb_min(offset + size, INT64_MAX));
		images_unlock();
	}
	return status;
}

struct image *
images_begin_write(struct call *call, const struct bbio_file *file)
{
	struct image *image = lock_image_of(call, file->ino);

	if (image) {
		contents_exclude_relatives(image, true);
	}
	return image;
}

void
images_end_write(struct image *image, const void *bytes, long written, off_t offset)
{
	if (!image) {
		return;
	}
	if (written > 0) {
		contents_note_write(image, bytes, written, offset);
	}
	contents_exclude_relatives(image, false);
	images_unlock();
}

void
images_after_resize(struct call *call, const struct bbio_at *at)
{
	struct image *image;
	struct stat st;

	if (images && bbio_stat(client_of(call), at, &st) == 0 && (image = lock_image_of(call, st.st_ino))) {
		contents_exclude_relatives(image, true);
		contents_resize(image, st.st_size);
		contents_exclude_relatives(image, false);
		images_unlock();
	}
}
