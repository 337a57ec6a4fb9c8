#include "sim/fleet/fleet.h"

#include <stdlib.h>
#include <string.h>

#include "unit/unit.h"
#include "util/random.h"

#define START_NS (1000 * SECONDS) /* a rig's */

struct message {
	struct fleet_target *target;
	bool to_aggregator;
	uint64_t due_ms;
	size_t count;
	TAILQ_ENTRY(message) link;
	uint64_t items[];
};

static void *
need(void *pointer)
{
	if (pointer == NULL) {
		abort();
	}
	return pointer;
}

static void
drop_aggregator(struct fleet *fleet)
{
	for (unsigned i = 0; i < fleet->count; i++) {
		fairshare_reporter_destroy(fleet->targets[i].reporter);
	}
	fairshare_aggregator_destroy(fleet->aggregator);
}

void
fleet_replace_aggregator(struct fleet *fleet)
{
	drop_aggregator(fleet);
	fleet->aggregator = need(fairshare_aggregator_create());
	for (unsigned i = 0; i < fleet->count; i++) {
		fleet->targets[i].reporter =
			need(fairshare_reporter_create(fleet->aggregator, &fleet->targets[i]));
	}
}

struct fleet *
fleet_create(unsigned count, const char *policy, uint64_t lambda_ms)
{
	struct fleet *fleet = need(malloc(sizeof(*fleet)));

	*fleet = (struct fleet){count, need(calloc(count, sizeof(*fleet->targets))), .lambda_ms = lambda_ms};
	TAILQ_INIT(&fleet->in_flight);
	for (unsigned i = 0; i < count; i++) {
		struct rig *rig = rig_create_told(policy, 1);
		struct fairshare_options options = fairshare_get_options(rig->fs);

		options.lambda_ms = lambda_ms;
		fairshare_set_options(rig->fs, &options);
		fairshare_set_cluster(rig->fs, count, count);
		fleet->targets[i] = (struct fleet_target){.fleet = fleet, .rig = rig};
	}
	fleet_replace_aggregator(fleet);
	return fleet;
}

void
fleet_destroy(struct fleet *fleet)
{
	for (struct message *message = TAILQ_FIRST(&fleet->in_flight), *next; message != NULL;
	     message = next) {
		next = TAILQ_NEXT(message, link);
		free(message);
	}
	drop_aggregator(fleet);
	for (unsigned i = 0; i < fleet->count; i++) {
		rig_destroy(fleet_rig(fleet, i));
	}
	free(fleet->targets);
	free(fleet);
}

static uint64_t
now_ns(const struct fleet *fleet)
{
	return START_NS + fleet->now_ms * MS;
}

/* A target runs only when something is about to happen to it. */
static struct rig *
catch_up(struct fleet_target *target)
{
	rig_run(target->rig, now_ns(target->fleet) - target->rig->now_ns);
	return target->rig;
}

static bool
happens(struct fleet *fleet, double chance)
{
	return (double)bb_random(&fleet->random) * 0x1p-64 < chance;
}

static void
send(struct fleet_target *target, bool to_aggregator, const void *items, size_t count, size_t item_bytes)
{
	struct fleet *fleet = target->fleet;
	uint64_t delay_ms = 1 + bb_random_below(&fleet->random,
						happens(fleet, fleet->late) ? fleet->lambda_ms * 3 / 2 : 2);

	fleet->messages++;
	fleet->message_bytes += count * item_bytes;
	if (target->cut_off || happens(fleet, fleet->lost)) {
		return;
	}
	struct message *message = need(malloc(sizeof(*message) + count * item_bytes));

	target->last_due_ms[to_aggregator] =
		bb_max(target->last_due_ms[to_aggregator], fleet->now_ms + delay_ms);
	*message =
		(struct message){target, to_aggregator, target->last_due_ms[to_aggregator], .count = count};
	memcpy(message->items, items, count * item_bytes);
	TAILQ_INSERT_TAIL(&fleet->in_flight, message, link);
}

static void
answer(void *target, const struct fairshare_part *parts, size_t count)
{
	send(target, false, parts, count, sizeof(*parts));
}

static void
deliver(struct fleet *fleet)
{
	for (struct message *message = TAILQ_FIRST(&fleet->in_flight), *next; message != NULL;
	     message = next) {
		next = TAILQ_NEXT(message, link);
		if (message->due_ms > fleet->now_ms) {
			continue;
		}
		if (!message->to_aggregator) {
			fairshare_take_parts(catch_up(message->target)->fs, (void *)message->items,
					     message->count, now_ns(fleet));
		} else if (fairshare_reporter_take(message->target->reporter, (void *)message->items,
						   message->count, now_ns(fleet)) != 0) {
			abort();
		}
		TAILQ_REMOVE(&fleet->in_flight, message, link);
		free(message);
	}
}

static void
begin_round(struct fleet *fleet)
{
	for (struct fleet_target *target = fleet->targets; target < fleet->targets + fleet->count; target++) {
		struct fairshare_count *counts;
		size_t count;

		if (fairshare_count(catch_up(target)->fs, now_ns(fleet), &counts, &count) != 0) {
			abort();
		}
		send(target, true, counts, count, sizeof(*counts));
		free(counts);
	}
	fleet->settle_ms = fleet->now_ms + fleet->lambda_ms / 4;
}

static void
catch_all_up(struct fleet *fleet)
{
	for (unsigned i = 0; i < fleet->count; i++) {
		catch_up(&fleet->targets[i]);
	}
}

void
fleet_run(struct fleet *fleet, uint64_t ms)
{
	for (; ms > 0; ms--) {
		fleet->now_ms++;
		if (fleet->each_ms != NULL) {
			catch_all_up(fleet);
			fleet->each_ms(fleet);
		}
		deliver(fleet);
		if (fleet->now_ms % fleet->lambda_ms == 0) {
			begin_round(fleet);
		} else if (fleet->settle_ms != 0 && (fleet->now_ms >= fleet->settle_ms ||
						     (fleet->now_ms % fleet->lambda_ms >= 2 &&
						      fairshare_aggregator_has_all(fleet->aggregator)))) {
			fleet->settle_ms = 0;
			fairshare_aggregator_settle(fleet->aggregator, now_ns(fleet), fleet->lambda_ms * MS,
						    answer);
		}
	}
	catch_all_up(fleet);
}

void
fleet_measure(struct fleet *fleet, uint64_t ms)
{
	for (unsigned i = 0; i < fleet->count; i++) {
		rig_measure(fleet_rig(fleet, i), 0);
	}
	fleet_run(fleet, ms);
}

double
fleet_rate(const struct fleet *fleet, const char *id)
{
	double rate = 0;

	for (unsigned i = 0; i < fleet->count; i++) {
		for (const struct rig_load *load = fleet_rig(fleet, i)->loads; load != NULL;
		     load = load->next) {
			rate += strcmp(load->id, id) == 0 ? rig_rate(fleet_rig(fleet, i), load) : 0;
		}
	}
	return rate;
}

void
fleet_limit_job(struct fleet *fleet, const char *id, struct fairshare_limits limits)
{
	for (unsigned i = 0; i < fleet->count; i++) {
		ASSERT_EQ(rig_limit_job(fleet_rig(fleet, i), id, limits, NULL), 0);
	}
}
