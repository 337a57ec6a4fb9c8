/* An env on Linux: the kernel's clocks, sockets and threads, and standard error for the log. */
#pragma once

#include <pthread.h>
#include <sys/epoll.h>

#include "env/env.h"

#define POSIX_EVENTS_MAX 64

struct posix_env {
	struct env env;
	/*
	 * Runs first on each thread that this env starts, which inherits it and the env's `ops`. May be NULL.
	 */
	void (*begin_thread)(void);

	/* The rest is posix.c's own. */
	pthread_t thread;  /* that owns it */
	pthread_t started; /* the same, as the thread that started it knows it */
	int epoll_fd;
	struct epoll_event events[POSIX_EVENTS_MAX]; /* that are being delivered */
	int event_count;
	_Atomic bool is_ending;
};

/* An application copies these, and replaces those for which it has something better. */
extern const struct env_ops posix_env_ops;

/* The env belongs to the calling thread. */
int posix_env_open(struct posix_env *posix, const struct env_ops *ops);
void posix_env_close(struct posix_env *posix);

/*
 * Sleeps for at most `limit_ns`: until a task is posted, a timer is due, a socket or a poller has work, or
 * `other_fd`, which may be -1, is readable.
 */
void posix_env_sleep(struct posix_env *posix, uint64_t limit_ns, int other_fd);
