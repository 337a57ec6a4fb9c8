/*
 * Accepts a target's sockets and fabric connections and hands them over, as bbtarget does under --auth none.
 */
#pragma once

#include "sim/cluster/machine/loop.h"
#include "target/target.h"

struct gate {
	struct target *target;
	struct loop *loop;
	struct env_socket port;
	struct poller knocks;
	LIST_HEAD(, visitor) visitors;
	struct task task;
	struct completion done;
};

/* From then on callers wait in the port's backlog. */
void gate_bind(struct gate *gate, struct target *target);

/* On a fiber of the store's reactor. */
void gate_open(struct gate *gate);
void gate_close(struct gate *gate);
