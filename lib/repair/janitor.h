/*
 * A janitor: a thread that does what needs other targets, as their client, so that no reactor waits for one.
 * It touches the store and the members only through janitor_look() and janitor_change().
 */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "core/raw.h"
#include "rpc/reactor.h"
#include "util/util.h"

#define JANITOR_RETRY_NS (200 * BB_NS_PER_MS)
#define JANITOR_IDLE_NS (5 * BB_NS_PER_SEC)

struct janitor {
	const char *name; /* of its thread, and of its job */
	/* Returns how long to rest, unless it is woken sooner. */
	uint64_t (*work)(struct janitor *janitor);
	uint64_t timeout_ns;

	pthread_t thread;
	bool running;
	sem_t woken;
	_Atomic bool is_woken;
	struct bbio *client;
	uint64_t client_used_ns;
	struct task farewell;
};

/* ---- On the store's reactor ---- */

int janitor_start(struct janitor *janitor, struct bb_error *error);
void janitor_wake(struct janitor *janitor);

/* Ends them all. */
void janitors_stop(step_done_fn done);

/* ---- On a janitor's thread. Once the target is stopping, these do nothing and return -ESHUTDOWN ---- */

/* Runs `step` on the store's reactor, again for as long as it finds the log busy, and returns its result. */
int janitor_look(int (*step)(void *argument), void *argument);

/* The same, and then waits until all that the store holds is durable. */
int janitor_change(int (*step)(void *argument), void *argument);

/* Returns 0 if the shard has answered with success. It is not tried if it is known to be down. */
int janitor_call(struct janitor *janitor, uint32_t shard, struct bbio_raw *raw);

/* NULL if memory is short. */
struct bbio *janitor_client(struct janitor *janitor);

int janitor_pause(uint64_t duration_ns);
uint64_t janitor_now_ns(void);
