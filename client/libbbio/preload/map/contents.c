#include "contents.h"

#include <sys/mman.h>

#include "memfd.h"
#include "preload/calls/calls.h"
#include "touched.h"

#define CHUNK_BYTES BB_MIB

/* Guarded by the images' lock. A call's scratch buffer may be holding the data of a write. */
static struct {
	char target[CHUNK_BYTES];
	char data[CHUNK_BYTES];
	char clean[CHUNK_BYTES];
} * buffers;

bool
contents_prepare(struct arena *arena)
{
	if (!buffers) {
		buffers = arena_get_block(arena, sizeof(*buffers));
	}
	return buffers != NULL;
}

bool
contents_has_clean(const struct image *image)
{
	return raw(SYS_lseek, image->second, 0, SEEK_CUR) > 0;
}

void
contents_exclude_relatives(struct image *image, bool exclude)
{
	struct flock lock = {.l_type = exclude ? F_WRLCK : F_UNLCK};

	while (image->forked && raw(SYS_fcntl, image->data, F_SETLKW, &lock) == -EINTR) {
	}
	if (image->forked && image->clean < 0 && exclude && contents_has_clean(image)) {
		image->clean = image->second;
	}
}

/* A relative may have changed it. */
static off_t
size_of(const struct image *image)
{
	return raw(SYS_lseek, image->data, 0, SEEK_END);
}

static int
copy(const struct image *image, int fd)
{
	off_t size = size_of(image);
	int status = raw(SYS_ftruncate, fd, size) == 0 ? 0 : -ENOMEM;

	for (off_t at = 0; status == 0 && (at = next_touched(image->data, at)) < size; at += CHUNK_BYTES) {
		size_t length = bb_min(size - at, CHUNK_BYTES);

		get_bytes(image->data, buffers->data, length, at);
		status = put_bytes(fd, buffers->data, length, at);
	}
	return status;
}

int
contents_keep_clean(struct image *image)
{
	int status = 0;

	contents_exclude_relatives(image, true);
	if (image->clean < 0 && (status = copy(image, image->second)) == 0) {
		raw(SYS_lseek, image->second, 1, SEEK_SET);
		image->clean = image->second;
	}
	contents_exclude_relatives(image, false);
	return status;
}

/* ---- From the target ---- */

off_t
contents_next_on_target(struct call *call, const struct bbio_file *file, off_t offset, off_t end)
{
	off_t found = end - offset > (off_t)CHUNK_BYTES ? bbio_seek(client_of(call), file, offset, SEEK_DATA)
							: offset;

	return found == -ENXIO ? INT64_MAX : found < 0 ? offset : found;
}

/* The last page of a writable image, if the program has stored past the end there. Otherwise NULL. */
static char *
map_overhang(const struct image *image, off_t size)
{
	off_t start = (off_t)bb_round_down(size, PAGE_BYTES);
	char *page;

	if (image->clean < 0 || start == size || next_touched(image->data, start) != start) {
		return NULL;
	}
	page = (char *)raw(SYS_mmap, NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, image->data,
			   start);
	for (size_t i = size - start; (long)page > 0 && i < PAGE_BYTES; i++) {
		if (page[i] != 0) {
			return page;
		}
	}
	raw(SYS_munmap, page, PAGE_BYTES);
	return NULL;
}

int
contents_resize(struct image *image, off_t size)
{
	off_t old_size = size_of(image);
	char *page = size > old_size ? map_overhang(image, old_size) : NULL;
	char stores[PAGE_BYTES];
	int status;

	if (page) {
		memcpy(stores, page, PAGE_BYTES);
	}
	if (image->clean >= 0) {
		raw(SYS_ftruncate, image->clean, size);
	}
	status = size == old_size ? 0 : (int)raw(SYS_ftruncate, image->data, size);
	if (page) {
		for (size_t i = old_size % PAGE_BYTES; i < PAGE_BYTES; i++) {
			if (page[i] == 0 && stores[i] != 0) {
				page[i] = stores[i];
			}
		}
		raw(SYS_munmap, page, PAGE_BYTES);
	}
	return status;
}

static int
take_in(const struct image *image, const char *bytes, size_t size, off_t offset)
{
	int status = put_bytes(image->data, bytes, size, offset);

	return status != 0 || image->clean < 0 ? status : put_bytes(image->clean, bytes, size, offset);
}

