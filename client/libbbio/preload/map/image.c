#include "image.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "preload/calls/calls.h"
#include "preload/process/hidden.h"

#define CHUNK_BYTES BB_MIB
#define SNAPSHOT_NAME_MAX 64

struct image {
	struct image *next;
	unsigned references;
	struct open_file *file; /* open for writing, if any that was mapped is */
	int data;
	int clean; /* -1 until it is writable */
	off_t size;
	off_t start, end; /* around all that has been mapped */
	bool forked;
};

_Static_assert(sizeof(struct image) <= ARENA_OBJECT_BYTES, "it comes from the arena");

/* Changes to the list also take the process's mutex, so that a forked child finds it whole. */
static struct image *_Atomic images;
static struct mutex mutex;

/* Guarded by `mutex`. A call's scratch buffer may be holding the data of a write. */
static struct {
	char target[CHUNK_BYTES];
	char data[CHUNK_BYTES];
	char clean[CHUNK_BYTES];
} * buffers;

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

/* ---- memfds ---- */

static int
put_bytes(int fd, const char *bytes, size_t size, off_t offset)
{
	for (size_t done = 0; done < size;) {
		long written = raw(SYS_pwrite64, fd, bytes + done, size - done, offset + done);

		if (written <= 0) {
			return -ENOMEM;
		}
		done += written;
	}
	return 0;
}

static void
get_bytes(int fd, char *bytes, size_t size, off_t offset)
{
	long got = raw(SYS_pread64, fd, bytes, size, offset);

	got = got > 0 ? got : 0;
	memset(bytes + got, 0, size - got);
}

/* The first page at or after `offset` that has ever been touched. */
static off_t
next_touched(int fd, off_t offset)
{
	long found = raw(SYS_lseek, fd, offset, SEEK_DATA);

	return found < 0 ? INT64_MAX : found;
}

/* Skips the holes of a range that is large enough for the question to pay. */
static off_t
next_on_target(struct call *call, const struct bbio_file *file, off_t offset, off_t end)
{
	off_t found = end - offset > (off_t)CHUNK_BYTES ? bbio_seek(client_of(call), file, offset, SEEK_DATA)
							: offset;

	return found == -ENXIO ? INT64_MAX : found < 0 ? offset : found;
}

