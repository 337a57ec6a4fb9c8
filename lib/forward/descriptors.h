/*
 * What each handle stands for on the backing file system. On the store's reactor, except that a thread of the
 * pool may use one that its visit holds.
 *
 * A handle that is open or pinned has its own descriptor, until the last session closes it. One that only
 * names an inode, as a working directory does, is never closed. The latest of those keep a descriptor, and
 * so follow a rename; older ones keep the path that they had, and the oldest are forgotten.
 */
#pragma once

#include <pthread.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "backing/backing.h"
#include "proto/proto.h"
#include "util/hash.h"

struct descriptor {
	int fd;			  /* or -1, if only `path` is left */
	int direct_fd;		  /* the same file with O_DIRECT, or -1 */
	char *path;		  /* below the backing directory; only for a handle that is never closed */
	pthread_mutex_t position; /* for calls that move the file's offset */
	struct bb_file name;

	/* The rest is descriptors.c's own. */
	unsigned holds;
	UT_hash_handle hh;
	TAILQ_ENTRY(descriptor) age_link;
	struct backing_job closing;
};

/* ---- Any thread ---- */

/* With one hold. NULL without memory, and `fd` is then still the caller's. */
struct descriptor *descriptor_create(int fd);

/* On a thread of the pool, by its last holder. */
int descriptor_close(struct descriptor *descriptor);

const struct descriptor *descriptors_root(void);

/* A number that no other file below the backing directory has, even on another mount. */
uint64_t descriptors_ino(const struct stat *st);

/* ---- On the reactor ---- */

int descriptors_open_root(struct bb_error *error);

/*
 * Whether the handle is good as long as it is listed, with no check of its ticket: one that only names an
 * inode, except under MUNGE, whose tickets name their user already.
 */
bool descriptors_vouch_for(const struct bb_file *name);

/*
 * Gives such a handle a ticket that no other user's open yields. Otherwise a user could keep the handle of a
 * removed directory, and enter another user's, behind a closed parent, once that has got the same inode
 * number.
 */
void descriptors_personalise(struct bb_file *name, uint32_t uid);

/* Lists it under a handle, and takes over the caller's hold. */
void descriptor_list(struct descriptor *descriptor, const struct bb_file *name);

/* With a hold, or NULL. */
struct descriptor *descriptor_get(const struct bb_file *name);

/* After the last hold, a thread of the pool closes it. NULL is ignored. */
void descriptor_put(struct descriptor *descriptor);

static inline bool
descriptor_is_last_hold(const struct descriptor *descriptor)
{
	return descriptor->holds == 1;
}
