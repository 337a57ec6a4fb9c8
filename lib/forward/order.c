#include "forward/order.h"

#include <errno.h>
#include <stdlib.h>

#include "util/hash.h"

#define IDLE_STREAMS_MAX 1024

/* A run of this size has nothing to gain by waiting. */
#define LARGE_BYTES BB_MIB
/* A request that is further than this ahead of the lowest does not wait for it, nor for more rounds. */
#define NEAR_BYTES (64 * BB_MIB)
#define PASSES_MAX 32
/* Requests that keep arriving put a round off for no longer than this. */
#define WINDOWS_PER_ROUND 4

/* Gathering is judged after so many requests. It must save one in eight, and four more for each timeout. */
#define TRIAL_ITEMS 256
#define REST_ITEMS_MIN 1024
#define REST_ITEMS_MAX 65536

const char *const order_names[] = {"arrival", "aggregate", "shortest", NULL};

struct order_stream {
	struct order_key key;
	UT_hash_handle hh;
	TAILQ_ENTRY(order_stream) link; /* among the gathering if it holds any, or the idle if it has none */
	struct order_items items;	/* that wait, by offset */
	uint64_t waiting_bytes;
	unsigned held;	   /* not yet ready */
	unsigned released; /* ready, or under way */

	unsigned expected;
	unsigned in_round; /* of the released, those that the next round waits for */
	uint64_t round_done_ns;
	bool arrived; /* since the held were last looked through */
	uint64_t stirred_ns;
	uint64_t oldest_ns;  /* the arrival of the oldest that is held */
	uint64_t lowest_end; /* of the last round's lowest run */
	bool sequential;     /* its client went on from there, so it will never be level with the others */

	unsigned tried;
	int gain;
	unsigned rest; /* requests to go before it gathers again */
	unsigned next_rest;
};

void
order_init(struct order *order)
{
	*order = (struct order){.kind = ORDER_AGGREGATE, .window_ns = BB_NS_PER_MS};
	TAILQ_INIT(&order->waiting);
	TAILQ_INIT(&order->gathering);
	TAILQ_INIT(&order->idle);
	bb_pool_init(&order->stream_pool, sizeof(struct order_stream));
}

void
order_fini(struct order *order)
{
	HASH_CLEAR(hh, order->streams);
	bb_pool_destroy(&order->stream_pool);
}

/* ---- Streams ---- */

static struct order_stream *
wake_stream(struct order *order, const struct order_key *key)
{
	struct order_stream *stream;

	HASH_FIND(hh, order->streams, key, sizeof(*key), stream);
	if (stream != NULL && stream->held + stream->released == 0) {
		TAILQ_REMOVE(&order->idle, stream, link);
		order->idle_count--;
	}
	if (stream == NULL && (stream = bb_pool_get(&order->stream_pool)) != NULL) {
		*stream = (struct order_stream){.key = *key, .next_rest = REST_ITEMS_MIN};
		TAILQ_INIT(&stream->items);
		HASH_ADD(hh, order->streams, key, sizeof(*key), stream);
	}
	return stream;
}

/* It keeps what it has learnt for its next request. */
static void
idle_stream(struct order *order, struct order_stream *stream)
{
	TAILQ_INSERT_TAIL(&order->idle, stream, link);
	if (++order->idle_count > IDLE_STREAMS_MAX) {
		struct order_stream *oldest = TAILQ_FIRST(&order->idle);

		TAILQ_REMOVE(&order->idle, oldest, link);
		order->idle_count--;
		HASH_DEL(order->streams, oldest);
		bb_pool_put(&order->stream_pool, oldest);
	}
}

static bool
gathers(const struct order *order)
{
	return order->kind != ORDER_ARRIVAL && order->window_ns > 0;
}

static bool
should_gather(const struct order *order, struct order_stream *stream)
{
	if (stream->tried >= TRIAL_ITEMS) {
		bool gained = stream->gain >= TRIAL_ITEMS / 8;

		stream->rest = gained ? 0 : stream->next_rest;
		stream->next_rest = gained ? REST_ITEMS_MIN : bb_min(2UL * stream->next_rest, REST_ITEMS_MAX);
		stream->tried = 0;
		stream->gain = 0;
	}
	if (stream->rest > 0) {
		stream->rest--;
		return false;
	}
	return gathers(order);
}

