/*
 * A loop stands for one thread of a process: it is a real `struct env`, whose operating system is the
 * simulator. Each poll is an event. A loop polls again soon after it has done work, and otherwise sleeps
 * until it is woken or a timer is due.
 */
#pragma once

#include "env/fiber.h"
#include "sim/cluster/machine/process.h"

#define WATCHED_MAX 256

struct loop {
	struct env env;
	struct process *process;

	/*
	 * Its owner may replace these. `poll` returns the work done, and `nap_ns` the longest that it may *
	 * sleep.
	 */
	int (*poll)(struct loop *loop);
	uint64_t (*nap_ns)(struct loop *loop);
	void *owner;

	uint64_t worked_ns; /* when a poll last did any work */
	bool has_ended;
	bool is_woken;
	struct event turn;
	struct condition parked;
	struct env_socket *watched[WATCHED_MAX];
	unsigned watched_count;
	LIST_ENTRY(loop) link;
};

/* The one that is polling, or NULL. */
extern struct loop *g_loop;

struct loop *loop_create(struct process *process);
void loop_end(struct loop *loop);

void loop_start_fiber(struct loop *loop, void (*run)(void *argument), void *argument);

/* It polls within a few microseconds, as a rule. Harmless for NULL. */
void loop_wake(struct loop *loop);

/* On a fiber: a blocking system call. Returns when the loop is woken, or at the true time `until_ns`. */
void loop_park(uint64_t until_ns);

/* As SIGSTOP and SIGCONT: the process's kernel still takes what arrives for it. */
void loops_pause(struct process *process);
void loops_resume(struct process *process);

/* One wake-up in this many comes milliseconds late, as on a busy core. 0 for none. */
extern unsigned g_late_wake_one_in;
