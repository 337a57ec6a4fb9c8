/* The two file systems that a mover copies between, behind one table. They return 0 or a negative errno. */
#pragma once

#include <sys/stat.h>

#include "backing/backing.h"
#include "bbio.h"

struct mover;

struct handle {
	bool is_open;
	int fd;
	struct bbio_file file;
};

/* A read, a write or a sync that may go on while the mover does something else. */
struct transfer {
	struct backing_io io;
	struct iovec part;
	bool under_way;
	ssize_t result;
};

struct side {
	bool is_remote; /* its transfers overlap with others, and must be synced and verified */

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

	/* Fills `buffer` with dirent64 records, whose d_off resumes after them. Returns their bytes. */
	ssize_t (*list)(struct mover *mover, const struct handle *directory, uint64_t cookie, void *buffer,
			size_t size);
	int (*stat_in)(struct mover *mover, const struct handle *directory, const char *name,
		       struct stat *st);

	/* `io.op`, `io.offset` and `part` say what. */
	void (*start)(struct mover *mover, const struct handle *handle, struct transfer *transfer);
};

/* The bits of a backing file's mode that its ACL does not grant in full; none if there is no such file. */
mode_t backing_side_withholds(const struct mover *mover, const char *path);

extern const struct side backing_side, buffer_side;
