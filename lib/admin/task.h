/*
 * Admin tasks: an operator's long work on the namespace, such as du and purge. Each runs on a fiber, as root,
 * and is scheduled as the job "bbtarget-operator". On the store's reactor.
 */
#pragma once

#include <sys/queue.h>

#include "namespace/namespace.h"

struct admin;

/* Its submitter embeds it, and owns it again from `done` on. */
struct admin_task {
	/* On its fiber. Returns 0, or a negative errno with `error` filled. */
	int (*run)(struct admin_task *task);
	/* Exactly once, perhaps from inside admin_submit(). */
	void (*done)(struct admin_task *task, int status);
	void *context; /* the submitter's own */
	uint64_t tag;  /* by which it can be cancelled, or 0 */
	struct bb_error error;

	/* For `run`. */
	struct env *env;
	struct ns *ns;

	/* The rest is task.c's own. */
	struct admin *admin;
	TAILQ_ENTRY(admin_task) link;
	bool has_begun;
	bool is_cancelled;
};

/* NULL if memory is short. */
struct admin *admin_create(struct server *server, struct cluster *cluster);

/* On a fiber. Has the tasks give up, and waits until they have. */
void admin_stop(struct admin *admin);

/* After the stop. Harmless for NULL. */
void admin_destroy(struct admin *admin);

/* A few tasks run at once, and the rest wait in order. */
void admin_submit(struct admin *admin, struct admin_task *task);

/* The tasks with this tag give up at their next admin_check(). */
void admin_cancel(struct admin *admin, uint64_t tag);

/* Returns 0, or fails if the task is to give up. */
int admin_check(struct admin_task *task);
