/*
 * The queue by which the membership thread has work done on the store's reactor.
 *
 * Messages run one at a time, on a fiber, in the order in which they were posted. One that waits for the log
 * holds up those behind it. So when a message runs, the store has been offered all that was posted before it.
 */
#pragma once

#include "env/worker.h"

struct cluster;

struct inbox_message {
	struct task task;
	STAILQ_ENTRY(inbox_message) link;
	struct inbox *inbox;
	void (*run)(struct cluster *cluster, struct inbox_message *message);
};

struct inbox {
	struct cluster *cluster;
	struct worker worker;
	STAILQ_HEAD(, inbox_message) waiting;
};

int inbox_start(struct inbox *inbox, struct cluster *cluster, struct env *env, struct bb_error *error);

/* On a fiber, when nothing more is posted. */
void inbox_stop(struct inbox *inbox);

/* Any thread. `run` may wait, and may free the message. */
void inbox_post(struct inbox *inbox, struct inbox_message *message,
		void (*run)(struct cluster *cluster, struct inbox_message *message));

/* On another fiber of the store's reactor: returns when all that has been posted so far has run. */
void inbox_drain(struct inbox *inbox);
