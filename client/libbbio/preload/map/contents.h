/* The inside of an image. image.c has its life, and contents.c keeps its bytes in step with the target's. */
#pragma once

#include "image.h"

struct image {
	struct image *next;
	unsigned references;
	struct open_file *file; /* open for writing, if any that was mapped is */
	int data;
	/* Made with the first, so that relatives share it too. Its offset is 1 once it is filled. */
	int second;
	int clean;	  /* that one, or -1 until it is filled */
	uint64_t owner;	  /* of its claims */
	off_t start, end; /* around all that has been mapped */
	bool forked;
	bool in_doubt; /* a store may have been lost, and the program has not been told */
};

/* Skips the holes of a range that is large enough for the question to pay. */
off_t contents_next_on_target(struct call *call, const struct bbio_file *file, off_t offset, off_t end);

/* ---- With the images' lock ---- */

/* Before the first image, and with the process's mutex too. False if memory is short. */
bool contents_prepare(struct arena *arena);

/* Keeps out the relatives that share the image. The kernel releases it for one that dies. */
void contents_exclude_relatives(struct image *image, bool exclude);

/* Stores past the old end are kept: another process may have grown the file before they were made. */
int contents_resize(struct image *image, off_t size);

/* Takes in what the process itself has just written to the file. */
void contents_note_write(struct image *image, const char *bytes, off_t size, off_t offset);

/* Fills the second memfd with what the image has now, unless that has been done. */
int contents_keep_clean(struct image *image);

/* Whether this process or a relative has done that. */
bool contents_has_clean(const struct image *image);
