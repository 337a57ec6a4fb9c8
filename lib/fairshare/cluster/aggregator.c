/*
 * The aggregator. A node's part on a target is that target's part of its service. A limit's part follows
 * where it is used and where it is wanted, and a running balance of what the job has had against what it was
 * due raises or lowers all the parts, so that what one target leaves unused is not lost.
 */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <sys/queue.h>

#define HASH_NONFATAL_OOM 1
#include "util/hash.h"

#include "fairshare/cluster/parts.h"

/* A balance is worked off over this many λ, or over this long if that is more. */
#define REPAY_ROUNDS 2
#define REPAY_MIN_SEC 0.1

/* In parts of the limit: what those that want more divide among them, and what all do, to start from. */
#define CAP_FOR_HUNGRY 0.5
#define FLOOR_FOR_HUNGRY 0.1
#define FOR_ALL 0.05
/* A target that has had enough of a cap keeps a little more than it used. */
#define CAP_HEADROOM (1 + CAP_FOR_HUNGRY + 2 * FOR_ALL)

#define CAP_BOOST_MIN (1.0 / 16)
#define CAP_BOOST_MAX 64.0
#define FLOOR_BOOST_MIN 0.9
#define FLOOR_BOOST_MAX 2.0

struct account {
	uint64_t key;
	unsigned entries;
	double balance; /* what it has had beyond its limit */
	double limit_per_sec;
	uint64_t round; /* that `sum` is of */
	struct sum {
		double per_sec;
		double used;
		double limit_per_sec;
		double burst_sec;
		double hunger;
		double want;
		double boost;
		uint32_t targets;
	} sum;
	UT_hash_handle hh;
};

struct entry {
	struct fairshare_count count;
	struct account *account;
	double unsettled; /* used, and not yet in the balance. Below 0 if more was assumed than was used */
};

struct fairshare_reporter {
	struct fairshare_aggregator *aggregator;
	void *owner;
	struct entry *entries;
	struct fairshare_part *parts;
	size_t count;
	uint64_t heard_ns;
	bool heard;   /* in this round */
	bool awaited; /* it was heard in the last, and not yet in this */
	LIST_ENTRY(fairshare_reporter) link;
};

struct fairshare_aggregator {
	LIST_HEAD(, fairshare_reporter) reporters;
	struct account *accounts;
	unsigned awaited;
	uint64_t round;
	uint64_t settled_ns;
};

struct fairshare_aggregator *
fairshare_aggregator_create(void)
{
	return calloc(1, sizeof(struct fairshare_aggregator));
}

void
fairshare_aggregator_destroy(struct fairshare_aggregator *aggregator)
{
	free(aggregator);
}

struct fairshare_reporter *
fairshare_reporter_create(struct fairshare_aggregator *aggregator, void *owner)
{
	struct fairshare_reporter *reporter = calloc(1, sizeof(*reporter));

	if (reporter != NULL) {
		reporter->aggregator = aggregator;
		reporter->owner = owner;
		LIST_INSERT_HEAD(&aggregator->reporters, reporter, link);
	}
	return reporter;
}

static struct account *
hold_account(struct fairshare_aggregator *aggregator, uint64_t key)
{
	struct account *account;

	HASH_FIND(hh, aggregator->accounts, &key, sizeof(key), account);
	if (account == NULL && (account = calloc(1, sizeof(*account))) != NULL) {
		account->key = key;
		HASH_ADD(hh, aggregator->accounts, key, sizeof(key), account);
		if (account->hh.tbl == NULL) {
			free(account);
			return NULL;
		}
	}
	if (account != NULL) {
		account->entries++;
	}
	return account;
}

static void
drop_entries(struct fairshare_aggregator *aggregator, struct entry *entries, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (entries[i].account != NULL && --entries[i].account->entries == 0) {
			HASH_DEL(aggregator->accounts, entries[i].account);
			free(entries[i].account);
		}
	}
	free(entries);
}

static void
replace_entries(struct fairshare_reporter *reporter, struct entry *entries, struct fairshare_part *parts,
		size_t count)
{
	drop_entries(reporter->aggregator, reporter->entries, reporter->count);
	free(reporter->parts);
	reporter->entries = entries;
	reporter->parts = parts;
	reporter->count = count;
	reporter->aggregator->awaited -= reporter->awaited;
	reporter->awaited = false;
}

void
fairshare_reporter_destroy(struct fairshare_reporter *reporter)
{
	if (reporter != NULL) {
		replace_entries(reporter, NULL, NULL, 0);
		LIST_REMOVE(reporter, link);
		free(reporter);
	}
}

