#include "store/drive.h"

#include <errno.h>
#include <stdlib.h>

#include "store/store.h"

/* A transfer this large is submitted by the reactor that has its data in cache, and bears its cost. */
#define SUBMIT_AT_ORIGIN_BYTES (32 * BB_KIB)
#define FAILURES_IN_A_ROW 3

/*
 * Time is counted in the watchdog's ticks, and not on a clock. When a process that was stopped for a minute
 * goes on, that is one tick, and the completions that came meanwhile are collected before the next.
 */
#define TICKS_TO_STALL 5
#define TICKS_TO_HANG 45

/* ---- The watchdog ---- */

static void tick(struct timer *timer);

static void
set_watchdog(struct store *store)
{
	if (!timer_is_running(&store->watchdog)) {
		timer_set(store->env, &store->watchdog,
			  store->env->now_ns + store->config.drive_timeout_ns / TICKS_TO_HANG, tick);
	}
}

void
drive_wait_begin(struct drive *drive, struct drive_wait *wait)
{
	assert(!drive->has_hung);
	TAILQ_INSERT_TAIL(&drive->waits, wait, link);
	set_watchdog(drive->store);
}

void
drive_wait_end(struct drive *drive, struct drive_wait *wait)
{
	if (wait == TAILQ_FIRST(&drive->waits)) {
		drive_restart_timeout(drive);
	}
	TAILQ_REMOVE(&drive->waits, wait, link);
}

void
drive_restart_timeout(struct drive *drive)
{
	drive->ticks = 0;
}

static void
time_out(struct drive *drive)
{
	struct store *store = drive->store;

	env_log(store->env,
		"%s hangs: it has left a command unanswered for %g s; check the device, and restart the "
		"target",
		drive->name, (double)store->config.drive_timeout_ns / BB_NS_PER_SEC);
	drive->has_hung = store->has_hung = true;
	for (struct drive_wait *wait; (wait = TAILQ_FIRST(&drive->waits)) != NULL;) {
		drive_wait_end(drive, wait);
		wait->give_up(wait);
	}
}

static void
tick(struct timer *timer)
{
	struct store *store = BB_CONTAINER_OF(timer, struct store, watchdog);

	for (unsigned i = 0; i < store->config.drive_count; i++) {
		struct drive *drive = store->config.drives[i];

		if (TAILQ_EMPTY(&drive->waits)) {
			continue;
		}
		set_watchdog(store);
		if (++drive->ticks > TICKS_TO_HANG) {
			time_out(drive);
		} else if (drive->check_throttled != NULL) {
			drive->check_throttled(drive);
		}
	}
}

bool
drive_is_stalled(const struct drive *drive)
{
	return drive->ticks > TICKS_TO_STALL;
}

/* ---- A command's way back ---- */

int
drive_keeps_failing(const struct drive *drive, enum bbfs_device_op op)
{
	return drive->streaks[op].count == FAILURES_IN_A_ROW ? drive->streaks[op].status : 0;
}

static void
count_outcome(struct failure_streak *streak, int status)
{
	streak->count = status != 0 ? bb_min(streak->count + 1, FAILURES_IN_A_ROW) : 0;
	streak->status = status;
}

static void
deliver(struct task *task)
{
	struct drive_command *command = BB_CONTAINER_OF(task, struct drive_command, task);
	struct drive *drive = command->drive;
	struct bbfs_device_io *io = command->io;
	int status = command->status;

	if (io != NULL && status != BBFS_DEVICE_HUNG) {
		drive_wait_end(drive, &command->wait);
		if (io->origin != NULL) {
			count_outcome(&drive->streaks[command->op], status);
		}
	}
	bb_pool_put(&drive->store->commands, command);
	if (io != NULL) {
		io->done(io, status);
	}
}

/* A drive may itself fail a command with ETIME. That command is over, unlike one that has been given up. */
void
drive_command_done(struct drive_command *command, int status)
{
	command->status = status == BBFS_DEVICE_HUNG ? -EIO : status;
	env_hand_over(command->env, command->drive->store->env, &command->task, deliver);
}

static void
give_up(struct drive_wait *wait)
{
	struct drive_command *command = BB_CONTAINER_OF(wait, struct drive_command, wait);
	struct bbfs_device_io *io = command->io;

	command->io = NULL;
	io->done(io, BBFS_DEVICE_HUNG);
}

/* ---- Its way there ---- */

static void
submit_to_drive(struct task *task)
{
	struct drive_command *command = BB_CONTAINER_OF(task, struct drive_command, task);

	if (command->drive->submit(command) != 0) {
		command->status = -EIO;
		env_post(command->drive->store->env, task, deliver);
	}
}

static void
submit(struct bbfs_device *device, struct bbfs_device_io *io)
{
	struct drive *drive = BB_CONTAINER_OF(device, struct drive, device);
	struct store *store = drive->store;
	struct drive_command *command = bb_pool_get(&store->commands);

	if (command == NULL) {
		env_log(store->env, "out of memory; restart with more, and nothing acknowledged is lost");
		abort();
	}
	command->io = io;
	command->drive = drive;
	if (drive->has_hung) {
		command->status = BBFS_DEVICE_HUNG;
		env_post(store->env, &command->task, deliver);
		return;
	}
	command->env = io->origin != NULL && io->length >= SUBMIT_AT_ORIGIN_BYTES ? io->origin : store->env;
	command->op = io->op;
	command->buffer = io->buffer;
	command->offset = io->offset;
	command->length = io->length;
	command->wait.give_up = give_up;
	drive_wait_begin(drive, &command->wait);
	env_hand_over(store->env, command->env, &command->task, submit_to_drive);
}

void
drive_attach(struct drive *drive, struct store *store, unsigned index)
{
	drive->store = store;
	drive->index = index;
	drive->ticks = 0;
	drive->has_hung = false;
	drive->streaks[BBFS_DEVICE_READ] = drive->streaks[BBFS_DEVICE_WRITE] = (struct failure_streak){0};
	TAILQ_INIT(&drive->waits);
}

struct bbfs_device *
drive_describe(struct drive *drive)
{
	drive->device = (struct bbfs_device){drive->name, drive->size_bytes, drive->needs_flush, submit,
					     drive->memory};
	return &drive->device;
}
