#include <errno.h>
#include <string.h>

#include "unit/unit.h"
#include "util/crc32c.h"
#include "util/pool.h"
#include "util/units.h"
#include "util/util.h"

TEST(sizes_read_in_every_documented_spelling)
{
	static const struct {
		const char *text;
		uint64_t bytes;
	} cases[] = {
		{"0", 0},
		{"4096", 4096},
		{"1g", BB_GIB},
		{"1GiB", BB_GIB},
		{"1GB", 1000000000},
		{"3.5TB", 3500000000000},
		{"1.5 kib", 1536},
		{".5M", 512 * BB_KIB},
		{"400MiB/s", 400 * BB_MIB},
		{"2 mb/S", 2000000},
		{" 7 B\r\n", 7},
		{"100/s", 100},
	};

	for (size_t i = 0; i < BB_COUNT_OF(cases); i++) {
		uint64_t bytes = 1;

		ASSERT_EQ(bb_parse_size(cases[i].text, &bytes, NULL), 0);
		ASSERT_EQ(bytes, cases[i].bytes);
	}
}

TEST(a_bad_size_is_refused_with_its_text_quoted)
{
	static const char *const cases[] = {
		"",
		"G",
		"-1G",
		"1,5G",
		"1.2.3",
		"1.5",
		"1e9",
		"0x10",
		"1GG",
		"1 Gbit",
		"1G/min",
		"9999999999T",
		"99999999999999999999999999999999999999999999",
	};

	for (size_t i = 0; i < BB_COUNT_OF(cases); i++) {
		struct bb_error error;
		uint64_t bytes;

		ASSERT_EQ(bb_parse_size(cases[i], &bytes, &error), -EINVAL);
		CU_ASSERT(error.text[0] == '"' && strncmp(error.text + 1, cases[i], strlen(cases[i])) == 0);
	}
}

TEST(a_time_needs_a_unit_unless_one_is_implied)
{
	uint64_t ns;

	ASSERT_EQ(bb_parse_time("20us", 0, &ns, NULL), 0);
	ASSERT_EQ(ns, 20000);
	ASSERT_EQ(bb_parse_time("1.5 ms", 0, &ns, NULL), 0);
	ASSERT_EQ(ns, 1500000);
	ASSERT_EQ(bb_parse_time("20", 0, &ns, NULL), -EINVAL);
	ASSERT_EQ(bb_parse_time("0.25", BB_NS_PER_SEC, &ns, NULL), 0);
	ASSERT_EQ(ns, 250000000);
}

TEST(a_count_is_whole_and_within_bounds)
{
	uint64_t count;

	ASSERT_EQ(bb_parse_count("12", 1, 12, &count, NULL), 0);
	ASSERT_EQ(count, 12);
	ASSERT_EQ(bb_parse_count("13", 1, 12, &count, NULL), -EINVAL);
	ASSERT_EQ(bb_parse_count("0", 1, 12, &count, NULL), -EINVAL);
	ASSERT_EQ(bb_parse_count("1.0", 1, 12, &count, NULL), -EINVAL);
	ASSERT_EQ(bb_parse_count("4 nodes", 1, 12, &count, NULL), -EINVAL);
}

TEST(an_error_stays_on_one_line)
{
	struct bb_error error;

	ASSERT_EQ(bb_fail(&error, -EIO, "a%sb", "\n\033"), -EIO);
	CU_ASSERT_STRING_EQUAL(error.text, "a??b");
}

TEST(crc32c_gives_the_standard_check_value_whole_or_in_parts)
{
	ASSERT_EQ(bb_crc32c(0, "123456789", 9), 0xe3069283);
	ASSERT_EQ(bb_crc32c(bb_crc32c(0, "1234", 4), "56789", 5), 0xe3069283);
}

TEST(a_pool_hands_out_separate_objects_and_reuses_the_latest)
{
	static int *objects[10000];
	struct bb_pool pool;

	bb_pool_init(&pool, 100);
	for (int i = 0; i < 10000; i++) {
		objects[i] = bb_pool_get(&pool);
		objects[i][0] = objects[i][24] = i;
	}
	for (int i = 0; i < 10000; i++) {
		ASSERT_EQ(objects[i][0] + objects[i][24], 2 * i);
	}
	bb_pool_put(&pool, objects[77]);
	CU_ASSERT_PTR_EQUAL(bb_pool_get(&pool), objects[77]);
	bb_pool_destroy(&pool);
}

TEST(each_way_to_checksum_blocks_agrees_with_one_block_at_a_time)
{
	static char bytes[11 * BB_CRC_BLOCK_BYTES + 1];
	uint32_t best[11], abreast[11];

	for (size_t i = 0; i < sizeof(bytes); i++) {
		bytes[i] = (char)(i * i >> 7);
	}
	bb_crc32c_blocks(bytes + 1, 11, best);
	for (size_t i = 0; i < 11; i++) {
		ASSERT_EQ(best[i], bb_crc32c(0, bytes + 1 + i * BB_CRC_BLOCK_BYTES, BB_CRC_BLOCK_BYTES));
	}
	ASSERT_EQ(bb_crc32c_blocks_abreast(bytes + 1, 11, abreast), 8);
	ASSERT_EQ(memcmp(abreast, best, 8 * sizeof(best[0])), 0);
}
