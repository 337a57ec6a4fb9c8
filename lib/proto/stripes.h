/*
 * Using the answer to a PLACE, which describes one segment of a file, as clients and targets both do. Nothing
 * here allocates or keeps state.
 */
#pragma once

#include "proto/cluster.h"

/*
 * Whether a transfer is sent to the file's home before any PLACE, which saves a small file all the questions.
 * It must not be if the sender prescribes a layout and writes.
 */
bool bb_tries_home_first(bool writes, uint64_t offset, uint64_t size, bool prescribes_layout);

/* Whether `segment`, the payload of a successful `reply` to `place`, is whole and answers it. */
bool bb_segment_is_valid(const struct bb_segment *segment, const struct bb_request *place,
			 const struct bb_reply *reply);

/* The stripe that has `offset`, and where it ends. */
const struct bb_stripe *bb_segment_stripe(const struct bb_segment *segment, uint64_t offset, uint64_t *end);

/* Sends a SEEK to a stripe, or for NULL to the file's head. Returns the offset found or a negative errno. */
typedef int64_t bb_seek_fn(void *context, const struct bb_stripe *stripe, uint64_t offset);

/*
 * SEEK_DATA or SEEK_HOLE from `offset`, within the segment. Returns the offset found, one that is at or
 * beyond the end of the segment or of the file if there is none, or the first failure of `seek`.
 */
int64_t bb_segment_seek(const struct bb_segment *segment, uint64_t file_size, uint64_t offset, int whence,
			bb_seek_fn *seek, void *context);

/* How long a call has been made again because its file's layout had changed. Starts zeroed. */
struct bb_restarts {
	uint64_t generation; /* the latest that it has been restarted from */
	uint64_t since_ns;   /* when it first was, from that one */
};

/* Counts one more, from that generation. False once the call has got nowhere for `timeout_ns`. */
bool bb_restarts_allow(struct bb_restarts *restarts, uint64_t generation, uint64_t now_ns,
		       uint64_t timeout_ns);