static bool
is_sound(const struct fairshare_count *count)
{
	const float values[] = {count->per_sec, count->latest, count->limit_per_sec, count->hunger};

	for (size_t i = 0; i < BB_COUNT_OF(values); i++) {
		if (!isfinite(values[i]) || values[i] < 0) {
			return false;
		}
	}
	return count->measure <= FAIRSHARE_LEVEL;
}

/* Takes over from the entry that the same key had before, if `old` is that. */
static bool
carry(struct fairshare_aggregator *aggregator, struct entry *entry, struct entry *old)
{
	if (old == NULL || old->count.key != entry->count.key) {
		entry->unsettled = entry->count.latest;
		entry->account = hold_account(aggregator, entry->count.key);
		return entry->account != NULL;
	}
	/* A total starts again when its limit is changed. */
	entry->unsettled = old->unsettled + (entry->count.total >= old->count.total
						     ? (double)(entry->count.total - old->count.total)
						     : entry->count.latest);
	entry->account = old->account;
	entry->account->entries++;
	return true;
}

int
fairshare_reporter_take(struct fairshare_reporter *reporter, const struct fairshare_count *counts,
			size_t count, uint64_t now_ns)
{
	struct entry *entries = calloc(count + 1, sizeof(*entries));
	struct fairshare_part *parts = calloc(count + 1, sizeof(*parts));
	int rc = entries != NULL && parts != NULL ? 0 : -ENOMEM;
	size_t old = 0;
	size_t done = 0;

	for (; rc == 0 && done < count; done++) {
		while (old < reporter->count && reporter->entries[old].count.key < counts[done].key) {
			old++;
		}
		entries[done].count = counts[done];
		if (!is_sound(&counts[done]) || (done > 0 && counts[done].key < counts[done - 1].key)) {
			rc = -EINVAL;
		} else if (!carry(reporter->aggregator, &entries[done],
				  old < reporter->count ? &reporter->entries[old] : NULL)) {
			rc = -ENOMEM;
		}
	}
	if (rc != 0) {
		drop_entries(reporter->aggregator, entries, done);
		free(parts);
		return rc;
	}
	replace_entries(reporter, entries, parts, count);
	reporter->heard_ns = now_ns;
	reporter->heard = true;
	return 0;
}

bool
fairshare_aggregator_has_all(const struct fairshare_aggregator *aggregator)
{
	return aggregator->awaited == 0;
}

/* ---- A round, step by step ---- */

#define EACH_ENTRY(entry, reporter) \
	for (struct entry * (entry) = (reporter)->entries; \
	     (entry) != NULL && (entry) < (reporter)->entries + (reporter)->count; (entry)++)

/* A target that was not heard is taken to have gone on as it was, until its next total says otherwise. */
static void
add_up(const struct fairshare_reporter *reporter, double elapsed_sec)
{
	EACH_ENTRY(entry, reporter)
	{
		const struct fairshare_count *count = &entry->count;
		struct sum *sum = &entry->account->sum;
		double used = reporter->heard ? entry->unsettled : count->per_sec * elapsed_sec;

		if (entry->account->round != reporter->aggregator->round) {
			entry->account->round = reporter->aggregator->round;
			*sum = (struct sum){.limit_per_sec = count->limit_per_sec};
		}
		entry->unsettled -= used;
		sum->used += count->measure == FAIRSHARE_LEVEL ? (double)count->total : used;
		sum->per_sec += count->per_sec;
		sum->limit_per_sec = fmin(sum->limit_per_sec, count->limit_per_sec);
		sum->burst_sec = count->burst_ms / 1e3;
		sum->hunger += count->hunger;
		sum->targets++;
	}
}

/* A job may run up a debt as large as its burst before it pays. */
static double
boost_cap(struct account *account, double horizon)
{
	const struct sum *sum = &account->sum;
	double burst = sum->burst_sec * sum->limit_per_sec;
	double most_owed = fmin(2.0 * (sum->targets - 1), CAP_BOOST_MAX) * horizon;

	account->balance = fmax(account->balance, -most_owed);
	if (sum->targets == 1) {
		account->balance = fmin(account->balance, burst); /* its own meter is exact */
	}
	return fmax(1 - (account->balance < 0 ? account->balance : fmax(account->balance - burst, 0)) /
				    horizon,
		    CAP_BOOST_MIN);
}

