/*
 * A task's data, moved by the pump between the store and an open backing file. On the task's fiber.
 *
 *     outward:  the job's turn -> read from the store -> check -> write
 *     inward:   read -> look at the version -> the job's turn -> fill the store
 *
 * A piece is on the scheduler's budget only while the store has it, and not while the backing file system
 * does.
 */
#pragma once

#include "cache/backing/file.h"
#include "cache/state/slices.h"
#include "cache/state/task.h"

#define CACHE_PIECE_BYTES (256 * BB_KIB)
#define PIECES_PER_CACHE 16 /* under way, in each direction */
#define PIECES_MAX 64	    /* the same, on one target */

/*
 * Writes what the store has in these ranges, below the file's size. `written_end` rises to the end of what it
 * wrote, even if it fails.
 */
int pieces_write(struct cache_task *task, struct backing_file *file, const struct dirty_batch *batch,
		 uint64_t *written_end);

/* Copies the same to memory instead. `bytes` stands for the file from its `backed_bytes` to its size. */
int pieces_gather(struct cache_task *task, struct backing_file *file, const struct dirty_batch *batch,
		  char *bytes);

/* Fills the store's holes in the task's range, below the node's fetch limit. */
int pieces_fetch(struct cache_task *task, struct backing_file *file);

/* On any fiber, as the target stops: the pieces that wait for their job's turn end with -ESHUTDOWN. */
void pieces_cancel(struct caches *caches);
