/*
 * The caller's fiber finds the data, and splits it into pieces that lie in one stripe. Each piece has a fiber
 * of its own, which reads and then writes it, so the reads of some overlap the writes of others.
 */
#include "repair/copy.h"

#include <stdlib.h>
#include <unistd.h>

#include "util/util.h"

#define CALL_TIMEOUT_NS (5 * BB_NS_PER_SEC)

/*
 * Clients wait for the range that is being copied, until the last piece in flight has landed. If the job is
 * capped at 1 MiB/s, a full window would keep them 4 s beyond the deadline. So it widens only while pieces
 * are quick.
 */
#define WINDOW_MIN 2
#define WINDOW_MAX 8
#define QUICK_NS (100 * BB_NS_PER_MS)

struct pipeline {
	struct env *env;
	struct cluster *cluster;
	struct peer_caller *caller;
	struct copy *copy;

	unsigned window;
	unsigned in_flight;
	struct condition landed;
	int status;		/* of the lowest piece that has failed */
	uint64_t failed_offset; /* and its start, or UINT64_MAX */
	struct piece {
		struct pipeline *pipeline; /* NULL unless it is in flight */
		const struct bb_stripe *to;
		uint64_t offset;
		size_t size;
		void *buffer; /* kept from one piece to the next */
	} pieces[WINDOW_MAX];
};

static int
call_stripe(struct pipeline *pipeline, const struct bb_stripe *stripe, struct peer_call *call)
{
	call->request.flags = BB_FLAG_STRIPE;
	call->request.file = stripe->file;
	return cluster_call(pipeline->cluster, pipeline->caller, stripe->shard, CALL_TIMEOUT_NS, call);
}

static void
note_failure(struct pipeline *pipeline, uint64_t offset, int status)
{
	if (offset < pipeline->failed_offset) {
		pipeline->failed_offset = offset;
		pipeline->status = status;
	}
}

/* ---- One piece ---- */

static int
transfer(struct pipeline *pipeline, const struct piece *piece)
{
	const struct iovec bytes = {piece->buffer, piece->size};
	struct peer_call read = {.request = {.op = BB_OP_READ, .offset = piece->offset}, .result = bytes};
	struct peer_call write = {.request = {.op = BB_OP_WRITE, .offset = piece->offset}, .data = bytes};
	int rc = call_stripe(pipeline, &pipeline->copy->from, &read);

	if (rc == 0 && read.reply.value != piece->size) {
		return -EIO;
	}
	rc = rc ?: call_stripe(pipeline, piece->to, &write);
	return rc == -EHOSTDOWN ? -EIO : rc;
}

static void
run_piece(void *argument)
{
	struct piece *piece = argument;
	struct pipeline *pipeline = piece->pipeline;
	uint64_t began_ns = pipeline->env->now_ns;
	int rc = transfer(pipeline, piece);

	if (rc != 0) {
		note_failure(pipeline, piece->offset, rc);
	} else {
		pipeline->copy->copied_bytes += piece->size;
	}
	if (pipeline->env->now_ns - began_ns < QUICK_NS) {
		pipeline->window = WINDOW_MAX;
	} else {
		pipeline->window = bb_max(pipeline->window - 1, WINDOW_MIN);
	}
	piece->pipeline = NULL;
	pipeline->in_flight--;
	condition_signal(&pipeline->landed);
}

static int
start_piece(struct pipeline *pipeline, const struct bb_stripe *to, uint64_t offset, size_t size)
{
	struct piece *piece = pipeline->pieces;

	assert(pipeline->in_flight < WINDOW_MAX);
	while (piece->pipeline != NULL) {
		piece++;
	}
	if (piece->buffer == NULL) {
		piece->buffer = malloc(PEER_TRANSFER_MAX);
	}
	if (piece->buffer == NULL || fiber_start(pipeline->env, run_piece, piece) != 0) {
		return -ENOMEM;
	}
	*piece = (struct piece){pipeline, to, offset, size, piece->buffer};
	pipeline->in_flight++;
	return 0;
}

/* ---- Finding the pieces ---- */

/* What is not found lies at the end of the copy. */
static int
seek(struct pipeline *pipeline, uint64_t offset, int whence, uint64_t *found)
{
	const struct copy *copy = pipeline->copy;
	struct peer_call call = {.request = {.op = BB_OP_SEEK, .offset = offset, .arg.flags = whence}};
	int rc = call_stripe(pipeline, &copy->from, &call);

	if (rc != 0 && rc != -ENXIO) {
		return rc;
	}
	*found = rc == 0 ? bb_min(call.reply.value, copy->end) : copy->end;
	return 0;
}

/* Moves copy->offset to the next data, and finds where that ends. */
static int
skip_hole(struct pipeline *pipeline, uint64_t *data_end)
{
	struct copy *copy = pipeline->copy;
	int rc = seek(pipeline, copy->offset, SEEK_DATA, &copy->offset);

	if (rc != 0 || copy->offset == copy->end) {
		return rc;
	}
	return seek(pipeline, copy->offset, SEEK_HOLE, data_end);
}

/* Starts the piece at copy->offset, or passes over a stripe that stays, and advances the offset. */
static int
take_data(struct pipeline *pipeline, uint64_t data_end)
{
	struct copy *copy = pipeline->copy;
	uint64_t stripe = (copy->offset - copy->pattern_start) / copy->stripe_bytes;
	uint64_t stripe_end = copy->pattern_start + (stripe + 1) * copy->stripe_bytes;
	const struct bb_stripe *to = &copy->to[stripe % copy->width];

	if (to->shard == 0) {
		copy->offset = bb_min(stripe_end, copy->end);
		return 0;
	}
	size_t size = bb_min(bb_min(stripe_end, data_end) - copy->offset, PEER_TRANSFER_MAX);
	int rc = start_piece(pipeline, to, copy->offset, size);

	if (rc == 0) {
		copy->offset += size;
	}
	return rc;
}

int
copy_stripes(struct env *env, struct cluster *cluster, struct peer_caller *caller, struct copy *copy)
{
	struct pipeline pipeline = {
		env, cluster, caller, copy, .window = WINDOW_MIN, .failed_offset = UINT64_MAX};
	uint64_t start = copy->offset, data_end = 0;

	while (pipeline.status == 0 && copy->offset < copy->end) {
		if (copy->offset > start && copy->offset % copy->stripe_bytes == 0 &&
		    env->now_ns > copy->deadline_ns) {
			break;
		}
		if (pipeline.in_flight >= pipeline.window) {
			condition_wait(env, &pipeline.landed, UINT64_MAX);
			continue;
		}
		int rc = copy->offset < data_end ? take_data(&pipeline, data_end)
						 : skip_hole(&pipeline, &data_end);

		if (rc != 0) {
			note_failure(&pipeline, copy->offset, rc);
		}
	}
	while (pipeline.in_flight > 0) {
		condition_wait(env, &pipeline.landed, UINT64_MAX);
	}
	for (unsigned i = 0; i < WINDOW_MAX; i++) {
		free(pipeline.pieces[i].buffer);
	}
	copy->offset = bb_min(copy->offset, pipeline.failed_offset);
	return pipeline.status;
}
