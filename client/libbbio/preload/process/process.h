/*
 * A process's state on the mount. There is one for the process, and one for each vfork child, which shares
 * its parent's memory but neither its descriptors nor its working directory.
 *
 * Filters read it without a lock. All else here is for calls that are being served.
 */
#pragma once

#include <stdatomic.h>

#include "arena.h"
#include "descriptors.h"
#include "mutex.h"
#include "preload/hook/call.h"

struct bbio_sessions;

struct process {
	_Atomic bool used; /* it has a client, or a descriptor or working directory on the mount */
	pid_t pid;
	_Atomic mode_t umask;
	struct bbio *_Atomic client;
	_Atomic bool has_locked;

	/* Guards the rest. It is never held across a call to the core, so fork and malloc can wait for it. */
	struct mutex mutex;
	struct arena arena;
	struct descriptor_table descriptors;
	_Atomic bool cwd_in_mount;
	struct bbio_file cwd;
	struct mapping *_Atomic mappings;
};

struct mount_point {
	struct bbio_options options;
	char parent[BBIO_PATH_MAX]; /* with a trailing slash */
	const char *name;
	bool covers_directory;	       /* a local one, which the kernel would write to */
	struct bbio_message complaint; /* about the settings, kept until the mount is used */
};

extern struct process main_process;
extern struct mount_point mount_point;

/* At load, from the environment. */
void mount_point_init(void);

static inline bool
process_is_vfork_child(const struct process *process)
{
	return process != &main_process;
}

/* Takes the mutex, and marks the state as used. */
void process_lock(struct process *process);
void process_unlock(struct process *process);

/* False if the working directory is local. */
bool process_cwd(struct process *process, struct bbio_file *cwd);

/* `cwd` is NULL for a local directory. */
void process_set_cwd(struct process *process, const struct bbio_file *cwd);

/* Writes to standard error, unless a line has been written before. */
void process_tell(const char *line);

/* The same, for a lost lock. */
void process_tell_loss(const char *line);

/* ---- client.c ---- */

/* Makes `process->client`, if it has none. */
int process_need_client(struct process *process);

/*
 * Makes second sessions that hold the child's open files, if it has any. If that fails the child can still
 * use the files, by their capabilities, for as long as the parent keeps them open.
 */
void process_clone_sessions(struct process *parent, const struct process *child,
			    struct bbio_sessions *sessions);

/* Hides their sockets from the program, and gives them to the process's client. */
void process_adopt_sessions(struct process *process, struct bbio_sessions *sessions);
