/*
 * The fabric way. bbio.h has the rest of a queue's interface.
 *
 *     queue.c     gives operations to their targets' channels, and waits for them all
 *     channel.c   splits one target's operations into pieces and gathers their replies
 *     connection.c      a channel's connections
 */
#pragma once

#include "bbio.h"

/* Runs one operation on a queue that has no other. It gives -EMFILE rather than take the last descriptors. */
void queue_run(struct bbio_queue *queue, struct bbio_io *io);
