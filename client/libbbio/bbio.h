/*
 * libbbio: the bbtarget client.
 *
 * Functions return 0 or a count, or the negative errno that Linux gives for the same case. They are safe for
 * threads, except that a queue belongs to one thread at a time. While the target cannot be reached a call
 * waits, and fails with -EIO after the timeout. A change that has returned is durable, and visible to every
 * client.
 */
#ifndef BBIO_H
#define BBIO_H

#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define BBIO_PATH_MAX 4096
#define BBIO_NAME_MAX 127 /* of a job or an account */
#define BBIO_RUNS_MAX 4

/* ---- Settings ---- */

struct bbio_message {
	char text[512];
};

struct bbio_options {
	char servers[BBIO_PATH_MAX];
	char mount[BBIO_PATH_MAX];   /* absolute, with no trailing or repeated slash */
	char targets[BBIO_PATH_MAX]; /* that may hold new files' data, with commas; empty for all */
	char fabric[128];
	char munge_socket[108];
	char job_id[BBIO_NAME_MAX + 1]; /* empty: one job for each user */
	char account[BBIO_NAME_MAX + 1];
	uint32_t job_size;     /* 0: what the job's other clients have stated, or else 1 */
	uint32_t stripe_count; /* of new files; 0, here and below, leaves the choice to the cluster */
	uint32_t stripe_bytes;
	uint32_t reactors; /* the most of a target's reactors that one queue spreads its data over */
	uint64_t bandwidth_bytes_per_sec;
	uint64_t timeout_ns;
	uint64_t spin_ns;	      /* how long a wait polls before it sleeps */
	uint64_t runs[BBIO_RUNS_MAX]; /* of `bbrun --summary`, innermost first, up to the first 0 */
	const void *reserved;	      /* NULL */
};

/* One setting, for front ends that offer them all: "job_id" is BBIO_JOB_ID, --job-id and bb_job_id. */
struct bbio_setting {
	const char *name;
	const char *variable;
	const char *argument;
	const char *help;
};

/* The setting with this index, or NULL after the last. */
const struct bbio_setting *bbio_setting(size_t index);

/*
 * The defaults, then the batch system's variables, then BBIO_*. A bad value is reported and left at its
 * default, except that bad servers or I/O nodes leave none, so that every call fails.
 */
int bbio_options_init(struct bbio_options *options, struct bbio_message *why);
int bbio_options_set(struct bbio_options *options, const char *name, const char *value,
		     struct bbio_message *why);

/*
 * The part of an absolute path that lies below the mount, with its leading slash, or NULL. It goes by the
 * text.
 */
const char *bbio_below_mount(const struct bbio_options *options, const char *path);

/* ---- The client ---- */

struct bbio;

/*
 * Makes a client, which connects when it is first used. A forked child makes its own. NULL if memory is
 * short.
 */
struct bbio *bbio_create(const struct bbio_options *options);

/* Connects now, waiting up to the timeout. */
int bbio_connect(struct bbio *client);

/* Closes its files and drops its locks. Destroy its queues first. */
void bbio_destroy(struct bbio *client);

/* Why the target last could not be used, or what it last had to tell this job. False if there is nothing. */
bool bbio_last_message(struct bbio *client, struct bbio_message *message);

/* Keeps the job's share while it makes no other call. */
int bbio_heartbeat(struct bbio *client);

/* ---- Files and paths ---- */

/*
 * An open file: a plain value, which may be copied. One opened with O_PATH holds nothing, and needs no close.
 */
struct bbio_file {
	uint64_t ino;
	uint64_t handle;
	uint64_t ticket;
	uint32_t shard; /* of its home in a cluster, or 0 */
	uint32_t reserved;
};

/*
 * A path has led out of the namespace. Its `escape`, if it has one, holds what remains to be resolved: an
 * absolute path, or one that starts with ".." and is relative to the mount.
 */
#define BBIO_EESCAPED 1000

/*
 * `path` is relative to `base`, or to the namespace's root if `base` is NULL. NULL or "" means `base` itself.
 */
struct bbio_at {
	const struct bbio_file *base;
	const char *path;
	bool nofollow;
	char *escape; /* NULL, or BBIO_PATH_MAX bytes. Emptied unless this is the path that escaped */
};

#define BBIO_PATH(text) (&(const struct bbio_at){.path = (text)})
#define BBIO_FILE(file) (&(const struct bbio_at){.base = (file)})

/* With O_PATH: the file outlasts its last name, as an open one does, and needs a close. */
#define BBIO_O_PIN (1 << 30)

/* `flags` are open(2)'s. The caller applies its umask to `mode`, here and below. `st` may be NULL. */
int bbio_open(struct bbio *client, const struct bbio_at *at, int flags, mode_t mode, struct bbio_file *file,
	      struct stat *st);
int bbio_close(struct bbio *client, const struct bbio_file *file);

int bbio_stat(struct bbio *client, const struct bbio_at *at, struct stat *st);
int bbio_statfs(struct bbio *client, struct statfs *st);

/* Checks as the effective user, or with `real` as the real one. */
int bbio_access(struct bbio *client, const struct bbio_at *at, int mask, bool real);

/* The path from the namespace's root, with a leading slash. Returns its length. */
int bbio_path_of(struct bbio *client, const struct bbio_at *at, char path[BBIO_PATH_MAX]);

