#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proto/proto.h"
#include "unit/unit.h"
#include "util/crc32c.h"
#include "util/random.h"
#include "util/util.h"

static int
decode(struct bb_request request, const void *payload, size_t size, struct bb_payload *parts)
{
	request.length = sizeof(request) + size;
	return bb_request_decode(&request, payload, parts);
}

TEST(a_record_is_framed_only_when_it_is_whole_and_of_a_possible_length)
{
	uint32_t length = 83;

	ASSERT_EQ(bb_record_frame(&length, 3, 80, 1000), 0);
	ASSERT_EQ(bb_record_frame(&length, 87, 80, 1000), 0);
	ASSERT_EQ(bb_record_frame(&length, 88, 80, 1000), 88);
	ASSERT_EQ(bb_record_frame(&length, 4, 84, 1000), -EPROTO);
	ASSERT_EQ(bb_record_frame(&length, 4, 80, 82), -EPROTO);
}

TEST(a_payload_splits_into_strings_and_data)
{
	struct bb_payload parts;

	ASSERT_EQ(decode((struct bb_request){.op = BB_OP_SETXATTR}, "a/b\0user.x\0value", 16, &parts), 0);
	CU_ASSERT_STRING_EQUAL(parts.strings[0], "a/b");
	CU_ASSERT_STRING_EQUAL(parts.strings[1], "user.x");
	ASSERT_EQ(parts.data_bytes, 5);
	ASSERT_EQ(memcmp(parts.data, "value", 5), 0);
}

TEST(a_request_of_the_wrong_shape_is_refused)
{
	static char long_path[BB_PATH_MAX + 1];
	struct bb_payload parts;

	memset(long_path, 'a', BB_PATH_MAX);
	ASSERT_EQ(decode((struct bb_request){.op = BB_OP_STAT}, long_path + 1, BB_PATH_MAX, &parts), 0);
	ASSERT_EQ(decode((struct bb_request){.op = BB_OP_STAT}, long_path, BB_PATH_MAX + 1, &parts), -EINVAL);
	ASSERT_EQ(decode((struct bb_request){.op = BB_OP_STAT}, "abc", 3, &parts), -EINVAL);
	ASSERT_EQ(decode((struct bb_request){.op = BB_OP_STAT}, "a\0b", 3, &parts), -EINVAL);
	ASSERT_EQ(decode((struct bb_request){.op = BB_OP_STAT, .flags = BB_FLAG_RMA}, "", 1, &parts),
		  -EINVAL);
	ASSERT_EQ(decode((struct bb_request){.op = BB_OP_STAT, .flags = 0x8000}, "", 1, &parts), -EINVAL);
	ASSERT_EQ(decode((struct bb_request){.op = BB_OP_SETLK}, "", 1, &parts), -EINVAL);
	ASSERT_EQ(decode((struct bb_request){.op = BB_OP_WRITE, .size = 4}, "abc", 3, &parts), -EINVAL);
	ASSERT_EQ(decode((struct bb_request){.op = BB_OP_READ, .size = BB_MIB}, "", 0, &parts), -EINVAL);
	ASSERT_EQ(decode((struct bb_request){.op = BB_OP_END}, "", 0, &parts), -ENOSYS);
}

TEST(what_is_accepted_of_random_bytes_lies_inside_them)
{
	uint64_t seed = 1;
	unsigned accepted = 0;

	for (int round = 0; round < 100000; round++) {
		size_t size = bb_random_below(&seed, 48);
		char *payload = malloc(size + !size);
		struct bb_request request = {.op = bb_random_below(&seed, BB_OP_END + 1),
					     .flags = bb_random_below(&seed, 4),
					     .size = size};
		struct bb_payload parts;

		for (size_t i = 0; i < size; i++) {
			payload[i] = (char)bb_random_below(&seed, 4);
		}
		if (decode(request, payload, size, &parts) == 0) {
			accepted++;
			CU_ASSERT(strlen(parts.strings[0]) + strlen(parts.strings[1]) + parts.data_bytes <=
				  size);
			CU_ASSERT_PTR_EQUAL((const char *)parts.data + parts.data_bytes, payload + size);
		}
		free(payload);
	}
	CU_ASSERT(accepted > 1000);
}

TEST(the_checksum_is_the_crc_of_the_crcs_of_each_blocks_part)
{
	enum {
		BLOCKS = 100,
		SKEW = 1000,
		SIZE = (BLOCKS - 1) * BB_BLOCK_SIZE
	};
	static char file[BLOCKS * BB_BLOCK_SIZE];
	uint32_t expected[BLOCKS], listed[BLOCKS];
	uint64_t seed = 2;

	for (size_t i = 0; i < sizeof(file); i++) {
		file[i] = (char)bb_random(&seed);
	}
	for (size_t i = 0; i < BLOCKS; i++) {
		size_t from = bb_max(i * BB_BLOCK_SIZE, SKEW);

		expected[i] = bb_crc32c(0, file + from, bb_min((i + 1) * BB_BLOCK_SIZE, SKEW + SIZE) - from);
	}
	ASSERT_EQ(bb_checksum(file + SKEW, SKEW, SIZE, listed), bb_crc32c(0, expected, sizeof(expected)));
	ASSERT_EQ(bb_checksum(file + SKEW, SKEW, SIZE, NULL), bb_crc32c(0, expected, sizeof(expected)));
	ASSERT_EQ(memcmp(listed, expected, sizeof(expected)), 0);
}
