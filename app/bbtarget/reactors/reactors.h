/*
 * The target's reactors, each on an SPDK thread of its own core. The first runs on SPDK's application thread.
 */
#pragma once

#include "env/posix.h"
#include "options.h"
#include "reactors/neighbour.h"
#include "rpc/reactor.h"

struct core {
	/* ---- Any thread ---- */
	struct posix_env posix;
	struct reactor reactor;
	uint32_t lcore; /* these two: see cores.h */
	_Atomic uint32_t number;
	_Atomic enum idle_mode idle;

	/* ---- Its own thread ---- */
	struct spdk_thread *thread;
	struct spdk_poller *poller;
	bool is_serving; /* its reactor has started */
	bool has_slept;
	struct neighbour neighbour;
	struct spdk_io_channel *channels[STORE_DRIVES_MAX];
	unsigned drive_commands; /* that it has submitted, and that are not done */
};

static inline struct core *
core_of(const struct env *env)
{
	return BB_CONTAINER_OF(env, struct core, posix.env);
}

/* ---- On the application thread ---- */

/* Before SPDK starts. */
int reactors_open_first_env(struct env **env, struct bb_error *error);

/* That env is polled between these, whether or not its reactor serves. */
void reactors_poll_first_env(void);
void reactors_leave_first_env(void);

/* There is one for each of SPDK's cores, whose settings can be changed before its reactor starts. */
unsigned core_count(void);
struct core *core_at(unsigned index);

/*
 * All the drives, as the scheduler sees them. It is made at its first use, which may be by a configuration,
 * and lasts until the steps have been undone. NULL after that, or if memory is short.
 */
struct fairshare_device *reactors_device(void);

/* On a fiber. */
int reactors_start(struct bb_error *error);
void reactors_stop(void);

/* ---- On any SPDK thread ---- */

/* The reactor that shares its core. */
struct reactor *reactor_here(void);
