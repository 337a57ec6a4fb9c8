/*
 * One read or write of a file in a cluster: find its segments, move their stripes side by side, and settle
 * with the home. Nothing is locked. If the home then says that the layout has changed, it is all done again.
 */
#include "core/stripes/stripes.h"

#define PARTS_IN_FLIGHT_MAX (2 * BB_PATTERN_MAX)

static void
begin_attempt(struct flow *flow)
{
	flow->now = (struct attempt){.good = flow->io->op == BBIO_FSYNC ? 1 : flow->io->size};
}

void
flow_start(struct flow *flow, struct bbio *client, struct segments *segments, struct bbio_io *io)
{
	flow->client = client;
	flow->segments = segments;
	flow->io = io;
	flow->home = io->file.shard;
	flow->restarts = (struct bb_restarts){0};
	flow->must_ask = false;
	flow->wrote_stripe = false;
	begin_attempt(flow);
}

static void
stop_short(struct flow *flow, uint64_t good, int error)
{
	if (good <= flow->now.good) {
		flow->now.good = good;
		flow->now.error = error;
	}
}

static void
restart(struct flow *flow)
{
	bool may_go_on = bb_restarts_allow(&flow->restarts, flow->now.generation, sys_now_ns(),
					   flow->client->options.timeout_ns);

	segments_forget(flow->segments, &flow->io->file);
	begin_attempt(flow);
	if (!may_go_on) {
		stop_short(flow, 0, -EIO);
	}
}

static uint64_t
position(const struct flow *flow)
{
	return (uint64_t)flow->io->offset + flow->now.issued;
}

/* ---- Parts ---- */

static void
begin_part(struct flow *flow, struct bbio_io *part)
{
	piece_begin(flow->client, part);
	progress_of(part)->flow = flow;
	flow->now.in_flight++;
}

static void
ask(struct flow *flow, struct bbio_io *part)
{
	part->op = OP_CALL;
	part->file.shard = flow->home;
	part->user = &flow->call;
	part->offset = 0;
	begin_part(flow, part);
	flow->now.asking = true;
}

static void
ask_for_segment(struct flow *flow, struct bbio_io *part)
{
	segment_ask(flow->client, &flow->io->file, position(flow),
		    flow->io->op == BBIO_WRITE ? BB_PLACE_WRITE : 0, &flow->call, &flow->placement,
		    &flow->segment);
	flow->now.has_segment = false;
	ask(flow, part);
}

static void
ask_to_settle(struct flow *flow, struct bbio_io *part)
{
	/* If its first stripe has failed it has no end to report, but later ones may have changed the file.
	 */
	bool has_end = flow->io->op == BBIO_WRITE && flow->now.good > 0;
	bool wrote = has_end || flow->wrote_stripe;

	flow->call = (struct call){
		.request = {.op = BB_OP_SETTLE,
			    .file = wire_file(&flow->io->file),
			    .offset = has_end ? (uint64_t)flow->io->offset + flow->now.good : 0,
			    .size = flow->now.generation,
			    .arg = {.flags = wrote ? BB_SETTLE_WROTE : 0,
				    .mode = wrote ? flow->now.blocks_gained : 0}},
	};
	if (flow->now.error == -ENOSPC && flow->wrote_stripe) {
		flow->call.request.arg.flags |= BB_SETTLE_FELL_SHORT;
	}
	ask(flow, part);
}

/* To a stripe, or with none to the file itself. It goes no further than `end`. */
static void
transfer(struct flow *flow, struct bbio_io *part, const struct bb_stripe *stripe, uint64_t end)
{
	uint64_t start = flow->now.issued;

	part->op = flow->io->op;
	part->file = flow->io->file;
	part->file.shard = flow->home;
	if (stripe != NULL) {
		part->file = file_at(&stripe->file, stripe->shard);
	}
	part->buffer = part->op != BBIO_FSYNC ? (char *)flow->io->buffer + start : NULL;
	part->offset = (off_t)position(flow);
	part->size = bb_min(flow->now.good - start, end - position(flow));
	begin_part(flow, part);
	progress_of(part)->flags = (stripe != NULL ? BB_FLAG_STRIPE : 0) |
				   (start > 0 && start % BB_MIB >= part->size ? BB_FLAG_CONTINUES : 0);
	flow->now.issued += part->size;
}

static bool
tries_home_first(const struct flow *flow)
{
	const struct bbio_io *io = flow->io;

	return !flow->must_ask && bb_tries_home_first(io->op != BBIO_READ, (uint64_t)io->offset, io->size,
						      segments_are_prescribed(flow->client));
}

static const struct bb_segment *
find_segment(struct flow *flow)
{
	uint64_t file_size = 0;

	if (flow->now.has_segment && position(flow) < flow->segment.end) {
		return &flow->segment;
	}
	const struct bb_segment *segment =
		segments_find(flow->segments, &flow->io->file, position(flow), &file_size);

	/* A file that had no layout when it was read may need one for this write. */
	if (segment == NULL || (segment->generation == 0 && flow->io->op == BBIO_WRITE)) {
		return NULL;
	}
	flow->now.file_size = bb_max(flow->now.file_size, file_size);
	return segment;
}

