/*
 * What the clients asked and were told, and what was done to the cluster meanwhile. The workload writes it,
 * and the checks of this folder read it once the run is over. They know nothing else of the cluster.
 */
#pragma once

#include <fcntl.h>
#include <sys/types.h>

#include "sim/cluster/machine/process.h"

#define OPS_MAX 4096
#define INCIDENTS_MAX 256

/* Every directory has the same few names, which are the letters from FIRST_NAME on. */
#define NAMES 4
#define FIRST_NAME 'd'
#define DEPTH_MAX 16

struct path {
	unsigned depth; /* 0 for the root */
	uint8_t names[DEPTH_MAX];
};

enum op_kind {
	/* On paths. */
	OP_OPEN,
	OP_MKDIR,
	OP_RMDIR,
	OP_UNLINK,
	OP_RENAME,
	OP_LINK,
	OP_STAT,
	/* On an open file. */
	OP_LIST,
	OP_FSTAT,
	OP_READ,
	/* On an open file, and changing something. */
	OP_WRITE,
	OP_APPEND,
	OP_TRUNCATE,
	OP_ALLOCATE,
	OP_LOCK,
	OP_UNLOCK,
	OP_CLOSE,
	OP_KINDS,
};

/* One client process. */
struct caller {
	const struct process *process;
	uint64_t timeout_ns;
	uint64_t ended_ns; /* NEVER while it lives */
};

/* A part of what a read returned, all from one write, or all zeros. */
struct run {
	uint64_t start;
	uint64_t end;
	struct op *write;      /* NULL for zeros */
	uint64_t write_offset; /* where in the file that write must have begun */
};

enum entry_type {
	ENTRY_NONE,
	ENTRY_FILE,
	ENTRY_DIRECTORY,
};

struct op {
	unsigned id;
	enum op_kind kind;
	const struct caller *caller;

	/* ---- What was asked ---- */
	struct path path;
	struct path new_path;
	int flags;		 /* open's, rename's, or for a lock F_RDLCK or F_WRLCK */
	bool is_flock;		 /* else a lock is an open file's, on a range */
	const struct op *opener; /* the open that gave the file */
	const struct op
		*lock;	 /* the one that this open file was last granted and has not given up, or NULL */
	uint64_t offset; /* for a truncation or an allocation, the size */
	uint64_t size;

	/* ---- When ---- */
	uint64_t began_ns;
	uint64_t returned_ns; /* or when its process was killed */
	/* After this it has no more effect. For a call in doubt that is when the cluster was next calm. */
	uint64_t over_ns;

	/* ---- What came of it ---- */
	bool was_killed;
	ssize_t result;
	uint64_t ino;	 /* that it found, or that its open file has; 0 if that is not known */
	bool has_offset; /* false for an append that has not told where it went */
	enum entry_type type;
	unsigned link_count;
	uint64_t file_size;
	uint64_t mtime_ns;
	enum entry_type entries[NAMES];
	struct run *runs;
	unsigned run_count;

	/* ---- What was seen on the wire. It may tell a cause, but no rule rests on it ---- */
	bool wrote_stripes;
	bool reserved_place;
	bool met_full_store; /* one that is all but full has answered ENOSPC */
};

enum incident_kind {
	INCIDENT_OUTAGE,	/* it may hold calls up */
	INCIDENT_CUT,		/* the same, and `nodes` cannot be reached from some others */
	INCIDENT_CRASH,		/* the same, and at its beginning a target lost what was not yet durable */
	INCIDENT_DRAIN,		/* the beginning of one */
	INCIDENT_DRIVE_FAILURE, /* it may make calls fail at once */
};

struct incident {
	enum incident_kind kind;
	uint32_t nodes; /* a bit for each node's index */
	uint64_t began_ns;
	uint64_t ended_ns;
};

extern struct history {
	unsigned target_count;
	bool has_ballast;	/* a file that nearly fills one store */
	struct op ops[OPS_MAX]; /* in the order in which they began */
	unsigned op_count;
	struct incident incidents[INCIDENTS_MAX];
	unsigned incident_count;
	unsigned calm_incidents; /* those of earlier rounds */
} g_history;

#define EACH_OP(name) \
	for (struct op * (name) = g_history.ops; (name) < g_history.ops + g_history.op_count; (name)++)
#define EACH_INCIDENT(name) \
	for (const struct incident *(name) = g_history.incidents; \
	     (name) < g_history.incidents + g_history.incident_count; (name)++)

/* ---- Writing it ---- */

/* Returns the history's copy. */
struct op *history_begin(const struct op *asked);
void history_return(struct op *op, ssize_t result);
void history_kill(struct op *op);

/* Its maker sets `ended_ns`. */
struct incident *history_add_incident(enum incident_kind kind, uint32_t nodes);

/* No fault is left, and all that was on its way has arrived. So the calls that are in doubt are over. */
void history_note_calm(void);

/* ---- Reading it ---- */

/* Whether it may or may not have taken effect, in whole or in part. */
bool op_is_in_doubt(const struct op *op);

/* Whether `first` was over before `second` began. */
static inline bool
op_precedes(const struct op *first, const struct op *second)
{
	return first->over_ns < second->began_ns;
}

static inline bool
op_writes(const struct op *op)
{
	return op->kind == OP_WRITE || op->kind == OP_APPEND;
}

/* The bytes that a read or a write was told that it has moved. */
static inline uint64_t
op_moved(const struct op *op)
{
	return op->result > 0 ? op->result : 0;
}

bool op_changes_names(const struct op *op);

static inline bool
op_may_change(const struct op *op)
{
	return op_changes_names(op) || op->kind > OP_READ || (op->kind == OP_OPEN && (op->flags & O_TRUNC));
}

/* Whether it has, or may have, truncated the file. Its `offset` is the new size. */
bool op_may_truncate(const struct op *op, uint64_t ino);

/* Whether a truncation to `size` or less may have come after `after_ns` and before `before_ns`. */
bool history_may_truncate(uint64_t ino, uint64_t size, uint64_t after_ns, uint64_t before_ns);

/* Whether one of that kind was under way at any moment between the two. */
bool incident_between(enum incident_kind kind, uint64_t since_ns, uint64_t until_ns);

/*
 * A target shows a change before it is durable, and loses it if it then crashes. This says whether the call
 * may have seen such a change, of those that `counts`.
 */
bool op_may_have_seen_lost_change(const struct op *op, bool (*counts)(const struct op *change));
