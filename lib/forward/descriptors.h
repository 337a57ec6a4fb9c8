/*
 * What each handle stands for on the backing file system. On the store's reactor, except that a thread of the
 * pool may use one that its call holds.
 *
 * A handle that is open or pinned has its own descriptor, until the last client closes it. One that only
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

/* Handles that are never closed, least lately used first. */
struct descriptor_ages {
	TAILQ_HEAD(, descriptor) list;
	unsigned count;
};

struct descriptors {
	/* ---- Any thread ---- */
	struct descriptor root;
	dev_t root_device;

	/* ---- The reactor ---- */
	struct backing_port *port; /* for closing; set it before any is listed */
	bool binds_to_user;	   /* as in struct server_config */
	struct descriptor *listed;
	struct descriptor_ages with_fd;
	struct descriptor_ages by_path;
};

/* Opens the backing directory. Undo it even if that fails, once only handles that are never closed are left.
 */
int descriptors_init(struct descriptors *descriptors, const struct backing *backing, bool binds_to_user,
		     struct bb_error *error);
void descriptors_fini(struct descriptors *descriptors);

/* ---- Any thread ---- */

/* With one hold. NULL without memory, and `fd` is then still the caller's. */
struct descriptor *descriptor_create(int fd);

/* On a thread of the pool, by its last holder. */
int descriptor_close(struct descriptor *descriptor);

/* A number that no other file below the backing directory has, even on another mount. */
uint64_t descriptors_ino(const struct descriptors *descriptors, const struct stat *st);

/* ---- On the reactor ---- */

/*
 * Whether the handle is good as long as it is listed, with no check of its signature: one that only names an
 * inode, except under MUNGE, whose signatures name their user already.
 */
bool descriptors_vouch_for(const struct descriptors *descriptors, const struct bb_file *name);

/*
 * Gives such a handle a signature that no other user's open yields. Otherwise a user could keep the handle of
 * a removed directory, and enter another user's, behind a closed parent, once that has got the same inode
 * number.
 */
void descriptors_personalise(const struct descriptors *descriptors, struct bb_file *name, uint32_t uid,
			     const uint8_t *secret);

/* Lists it under a handle, and takes over the caller's hold. */
void descriptor_list(struct descriptors *descriptors, struct descriptor *descriptor,
		     const struct bb_file *name);

/* Gives up that hold. Harmless if nothing is listed under the handle. */
void descriptors_unlist(struct descriptors *descriptors, const struct bb_file *name);

/* With a hold, or NULL. */
struct descriptor *descriptor_get(struct descriptors *descriptors, const struct bb_file *name);

/* After the last hold, a thread of the pool closes it. NULL is ignored. */
void descriptor_put(struct descriptors *descriptors, struct descriptor *descriptor);

static inline bool
descriptor_is_last_hold(const struct descriptor *descriptor)
{
	return descriptor->holds == 1;
}
