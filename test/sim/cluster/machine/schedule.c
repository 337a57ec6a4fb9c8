#include "sim/cluster/machine/schedule.h"

#include <assert.h>

#define EVENTS_MAX 65536

uint64_t g_now_ns;

/* A binary heap of the pending events, with the soonest at 1. */
static struct event *heap[EVENTS_MAX];
static unsigned count;
static uint64_t next_serial;

static bool
is_before(const struct event *a, const struct event *b)
{
	return a->due_ns != b->due_ns ? a->due_ns < b->due_ns : a->serial < b->serial;
}

static void
put(struct event *event, unsigned place)
{
	heap[place] = event;
	event->place = place;
}

/* Puts the event in the vacant `place`, or as far above or below as the order asks. */
static void
sift(struct event *event, unsigned place)
{
	for (; place > 1 && is_before(event, heap[place / 2]); place /= 2) {
		put(heap[place / 2], place);
	}
	for (unsigned child; (child = 2 * place) <= count; place = child) {
		child += child < count && is_before(heap[child + 1], heap[child]);
		if (!is_before(heap[child], event)) {
			break;
		}
		put(heap[child], place);
	}
	put(event, place);
}

void
event_set(struct event *event, uint64_t due_ns, void (*run)(struct event *event))
{
	assert(count + 1 < EVENTS_MAX);
	event->run = run;
	event->due_ns = bb_max(due_ns, g_now_ns);
	event->serial = next_serial++;
	sift(event, event_is_pending(event) ? event->place : ++count);
}

void
event_hasten(struct event *event, uint64_t due_ns, void (*run)(struct event *event))
{
	if (!event_is_pending(event) || due_ns < event->due_ns) {
		event_set(event, due_ns, run);
	}
}

void
event_cancel(struct event *event)
{
	if (!event_is_pending(event)) {
		return;
	}
	struct event *last = heap[count--];

	if (last != event) {
		sift(last, event->place);
	}
	event->place = 0;
}

/* Returns false, with the time at `end_ns`, if no event is due by then. */
static bool
run_next(uint64_t end_ns)
{
	if (count == 0 || heap[1]->due_ns > end_ns) {
		g_now_ns = bb_max(g_now_ns, end_ns);
		return false;
	}
	struct event *event = heap[1];

	event_cancel(event);
	/*
	 * No two events have the same time, so the times in a history give the order in which things *
	 * happened.
	 */
	g_now_ns = bb_max(g_now_ns + 1, event->due_ns);
	event->run(event);
	return true;
}

void
schedule_run_for(uint64_t duration_ns)
{
	for (uint64_t end_ns = g_now_ns + duration_ns; run_next(end_ns);) {
	}
}

bool
schedule_run_until(bool (*is_done)(void), uint64_t limit_ns)
{
	for (uint64_t end_ns = g_now_ns + limit_ns; !is_done();) {
		if (!run_next(end_ns)) {
			return false;
		}
	}
	return true;
}
