/* Which of a process's descriptors stand for files on the mount, and which are the library's own. */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "placeholder.h"

struct process;

enum holder {
	HELD_BY_NOBODY, /* free, or a local file */
	HELD_BY_PROGRAM,
	/* The rest are hidden: to the program they are closed. */
	HELD_BY_CLIENT, /* the control socket */
	HELD_BY_FABRIC,
	HELD_BY_IMAGE,
	HELD_FOR_ANCESTOR, /* a session, inherited through a program without the preload */
};

struct open_file {
	struct placeholder is;
	unsigned references; /* by descriptors, calls and images */
	int kernel_access;   /* the placeholder's access mode */
	LIST_ENTRY(open_file) link;
};

struct descriptor {
	_Atomic enum holder holder;
	struct open_file *file;
};

struct descriptor_table {
	struct descriptor *_Atomic entries; /* an outgrown array stays readable */
	_Atomic unsigned capacity;
	LIST_HEAD(, open_file) files; /* what the session holds */
};

/* `process` is a struct process. It needs no lock. */
#define descriptors_holder(process, fd) descriptor_table_holder(&(process)->descriptors, (fd))

static inline enum holder
descriptor_table_holder(const struct descriptor_table *table, int fd)
{
	return (unsigned)fd < table->capacity ? table->entries[fd].holder : HELD_BY_NOBODY;
}

static inline bool
holder_is_hidden(enum holder holder)
{
	return holder > HELD_BY_PROGRAM;
}

static inline bool
file_is_readable(const struct open_file *file)
{
	return (file->is.flags & O_ACCMODE) == O_RDONLY || (file->is.flags & O_ACCMODE) == O_RDWR;
}

static inline bool
file_is_writable(const struct open_file *file)
{
	return (file->is.flags & O_ACCMODE) == O_WRONLY || (file->is.flags & O_ACCMODE) == O_RDWR;
}

/* ---- These need the process's mutex ---- */

/* Makes sure that descriptors_set() cannot fail for `fd`. */
int descriptors_reserve(struct process *process, int fd);

/* Takes a reference to `file`. Returns the file that was there, whose reference the caller must drop. */
struct open_file *descriptors_set(struct process *process, int fd, enum holder holder,
				  struct open_file *file);

/* NULL unless the process has this file open. */
struct open_file *descriptors_find(struct process *process, const struct bbio_file *wanted);

/* ---- These take it ---- */

/* Enters a placeholder in the table. If `maybe_known`, it may be a duplicate of one that is there. */
int descriptors_add(struct process *process, int fd, const struct placeholder *placeholder, bool maybe_known);

/* Sets `*file` to a reference, or to NULL if the descriptor is local. -EBADF if it is hidden. */
int descriptors_get(struct process *process, int fd, struct open_file **file);

void file_hold(struct process *process, struct open_file *file);

/* Drops a reference, and with the last one closes the file on the target. `file` may be NULL. */
void file_put(struct process *process, struct open_file *file);

/* The same for the reference of a descriptor that was closed, which ends the process's locks on the file. */
void file_put_descriptor(struct process *process, struct open_file *file);

/* Gives a vfork child its parent's files. */
void descriptors_copy(struct process *child, struct process *parent);
