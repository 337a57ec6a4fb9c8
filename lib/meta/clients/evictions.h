/*
 * Jobs that an operator has thrown out, and that stay out for a time. Clients connect again by themselves, so
 * ending their sessions alone would not stop them. On the store's reactor.
 */
#pragma once

#include "fairshare/control.h"
#include "store/store.h"

#define EVICTIONS_MAX 1024

struct eviction {
	char job_id[FAIRSHARE_NAME_MAX + 1];
	uint64_t until_ns; /* since the epoch. A slot whose time has run out is free for another job */
};

/* Starts zeroed. */
struct evictions {
	unsigned count; /* the slots beyond these have never been used */
	struct eviction slots[EVICTIONS_MAX];
};

/* Once the store is mounted: recalls the evictions that it has kept. */
void evictions_load(struct evictions *evictions, struct store *store);

/* Returns 0 if the job's clients may connect, or -EPERM with what to tell them. */
int evictions_check(struct evictions *evictions, struct env *env, const char *job_id, struct bb_error *why);

/* Keeps the job out from now on, or lets it back in if `duration_sec` is 0. Returns its slot, or -ENOSPC. */
int evictions_set(struct evictions *evictions, struct env *env, const char *job_id, uint64_t duration_sec,
		  struct bb_error *error);

/* Logs a slot as it is now, so that it outlasts a restart. For store_commit(): it may give -EAGAIN. */
int evictions_save(const struct evictions *evictions, struct store *store, unsigned slot);
