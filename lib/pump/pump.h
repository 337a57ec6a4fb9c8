/*
 * The backing file system for fibers: blocking calls, transfers, and the one copy of a file's data to or from
 * it. The caches and staging each have a pump. It belongs to one env, and has no thread, descriptor or buffer
 * until it is first used.
 *
 * Any call on the backing file system may hang for ever, with pointers into the stack of the fiber that made
 * it. So only the pump's own fibers may wait for one, and pump_stop() can tell those that hang from those
 * that will end.
 */
#pragma once

#include "backing/backing.h"
#include "env/fiber.h"

struct pump;

/*
 * At most `threads_max` threads, named `name`, make the blocking calls. `backing` may be NULL, and then they
 * run on any core. NULL if memory is short.
 */
struct pump *pump_create(struct env *env, const struct backing *backing, const char *name,
			 unsigned threads_max);

/* As fiber_start(), but cheap enough for each small file. -ESHUTDOWN once the pump is stopping. */
int pump_start_fiber(struct pump *pump, void (*run)(void *argument), void *argument);

/*
 * On a fiber that is not the pump's. From now on no call, transfer or piece begins: they give -ESHUTDOWN. It
 * waits for the pump's fibers to end, so first cancel whatever else they may wait for. It waits only a moment
 * for the backing file system. If it returns false, some fibers hang there and will never go on: neither the
 * pump nor anything that their calls use may then be freed.
 */
bool pump_stop(struct pump *pump);

/* After pump_stop() has returned true, or if it never had a fiber. Harmless for NULL. */
void pump_destroy(struct pump *pump);

/* ---- Single calls, on one of the pump's fibers ---- */

/*
 * Runs `run` on a thread, as the user and with a umask of 0. Returns its result, or -EPERM if the target may
 * not act for that user.
 */
int pump_call(struct pump *pump, const struct backing_user *user, int (*run)(void *argument), void *argument);

/*
 * Returns the bytes moved. A read is short only at the end of the file, and a write is whole or fails. A sync
 * ignores the last three arguments.
 */
ssize_t pump_transfer(struct pump *pump, const struct backing_user *user, enum backing_op op, int fd,
		      void *bytes, size_t size, uint64_t offset);

/* A sync that goes on while its fiber does something else. Starts zeroed. */
struct pump_sync {
	/* If not NULL, it is called as soon as the sync has ended, and not on a fiber. */
	void (*done)(struct pump_sync *sync, int status);

	/* The rest is the pump's own. */
	struct backing_io io;
	struct pump_wait {
		struct pump *pump;
		struct condition ended;
		bool is_pending;
		bool is_awaited;
		ssize_t result;
	} wait;
};

/* `op` is BACKING_FSYNC or BACKING_FDATASYNC. The same fiber must call pump_end_sync() before it ends. */
void pump_begin_sync(struct pump *pump, struct pump_sync *sync, const struct backing_user *user,
		     enum backing_op op, int fd);

/* Waits for it, and returns its status. It gives 0 if none has been begun since the last time. */
int pump_end_sync(struct pump_sync *sync);

/* ---- Copies ---- */

/* Buffers of one size, which suit the devices. They are allocated as needed, and freed with the pump. */
struct pump_buffers;

/* NULL if memory is short. */
struct pump_buffers *pump_add_buffers(struct pump *pump, size_t buffer_bytes, unsigned count_max);

/* The same from the heap, for copies that give their buffers to no device. The devices' memory is scarce. */
struct pump_buffers *pump_add_heap_buffers(struct pump *pump, size_t buffer_bytes, unsigned count_max);

/* Frees those that are idle. */
void pump_trim_buffers(struct pump_buffers *buffers);

/*
 * A bound on the buffers that some copies hold together, so that a file system which hangs for them leaves
 * the rest to the others. All those copies use the same `struct pump_buffers`.
 */
struct pump_limit {
	unsigned pieces_max;
	unsigned pieces; /* under way */
};

/* A range of a file, on its way through one buffer. */
struct pump_piece {
	uint64_t offset;
	uint64_t size;
	char *buffer;
};

/*
 * The caller embeds it in its own state. The three functions run on the pump's fibers, may wait, and return 0
 * or a negative errno. Several pieces are read and written at once, and they end in any order.
 */
struct pump_copy {
	struct pump_buffers *buffers;
	struct pump_limit *limit;

	/* Sets the next piece's offset, and its size, which fits a buffer. A size of 0 ends the copy. */
	int (*next)(struct pump_copy *copy, struct pump_piece *piece);
	/* Fills the buffer. It may lower the size, even to 0. */
	int (*read)(struct pump_copy *copy, struct pump_piece *piece);
	/* NULL for a copy that only reads. */
	int (*write)(struct pump_copy *copy, const struct pump_piece *piece);
};

/*
 * On one of the pump's fibers. Returns once no piece is under way, with the first failure, after which none
 * has begun. When buffers are short the oldest copy gets them, so that it ends as soon as it can.
 */
int pump_copy(struct pump_copy *copy);
