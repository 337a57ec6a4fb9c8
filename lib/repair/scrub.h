/*
 * The scrubber reads all file data, checks it against its CRCs and logs the paths that are damaged. It is a
 * job with one read in flight, which rests for most of the time while anyone else uses the store. On the
 * store's reactor.
 */
#pragma once

#include "fairshare/fairshare.h"
#include "lifecycle.h"

void scrub_start(step_done_fn done);
void scrub_stop(step_done_fn done);

/* Returns the work done. */
int scrub_poll(uint64_t now_ns);