/* Returns false if it got on without a part. */
static bool
next_in_segment(struct flow *flow, const struct bb_segment *segment, struct bbio_io *part)
{
	struct attempt *now = &flow->now;
	/* A read stops at the known size, so that the buffer is left alone beyond the end of the file. */
	uint64_t end = flow->io->op == BBIO_READ ? bb_min(segment->end, now->file_size) : segment->end;
	uint64_t stripe_end;

	now->stale = now->generation != 0 && now->generation != segment->generation;
	now->generation = segment->generation;
	now->unsettled = true;
	now->at_end = position(flow) >= end;
	if (now->stale || now->at_end) {
		return false;
	}
	if (segment->width == 0) {
		uint64_t size = bb_min(now->good - now->issued, end - position(flow));

		memset((char *)flow->io->buffer + now->issued, 0, size);
		now->issued += size;
		return false;
	}
	const struct bb_stripe *stripe = bb_segment_stripe(segment, position(flow), &stripe_end);

	transfer(flow, part, stripe, bb_min(end, stripe_end));
	return true;
}

static bool
next_part(struct flow *flow, struct bbio_io *part)
{
	const struct bb_segment *segment = flow->io->op != BBIO_FSYNC ? find_segment(flow) : NULL;

	if (segment != NULL && !(segment->flags & BB_SEGMENT_HEAD)) {
		return next_in_segment(flow, segment, part);
	}
	if (segment != NULL) {
		transfer(flow, part, NULL, segment->end);
	} else if (flow->io->op == BBIO_FSYNC || tries_home_first(flow)) {
		transfer(flow, part, NULL, UINT64_MAX);
	} else {
		ask_for_segment(flow, part);
	}
	return true;
}

enum flow_step
flow_next(struct flow *flow, struct bbio_io *part)
{
	struct attempt *now = &flow->now;

	while (!now->asking && now->in_flight < PARTS_IN_FLIGHT_MAX) {
		if (now->issued < now->good && !now->stale && !now->at_end) {
			if (next_part(flow, part)) {
				return FLOW_SEND;
			}
		} else if (now->in_flight > 0) {
			break;
		} else if (now->stale) {
			restart(flow);
		} else if (now->unsettled) {
			/* Also after a failure, whose cause may be that the stripes have moved. */
			ask_to_settle(flow, part);
			return FLOW_SEND;
		} else {
			flow->io->error = now->error;
			flow->io->result =
				now->good > 0 && flow->io->op != BBIO_FSYNC ? (ssize_t)now->good : now->error;
			return FLOW_DONE;
		}
	}
	return FLOW_WAIT;
}

/* ---- Answers ---- */

static void
take_segment(struct flow *flow, int status)
{
	status = segment_check(flow->client, &flow->call, status);
	if (status != 0) {
		stop_short(flow, flow->now.issued, status);
		return;
	}
	flow->now.has_segment = true;
	flow->now.file_size = flow->call.reply.value;
	segments_add(flow->segments, &flow->io->file, &flow->segment, flow->call.reply.value);
}

static void
take_size(struct flow *flow, int status)
{
	struct attempt *now = &flow->now;
	uint64_t size = flow->call.reply.value;

	now->unsettled = false;
	if (status != 0) {
		stop_short(flow, 0, status);
	}
	if (status != 0 || flow->io->op != BBIO_READ) {
		return;
	}
	if (size != now->file_size) {
		segments_note_size(flow->segments, &flow->io->file, now->generation, size);
	}
	/* If the file has grown the read goes on, but not by what was a hole before. */
	now->file_size = size;
	now->at_end = now->has_segment = false;
	stop_short(flow, size - bb_min(size, (uint64_t)flow->io->offset), 0);
}

static void
take_transfer(struct flow *flow, struct bbio_io *part)
{
	size_t moved = part->result > 0 ? (size_t)part->result : 0;

	flow->now.blocks_gained +=
		progress_of(part)->flags & BB_FLAG_STRIPE ? progress_of(part)->blocks_gained : 0;
	flow->wrote_stripe |=
		(progress_of(part)->flags & BB_FLAG_STRIPE) && progress_of(part)->written_end > 0;
	/* The caller can take back what a failed write added to a file that lies wholly at its home. */
	if (part->error != 0 && part->size == flow->io->size &&
	    !(progress_of(part)->flags & BB_FLAG_STRIPE)) {
		progress_of(flow->io)->written_end = progress_of(part)->written_end;
		progress_of(flow->io)->size_before = progress_of(part)->size_before;
		progress_of(flow->io)->request_id = progress_of(part)->request_id;
	}
	if (part->error == 0 && (part->op == BBIO_FSYNC || moved == part->size)) {
		return;
	}
	if (part->error == 0 && part->op == BBIO_READ && (progress_of(part)->flags & BB_FLAG_STRIPE)) {
		memset((char *)part->buffer + moved, 0, part->size - moved);
	} else {
		stop_short(flow, (uint64_t)(part->offset - flow->io->offset) + moved, part->error);
	}
}

void
flow_answer(struct flow *flow, struct bbio_io *part)
{
	flow->now.in_flight--;
	flow->now.asking &= part->op != OP_CALL;
	if (part->error == -BB_EELSEWHERE || part->error == -BB_EREFERRED) {
		flow->now.stale = true;
		flow->must_ask |= part->error == -BB_EELSEWHERE;
		if (progress_of(part)->referred != 0 && !(progress_of(part)->flags & BB_FLAG_STRIPE)) {
			flow->home = progress_of(part)->referred;
		}
	} else if (part->op != OP_CALL) {
		take_transfer(flow, part);
	} else if (flow->call.request.op == BB_OP_PLACE) {
		take_segment(flow, part->error);
	} else {
		take_size(flow, part->error);
	}
}