int
image_snapshot(struct call *call, const struct bbio_file *file, const char *name, off_t start, off_t end)
{
	char short_name[SNAPSHOT_NAME_MAX];
	struct stat st = {0};
	int status = images_before_read(call, file, start, end - start)
			     ?: bbio_stat(client_of(call), BBIO_FILE(file), &st);
	int fd;

	snprintf(short_name, sizeof(short_name), "%s", name);
	fd = status ?: (int)raw(SYS_memfd_create, short_name, MFD_CLOEXEC);
	if (fd < 0) {
		return fd;
	}
	status = (int)raw(SYS_ftruncate, fd, st.st_size);
	end = (off_t)bb_min(end, st.st_size);
	for (off_t at = start; status == 0 && (at = next_on_target(call, file, at, end)) < end;
	     at += CALL_SCRATCH_BYTES) {
		long got = bbio_pread(client_of(call), file, call->scratch,
				      bb_min(end - at, CALL_SCRATCH_BYTES), at);

		status = got < 0 ? (int)got : put_bytes(fd, call->scratch, got, at);
	}
	if (status != 0) {
		raw(SYS_close, fd);
	}
	return status ?: fd;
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
make_memfd(struct process *process, off_t size)
{
	int fd = (int)raw(SYS_memfd_create, "bbtarget", MFD_CLOEXEC);

	if (fd >= 0 && raw(SYS_ftruncate, fd, size) != 0) {
		raw(SYS_close, fd);
		return -ENOMEM;
	}
	return fd < 0 ? fd : hidden_place(process, fd, HELD_BY_IMAGE);
}

static int
create(struct process *process, struct open_file *file, struct image **image)
{
	int fd = make_memfd(process, 0);

	if (fd < 0) {
		return fd;
	}
	process_lock(process);
	buffers = buffers ?: arena_get_block(&process->arena, sizeof(*buffers));
	*image = buffers ? arena_get_object(&process->arena) : NULL;
	if (*image) {
		**image = (struct image){images, 1, file, .data = fd, .clean = -1, .start = INT64_MAX};
		file->references++;
		images = *image;
	}
	process_unlock(process);
	if (!*image) {
		hidden_close(process, fd);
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

static int
claim(struct call *call, const struct open_file *file, int type, uint64_t start, uint64_t end)
{
	const struct bbio_lock lock = {.kind = BBIO_LOCK_MAP, .type = type, .start = start, .end = end - 1};
	int status = bbio_setlk(client_of(call), &file->is.file, &lock);

	return status == -EAGAIN ? -EBUSY : status;
}

/* After a fork the claims are a relative's too, and end with the open file. */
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
	hidden_close(process, ended.data);
	if (ended.clean >= 0) {
		hidden_close(process, ended.clean);
	}
	if (ended.clean >= 0 && !ended.forked) {
		claim(call, ended.file, F_UNLCK, 0, INT64_MAX);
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

/* ---- From the target ---- */

/* Keeps out the relatives that share the image. The kernel releases it for one that dies. */
static void
exclude_relatives(const struct image *image, bool exclude)
{
	struct flock lock = {.l_type = exclude ? F_WRLCK : F_UNLCK};

	while (image->forked && raw(SYS_fcntl, image->data, F_SETLKW, &lock) == -EINTR) {
	}
}

static int
resize(struct image *image, off_t size)
{
	image->size = size;
	if (image->clean >= 0) {
		raw(SYS_ftruncate, image->clean, size);
	}
	return (int)raw(SYS_ftruncate, image->data, size);
}

static int
take_in(const struct image *image, const char *bytes, size_t size, off_t offset)
{
	return put_bytes(image->data, bytes, size, offset)
		       ?: image->clean < 0 ? 0
					   : put_bytes(image->clean, bytes, size, offset);
}

/* Only bytes that have changed on the target are written, since a thread may be storing to the others. */
static int
take_in_changes(const struct image *image, size_t size, off_t offset)
{
	int status = 0;

	get_bytes(image->clean, buffers->clean, size, offset);
	if (memcmp(buffers->target, buffers->clean, size) == 0) {
		return 0;
	}
	for (size_t start = 0, end = 0; start < size && status == 0; start = ++end) {
		while (end < size && buffers->target[end] != buffers->clean[end]) {
			end++;
		}
		status = take_in(image, buffers->target + start, end - start, offset + (off_t)start);
	}
	return status;
}

static int
load_range(struct call *call, struct image *image, off_t at, off_t end)
{
	const struct bbio_file *file = &image->file->is.file;
	int status = 0;

	while (status == 0 &&
	       (at = bb_min(next_on_target(call, file, at, end), next_touched(image->data, at))) < end) {
		/* A stretch is either all touched or all untouched. */
		off_t touched = next_touched(image->data, at);
		off_t stretch_end = touched > at ? touched : raw(SYS_lseek, image->data, at, SEEK_HOLE);
		size_t size = bb_min(bb_min(end, stretch_end) - at, CHUNK_BYTES);
		long got = bbio_pread(client_of(call), file, buffers->target, size, at);

		if (got <= 0) {
			return (int)got;
		}
		status = touched > at || image->clean < 0 ? take_in(image, buffers->target, got, at)
							  : take_in_changes(image, got, at);
		at += got;
	}
	return status;
}

int
image_load(struct call *call, struct image *image, off_t start, off_t end)
{
	struct stat st;
	int status;

	image->start = bb_min(image->start, start);
	image->end = bb_max(image->end, end);
	exclude_relatives(image, true);
	status = bbio_stat(client_of(call), BBIO_FILE(&image->file->is.file), &st);
	status = status ?: resize(image, st.st_size) ?: load_range(call, image, start, bb_min(end, st.st_size));
	exclude_relatives(image, false);
	return status;
}

/* ---- To the target ---- */

int
image_make_writable(struct call *call, struct image *image, off_t start, off_t end)
{
	int status = claim(call, image->file, F_WRLCK, start, end);
	int clean;

	call->process->has_locked = true;
	if (status != 0 || image->clean >= 0) {
		return status;
	}
	clean = make_memfd(call->process, image->size);
	status = clean < 0 ? clean : 0;
	for (off_t at = 0; status == 0 && (at = next_touched(image->data, at)) < image->size;
	     at += CHUNK_BYTES) {
		size_t size = bb_min(image->size - at, CHUNK_BYTES);

		get_bytes(image->data, buffers->data, size, at);
		status = put_bytes(clean, buffers->data, size, at);
	}
	if (status == 0) {
		image->clean = clean;
	} else if (clean >= 0) {
		hidden_close(call->process, clean);
	}
	return status;
}

/* The stores are laid over what the target has now, which keeps what others wrote between them. */
static int
write_pages(struct call *call, const struct image *image, size_t first, size_t end, off_t chunk)
{
	const struct bbio_file *file = &image->file->is.file;
	long size;
	long written;

	while (buffers->data[first] == buffers->clean[first]) {
		first++;
	}
	while (buffers->data[end - 1] == buffers->clean[end - 1]) {
		end--;
	}
	size = bbio_pread(client_of(call), file, buffers->target + first, end - first, chunk + (off_t)first);
	if (size <= 0) {
		return (int)size;
	}
	for (size_t i = first; i < end; i++) {
		buffers->target[i] =
			buffers->data[i] != buffers->clean[i] ? buffers->data[i] : buffers->target[i];
	}
	written = bbio_pwrite(client_of(call), file, buffers->target + first, size, chunk + (off_t)first);
	if (written != size) {
		return written < 0 ? (int)written : -ENOSPC;
	}
	return put_bytes(image->clean, buffers->data + first, size, chunk + (off_t)first);
}

static int
write_chunk(struct call *call, const struct image *image, size_t size, off_t chunk)
{
	int status = 0;

	get_bytes(image->data, buffers->data, size, chunk);
	get_bytes(image->clean, buffers->clean, size, chunk);
	for (size_t first = 0, end = 0; first < size && status == 0; first = end += PAGE_BYTES) {
		while (end < size && memcmp(buffers->data + end, buffers->clean + end,
					    bb_min(PAGE_BYTES, size - end)) != 0) {
			end += PAGE_BYTES;
		}
		status = end > first ? write_pages(call, image, first, bb_min(end, size), chunk) : 0;
	}
	return status;
}

int
image_write_back(struct call *call, struct image *image, off_t start, off_t end)
{
	int status = 0;

	if (image->clean < 0) {
		return 0;
	}
	exclude_relatives(image, true);
	end = bb_min(end, image->end);
	for (off_t at = start; status == 0 && (at = next_touched(image->data, at)) < end; at += CHUNK_BYTES) {
		status = write_chunk(call, image, bb_min(end - at, CHUNK_BYTES), at);
	}
	exclude_relatives(image, false);
	return status;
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

void
images_after_write(struct call *call, const struct bbio_file *file, const void *bytes, size_t size,
		   off_t offset)
{
	struct image *image = lock_image_of(call, file->ino);
	off_t end = offset + (off_t)size;
	off_t first;

	if (!image) {
		return;
	}
	exclude_relatives(image, true);
	if (end > raw(SYS_lseek, image->data, 0, SEEK_END)) {
		resize(image, end);
	}
	first = bb_max(offset, image->start);
	end = bb_min(end, image->end);
	if (first < end) {
		take_in(image, (const char *)bytes + (first - offset), end - first, first);
	}
	exclude_relatives(image, false);
	images_unlock();
}

void
images_after_resize(struct call *call, const struct bbio_at *at)
{
	struct image *image;
	struct stat st;

	if (images && bbio_stat(client_of(call), at, &st) == 0 && (image = lock_image_of(call, st.st_ino))) {
		resize(image, st.st_size);
		images_unlock();
	}
}
