/* Tasks, and the mailbox by which they reach a thread: a stack that any thread may push on, with no lock. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

/* Embedded in what it works on, so that posting allocates nothing. */
struct task {
	struct task *next;
	void (*run)(struct task *task);
};

struct mailbox {
	struct task *_Atomic newest;
};

/* The caller wakes the thread, if that may be asleep. */
static inline void
mailbox_post(struct mailbox *mailbox, struct task *task, void (*run)(struct task *task))
{
	task->run = run;
	task->next = atomic_load_explicit(&mailbox->newest, memory_order_relaxed);
	while (!atomic_compare_exchange_weak(&mailbox->newest, &task->next, task)) {
	}
}

/* Runs the tasks that are there now, oldest first, and returns how many. Those that they post are left. */
static inline int
mailbox_run(struct mailbox *mailbox)
{
	struct task *oldest = NULL;
	struct task *next;
	int count = 0;

	if (atomic_load_explicit(&mailbox->newest, memory_order_relaxed) == NULL) {
		return 0;
	}
	for (struct task *task = atomic_exchange(&mailbox->newest, NULL); task != NULL; task = next) {
		next = task->next;
		task->next = oldest;
		oldest = task;
	}
	for (struct task *task = oldest; task != NULL; task = next, count++) {
		next = task->next;
		task->run(task);
	}
	return count;
}
