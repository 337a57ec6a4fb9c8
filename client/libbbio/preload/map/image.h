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

/*
 * After that, for a range that is mapped at `address`: takes in what other processes have changed in the
 * pages that the program has used since the last review. That may undo a store of the value that the map
 * showed, so it leaves the image in doubt, unless the program is `warned`: it has asked to see such changes.
 */
int image_review(struct call *call, struct image *image, uintptr_t address, off_t start, off_t end,
		 bool warned);

/* -EIO if it is in doubt. `clear` if the program is to get that error. */
int image_doubt(struct image *image, bool clear);

/* ---- These keep maps in step with the process's other calls, and cost nothing if it has none ---- */

int images_before_read(struct call *call, const struct bbio_file *file, off_t offset, size_t size);

/* Round a write, so that nobody sees it on the target and not in the image. The first may give NULL. */
struct image *images_begin_write(struct call *call, const struct bbio_file *file);
void images_end_write(struct image *image, const void *bytes, long written, off_t offset);

void images_after_resize(struct call *call, const struct bbio_at *at);

void images_move_descriptor(int from, int to);

/* With the process's mutex held. */
void images_before_fork(void);
void images_after_fork_in_child(void);
