/*
 * Zero-copy reads. From a drive that is memory, a request borrows its blocks from bbfs, and they go to the
 * client from where they lie.
 */
#pragma once

#include "rpc/server.h"

struct zero_copy {
	struct bbfs_zero_copy lent;
	struct server *server;
	struct task task;
};

/* On a reactor: registers the drives' memory with its fabric. If that fails, it copies. */
void zero_copies_register(struct reactor *reactor);
void zero_copies_deregister(struct reactor *reactor);

/* On the store's reactor: does the read for `reactor`, as bbfs_zero_copy_begin() does, or returns NULL. */
struct zero_copy *zero_copy_begin(struct bbfs_io *io, const struct reactor *reactor);

/* On the store's reactor, in each poll. */
void zero_copies_poll(struct server *server);

/* ---- On the reactor that it was begun for ---- */

struct fabric_region *zero_copy_region(const struct zero_copy *read, const struct reactor *reactor);
void zero_copy_end(struct zero_copy *read, struct reactor *reactor);

/* Whether writes are waiting for space that these reads keep from being used again. */
static inline bool
zero_copies_are_wanted_back(const struct server *server)
{
	return atomic_load_explicit(&server->wants_zero_copies_back, memory_order_relaxed);
}