static uint64_t
end_of(const struct order_item *item)
{
	return item->offset + item->size;
}

int
order_add(struct order *order, struct order_item *item, const struct order_key *key, uint64_t now_ns)
{
	struct order_stream *stream = wake_stream(order, key);

	if (stream == NULL) {
		return -ENOMEM;
	}
	struct order_item *before = TAILQ_LAST(&stream->items, order_items);

	while (before != NULL && before->offset > item->offset) {
		before = TAILQ_PREV(before, order_items, stream_link);
	}
	if (before != NULL) {
		TAILQ_INSERT_AFTER(&stream->items, before, item, stream_link);
	} else {
		TAILQ_INSERT_HEAD(&stream->items, item, stream_link);
	}
	TAILQ_INSERT_TAIL(&order->waiting, item, arrival_link);
	order->waiting_count++;
	item->stream = stream;
	item->arrival_ns = stream->stirred_ns = now_ns;
	item->passes = 0;
	item->in_round = false;
	item->ready = !should_gather(order, stream);
	stream->waiting_bytes += item->size;
	stream->released += item->ready;
	if (item->ready) {
		return 0;
	}
	if (stream->held++ == 0) {
		TAILQ_INSERT_TAIL(&order->gathering, stream, link);
		stream->oldest_ns = stream->round_done_ns = now_ns;
	}
	stream->arrived = true;
	stream->sequential |= item->offset == stream->lowest_end && item->offset > 0;
	stream->expected = bb_max(stream->expected, stream->held + stream->released);
	return 0;
}

void
order_done(struct order *order, struct order_item *item, uint64_t now_ns)
{
	struct order_stream *stream = item->stream;

	stream->stirred_ns = now_ns;
	stream->in_round -= item->in_round;
	stream->round_done_ns = item->in_round ? now_ns : stream->round_done_ns;
	if (--stream->released + stream->held == 0) {
		idle_stream(order, stream);
	}
}

/* ---- Rounds ---- */

static struct order_item *
first_held(struct order_item *item)
{
	while (item != NULL && item->ready) {
		item = TAILQ_NEXT(item, stream_link);
	}
	return item;
}

static struct order_item *
next_held(struct order_item *item)
{
	return first_held(TAILQ_NEXT(item, stream_link));
}

/* The last of the held that follow on from `first` without a gap. `overdue` is set if any of them is. */
static struct order_item *
end_of_run(struct order_item *first, uint64_t now_ns, bool *overdue)
{
	for (struct order_item *item = first, *next;; item = next) {
		*overdue |= item->passes >= PASSES_MAX || now_ns - item->arrival_ns >= ORDER_PATIENCE_NS;
		next = next_held(item);
		if (next == NULL || next->offset != end_of(item)) {
			return item;
		}
	}
}

static void
release(struct order_stream *stream, struct order_item *first, const struct order_item *after, bool in_round)
{
	stream->gain--;
	for (struct order_item *item = first; item != after; item = next_held(item)) {
		item->ready = true;
		item->in_round = in_round;
		stream->in_round += in_round;
		stream->held--;
		stream->released++;
		stream->tried++;
		stream->gain++;
	}
}

/* Releases the runs that are large or overdue. At the end of a round, also those that are not to wait. */
static void
look_through(struct order_stream *stream, bool round_ends, uint64_t now_ns)
{
	struct order_item *lowest = first_held(TAILQ_FIRST(&stream->items));

	stream->oldest_ns = now_ns;
	for (struct order_item *first = lowest, *after; first != NULL; first = after) {
		bool overdue = false;
		struct order_item *last = end_of_run(first, now_ns, &overdue);
		bool large = end_of(last) - first->offset >= LARGE_BYTES;
		bool due =
			first == lowest || stream->sequential || first->offset - lowest->offset > NEAR_BYTES;

		after = next_held(last);
		stream->lowest_end = round_ends && first == lowest ? end_of(last) : stream->lowest_end;
		if ((round_ends && due) || overdue || large) {
			release(stream, first, after, round_ends && !large);
			continue;
		}
		for (struct order_item *item = first; item != after; item = next_held(item)) {
			item->passes += round_ends;
			stream->oldest_ns = bb_min(stream->oldest_ns, item->arrival_ns);
		}
	}
	stream->sequential &= !round_ends;
	stream->arrived = false;
}

