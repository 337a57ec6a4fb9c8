/* What the duties that list a directory share: its first listing, and a refresh. */
#pragma once

#include "cache/model.h"

#define LISTED_AT_ONCE 256

/* The duty's text is a list of these. */
struct found {
	size_t length;
	struct bbfs_attr attr;
	struct stat st; /* its mode is narrowed to its ACL only in `attr` */
	char strings[]; /* its name, and a link's target */
};

/* Fills the duty's text, and finds what the directory itself grants. */
void listing_read(struct duty *duty, void (*done)(struct backing_job *job, int status));

/* Makes the directory no more open than the listing has found its home. */
int listing_restrict(struct duty *duty);

/* Makes an inode and a node of it, unless its name is in use. */
int listing_adopt(struct duty *duty, const struct found *found);

/*
 * Calls `each` for the next of what was found. Returns -EAGAIN if there is more, or the log is busy: the duty
 * is then to sync, and call it again.
 */
int listing_for_some(struct duty *duty, int (*each)(struct duty *duty, const struct found *found));

int listing_mark_done(struct node *directory);
