/*
 * A hooked system call passes two stages.
 *
 * Its filter runs wherever the call was made: inside malloc, in a signal handler, on a small stack, with the
 * caller's vector registers live. Filters decide without the C library, and all of hook/ is compiled to use
 * general registers alone.
 *
 * A call that may concern the mount is then served: on a private stack, with signals held back as the kernel
 * holds them during disk I/O, and with errno and the vector registers saved.
 */
#pragma once

#include <limits.h>
#include <stdint.h>

#include "bbio.h"
#include "preload/hook/raw.h"
#include "util/util.h"

/* Verdicts, which stand where a result would. */
#define CALL_PASS LONG_MIN	  /* the kernel takes the call, from its original place */
#define CALL_SERVE (LONG_MIN + 1) /* from a filter */
#define CALL_WAIT (LONG_MIN + 2)  /* serve it again after a sleep that signals can end */

#define CALL_SCRATCH_BYTES BB_MIB
/* An exec divides it: a piece of the program, then a script's arguments, then the environment. */
#define SCRATCH_ARGUMENTS_AT (CALL_SCRATCH_BYTES / 4)
#define SCRATCH_ENVIRONMENT_AT (CALL_SCRATCH_BYTES / 8 * 7)

/* As entry.S lays it out. */
struct trap {
	long number;
	long args[6];
	long in_loader;
};

enum follow {
	FOLLOW_UNLESS_TOLD, /* by AT_SYMLINK_NOFOLLOW */
	FOLLOW_IF_TOLD,	    /* by AT_SYMLINK_FOLLOW */
	FOLLOW_AS_OPEN,
	FOLLOW_BEFORE_SLASH,
	FOLLOW_NEVER,
};

enum call_trait {
	TAKES_O_PATH = 1 << 0,	   /* it works on a descriptor that was opened with O_PATH */
	TAKES_NULL_PATH = 1 << 1,  /* which stands for the descriptor */
	READS_LINK = 1 << 2,	   /* an empty path is the descriptor, and /proc's links are translated */
	REPLACES_SECOND = 1 << 3,  /* its second descriptor may be one of the library's own */
	MAKES_DESCRIPTOR = 1 << 4, /* the fabric's are hidden */
	MAKES_PAIR = 1 << 5,	   /* likewise, in the array that is argument `fd[0]` */
};

struct call;
typedef long call_fn(struct call *call);
typedef long local_fn(struct call *call, const struct trap *local);

/* Arguments are counted from 1. 0 means that the call has no such argument. */
struct call_type {
	call_fn *filter;
	call_fn *prepare; /* if set, fills in `files` or `at`, and calls `serve` */
	call_fn *serve;
	local_fn *on_local; /* if set, makes a call whose path has proved to be local */
	uint8_t fd[2];
	uint8_t path[2];
	uint8_t flags;
	uint8_t follow; /* for the first path; a second is never followed */
	uint8_t traits;
	uint16_t valid_flags;
};

struct call {
	const struct call_type *type;
	struct trap *trap;
	struct process *process;
	long kernel_result; /* if the filter has made the call; else CALL_PASS */

	/* The rest is set while it is served. */
	uint64_t outer_mask;	     /* the signals that the program had blocked */
	struct lock_wait *lock_wait; /* kept from one serving to the next, after CALL_WAIT */
	char *scratch;
	bool fabric_allowed;
	bool in_fabric;
	bool owes_cancellation; /* it was disabled for the fabric, and must be enabled again */
	const long *rest;	/* the arguments after the last path, or else after the first descriptor */
	int flags;
	struct open_file *files[2]; /* NULL for a descriptor that is not on the mount */
	struct bbio_at at[2];
};

static inline long
call_argument(const struct call *call, unsigned position)
{
	return call->trap->args[position - 1];
}

/* Where the call's first or second path starts, if it is relative. */
static inline int
call_directory(const struct call *call, size_t index)
{
	return call->type->fd[index] ? (int)call_argument(call, call->type->fd[index]) : AT_FDCWD;
}

static inline long
call_kernel(const struct trap *trap)
{
	const long *args = trap->args;

	return raw_6(trap->number, args[0], args[1], args[2], args[3], args[4], args[5]);
}

/* NULL if the call is not hooked. */
const struct call_type *call_type_of(long number);
bool call_is_hooked(long number);

/* From entry.S. True if the call has been made, and its result is in `number`. */
bool dispatch(struct trap *trap);

/* The second stage. */
long call_serve(struct call *call, call_fn *function);

/*
 * While a call is served: makes a system call that may block or never return, with the program's signal mask.
 */
long call_outside(struct call *call, const struct trap *trap);
