/*
 * Staging: errands that bbstage sends, carried out by threads that are ordinary clients of the namespace and
 * ordinary users of the backing directory. On the store's reactor, which never waits for them.
 *
 *     errands.c   takes errands, gives them to movers, and answers
 *     mover.c     a mover's identity and client, and the steps that move no data
 *     copy.c      files: drafts, parts, checksums
 *     backing.c, buffer.c   the two sides, behind side.h
 */
#pragma once

#include <stdint.h>

#include "lifecycle.h"

struct call;

struct staging {
	struct env *env;
	struct store *store;
	struct server *server;
	struct cluster *cluster;
	struct backing *backing;
};

int op_stage(struct staging *staging, struct call *call);
int staging_poll(uint64_t now_ns);

/* Cancels the errands, and waits a little for them. A mover that hangs is left behind. */
void staging_stop(step_done_fn done);
