/* What each thread keeps. A vfork child uses its suspended parent's. */
#pragma once

#include "preload/process/process.h"

struct handler_mark {
	const void *frame; /* NULL outside signal handlers */
	int signal;
};

/* Its latest local lookups. */
struct search {
	uint8_t misses; /* on end */
	bool beyond_links;
};

struct thread {
	struct call *call; /* being served. Calls that are made meanwhile are the library's own */
	struct handler_mark handler;
	bool interrupted; /* by a handler without SA_RESTART */
	struct search search;
	struct bbio_sessions *suspended; /* for an exec that is about to be made */

	pid_t vfork_parent; /* from vfork until the parent is seen again */
	const void *vfork_handler;
	struct process vfork_child;
	struct private_stack *vfork_stack; /* which a child that execs cannot give back */
};

extern __thread __attribute__((tls_model("initial-exec"))) struct thread this_thread;
