/*
 * The scrubber reads all file data, checks it against its CRCs and logs the paths that are damaged. It is a
 * job with one read in flight, which rests for most of the time while anyone else uses the store. On the
 * store's reactor.
 */
#pragma once

#include "rpc/server.h"

struct scrubber;

struct scrub_status {
	bool is_running;
	uint64_t passes;	/* that have been completed */
	uint64_t checked_bytes; /* these three are of the latest pass */
	uint64_t damaged_blocks;
	uint64_t damaged_files;
};

/* A pass begins `interval_ns` after the start or the last pass, or for 0 never. NULL if memory is short. */
struct scrubber *scrubber_create(struct server *server, uint64_t interval_ns);
void scrubber_destroy(struct scrubber *scrubber);

/* Once the store is mounted. */
int scrubber_start(struct scrubber *scrubber, struct bb_error *error);

/* On a fiber: waits for the read in flight. */
void scrubber_stop(struct scrubber *scrubber);

/* Between those two. Each is harmless if a pass is running, or is not, already. */
int scrubber_begin_pass(struct scrubber *scrubber, struct bb_error *error);
void scrubber_abandon_pass(struct scrubber *scrubber);

const struct scrub_status *scrubber_status(const struct scrubber *scrubber);
