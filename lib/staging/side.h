/*
 * The two file systems that a mover copies between, behind one table. Failures are negative errno values.
 *
 * The buffer's functions wait, and run on a fiber. The backing file system's block, and run on a thread that
 * has the user's ids. So each is called only from inside mover_on() for its side.
 */
#pragma once

#include <sys/stat.h>

#include "namespace/namespace.h"

struct mover;

struct handle {
	bool is_open;
	int fd;
	struct ns_file file;
};

struct side {
	/*
	 * What is written to the buffer is checked and durable. What is written here must be synced and read
	 * back.
	 */
	bool is_backing;

	int (*stat)(struct mover *mover, const char *path, bool follow, struct stat *st);
	int (*mkdir)(struct mover *mover, const char *path, mode_t mode);
	int (*readlink)(struct mover *mover, const char *path, char *target, size_t size); /* or its length */
	int (*symlink)(struct mover *mover, const char *target, const char *path,
		       const struct timespec times[2]);
	int (*link)(struct mover *mover, const char *from, const char *to);
	int (*rename)(struct mover *mover, const char *from, const char *to);
	int (*unlink)(struct mover *mover, const char *path);

	int (*open)(struct mover *mover, const char *path, int flags, mode_t mode, struct handle *handle,
		    struct stat *st);
	int (*close)(struct mover *mover, struct handle *handle); /* harmless if it is not open */
	int (*fstat)(struct mover *mover, const struct handle *handle, struct stat *st);
	int (*chmod)(struct mover *mover, const struct handle *handle, mode_t mode);
	int (*utimens)(struct mover *mover, const struct handle *handle, const struct timespec times[2]);
	int (*truncate)(struct mover *mover, const struct handle *handle, uint64_t size);
	off_t (*seek)(struct mover *mover, const struct handle *handle, uint64_t offset, int whence);

	/* A read is short only at the end of the file, and a write is whole or fails. */
	ssize_t (*read)(struct mover *mover, const struct handle *handle, void *bytes, size_t size,
			uint64_t offset);
	int (*write)(struct mover *mover, const struct handle *handle, const void *bytes, size_t size,
		     uint64_t offset);
	int (*sync)(struct mover *mover, const struct handle *handle);

	/* Fills `buffer` with dirent64 records, whose d_off resumes after them. Returns their bytes. */
	ssize_t (*list)(struct mover *mover, const struct handle *directory, uint64_t cookie, void *buffer,
			size_t size);
	int (*stat_in)(struct mover *mover, const struct handle *directory, const char *name,
		       struct stat *st);
};

/* The bits of a backing file's mode that its ACL does not grant in full; none if there is no such file. */
mode_t backing_side_withholds(const struct mover *mover, const char *path);

extern const struct side backing_side, buffer_side;