void
contents_note_write(struct image *image, const char *bytes, off_t size, off_t offset)
{
	off_t first = bb_max(offset, image->start);
	off_t end = bb_min(offset + size, image->end);

	if (offset + size > size_of(image)) {
		contents_resize(image, offset + size);
	}
	if (first < end) {
		take_in(image, bytes + (first - offset), end - first, first);
	}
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

	while (status == 0 && (at = bb_min(contents_next_on_target(call, file, at, end),
					   next_touched(image->data, at))) < end) {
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
	contents_exclude_relatives(image, true);
	status = bbio_stat(client_of(call), BBIO_FILE(&image->file->is.file), &st);
	status = status ?: contents_resize(image, st.st_size);
	status = status ?: load_range(call, image, start, bb_min(end, st.st_size));
	contents_exclude_relatives(image, false);
	return status;
}

/* ---- To the target ---- */

/* The stores are laid over what the target has now, which keeps what others wrote between them. */
static int
write_pages(struct call *call, struct image *image, size_t first, size_t end, off_t chunk)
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
	/* Another process has cut the file short. */
	image->in_doubt |= size >= 0 && size < (long)(end - first);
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
write_chunk(struct call *call, struct image *image, size_t size, off_t chunk)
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

/* The page that was the last may hold stores, so it is left to the review. */
static int
grow(struct call *call, struct image *image, off_t size)
{
	off_t old_size = size_of(image);
	off_t start = bb_max(image->start, (off_t)bb_round_up(old_size, PAGE_BYTES));

	if (size <= old_size) {
		return 0;
	}
	return contents_resize(image, size) ?: load_range(call, image, start, bb_min(image->end, size));
}

/* Takes in the growth of the file, if stores wait for that. */
static int
follow_growth(struct call *call, struct image *image)
{
	char *page = map_overhang(image, size_of(image));
	struct stat st;

	if (!page) {
		return 0;
	}
	raw(SYS_munmap, page, PAGE_BYTES);
	return bbio_stat(client_of(call), BBIO_FILE(&image->file->is.file), &st)
		       ?: grow(call, image, st.st_size);
}

int
image_write_back(struct call *call, struct image *image, off_t start, off_t end)
{
	int status = 0;

	/* A relative's stores are left to it, if this process cannot write. */
	if (image->clean < 0 || !file_is_writable(image->file)) {
		return 0;
	}
	contents_exclude_relatives(image, true);
	status = follow_growth(call, image);
	end = bb_min(end, image->end);
	for (off_t at = start; status == 0 && (at = next_touched(image->data, at)) < end; at += CHUNK_BYTES) {
		status = write_chunk(call, image, bb_min(end - at, CHUNK_BYTES), at);
	}
	contents_exclude_relatives(image, false);
	return status;
}

/* ---- Stores that cannot be seen ---- */

struct review {
	struct call *call;
	struct image *image;
	off_t offset_of_zero; /* added to an address, it gives the offset in the file */
	off_t size;	      /* of the file on the target */
	bool doubts;
};

/*
 * Where another process has changed a byte and the map still shows the old value, the program may have stored
 * that value since. Nothing can tell, so it is told of the doubt, and the map takes the change in.
 */
static int
review_pages(void *context, uintptr_t first, uintptr_t last)
{
	struct review *review = context;
	const struct image *image = review->image;
	off_t at = review->offset_of_zero + (off_t)first;
	off_t end = bb_min(review->offset_of_zero + (off_t)last, size_of(image));
	int status = 0;

	review->doubts |= end > review->size;
	for (end = bb_min(end, review->size); at < end && status == 0; at += CHUNK_BYTES) {
		long got = bbio_pread(client_of(review->call), &image->file->is.file, buffers->target,
				      bb_min(end - at, CHUNK_BYTES), at);

		if (got <= 0) {
			return (int)got;
		}
		get_bytes(image->clean, buffers->clean, got, at);
		if (memcmp(buffers->target, buffers->clean, got) != 0) {
			review->doubts = true;
			status = take_in_changes(image, got, at);
		}
	}
	return status;
}

static int
review_range(struct review *review, off_t at, off_t end)
{
	int data = review->image->data;
	int status = 0;

	while (status == 0 && (at = next_touched(data, at)) < end) {
		off_t stretch_end =
			bb_min(end, (off_t)bb_round_up(raw(SYS_lseek, data, at, SEEK_HOLE), PAGE_BYTES));

		status = touched_take(at - review->offset_of_zero, stretch_end - review->offset_of_zero,
				      review_pages, review);
		at = bb_max(stretch_end, at + (off_t)PAGE_BYTES);
	}
	return status;
}

int
image_review(struct call *call, struct image *image, uintptr_t address, off_t start, off_t end, bool warned)
{
	struct review review = {call, image, start - (off_t)address, .doubts = false};
	struct stat st;
	int status;

	contents_exclude_relatives(image, true);
	status = bbio_stat(client_of(call), BBIO_FILE(&image->file->is.file), &st);
	if (status == 0) {
		review.size = st.st_size;
		status = grow(call, image, st.st_size) ?: review_range(&review, start, end);
	}
	contents_exclude_relatives(image, false);
	image->in_doubt |= review.doubts && !warned;
	return status;
}

int
image_doubt(struct image *image, bool clear)
{
	bool in_doubt = image->in_doubt;

	image->in_doubt &= !clear;
	return in_doubt ? -EIO : 0;
}
