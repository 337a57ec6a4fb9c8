/*
 * Reading and writing a file in a cluster. A flow turns one operation into parts, each for one target: the
 * questions to the file's home, and the transfers. It sends nothing itself, so either way can drive it.
 */
#pragma once

#include "core/client.h"
#include "core/request/piece.h"
#include "proto/stripes.h"

#define SEGMENTS_MAX 128

/* A segment of an open file, as the home last gave it. */
struct segment_key {
	uint64_t ino; /* 0 if the slot is free */
	uint64_t handle;
	uint64_t start;
	uint64_t end;
	uint64_t file_size; /* never more than the true one, while the generation holds */
};

/* The segments that one queue has used. Starts zeroed. */
struct segments {
	unsigned count;
	unsigned latest;
	unsigned next_victim;
	struct segment_key keys[SEGMENTS_MAX];
	struct bb_segment each[SEGMENTS_MAX];
};

struct flow {
	struct flow *next_free;
	struct bbio *client;
	struct segments *segments; /* or NULL */
	struct bbio_io *io;
	uint32_t home;
	struct bb_restarts restarts;
	bool must_ask;	   /* the home has said that the data is elsewhere */
	bool wrote_stripe; /* in any attempt */

	/* Since it last started. */
	struct attempt {
		uint64_t issued;
		uint64_t good; /* bytes before the first short or failed part */
		int error;
		unsigned in_flight;
		uint64_t generation;
		uint64_t file_size;
		uint32_t blocks_gained;
		bool asking;
		bool has_segment;
		bool at_end; /* of the file, as far as it knows */
		bool unsettled;
		bool stale;
	} now;

	struct call call;
	struct bb_placement placement;
	struct bb_segment segment;
};

enum flow_step {
	FLOW_SEND, /* `part` is ready for the target of its file's shard */
	FLOW_WAIT, /* for a part to be answered */
	FLOW_DONE, /* the operation has its result */
};

/* ---- flow.c ---- */

static inline bool
flow_is_needed(const struct bbio_io *io)
{
	return io->file.shard != 0 && io->op != OP_CALL && io->op != OP_APPEND;
}

void flow_start(struct flow *flow, struct bbio *client, struct segments *segments, struct bbio_io *io);
enum flow_step flow_next(struct flow *flow, struct bbio_io *part);
void flow_answer(struct flow *flow, struct bbio_io *part);

/* ---- segments.c. `segments` may be NULL ---- */

/* Whether the client's options say anything about layouts. */
bool segments_are_prescribed(const struct bbio *client);

/* Makes `call` a PLACE. `placement` and `segment` are its own until it is answered. */
void segment_ask(struct bbio *client, const struct bbio_file *file, uint64_t offset, uint32_t flags,
		 struct call *call, struct bb_placement *placement, struct bb_segment *segment);

/* The status of a PLACE, with -EIO for an answer that makes no sense. */
int segment_check(struct bbio *client, const struct call *call, int status);

const struct bb_segment *segments_find(struct segments *segments, const struct bbio_file *file,
				       uint64_t offset, uint64_t *file_size);
void segments_add(struct segments *segments, const struct bbio_file *file, const struct bb_segment *segment,
		  uint64_t file_size);
void segments_note_size(struct segments *segments, const struct bbio_file *file, uint64_t generation,
			uint64_t size);
void segments_forget(struct segments *segments, const struct bbio_file *file);

/* Tells the user that BBIO_TARGETS names something that cannot take data. */
void segments_report_bad_targets(struct bbio *client);
