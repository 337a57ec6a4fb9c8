/*
 * Caches: directories of the store that mirror one on the backing file system. This is what the rest of the
 * target calls, on the store's reactor. README.md explains how they work.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/error.h"

struct backing;
struct caches;
struct call;
struct cluster;
struct meta;
struct request;
struct server;

/*
 * `backing` outlives them. It is NULL on a target that has no backing directory, where no cache can be made.
 * Unless the store has one from before, they then use no thread, descriptor, fiber or timer. NULL if memory
 * is short.
 */
struct caches *caches_create(struct server *server, struct cluster *cluster, struct meta *meta,
			     const struct backing *backing);

/*
 * If the stop has left calls hanging on the backing file system, it frees nothing, since they may yet go on.
 */
void caches_destroy(struct caches *caches);

/* ---- On the lifecycle's fiber. Each undoing is harmless if its step has failed, or never ran ---- */

/* Finds the caches of the mounted store, and goes on with what they had left to write back. */
int caches_start(struct caches *caches, struct bb_error *error);

/* After the last session. It waits only a moment for the backing file system. */
void caches_stop(struct caches *caches);

/* In a cluster, from when it has been joined: keeps the other targets told of this one's writable caches. */
int caches_join(struct caches *caches, struct bb_error *error);
void caches_leave(struct caches *caches);

/* ---- Requests ---- */

/* Runs an operation's handler, once whatever it needs has been fetched, and notes what it changes. */
int cache_serve(struct caches *caches, struct call *call, int (*handler)(struct call *call));

/* A request has been served. Returns its status, which is -REQUEST_EWAITING if it is to wait for space. */
int cache_conclude(struct caches *caches, struct request *request, int status);

/* The handler of BB_OP_CACHES. */
int op_caches(struct caches *caches, struct call *call);

/*
 * Whether the inode is in a cache. Its data must then stay in this store, and change only by cache_serve().
 */
bool cache_holds(struct caches *caches, uint64_t ino);

unsigned cache_count(struct caches *caches);
