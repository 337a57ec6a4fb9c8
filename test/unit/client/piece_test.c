#include <errno.h>
#include <string.h>

#include "core/client.h"
#include "core/request/piece.h"
#include "unit/unit.h"
#include "util/util.h"

#define PIECE (128 * BB_KIB)

static struct bbio client;
static char data[BB_MIB];
static union {
	struct bb_request request;
	char room[BB_REQUEST_MAX];
} record;

/* Sends all of an operation, and returns in how many pieces. */
static size_t
cut(struct bbio_io *io, struct piece *pieces)
{
	size_t count = 0;

	for (; piece_next(io, PIECE, &pieces[count]); count++) {
		piece_encode(&pieces[count], 0, &record.request);
	}
	return count;
}

static void
answer(const struct piece *piece, int status)
{
	piece_answer(piece, &(struct bb_reply){.length = sizeof(struct bb_reply), .status = (int16_t)status});
}

TEST(an_unaligned_write_is_cut_between_blocks)
{
	struct bbio_io io = {.op = BBIO_WRITE, .buffer = data, .size = 3 * PIECE, .offset = 100};
	struct piece pieces[8];

	piece_begin(&client, &io);
	ASSERT_EQ(cut(&io, pieces), 4);
	ASSERT_EQ(pieces[1].start, PIECE - 100);
	ASSERT_EQ(pieces[3].size, 100);
	CU_ASSERT(pieces[2].rma && !pieces[3].rma);
}

TEST(a_result_ends_at_the_first_failed_piece_whatever_the_order_of_replies)
{
	struct bbio_io io = {.op = BBIO_WRITE, .buffer = data, .size = 4 * PIECE};
	struct piece pieces[8];

	piece_begin(&client, &io);
	ASSERT_EQ(cut(&io, pieces), 4);
	answer(&pieces[3], -EIO);
	answer(&pieces[1], -ENOSPC);
	answer(&pieces[2], 0);
	answer(&pieces[0], 0);
	CU_ASSERT(piece_conclude(&io));
	ASSERT_EQ(io.result, PIECE);
	ASSERT_EQ(io.error, -ENOSPC);
}

TEST(a_read_that_keeps_failing_its_checksum_asks_the_target_and_then_gives_eio)
{
	struct bbio_io io = {.op = BBIO_READ, .buffer = data, .size = 8};
	const struct {
		struct bb_reply reply;
		char bytes[8];
	} damaged = {{.length = sizeof(damaged), .checksum = 1, .value = 8}, "secret!"};
	struct piece pieces[2];
	int rounds = 0;

	piece_begin(&client, &io);
	do {
		ASSERT_EQ(cut(&io, pieces), 1);
		ASSERT_EQ(!!(record.request.flags & BB_FLAG_VERIFY), rounds > 0);
		piece_answer(&pieces[0], &damaged.reply);
	} while (++rounds < 10 && !piece_conclude(&io));
	ASSERT_EQ(rounds, 3);
	ASSERT_EQ(io.result, -EIO);
	CU_ASSERT(memcmp(data, damaged.bytes, 7) != 0);
}

TEST(a_resent_operation_says_so_and_keeps_its_request_id)
{
	struct bbio_io io = {.op = OP_APPEND, .buffer = data, .size = 8};
	struct piece pieces[2];

	client.next_request_id = client_draw_number();
	piece_begin(&client, &io);
	cut(&io, pieces);

	struct bb_request first = record.request;

	piece_rewind(&io);
	cut(&io, pieces);
	ASSERT_EQ(first.flags, 0);
	ASSERT_EQ(record.request.flags, BB_FLAG_RESENT);
	ASSERT_EQ(record.request.request_id, first.request_id);
}

TEST(a_write_that_loses_a_piece_sends_the_same_one_again_and_goes_on_from_where_it_was)
{
	struct bbio_io io = {.op = BBIO_WRITE, .buffer = data, .size = 4 * PIECE};
	struct piece first, second, rest;

	piece_begin(&client, &io);
	piece_next(&io, PIECE, &first);
	piece_encode(&first, 0, &record.request);

	struct bb_request original = record.request;

	piece_next(&io, PIECE, &second);
	piece_encode(&second, 1, &record.request);
	answer(&second, 0);
	piece_lose(&first);
	piece_encode(&first, 0, &record.request);
	original.flags |= BB_FLAG_RESENT;
	CU_ASSERT(memcmp(&original, &record.request, sizeof(original)) == 0);

	CU_ASSERT(piece_next(&io, 4 * PIECE, &rest) && rest.start == 2 * PIECE);
	piece_encode(&rest, 1, &record.request);
	CU_ASSERT_FALSE(record.request.flags & BB_FLAG_RESENT);
	answer(&first, 0);
	answer(&rest, 0);
	ASSERT_EQ(progress_of(&io)->in_flight, 0);
	CU_ASSERT(piece_conclude(&io) && io.result == 4 * PIECE);
}

TEST(each_try_of_a_write_whose_data_is_damaged_has_a_request_id_of_its_own)
{
	struct bbio_io io = {.op = BBIO_WRITE, .buffer = data, .size = 100};
	struct piece pieces[2];
	uint64_t request_ids[3];

	piece_begin(&client, &io);
	for (size_t i = 0; i < BB_COUNT_OF(request_ids); i++) {
		ASSERT_EQ(cut(&io, pieces), 1);
		request_ids[i] = record.request.request_id;
		answer(pieces, i < 2 ? -BB_ECHECKSUM : 0);
		ASSERT_EQ(piece_conclude(&io), i == 2);
	}
	CU_ASSERT(request_ids[0] != request_ids[1] && request_ids[1] != request_ids[2] &&
		  request_ids[2] != request_ids[0]);
}
