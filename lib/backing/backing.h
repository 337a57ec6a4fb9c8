/*
 * The backing directory: the part of a parallel file system that a target may touch, with its users' rights.
 *
 * Any call on it may hang, so there are two ways in. A thread that may block takes on a user's ids and makes
 * its own calls. A reactor has a port, which sends data through io_uring and all else to a bounded pool of
 * such threads, and which hands the results back when it is polled.
 *
 * Paths are relative to the backing directory, and "" is the directory itself. One that leaves it, by ".." or
 * by a symbolic link, gives -EXDEV. Functions return 0, a count or a descriptor, or a negative errno.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "util/error.h"

struct backing;

struct backing_user {
	uint32_t uid;
	uint32_t gid;
	uint32_t group_count;
	const uint32_t *groups;
};

/* Its threads will run on the cores that the caller may use now, so call it before SPDK pins anything. */
int backing_create(const char *path, struct backing **backing, struct bb_error *error);
void backing_destroy(struct backing *backing);

/* ---- On any thread: these never block ---- */

/* Absolute, with no symbolic link in it. */
const char *backing_path(const struct backing *backing);

/* The part of an absolute path that lies below the backing directory, or NULL. It goes by the text. */
const char *backing_below(const struct backing *backing, const char *path);

/* Whether two absolute paths are the same, or one lies below the other. It goes by the text. */
bool backing_paths_overlap(const char *first, const char *second);

/* Root acts for anyone, and any other user only for itself. */
bool backing_may_act_for(uint32_t uid);

/* ---- On a thread that may block ---- */

/*
 * Gives this thread alone the user's ids for files, and none of root's capabilities unless the user is root.
 * NULL restores the process's own. Returns -EPERM unless backing_may_act_for() allows it.
 */
int backing_become(const struct backing_user *user);

/* open(2), with O_CLOEXEC. Unless O_PATH is given, it never waits for a FIFO's other end. */
int backing_open(const struct backing *backing, const char *path, int flags, mode_t mode);

/* The same, beneath a directory that came from here. */
int backing_open_at(int directory, const char *path, int flags, mode_t mode);

/*
 * For the *at() calls, which cannot be confined: an O_PATH descriptor of the directory that holds the last
 * component, and in `name` that component. Tell the call not to follow it. It gives -EINVAL if the path is ""
 * or ends in ".", ".." or a slash.
 */
int backing_open_parent(const struct backing *backing, const char *path, const char **name);

/* A path that reaches the very file of a descriptor, for the calls that refuse one opened with O_PATH. */
struct backing_fd_path {
	char text[32];
};

struct backing_fd_path backing_fd_path(int fd);

/* lstat(2) of a name, or for "" of the descriptor itself. A network file system asks its server. */
int backing_stat(int directory, const char *name, struct stat *st);

/* ---- Rights, on a thread that may block ---- */

#define BACKING_OTHERS ((mode_t)(S_IRWXG | S_IRWXO))

/* The `mode` that backing_stat() gave, less what would give anyone more than the file's ACL does. */
mode_t backing_plain_mode(int directory, const char *name, mode_t mode);

struct backing_survey {
	char path[PATH_MAX]; /* absolute, with no symbolic link in it */
	mode_t allowed;	     /* the part of BACKING_OTHERS that it, and every directory above it, grants */
};

/*
 * Finds out where an open directory is, and how open a directory of group `gid` may be that stands for it.
 */
int backing_survey(int directory, uint32_t gid, struct backing_survey *survey);

/* ---- The pool ---- */

struct backing_pool;
struct backing_port;

/* The port owns it, and what it points to, from backing_submit() until `done`. */
struct backing_job {
	struct backing_user user;
	/*
	 * On a thread of the pool, as the user and with a umask of 0, if the target may act for that user.
	 */
	int (*run)(struct backing_job *job);
	/* In backing_poll(), with what `run` returned, or -EPERM. */
	void (*done)(struct backing_job *job, int result);

	struct backing_job *next;
	struct backing_tray *tray;
	int result;
};

/*
 * Threads start as they are needed. Jobs beyond `threads_max` wait their turn, in order. Without a `backing`
 * they may run on any core. NULL without memory.
 */
struct backing_pool *backing_pool_create(const struct backing *backing, const char *name,
					 unsigned threads_max);

/* Drops the jobs that wait. It does not wait for those that run: the last thread frees the pool. */
void backing_pool_destroy(struct backing_pool *pool);

/* ---- A port: it belongs to one thread, and never blocks it ---- */

/* `wake_fd` is an eventfd to signal when there is something to poll, or -1. */
int backing_port_create(struct backing_pool *pool, int wake_fd, struct backing_port **port);

/*
 * No `done` is called after this. If anything was under way, which a hung file system can make last for ever,
 * it returns false: those jobs and transfers, and their buffers, must then never be freed.
 */
bool backing_port_destroy(struct backing_port *port);

void backing_submit(struct backing_port *port, struct backing_job *job);

enum backing_op {
	BACKING_READ,
	BACKING_WRITE,
	BACKING_FSYNC,
	BACKING_FDATASYNC,
};

/* The port owns it, and what it points to, from backing_transfer() until `done`. */
struct backing_io {
	struct backing_user user; /* whose quota a write counts against */
	enum backing_op op;
	int fd;
	struct iovec *parts; /* consumed: what they hold afterwards is undefined */
	unsigned part_count; /* at most IOV_MAX */
	uint64_t offset;
	/* In backing_poll(). A read is short only at the end of the file. A write is whole, or an error. */
	void (*done)(struct backing_io *io, ssize_t result);

	struct backing_job job;
	size_t moved_bytes;
};

/* Takes any number. Where the kernel refuses io_uring, the pool moves the data. */
void backing_transfer(struct backing_port *port, struct backing_io *io);

/* Starts the transfers that have gathered, and calls `done` for what has ended. Returns the work done. */
int backing_poll(struct backing_port *port);

/* Jobs and transfers whose `done` is still to come. */
unsigned backing_port_load(const struct backing_port *port);

/* On a thread that may block: carries out what is left of it by plain calls, and returns the result. */
ssize_t backing_io_run(struct backing_io *io);

/* ---- Several syncs at once, on a thread that may block and with that thread's rights ---- */

struct backing_ring;

/*
 * Makes the files durable, and gives a status for each. `*ring` starts as NULL, and keeps what can be used
 * again. Where the kernel refuses io_uring, the files are synced one after another.
 */
void backing_sync_files(struct backing_ring **ring, const int *fds, int *statuses, unsigned count);

/* It never blocks. Harmless for NULL. */
void backing_ring_destroy(struct backing_ring *ring);
