/*
 * A drive under the store: the way of each command to it and back, and the watchdog that times it out.
 *
 * The waits on a drive form a queue, and only the time that one spends at its front counts. So a slow drive
 * with a deep queue is never timed out, while one that loses a single command is, even if it answers the
 * others. On the store's reactor, unless it says otherwise.
 */
#pragma once

#include "bbfs/bbfs.h"
#include "env/env.h"

struct store;

/* Something that the target has asked of a drive. */
struct drive_wait {
	TAILQ_ENTRY(drive_wait) link;
	/* Called in place of the answer when the drive is timed out. The wait has then been ended. */
	void (*give_up)(struct drive_wait *wait);
};

/*
 * bbfs uses its own request again as soon as that has been given up, while a hung drive may hold the command
 * for ever. So a command has a copy of all that the drive needs.
 */
struct drive_command {
	struct drive *drive;
	struct env *env; /* of the reactor that submits it */
	enum bbfs_device_op op;
	void *buffer;
	uint64_t offset;
	uint64_t length;
	uint64_t scratch[8]; /* the drive's own */

	/* The rest is drive.c's own. */
	struct task task;
	int status;
	struct bbfs_device_io *io; /* NULL once it has been given up */
	struct drive_wait wait;
};

/* Its maker sets `name` before the store is created, and the rest of the first part before it is mounted. */
struct drive {
	const char *name;
	uint64_t size_bytes;
	bool needs_flush;
	bool is_volatile;
	char *memory; /* its bytes, if they may be read where they are */
	/*
	 * On the command's env. Unless it fails, it calls drive_command_done() there, and not from inside
	 * this call.
	 */
	int (*submit)(struct drive_command *command);
	/*
	 * Called while a wait is growing long. If a QoS cap is what holds the command, and not the drive, it
	 * calls drive_restart_timeout(), then or later. May be NULL.
	 */
	void (*check_throttled)(struct drive *drive);

	/* The rest is drive.c's own. */
	struct store *store;
	unsigned index;
	struct bbfs_device device;
	TAILQ_HEAD(, drive_wait) waits; /* oldest first */
	unsigned ticks;			/* for which the first has been the first */
	bool has_hung;			/* that lasts until the next start */
	struct failure_streak {
		unsigned count;
		int status;
	} streaks[BBFS_DEVICE_FLUSH]; /* of reads and of writes */
};

/* ---- For the drive's maker ---- */

/* On the command's env. `status` is 0 or a negative errno. */
void drive_command_done(struct drive_command *command, int status);

/* Puts something other than a command under the watchdog. Not for a drive that has hung. */
void drive_wait_begin(struct drive *drive, struct drive_wait *wait);
void drive_wait_end(struct drive *drive, struct drive_wait *wait);

void drive_restart_timeout(struct drive *drive);

/* ---- For the store ---- */

void drive_attach(struct drive *drive, struct store *store, unsigned index);

/* The `origin` of an I/O on this device is NULL, or the env of the reactor that has its data in cache. */
struct bbfs_device *drive_describe(struct drive *drive);

/* Whether it has kept the store waiting for a ninth of the timeout. */
bool drive_is_stalled(const struct drive *drive);

/* If its last few reads, or writes, of files' data have all failed: why the last did. Else 0. */
int drive_keeps_failing(const struct drive *drive, enum bbfs_device_op op);
