/*
 * Sending an operation, and waiting for its end. There are two ways: the fabric, by a queue that is borrowed
 * for the while, and the sessions' control sockets. Any thread may send.
 */
#pragma once

#include "core/request/call.h"

/* Runs an operation to its end. An append that the open way cannot carry in one piece gives -EMSGSIZE. */
void send_io(struct bbio *client, struct bbio_io *io);

/* Sends a call to one shard, or to the first target for 0, and follows no referral. */
int send_call(struct bbio *client, uint32_t shard, struct call *call);