static double
boost_floor(struct account *account, double horizon)
{
	account->balance = fmin(fmax(account->balance, (1 - FLOOR_BOOST_MAX) * horizon),
				(1 - FLOOR_BOOST_MIN) * horizon);
	return account->sum.targets > 1 ? 1 - account->balance / horizon : 1;
}

static double
boost(struct account *account, enum fairshare_measure measure, double elapsed_sec, double repay_sec)
{
	double limit = account->sum.limit_per_sec;

	if (limit == 0) {
		return 1;
	}
	if (fabs(limit - account->limit_per_sec) > 0.1 * limit) {
		account->balance = 0; /* the round was partly under another limit, or none */
	} else {
		/*
		 * A job is owed nothing for a round in which it wanted no more, and an old credit then fades.
		 */
		double least = account->sum.hunger > 0 ? -INFINITY : fmin(account->balance, 0) / 2;

		account->balance = fmax(account->balance + account->sum.used - limit * elapsed_sec, least);
	}
	account->limit_per_sec = limit;
	return measure == FAIRSHARE_CAP ? boost_cap(account, limit * repay_sec)
					: boost_floor(account, limit * repay_sec);
}

static double
want_of(const struct entry *entry)
{
	const struct fairshare_count *count = &entry->count;
	const struct sum *sum = &entry->account->sum;
	bool is_cap = count->measure == FAIRSHARE_CAP;
	double want = count->per_sec + FOR_ALL * sum->limit_per_sec / sum->targets;

	if (count->hunger > 0) {
		return want + (is_cap ? CAP_FOR_HUNGRY : FLOOR_FOR_HUNGRY) * sum->limit_per_sec *
				      count->hunger / sum->hunger;
	}
	return is_cap ? want + (CAP_HEADROOM - 1) * count->per_sec : want;
}

static void
weigh(const struct fairshare_reporter *reporter, double elapsed_sec, double repay_sec)
{
	EACH_ENTRY(entry, reporter)
	{
		struct sum *sum = &entry->account->sum;

		sum->want += want_of(entry);
		if (sum->boost == 0) {
			sum->boost = boost(entry->account, entry->count.measure, elapsed_sec, repay_sec);
		}
	}
}

static void
divide(const struct fairshare_reporter *reporter)
{
	EACH_ENTRY(entry, reporter)
	{
		const struct sum *sum = &entry->account->sum;
		double part = sum->want > 0 ? want_of(entry) / sum->want : 1.0 / sum->targets;

		/*
		 * Half of what a cap owes goes to all alike. A job that visits its targets in turn would
		 * otherwise always find its allowance at the one that it has just left.
		 */
		if (entry->count.measure == FAIRSHARE_CAP && sum->boost > 1) {
			part += (1.0 / sum->targets - part) * (sum->boost - 1) / sum->boost / 2;
		}
		reporter->parts[entry - reporter->entries] = (struct fairshare_part){
			.key = entry->count.key,
			.part = entry->count.measure == FAIRSHARE_LEVEL
					? sum->used - (double)entry->count.total
					: part,
			.boost = (float)sum->boost,
			.targets = sum->targets,
		};
	}
}

void
fairshare_aggregator_settle(struct fairshare_aggregator *aggregator, uint64_t now_ns, uint64_t lambda_ns,
			    void (*answer)(void *owner, const struct fairshare_part *parts, size_t count))
{
	double elapsed_sec =
		(double)(aggregator->round > 0 ? now_ns - aggregator->settled_ns : lambda_ns) / BB_NS_PER_SEC;
	double repay_sec = fmax(REPAY_ROUNDS * (double)lambda_ns / BB_NS_PER_SEC, REPAY_MIN_SEC);
	struct fairshare_reporter *reporter;

	aggregator->round++;
	aggregator->settled_ns = now_ns;
	LIST_FOREACH(reporter, &aggregator->reporters, link) {
		if (!reporter->heard && now_ns - reporter->heard_ns > FS_SILENT_ROUNDS * lambda_ns) {
			replace_entries(reporter, NULL, NULL, 0);
		}
		add_up(reporter, elapsed_sec);
	}
	LIST_FOREACH(reporter, &aggregator->reporters, link) {
		weigh(reporter, elapsed_sec, repay_sec);
	}
	aggregator->awaited = 0;
	LIST_FOREACH(reporter, &aggregator->reporters, link) {
		reporter->awaited = reporter->heard;
		reporter->heard = false;
		if (reporter->awaited) {
			aggregator->awaited++;
			divide(reporter);
			answer(reporter->owner, reporter->parts, reporter->count);
		}
	}
}
