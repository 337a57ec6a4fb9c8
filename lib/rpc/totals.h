/*
 * What a run has done on this target, for bbrun --summary. A run is the sessions that name its id, whatever
 * their jobs, and it lasts while it has any.
 */
#pragma once

#include "rpc/server.h"

/* The runs of one session, up to the first NULL. Starts zeroed. */
struct runs {
	struct run *each[BB_RUNS_MAX];
};

/* On the store's reactor. A run for which memory is short is left out, with those after it. */
void runs_join(struct server *server, struct runs *runs, const uint64_t ids[BB_RUNS_MAX]);
void runs_leave(struct server *server, struct runs *runs);

/* On any reactor, for a request that has had its turn. */
void runs_count(const struct runs *runs, const struct fairshare_request *request, uint64_t bytes);

struct call;
int op_totals(struct call *call);
