/*
 * An env is one thread's event loop, and all that the libraries above it know of the operating system:
 * clocks, randomness, the log, sockets and further threads. posix.c has those for a real process. The
 * simulator has its own, and runs every env of a cluster on one thread.  An env, with its timers, sockets and
 * fibers, belongs to its thread. Other threads reach it only by env_post().
 */
#pragma once

#include <assert.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>
#include <time.h>

#include "env/mailbox.h"
#include "util/address.h"
#include "util/error.h"

struct env;
struct fiber;

/* Starts zeroed. */
struct timer {
	void (*expired)(struct timer *timer); /* NULL unless it is running */
	uint64_t due_ns;
	TAILQ_ENTRY(timer) link;
};

/* Something with a progress engine of its own, such as a fabric domain. */
struct poller {
	/* Returns the work done. It may remove its own poller, and no other. */
	int (*poll)(struct poller *poller);
	/*
	 * Before the thread sleeps: a descriptor that will become readable, or -EAGAIN if there is work
	 * already.
	 */
	int (*prepare_wait)(struct poller *poller);
	LIST_ENTRY(poller) link;
};

/* A stream socket that never blocks. See socket.h. */
struct env_socket {
	int fd;
	uint32_t events; /* POLLIN, POLLOUT and POLLRDHUP, as last given to socket_watch() */
	void (*ready)(struct env_socket *socket, uint32_t events);
};

struct socket_status {
	int error;		/* a pending errno, which asking clears, or 0 */
	bool error_is_icmp;	/* a router or a firewall sent it, not the other end's kernel */
	uint32_t segment_bytes; /* the largest that the other end has advertised */
	union bb_address local;
};

/* Failures are negative errno values. The first four may be called on any thread. */
struct env_ops {
	uint64_t (*clock_ns)(struct env *env, clockid_t clock);
	void (*random)(struct env *env, void *bytes, size_t size);
	void (*log)(struct env *env, const char *line);
	/* Ends the sleep of an env that had set `sleeping`. */
	void (*wake)(struct env *env);
	bool (*is_current)(const struct env *env);

	/* Memory that the devices can transfer, aligned to a block. NULL if there is none. */
	void *(*alloc_buffer)(struct env *env, size_t size);
	void (*free_buffer)(struct env *env, void *buffer);

	/* Starts a thread with an env of its own, which polls and sleeps until end_thread(). */
	int (*start_thread)(struct env *env, const char *name, struct env **started);
	/* On the env that started it, once it has no fiber, timer, poller or socket left. Frees it. */
	void (*end_thread)(struct env *started);

	int (*connect)(struct env *env, const struct sockaddr *address, socklen_t length, bool report_icmp);
	ssize_t (*send)(struct env *env, int fd, const void *bytes, size_t size);
	ssize_t (*receive)(struct env *env, int fd, void *bytes, size_t size);
	void (*keep_alive)(struct env *env, int fd);
	struct socket_status (*inspect)(struct env *env, int fd);
	/* `socket->events` is still the earlier set, which is 0 for a socket that is not watched yet. */
	int (*watch)(struct env *env, struct env_socket *socket, uint32_t events);
	/* `ready` is not called after this, even from a poll_sockets() that is under way. */
	void (*close)(struct env *env, struct env_socket *socket, bool reset);
	/* Calls `ready` for each watched socket that is, and returns how many. */
	int (*poll_sockets)(struct env *env);
};

struct env {
	/* ---- Any thread ---- */
	_Alignas(64) struct mailbox mailbox;
	_Atomic bool sleeping;
	const struct env_ops *ops;
	int wake_fd; /* an eventfd that ends a sleep, for code that has no env; -1 if there is none */

	/* ---- Its own thread ---- */
	_Alignas(64) uint64_t now_ns;	      /* CLOCK_MONOTONIC, when the present poll began */
	TAILQ_HEAD(timer_list, timer) timers; /* soonest first */
	LIST_HEAD(, poller) pollers;
	struct fiber *fiber; /* the one that is running, or NULL */
};

/* ---- Any thread ---- */

/* Tasks from one thread run in the order in which it posted them. */
static inline void
env_post(struct env *to, struct task *task, void (*run)(struct task *task))
{
	mailbox_post(&to->mailbox, task, run);
	if (to->sleeping && atomic_exchange(&to->sleeping, false)) {
		to->ops->wake(to);
	}
}

/* `clock` is CLOCK_MONOTONIC, CLOCK_BOOTTIME or CLOCK_REALTIME. It is read now, unlike `now_ns`. */
static inline uint64_t
env_clock_ns(struct env *env, clockid_t clock)
{
	return env->ops->clock_ns(env, clock);
}

/* Good enough for secrets. */
static inline void
env_random(struct env *env, void *bytes, size_t size)
{
	env->ops->random(env, bytes, size);
}

static inline uint64_t
env_random64(struct env *env)
{
	uint64_t number;

	env_random(env, &number, sizeof(number));
	return number;
}

/* One line for the operator. Control characters are replaced, so that names from clients stay text. */
__attribute__((format(printf, 2, 3))) void env_log(struct env *env, const char *format, ...);

/* Zeroed heap memory for what cannot be left half done. Without any, it logs that and aborts the process. */
__attribute__((returns_nonnull, malloc)) void *env_must_alloc(struct env *env, size_t size);

/* ---- On its own thread ---- */

#define ASSERT_ON(env) assert((env)->ops->is_current(env))

/* Posts the task, or runs it at once if the caller's own env is the one. */
static inline void
env_hand_over(struct env *from, struct env *to, struct task *task, void (*run)(struct task *task))
{
	if (from == to) {
		run(task);
	} else {
		env_post(to, task, run);
	}
}

/* `expired` is called once, in the first poll at or after `due_ns`. Setting a running timer moves it. */
void timer_set(struct env *env, struct timer *timer, uint64_t due_ns, void (*expired)(struct timer *timer));

/* Harmless if it is not running. */
void timer_cancel(struct env *env, struct timer *timer);

static inline bool
timer_is_running(const struct timer *timer)
{
	return timer->expired != NULL;
}

void poller_add(struct env *env, struct poller *poller);
void poller_remove(struct env *env, struct poller *poller);

/* ---- For whatever drives the loop ---- */

void env_init(struct env *env, const struct env_ops *ops, int wake_fd);

/* Reads the clock into `now_ns`. Each poll begins with it. */
static inline void
env_tick(struct env *env)
{
	env->now_ns = env_clock_ns(env, CLOCK_MONOTONIC);
}

/*
 * Runs the posted tasks, which include the fibers that can go on, then the pollers, then the timers that are
 * due. Returns the work done, in which timers do not count: an idle env has periodic ones.
 */
int env_run(struct env *env);

/*
 * A whole poll, for a thread that has nothing else to do. The sockets come before the timers, so a thread
 * that was itself stopped for a while reads what has arrived before it takes anyone for silent.
 */
int env_poll(struct env *env);

/* When the next timer is due, or UINT64_MAX. */
uint64_t env_next_due_ns(const struct env *env);
