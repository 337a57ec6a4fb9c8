/*
 * An I/O node: a target with --backing and no device, which carries out each request on the backing file
 * system and replies when that has. doc/forwarding.md explains it. On the store's reactor, which never makes
 * a call on that file system itself.
 *
 *     forward.c       start and stop, the table of operations, and what happens round each of them
 *     descriptors.c   from handles to the backing file system's descriptors
 *     transfers.c     reads and writes, through io_uring
 *     order.c         which of them goes next, and with which neighbours
 *     calls/          every other operation, on the pool's threads
 */
#pragma once

#include "lifecycle.h"
#include "options.h"
#include "proto/proto.h"

struct fairshare_job;
struct request;
struct spdk_json_write_ctx;

struct forward {
	struct env *env;
	struct store *store;
	struct server *server;
	struct cluster *cluster;
	struct clients *clients;
	struct backing *backing;
};

/* Any thread. */
static inline bool
forwarding(void)
{
	return g_options.device_count == 0;
}

void forward_start(step_done_fn done);
void forward_stop(step_done_fn done);

/* The target is stopping. If the backing file system keeps it from that for long, it exits regardless. */
void forward_limit_stop(step_done_fn done);

/* What RPC has set, for save_config. */
void forward_write_config(struct spdk_json_write_ctx *json);

/* Ends in request_return(). */
void forward_serve(struct forward *forward, struct request *request);

/*
 * On any reactor, for each request that is picked: whether no other job has had one lately. Such a job keeps
 * nobody waiting, so it is not held to the budget, and all its neighbours can meet.
 */
bool forward_is_alone(struct forward *forward, const struct fairshare_job *job, uint64_t now_ns);

/* No session has this file open any more. */
void forward_release(struct forward *forward, const struct bb_file *file);

/* A session has closed a file of this inode, which may have ended locks on it. */
void forward_check_locks(struct forward *forward, uint64_t ino);
