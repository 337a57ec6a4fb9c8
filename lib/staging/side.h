/*
 * The two file systems that a mover copies between, behind one set of calls. Failures are negative errno
 * values.
 *
 * On the buffer a call waits, and runs on a fiber. On the backing file system it blocks, and runs on a thread
 * that has the user's ids. So each is made only from inside mover_on() for its side.
 */
#pragma once

#include "backing/backing.h"
#include "namespace/namespace.h"

struct side {
	/* The buffer checks a write and makes it durable. A backing file must be synced and read back. */
	bool is_backing;
	const struct backing *backing; /* of the backing side, or NULL if the target has none */
	struct ns *ns;		       /* of the buffer */
};

/* An open file or directory. Starts zeroed. */
struct handle {
	const struct side *side; /* NULL unless it is open */
	int fd;
	struct ns_file file;
};

/* ---- By path. A backing path is absolute, and no call follows a link out of the backing directory ---- */

int side_open(const struct side *side, const char *path, int flags, mode_t mode, struct handle *handle,
	      struct stat *st);
int side_stat(const struct side *side, const char *path, bool follow, struct stat *st);
int side_mkdir(const struct side *side, const char *path, mode_t mode);
int side_symlink(const struct side *side, const char *target, const char *path,
		 const struct timespec times[2]);
int side_link(const struct side *side, const char *from, const char *to);
int side_rename(const struct side *side, const char *from, const char *to);
int side_unlink(const struct side *side, const char *path);

/* Returns the length. */
int side_readlink(const struct side *side, const char *path, char *target, size_t size);

/* The bits of a file's mode that its ACL does not grant in full. None if it has no ACL, or is missing. */
mode_t side_withheld_bits(const struct side *side, const char *path);

/* ---- By handle ---- */

/* Harmless if it is not open. */
int handle_close(struct handle *handle);

/* Of the entry `name` of a directory, or for "" of the file itself. */
int handle_stat(const struct handle *handle, const char *name, struct stat *st);

int handle_chmod(const struct handle *handle, mode_t mode);
int handle_set_times(const struct handle *handle, const struct timespec times[2]);
int handle_truncate(const struct handle *handle, uint64_t size);
off_t handle_seek(const struct handle *handle, uint64_t offset, int whence);
int handle_sync(const struct handle *handle);

/* A read is short only at the end of the file, and a write is whole or fails. */
ssize_t handle_read(const struct handle *handle, void *bytes, size_t size, uint64_t offset);
int handle_write(const struct handle *handle, const void *bytes, size_t size, uint64_t offset);

/* Fills `buffer` with dirent64 records, whose d_off resumes after them. Returns their bytes. */
ssize_t handle_list(const struct handle *directory, uint64_t cookie, void *buffer, size_t size);
