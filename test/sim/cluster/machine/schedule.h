/*
 * Virtual time. All that happens in a run is an event. Events run one at a time, in the order of their times,
 * and the time between two of them costs nothing.
 */
#pragma once

#include <sys/queue.h>

#include "util/util.h"

#define MICROSECONDS(count) ((count)*BB_NS_PER_US)
#define MILLISECONDS(count) ((count)*BB_NS_PER_MS)
#define SECONDS(count) ((count)*BB_NS_PER_SEC)
#define NEVER UINT64_MAX

/* Embedded in what it works on. Starts zeroed. */
struct event {
	void (*run)(struct event *event);
	uint64_t due_ns;
	uint64_t serial; /* orders the events that are due at the same time */
	unsigned place;	 /* in the heap, from 1; 0 unless it is pending */
};

/* The true time since the run began. No process can read it: each has its node's clocks. */
extern uint64_t g_now_ns;

static inline double
seconds(uint64_t ns)
{
	return (double)ns / BB_NS_PER_SEC;
}

static inline bool
event_is_pending(const struct event *event)
{
	return event->place != 0;
}

/* Setting a pending event moves it. */
void event_set(struct event *event, uint64_t due_ns, void (*run)(struct event *event));

/* The same, unless it is due sooner already. */
void event_hasten(struct event *event, uint64_t due_ns, void (*run)(struct event *event));

/* Harmless if it is not pending. */
void event_cancel(struct event *event);

void schedule_run_for(uint64_t duration_ns);

/* Asks `is_done` after each event. Returns false if `limit_ns` has passed first. */
bool schedule_run_until(bool (*is_done)(void), uint64_t limit_ns);
