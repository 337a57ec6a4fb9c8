#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cluster/fields.h"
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
	char *lines = ledger_lines(from);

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
		"a\t0000000000000001 0 @1/1\t\"x\":1\na\t0000000000000001 0 "
		"@0000000000000001/0000000000000001\n"
		"a\t0000000000000001 0 @0000000000000001/0000000000000001\tx\n"
		"a\tffffffffffffffff 0 1\n\ngood\t0000000000000001 0 1";
	struct ledger ledger = {0};
	unsigned count = 0;

	ledger_merge_lines(&ledger, lines, 0, count_news, &count);
	ASSERT_EQ(count, 1);
	CU_ASSERT_PTR_NOT_NULL(ledger_find(&ledger, "good"));
	ledger_clear(&ledger);
}

/* ---- Fields ---- */

/* The key's fields as an object, or "none". It lasts until the next call. */
static const char *
object_at(const struct ledger *ledger, const char *key)
{
	static char text[256];
	struct fields fields = {0};
	const struct ledger_entry *entry = ledger_find(ledger, key);
	char *object =
		entry != NULL && fields_read(&fields, entry->value, 0, 0) ? fields_object(&fields) : NULL;

	snprintf(text, sizeof(text), "%s", object != NULL ? object : "none");
	free(object);
	return text;
}

/* Each sends all that it has, and then what the other's entries have made it amend. */
static void
meet(struct ledger *a, struct ledger *b, uint64_t now_ns)
{
	copy(a, b, now_ns);
	copy(b, a, now_ns);
	copy(a, b, now_ns);
}

TEST(changes_to_different_fields_both_stay)
{
	struct ledger a = {.writer = 1}, b = {.writer = 2};

	ledger_put_fields(&a, "job", "\"size\":1\t\"user\":\"x\"", 10);
	meet(&a, &b, 10);
	ledger_put_fields(&a, "job", "\"size\":2", 20);
	ledger_put_fields(&b, "job", "\"cap\":3", 30);
	meet(&a, &b, 30);
	CU_ASSERT_STRING_EQUAL(object_at(&a, "job"), "{\"cap\":3,\"size\":2,\"user\":\"x\"}");
	ASSERT_EQ(a.digest, b.digest);
	ledger_clear(&a);
	ledger_clear(&b);
}

TEST(a_copy_that_was_away_for_a_week_undoes_no_deletion_and_loses_no_change)
{
	struct ledger here = {.writer = 1}, away = {.writer = 2};

	ledger_put_fields(&here, "gone", "\"size\":1", 10);
	ledger_put_fields(&away, "again", "\"size\":1\t\"user\":\"x\"", 20);
	meet(&here, &away, 20);
	ledger_put_fields(&away, "unheard", "\"size\":5", 30);
	ledger_put_fields(&here, "gone", FIELDS_DELETED, 40);
	ledger_put_fields(&here, "again", FIELDS_DELETED, 50);
	ledger_expire(&here, 2 * DAY_NS);
	ASSERT_EQ(HASH_COUNT(here.entries), 2); /* a "seen/" entry for each writer */
	ledger_put_fields(&here, "again", "\"cap\":3", 3 * DAY_NS);

	meet(&away, &here, 7 * DAY_NS);
	ASSERT_EQ(here.digest, away.digest);
	CU_ASSERT_STRING_EQUAL(object_at(&away, "gone"), "none");
	CU_ASSERT_STRING_EQUAL(object_at(&away, "again"), "{\"cap\":3}");
	CU_ASSERT_STRING_EQUAL(object_at(&here, "unheard"), "{\"size\":5}");
	ledger_clear(&here);
	ledger_clear(&away);
}

TEST(the_deletion_of_what_came_through_etcd_alone_does_not_expire)
{
	struct ledger here = {.writer = 1}, away = {.writer = 2};

	ledger_merge(&here, "job", ledger_put_fields(&away, "job", "\"size\":1", 10)->text, 10);
	ledger_put_fields(&here, "job", "\"size\":2", 20);
	ledger_put_fields(&here, "job", FIELDS_DELETED, 30);
	ledger_expire(&here, 7 * DAY_NS);
	meet(&away, &here, 7 * DAY_NS);
	CU_ASSERT_STRING_EQUAL(object_at(&away, "job"), "none");
	ledger_clear(&here);
	ledger_clear(&away);
}

/* Gives `to` one entry of `from`, as etcd would, and checks that etcd would take the result for the later. */
static void
pass_one(const struct ledger *from, struct ledger *to, const char *key)
{
	const struct ledger_entry *sent = ledger_find(from, key);

	if (sent != NULL && from != to) {
		ledger_merge(to, key, sent->text, 0);
		CU_ASSERT(strcmp(ledger_find(to, key)->text, sent->text) >= 0);
	}
}

/*
 * Beside each copy runs a twin that takes the same steps but never drops a deletion.
 * Whatever the twins end with must be there.
 */
TEST(dropping_deletions_loses_no_field_and_copies_still_end_equal)
{
	for (uint64_t seed = 1; seed <= 200; seed++) {
		struct ledger copies[4] = {0}, twins[4] = {0};
		uint64_t random = seed;
		char key[8], words[32];

		for (unsigned step = 0; step < 120; step++) {
			unsigned one = bb_random_below(&random, 4), other = bb_random_below(&random, 4);
			unsigned action = bb_random_below(&random, 10);
			uint64_t now_ns = (step + 1) * UINT64_C(1000);

			copies[one].writer = twins[one].writer = one + 1;
			snprintf(key, sizeof(key), "k%u", (unsigned)bb_random_below(&random, 4));
			snprintf(words, sizeof(words), "\"f%u\":%u", (unsigned)bb_random_below(&random, 3),
				 step);
			if (action < 6) {
				ledger_put_fields(&copies[one], key, action < 2 ? FIELDS_DELETED : words,
						  now_ns);
				ledger_put_fields(&twins[one], key, action < 2 ? FIELDS_DELETED : words,
						  now_ns);
			} else if (action == 6) {
				ledger_expire(&copies[one], 2 * DAY_NS);
			} else if (action == 7) {
				pass_one(&copies[one], &copies[other], key);
				pass_one(&twins[one], &twins[other], key);
			} else {
				copy(&copies[one], &copies[other], 0);
				copy(&twins[one], &twins[other], 0);
			}
		}
		for (unsigned i = 0; i < 12; i++) {
			meet(&copies[i % 4], &copies[(i + 1) % 4], 0);
			meet(&twins[i % 4], &twins[(i + 1) % 4], 0);
		}
		LEDGER_EACH(entry, &twins[0]) {
			struct fields wanted = {0}, found = {0};
			const struct ledger_entry *kept = ledger_find(&copies[0], entry->key);

			fields_read(&wanted, entry->value, 0, 0);
			fields_read(&found, kept != NULL ? kept->value : "", 0, 0);
			FIELDS_EACH(field, &wanted) {
				const struct field *there = fields_find(&found, field);

				CU_ASSERT(field_is_deletion(field) ||
					  (there != NULL && field_equals(there, field)));
			}
		}
		for (unsigned i = 4; i-- > 0;) {
			ASSERT_EQ(copies[i].digest, copies[0].digest);
			ledger_clear(&copies[i]);
			ledger_clear(&twins[i]);
		}
	}
}
