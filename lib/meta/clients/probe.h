/*
 * Finding out whether a process that has no session is still alive.
 *
 * The process may be computing, and libbbio has no thread, so only its kernel can answer. Each process holds
 * a listening socket for that. If a connection to it is made, the process lives, and the kernel resets that
 * connection when it ends. If one is refused, it has ended. If there is no answer, its node is down or cut
 * off, and is given as long as the process would itself wait for a target. On the store's reactor.
 */
#pragma once

struct clients;

#include <sys/queue.h>

#include "proto/proto.h"

/* Starts zeroed, but for `listener`. */
struct probe {
	struct bb_listener listener;
	void (*gone)(struct probe *probe); /* NULL unless it is running */
	int fd;
	bool connected;
	unsigned resets;
	uint32_t silent_sec;
	uint64_t due_ns; /* of its next attempt, unless it is connected */
	TAILQ_ENTRY(probe) link;
};

/* Returns a descriptor that is readable when probes_receive() has work, or a negative errno. */
int probes_open(void);
void probes_close(void);
void probes_receive(void);

/* Whether a process on this node may just have ended, and its probe is about to tell. */
bool probes_expect_local_answer(struct clients *clients);

/* Call it every few milliseconds. Returns how much it did. */
int probes_retry(void);

/* `gone` is called at most once, never from inside this call, and the probe has then stopped. */
void probe_start(struct probe *probe, void (*gone)(struct probe *probe));
void probe_stop(struct probe *probe);
