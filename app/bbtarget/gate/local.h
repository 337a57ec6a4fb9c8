/*
 * --auth local: clients keep their control socket on an abstract Unix socket, whose other end's ids the
 * kernel tells. Like loopback, it can be reached only from this node's network namespace. On the gate's
 * thread.
 */
#pragma once

#include <sys/socket.h>

#include "rpc/greeting.h"

/* Before SPDK starts. Returns the listening socket, which does not block. */
int local_listen(struct bb_error *error);

/* What bb_local_address() makes that socket's address from. */
uint64_t local_number(void);

/* As recv(). On a Unix socket, `sender` gets the real ids of the process that sent the bytes. */
ssize_t local_receive(int fd, void *bytes, size_t size, struct ucred *sender);

/*
 * Puts the ids with which the client connected, and the real ids of its greeting's `sender`, in the place of
 * those that it has stated. Returns 0, or a refusal.
 */
int local_identify(struct greeting *greeting, const struct ucred *sender, struct bb_error *why);
