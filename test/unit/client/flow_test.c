#include "core/stripes/stripes.h"
#include "unit/unit.h"

#define HOME 7
#define HOLDER 8

static struct bbio client;
static char data[BB_MIB];
static struct flow flow;

static void
answer_next(int op, int status)
{
	struct bbio_io part;

	ASSERT_EQ(flow_next(&flow, &part), FLOW_SEND);
	ASSERT_EQ(part.op == OP_CALL ? flow.call.request.op : BB_OP_WRITE, op);
	flow.call.reply.length = sizeof(struct bb_reply) + sizeof(struct bb_segment);
	part.result = op == BB_OP_WRITE ? (ssize_t)part.size : status;
	part.error = status;
	flow_answer(&flow, &part);
}

/* The attempt takes longer than any timeout. */
static void
write_slowly(uint64_t generation, int verdict)
{
	flow.segment = (struct bb_segment){.generation = generation,
					   .end = BB_GIB,
					   .stripe_bytes = BB_MIB,
					   .width = 1,
					   .pattern = {{.shard = HOLDER}}};
	answer_next(BB_OP_PLACE, 0);
	answer_next(BB_OP_WRITE, 0);
	flow.restarts.since_ns = flow.restarts.since_ns != 0;
	answer_next(BB_OP_SETTLE, verdict);
}

TEST(a_write_outlasts_its_timeout_only_while_the_layout_moves_on)
{
	struct bbio_io io = {.op = BBIO_WRITE, .file.shard = HOME, .buffer = data, .size = sizeof(data)};
	struct bbio_io part;

	flow_start(&flow, &client, NULL, &io);
	for (uint64_t generation = 1; generation < 5; generation++) {
		write_slowly(generation, -BB_EELSEWHERE);
	}
	write_slowly(5, 0);
	ASSERT_EQ(flow_next(&flow, &part), FLOW_DONE);
	ASSERT_EQ(io.result, sizeof(data));

	flow_start(&flow, &client, NULL, &io);
	write_slowly(5, -BB_EELSEWHERE);
	write_slowly(5, -BB_EELSEWHERE);
	ASSERT_EQ(flow_next(&flow, &part), FLOW_DONE);
	ASSERT_EQ(io.result, -EIO);
}

TEST(a_write_that_fails_at_the_home_says_how_far_it_grew_the_file)
{
	struct bbio_io io = {.op = BBIO_WRITE, .file.shard = HOME, .buffer = data, .size = sizeof(data)};
	struct bbio_io part;

	flow_start(&flow, &client, NULL, &io);
	flow.segment = (struct bb_segment){.end = BB_GIB, .flags = BB_SEGMENT_HEAD};
	answer_next(BB_OP_PLACE, 0);
	ASSERT_EQ(flow_next(&flow, &part), FLOW_SEND);
	progress_of(&part)->written_end = sizeof(data);
	piece_fail(&part, -EDQUOT);
	flow_answer(&flow, &part);
	ASSERT_EQ(flow_next(&flow, &part), FLOW_DONE);
	ASSERT_EQ(io.result, -EDQUOT);
	ASSERT_EQ(progress_of(&io)->written_end, sizeof(data));
}

TEST(a_write_whose_first_stripe_fails_reports_that_a_later_one_changed_the_file)
{
	struct bbio_io io = {.op = BBIO_WRITE, .file.shard = HOME, .buffer = data, .size = sizeof(data)};
	struct bbio_io first, second;

	flow_start(&flow, &client, NULL, &io);
	flow.segment = (struct bb_segment){.generation = 1,
					   .end = BB_GIB,
					   .stripe_bytes = sizeof(data) / 2,
					   .width = 1,
					   .pattern = {{.shard = HOLDER}}};
	answer_next(BB_OP_PLACE, 0);
	ASSERT_EQ(flow_next(&flow, &first), FLOW_SEND);
	ASSERT_EQ(flow_next(&flow, &second), FLOW_SEND);
	piece_fail(&first, -ENOSPC);
	flow_answer(&flow, &first);
	second.result = (ssize_t)second.size;
	progress_of(&second)->written_end = sizeof(data);
	flow_answer(&flow, &second);

	answer_next(BB_OP_SETTLE, 0);
	ASSERT_EQ(flow.call.request.arg.flags, BB_SETTLE_WROTE | BB_SETTLE_FELL_SHORT);
	ASSERT_EQ(flow.call.request.offset, 0);
	ASSERT_EQ(flow_next(&flow, &first), FLOW_DONE);
	ASSERT_EQ(io.result, -ENOSPC);
}
