/*
 * Caches: directories that mirror one on the backing file system. This is what the rest of the target calls,
 * on the store's reactor. model.h explains how they work.
 */
#pragma once

#include "fairshare/fairshare.h"
#include "lifecycle.h"

struct call;
struct request;

struct caches {
	struct env *env;
	struct store *store;
	struct server *server;
	struct cluster *cluster;
	struct meta *meta;
	struct backing *backing;
};

/* Finds the store's caches, and goes on with what they had left to drain. */
void caches_start(step_done_fn done);

/* After the last session. It does not wait for the backing file system. */
void caches_stop(step_done_fn done);

/* In a cluster, once it has been joined: keeps the other targets told of this one's writable caches. */
void caches_join(step_done_fn done);
void caches_leave(step_done_fn done);
int op_caches(struct caches *caches, struct call *call);

int caches_poll(uint64_t now_ns);

/* Runs an operation's handler, once whatever it needs has been fetched, and notes what it changes. */
int cache_serve(struct caches *caches, struct call *call, int (*handler)(struct call *call));

/* A request has been served. Returns its status, which is -REQUEST_EWAITING if it is to wait for space. */
int cache_conclude(struct caches *caches, struct request *request, int status);

/*
 * Whether the inode is in a cache. Its data must then stay in this store, and change only by cache_serve().
 */
bool cache_holds(struct caches *caches, uint64_t ino);

unsigned cache_count(struct caches *caches);
