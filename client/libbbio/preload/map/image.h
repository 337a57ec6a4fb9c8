/*
 * A file's bytes in a memfd, which the kernel maps in its place.
 *
 * All of a process's shared maps of one file use one image, and so see each other's stores; forked children
 * share it too. A writable image has a second memfd that holds what the target was last known to have. Where
 * the two differ the program has stored, and only those bytes are written back.
 */
#pragma once

#include "preload/process/process.h"

struct image;

/* A new close-on-exec memfd with a copy of this range, at the same offsets. It ends where the file does. */
int image_snapshot(struct call *call, const struct bbio_file *file, const char *name, off_t start, off_t end);

/* ---- Between images_lock() and images_unlock(), which may be held across calls to the core ---- */

void images_lock(void);
void images_unlock(void);

/* The file's image, with a reference. */
int image_get(struct call *call, struct open_file *file, struct image **image);
void image_hold(struct image *image);
void image_put(struct call *call, struct image *image);

int image_descriptor(const struct image *image);

/* Brings a range up to date, keeping the program's stores. */
int image_load(struct call *call, struct image *image, off_t start, off_t end);

/* Before the program can store there. -EBUSY if another process has mapped any of the range for writing. */
int image_make_writable(struct call *call, struct image *image, off_t start, off_t end);

int image_write_back(struct call *call, struct image *image, off_t start, off_t end);

/* ---- These keep maps in step with the process's other calls, and cost nothing if it has none ---- */

int images_before_read(struct call *call, const struct bbio_file *file, off_t offset, size_t size);
void images_after_write(struct call *call, const struct bbio_file *file, const void *bytes, size_t size,
			off_t offset);
void images_after_resize(struct call *call, const struct bbio_at *at);

void images_move_descriptor(int from, int to);

/* With the process's mutex held. */
void images_before_fork(void);
void images_after_fork_in_child(void);
