/*
 * Finding out whether a process that has no session is still alive.
 *
 * The process may be computing, and libbbio has no thread, so only its kernel can answer. Each process holds
 * a listening socket for that. If a connection to it is made, the process lives, and the kernel resets that
 * connection when it ends. If one is refused, it has ended. If there is no answer, its node is down or cut
 * off, and is given as long as the process would itself wait for a target. On the store's reactor.
 */
#pragma once

#include "env/env.h"
#include "proto/proto.h"

/* Starts zeroed, but for `listener`. */
struct probe {
	struct bb_listener listener;
	struct probes *probes; /* NULL unless it is running */
	struct env_socket socket;
	bool connected;
	unsigned resets;
	uint32_t silent_sec;
	uint64_t due_ns; /* of its next attempt, unless it is connected */
	TAILQ_ENTRY(probe) link;
};

/* All the probes of one target. */
struct probes {
	struct env *env;
	void (*gone)(struct probe *probe);
	unsigned running_count;
	TAILQ_HEAD(probe_list, probe) unanswered; /* by their due times */
	struct timer retry_timer;		  /* runs while there are any of those */
};

/* `gone` is called for a probe whose process has ended or has been silent for too long. That probe has then
   stopped. It is never called from inside probe_start(). */
void probes_init(struct probes *probes, struct env *env, void (*gone)(struct probe *probe));

/* Whether a process on this node may just have ended, and its probe is about to tell. */
bool probes_expect_local_answer(const struct probes *probes);

/* These two are harmless for a probe that is running, or is not, already. */
void probe_start(struct probes *probes, struct probe *probe);
void probe_stop(struct probe *probe);