int bbio_mkdir(struct bbio *client, const struct bbio_at *at, mode_t mode);
int bbio_mknod(struct bbio *client, const struct bbio_at *at, mode_t mode); /* only a regular file */
int bbio_symlink(struct bbio *client, const char *target, const struct bbio_at *at);
int bbio_link(struct bbio *client, const struct bbio_at *from, const struct bbio_at *to);
int bbio_unlink(struct bbio *client, const struct bbio_at *at);
int bbio_rmdir(struct bbio *client, const struct bbio_at *at);
int bbio_rename(struct bbio *client, const struct bbio_at *from, const struct bbio_at *to, unsigned flags);
ssize_t bbio_readlink(struct bbio *client, const struct bbio_at *at, char *target, size_t size);

int bbio_chmod(struct bbio *client, const struct bbio_at *at, mode_t mode);
int bbio_chown(struct bbio *client, const struct bbio_at *at, uid_t uid, gid_t gid);
int bbio_utimens(struct bbio *client, const struct bbio_at *at, const struct timespec times[2]);

/* With a path it needs write permission; with none, a file that is open for writing. */
int bbio_truncate(struct bbio *client, const struct bbio_at *at, off_t size);

/*
 * Extends the file to `size` if it is shorter, and fails if the space is not free now. It reserves nothing.
 */
int bbio_allocate(struct bbio *client, const struct bbio_file *file, off_t size);

/*
 * Fills `buffer` with struct dirent64 records from `*cookie` (0 for the start), and advances it. 0 at the
 * end.
 */
ssize_t bbio_readdir(struct bbio *client, const struct bbio_file *directory, uint64_t *cookie, void *buffer,
		     size_t size);

ssize_t bbio_getxattr(struct bbio *client, const struct bbio_at *at, const char *name, void *value,
		      size_t size);
ssize_t bbio_listxattr(struct bbio *client, const struct bbio_at *at, char *names, size_t size);
int bbio_setxattr(struct bbio *client, const struct bbio_at *at, const char *name, const void *value,
		  size_t size, int flags);
int bbio_removexattr(struct bbio *client, const struct bbio_at *at, const char *name);

/* ---- Locks: they never wait, and give -EAGAIN on a conflict ---- */

enum bbio_lock_kind {
	/* F_SETLK: held by this client and `owner`, until it unlocks, closes the file or ends */
	BBIO_LOCK_PROCESS,
	BBIO_LOCK_OPEN,	 /* F_OFD_SETLK: held by the open file */
	BBIO_LOCK_FLOCK, /* flock: held by the open file, on all of it, apart from the other kinds */
	BBIO_LOCK_MAP, /* a range that is mapped for writing: held by the open file, apart from the others */
};

struct bbio_lock {
	enum bbio_lock_kind kind;
	int type; /* F_RDLCK, F_WRLCK or F_UNLCK */
	uint64_t start;
	uint64_t end;	/* inclusive; INT64_MAX for the rest of the file */
	uint64_t owner; /* tells apart the processes that one client stands for; else 0 */
	pid_t pid;	/* reported to those who test for it */
};

int bbio_setlk(struct bbio *client, const struct bbio_file *file, const struct bbio_lock *lock);

/* Replaces `lock` with one that conflicts with it, or sets its type to F_UNLCK. */
int bbio_getlk(struct bbio *client, const struct bbio_file *file, struct bbio_lock *lock);

/* ---- Data ---- */

ssize_t bbio_pread(struct bbio *client, const struct bbio_file *file, void *buffer, size_t size,
		   off_t offset);
ssize_t bbio_pwrite(struct bbio *client, const struct bbio_file *file, const void *buffer, size_t size,
		    off_t offset);

/* Writes at the end, never among another append's bytes, and sets `*offset` to where that was. */
ssize_t bbio_append(struct bbio *client, const struct bbio_file *file, const void *buffer, size_t size,
		    off_t *offset);

/* Returns once all that the target has accepted, from any client, is durable. */
int bbio_fsync(struct bbio *client, const struct bbio_file *file);

/* SEEK_DATA or SEEK_HOLE. */
off_t bbio_seek(struct bbio *client, const struct bbio_file *file, off_t offset, int whence);

/* ---- Asynchronous data ---- */

struct bbio_queue;

enum bbio_op {
	BBIO_READ,
	BBIO_WRITE,
	BBIO_FSYNC,
};

/* The queue owns it, and its buffer, from bbio_submit() until bbio_reap() returns it. */
struct bbio_io {
	enum bbio_op op;
	struct bbio_file file;
	void *buffer;
	size_t size;
	off_t offset;
	void *user;
	ssize_t result; /* bytes moved, or a negative errno if none were */
	int error;	/* the negative errno that cut a result short, or 0 */
	uint64_t private_[16];
};

int bbio_queue_create(struct bbio *client, struct bbio_queue **queue);

/* Whatever has not been reaped is dropped, and may or may not have taken effect. */
void bbio_queue_destroy(struct bbio_queue *queue);

/* Takes any number. Nothing is sent until bbio_flush() or bbio_reap(), so that requests share messages. */
void bbio_submit(struct bbio_queue *queue, struct bbio_io *io);
void bbio_flush(struct bbio_queue *queue);

/*
 * Returns up to `max` finished operations, in any order. It waits for `min`, if that many are outstanding,
 * for at most `timeout_ns` (negative: no limit). Data moves only while a thread is inside this call.
 */
int bbio_reap(struct bbio_queue *queue, struct bbio_io **done, int min, int max, int64_t timeout_ns);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
