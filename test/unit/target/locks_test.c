#include <errno.h>

#include "meta/clients/locks.h"
#include "unit/unit.h"
#include "util/random.h"

#define OWNERS 3
#define BYTES 24
#define INO 7

static struct records none_kept;
static struct lock_table table = {.records = &none_kept};

/* The model: what each owner has on each byte. */
static uint16_t held[OWNERS][BYTES];

static bool
model_conflicts(unsigned who, const struct bb_lock *lock)
{
	for (unsigned other = 0; other < OWNERS; other++) {
		for (uint64_t at = lock->start; at <= lock->end && other != who; at++) {
			if (lock->type != BB_LOCK_NONE && held[other][at] != BB_LOCK_NONE &&
			    (lock->type == BB_LOCK_EXCLUSIVE || held[other][at] == BB_LOCK_EXCLUSIVE)) {
				return true;
			}
		}
	}
	return false;
}

static unsigned
model_ranges(unsigned who)
{
	unsigned count = 0;

	for (unsigned at = 0; at < BYTES; at++) {
		count += held[who][at] != BB_LOCK_NONE && (at == 0 || held[who][at - 1] != held[who][at]);
	}
	return count;
}

TEST(random_range_locks_agree_with_a_map_of_bytes)
{
	struct lock_owner owners[OWNERS] = {0};
	uint64_t seed = 1;

	for (unsigned i = 0; i < OWNERS * BYTES; i++) {
		held[i / BYTES][i % BYTES] = BB_LOCK_NONE;
	}
	for (int step = 0; step < 50000; step++) {
		unsigned who = bb_random_below(&seed, OWNERS);
		struct bb_lock lock = {.start = bb_random_below(&seed, BYTES),
				       .type = bb_random_below(&seed, 3)};

		lock.end = lock.start + bb_random_below(&seed, BYTES - lock.start);

		struct bb_lock found = lock;
		bool conflicts = model_conflicts(who, &lock);

		locks_test(&table, &owners[who], INO, &found);
		ASSERT_EQ(found.type != BB_LOCK_NONE, conflicts);
		ASSERT_EQ(locks_set(&table, &owners[who], INO, &lock), conflicts ? -EAGAIN : 0);
		for (uint64_t at = lock.start; at <= lock.end && !conflicts; at++) {
			held[who][at] = lock.type;
		}
		ASSERT_EQ(owners[who].count, model_ranges(who));
	}
	for (unsigned who = 0; who < OWNERS; who++) {
		locks_drop_all(&table, &owners[who]);
	}
}

TEST(flock_and_fcntl_locks_do_not_meet)
{
	const struct bb_lock flock = {.end = INT64_MAX, .kind = BB_LOCK_FLOCK, .type = BB_LOCK_EXCLUSIVE};
	const struct bb_lock range = {.end = INT64_MAX, .kind = BB_LOCK_PROCESS, .type = BB_LOCK_EXCLUSIVE};
	struct lock_owner a = {0}, b = {0};

	ASSERT_EQ(locks_set(&table, &a, INO, &flock), 0);
	ASSERT_EQ(locks_set(&table, &b, INO, &range), 0);
	ASSERT_EQ(locks_set(&table, &b, INO, &flock), -EAGAIN);
	ASSERT_EQ(locks_set(&table, &a, INO, &range), -EAGAIN);
	locks_drop_on_close(&table, &b, INO);
	ASSERT_EQ(locks_set(&table, &a, INO, &range), 0);
	locks_drop_all(&table, &a);
}

TEST(too_many_locks_are_refused_and_can_still_be_given_up)
{
	struct lock_owner owner = {0};
	const struct bb_lock lock = {.type = BB_LOCK_SHARED};
	uint64_t ino = 0;

	while (ino < 1000000 && locks_set(&table, &owner, ++ino, &lock) == 0) {
	}
	ASSERT_EQ(locks_set(&table, &owner, ino, &lock), -ENOLCK);
	ASSERT_EQ(locks_set(&table, &owner, 1, &(struct bb_lock){.type = BB_LOCK_NONE}), 0);
	ASSERT_EQ(locks_set(&table, &owner, ino, &(struct bb_lock){.end = 9, .type = BB_LOCK_SHARED}), 0);
	ASSERT_EQ(
		locks_set(&table, &owner, ino, &(struct bb_lock){.start = 4, .end = 4, .type = BB_LOCK_NONE}),
		-ENOLCK);
	ASSERT_EQ(
		locks_set(&table, &owner, ino, &(struct bb_lock){.start = 4, .end = 9, .type = BB_LOCK_NONE}),
		0);
	locks_drop_all(&table, &owner);
}
