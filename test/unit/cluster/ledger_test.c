#include <stdlib.h>
#include <string.h>

#include "cluster/ledger.h"
#include "unit/unit.h"
#include "util/random.h"
#include "util/util.h"

#define DAY_NS (86400 * BB_NS_PER_SEC)

static void
count_news(void *count, const struct ledger_entry *entry)
{
	(void)entry;
	++*(unsigned *)count;
}

/* Returns how many were news. */
static unsigned
copy(const struct ledger *from, struct ledger *to, uint64_t now_ns)
{
	unsigned count = 0;
	char *lines;
	size_t size;
	FILE *stream = open_memstream(&lines, &size);

	LEDGER_EACH(entry, from)
	{
		ledger_write_line(entry, stream);
	}
	fclose(stream);
	ledger_merge_lines(to, lines, now_ns, count_news, &count);
	free(lines);
	return count;
}

TEST(copies_that_have_met_are_equal_whatever_the_order)
{
	struct ledger ledgers[4] = {0};
	uint64_t random = 1;

	for (unsigned step = 0; step < 2000; step++) {
		struct ledger *one = &ledgers[bb_random_below(&random, 4)];
		char key[8], value[8];

		snprintf(key, sizeof(key), "k%u", (unsigned)bb_random_below(&random, 20));
		snprintf(value, sizeof(value), "%u", step);
		CU_ASSERT_PTR_NOT_NULL(ledger_put(one, key, value, 0, bb_random_below(&random, 50)));
		if (step % 16 == 0) {
			copy(one, &ledgers[bb_random_below(&random, 4)], 0);
		}
	}
	CU_ASSERT(ledgers[0].digest != ledgers[1].digest);
	for (unsigned i = 0; i < 7; i++) {
		copy(&ledgers[i % 4], &ledgers[(i + 1) % 4], 0);
	}
	for (unsigned i = 1; i < 4; i++) {
		ASSERT_EQ(ledgers[i].digest, ledgers[0].digest);
		ASSERT_EQ(copy(&ledgers[i], &ledgers[0], 0) + copy(&ledgers[0], &ledgers[i], 0), 0);
		ledger_clear(&ledgers[i]);
	}
	ledger_clear(&ledgers[0]);
}

TEST(a_later_write_wins_even_on_a_clock_that_is_behind)
{
	struct ledger ahead = {0}, behind = {0};

	ledger_put(&ahead, "policy", "1", 0, DAY_NS);
	copy(&ahead, &behind, 5);
	ledger_put(&behind, "policy", "2", 0, 6);
	ASSERT_EQ(copy(&behind, &ahead, DAY_NS), 1);
	CU_ASSERT_STRING_EQUAL(ledger_find(&ahead, "policy")->value, "2");
	ledger_clear(&ahead);
	ledger_clear(&behind);
}

TEST(an_entry_that_has_expired_goes_and_does_not_come_back)
{
	struct ledger tidy = {0}, stale = {0}, older = {0};

	ledger_put(&older, "job", "set", 0, 1);
	ledger_put(&tidy, "job", "gone", 1, 2);
	copy(&tidy, &stale, 2);
	ledger_expire(&tidy, DAY_NS);
	CU_ASSERT_PTR_NOT_NULL(ledger_find(&tidy, "job"));
	ledger_expire(&tidy, 2 * DAY_NS);
	ASSERT_EQ(copy(&stale, &tidy, 2 * DAY_NS), 0);
	ASSERT_EQ(tidy.digest, 0);
	ASSERT_EQ(copy(&stale, &older, 2 * DAY_NS), 1);
	ledger_clear(&stale);
	ledger_clear(&older);
}

TEST(malformed_lines_are_passed_over)
{
	char lines[] =
		"no tab\n\t0000000000000001 0 1\na\t1 0 1\na\t000000000000000g 0 1\na\t0000000000000001 0\n"
		"a\tffffffffffffffff 0 1\n\ngood\t0000000000000001 0 1";
	struct ledger ledger = {0};
	unsigned count = 0;

	ledger_merge_lines(&ledger, lines, 0, count_news, &count);
	ASSERT_EQ(count, 1);
	CU_ASSERT_PTR_NOT_NULL(ledger_find(&ledger, "good"));
	ledger_clear(&ledger);
}