static void
mind_round(const struct order *order, struct order_stream *stream, uint64_t now_ns)
{
	bool stopped = stream->rest > 0 || !gathers(order);
	bool complete = stream->in_round == 0 && stream->held + stream->released >= stream->expected;
	bool timed_out = stream->in_round == 0 && !complete &&
			 (now_ns - stream->stirred_ns >= order->window_ns ||
			  now_ns - stream->round_done_ns >= WINDOWS_PER_ROUND * order->window_ns);

	if (timed_out) {
		/*
		 * Those that have not come may only be slow, or may have gone: nothing waits for them again.
		 */
		stream->expected = stream->held + stream->released;
		stream->gain -= 4;
	}
	stream->sequential |= stopped;
	if (stopped || complete || timed_out || now_ns - stream->oldest_ns >= ORDER_PATIENCE_NS ||
	    (stream->arrived && stream->waiting_bytes >= LARGE_BYTES)) {
		look_through(stream, stopped || complete || timed_out, now_ns);
	}
}

/* ---- Choosing ---- */

/* Of the same job as `oldest`, the first of the stream that has the least waiting. */
static struct order_item *
shortest(struct order_item *oldest)
{
	struct order_item *best = oldest;

	for (struct order_item *item = oldest; item != NULL; item = TAILQ_NEXT(item, arrival_link)) {
		if (item->ready && item->stream->key.job == oldest->stream->key.job &&
		    item->stream->waiting_bytes < best->stream->waiting_bytes) {
			best = item;
		}
	}
	return best;
}

static struct order_item *
choose(struct order *order, uint64_t now_ns)
{
	struct order_item *oldest = TAILQ_FIRST(&order->waiting);

	while (oldest != NULL && !oldest->ready) {
		oldest = TAILQ_NEXT(oldest, arrival_link);
	}
	return oldest != NULL && order->kind == ORDER_SHORTEST &&
			       now_ns - oldest->arrival_ns < ORDER_PATIENCE_NS
		       ? shortest(oldest)
		       : oldest;
}

static bool
can_join(const struct order_item *before, const struct order_item *after)
{
	return before != NULL && after != NULL && before->ready && after->ready &&
	       end_of(before) == after->offset;
}

/* Widens the run round `*first`, which it moves to the start. Returns the run's length. */
static unsigned
widen(struct order_item **first)
{
	struct order_item *last = *first;
	uint64_t bytes = last->size;
	unsigned count = 1;

	for (; count < ORDER_RUN_ITEMS_MAX; count++) {
		struct order_item *before = TAILQ_PREV(*first, order_items, stream_link);
		struct order_item *after = TAILQ_NEXT(last, stream_link);

		if (can_join(before, *first) && bytes + before->size <= ORDER_RUN_BYTES_MAX) {
			*first = before;
			bytes += before->size;
		} else if (can_join(last, after) && bytes + after->size <= ORDER_RUN_BYTES_MAX) {
			last = after;
			bytes += after->size;
		} else {
			break;
		}
	}
	return count;
}

unsigned
order_take(struct order *order, struct order_item *run[ORDER_RUN_ITEMS_MAX], uint64_t now_ns)
{
	for (struct order_stream *stream = TAILQ_FIRST(&order->gathering), *next; stream != NULL;
	     stream = next) {
		next = TAILQ_NEXT(stream, link);
		mind_round(order, stream, now_ns);
		if (stream->held == 0) {
			TAILQ_REMOVE(&order->gathering, stream, link);
		}
	}
	struct order_item *item = choose(order, now_ns);
	unsigned count = item == NULL ? 0 : order->kind == ORDER_ARRIVAL ? 1 : widen(&item);

	for (unsigned i = 0; i < count; i++) {
		run[i] = item;
		item = TAILQ_NEXT(item, stream_link);
		TAILQ_REMOVE(&run[i]->stream->items, run[i], stream_link);
		TAILQ_REMOVE(&order->waiting, run[i], arrival_link);
		run[i]->stream->waiting_bytes -= run[i]->size;
	}
	order->waiting_count -= count;
	return count;
}
