/*
 * Work that crosses between the store's reactor and the envoy, which is the thread that talks to the other
 * targets. Each side runs what the other sends in the order in which it was sent.
 */
#pragma once

#include "rpc/reactor.h"

struct errand {
	struct task task;
	STAILQ_ENTRY(errand) link;
	/*
	 * -EAGAIN has it run again, before any other, once the store has synced. Otherwise it frees itself.
	 */
	int (*run)(struct errand *errand);
	int sync_status; /* 1 until there has been such a sync */
};

/* The reactor takes a few at a time, so thousands of them do not hold up its requests. */
void errand_for_store(struct errand *errand, int (*run)(struct errand *errand));

/* Any thread. False if the envoy has stopped, or is about to. */
bool errand_for_envoy(struct task *task, void (*run)(struct task *task));

/* An errand's memory, zeroed. What the targets tell each other is small, so a target without it is lost. */
void *must_alloc(size_t size);
