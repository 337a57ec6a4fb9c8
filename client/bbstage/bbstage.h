/*
 * bbstage plans a copy and has the targets carry it out, in steps (proto/stage.h). No data passes through it.
 *
 *     main.c       the command line
 *     plan.c       which steps a tree needs, and in what order
 *     pool.c       the worker pool: threads that send them, in batches, to all the targets
 *     progress.c   the bar, and the lines that go above it
 *     cache.c      the commands for caches
 */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "bbio.h"
#include "proto/stage.h"
#include "util/util.h"

#define EXIT_USAGE 2

struct settings {
	struct bbio_options client;
	struct bb_stage_task task; /* all but its id */
	unsigned parallel;	   /* tasks at once, on each target */
	uint64_t part_bytes;
	mode_t directory_mode; /* of parents that have to be made */
	bool quiet;
	bool bar;
};

extern struct settings g_settings;

/* ---- main.c ---- */

__attribute__((noreturn, format(printf, 2, 3))) void die(int status, const char *format, ...);

/* These end the program if memory is short. */
__attribute__((returns_nonnull)) void *must(void *allocated);
__attribute__((returns_nonnull)) char *join_path(const char *directory, const char *name);

/* ---- pool.c ---- */

/* One step. It is the pool's from pool_add() until `done`. */
struct item {
	TAILQ_ENTRY(item) link;
	struct bb_step *step;
	uint64_t bytes; /* that it is expected to move */
	/* Under the pool's lock, so one at a time. It may add items. */
	void (*done)(struct item *item, const struct bb_outcome *outcome);
	void *context;
};

/*
 * Connects, and learns the targets. From then on the caller has the pool's lock, except while it waits here.
 */
void pool_start(void);

/* `step` has no paths yet. */
void pool_add(struct bb_step step, const char *first, const char *second, uint64_t bytes,
	      void (*done)(struct item *item, const struct bb_outcome *outcome), void *context);

/* Returns when no item is left. It ends the program if no target can be used. */
void pool_finish(void);

/* Carries out one step, with nothing else under way. The outcome is good until the next. */
const struct bb_outcome *pool_do(struct bb_step step, const char *first, const char *second);

/* ---- progress.c: under the pool's lock ---- */

struct progress {
	uint64_t files, bytes; /* that have been found */
	uint64_t done_files, done_bytes;
	uint64_t skipped_files, skipped_bytes; /* among those that are done */
	uint64_t moving_bytes;		       /* by tasks that have not ended */
	uint64_t failures;
};

extern struct progress g_progress;

void progress_start(void);
void progress_draw(void);

/* Draws any text where the bar goes. */
void progress_show(const char *text);
void progress_erase(void);
void progress_summarise(const char *verb);

/* One line on standard error, with the path as the user knows it. It counts as a failure. */
void report(enum bb_side side, const char *path, const char *cause);

/* ---- The commands. They return the exit status. ---- */

/* plan.c. `side` is the source's. */
int command_copy(enum bb_side side, const char *source, const char *destination, bool into);

/*
 * Gives the path as the targets take it: with this node's links resolved, if they would refuse it as it is.
 */
char *backing_spelling(const char *path);

/* cache.c */
int command_cache(const char *backing, const char *directory, bool read_only);
int command_refresh(const char *directory);
int command_drain(const char *directory);
int command_uncache(const char *directory, bool discard);
int command_status(const char *directory);
