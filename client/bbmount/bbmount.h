/*
 * bbmount: the namespace as a FUSE file system, for the user who mounts it.
 *
 * The target checks every permission, and the kernel is told to keep neither names nor attributes, so each
 * call sees what any client has done before it. Requests run on libfuse's threads, which share one client.
 *
 *     main.c      the command line, and the mount's life
 *     nodes.c     the inodes that the kernel knows
 *     names.c     requests on names and attributes
 *     files.c     requests on open files and directories
 *     locks.c     locks, and the thread that waits for them
 */
#pragma once

#define FUSE_USE_VERSION 312

#include <errno.h>
#include <fuse_lowlevel.h>

#include "bbio.h"
#include "util/util.h"

#define TRANSFER_BYTES_MAX BB_MIB

struct mount {
	struct bbio *client;
	bool page_cache;
};

static inline struct mount *
mount_of(fuse_req_t request)
{
	return fuse_req_userdata(request);
}

static inline struct bbio *
client_of(fuse_req_t request)
{
	return mount_of(request)->client;
}

/* `result` is 0 or a negative errno. */
static inline void
reply_status(fuse_req_t request, ssize_t result)
{
	fuse_reply_err(request, (int)-result);
}

/* ---- nodes.c ---- */

struct node {
	struct bbio_file file;		/* opened with O_PATH, so the target keeps nothing for it */
	struct lock_owner *lock_owners; /* who has taken a record lock on it; locks.c guards the list */
};

struct node *node_of(fuse_ino_t id);

/* Finds what `at` names, without following a link, and counts one look-up of it. */
int node_look_up(struct bbio *client, const struct bbio_at *at, struct fuse_entry_param *entry);

void node_forget(fuse_ino_t id, uint64_t lookups);

#define AT_NODE(id) BBIO_FILE(&node_of(id)->file)
#define AT_NAME(parent, name) \
	(&(const struct bbio_at){.base = &node_of(parent)->file, .path = (name), .nofollow = true})

/* ---- names.c ---- */

void names_add_operations(struct fuse_lowlevel_ops *operations);

/* ---- files.c ---- */

/* An open file or directory. */
struct handle {
	struct bbio_file file;
	struct node *node;
};

static inline struct handle *
handle_of(const struct fuse_file_info *info)
{
	return (struct handle *)(uintptr_t)info->fh;
}

void files_add_operations(struct fuse_lowlevel_ops *operations);

/* ---- locks.c ---- */

void locks_add_operations(struct fuse_lowlevel_ops *operations);

/* A process has closed a descriptor, which ends its record locks on the file. */
int locks_flush(struct bbio *client, struct handle *handle, uint64_t owner);

/* The last descriptor has gone, which ends the record locks that the open file itself owns. */
void locks_release(struct bbio *client, struct handle *handle);

int locks_start(void);

/* Once libfuse's threads have ended. Fails the requests that still wait. */
void locks_stop(void);
