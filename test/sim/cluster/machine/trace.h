/* What a run tells of itself: its trace, and its failure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum trace_level {
	TRACE_NOTHING,
	TRACE_CALLS,	/* the clients' calls, the faults and the targets' logs */
	TRACE_REQUESTS, /* also each request and reply of a client */
	TRACE_PACKETS,	/* also each packet, and each command of a drive */
};

extern struct trace {
	enum trace_level level;
	bool is_silent; /* lines are only hashed */
	uint64_t hash;	/* of all lines so far */
} g_trace;

/*
 * One line, after the time and the name of the process that is running. Its arguments must have no effects.
 */
#define TRACE(at_level, ...) (g_trace.level >= (at_level) ? trace_line(__VA_ARGS__) : (void)0)

__attribute__((format(printf, 1, 2))) void trace_line(const char *format, ...);

/* Ends the run as failed. */
__attribute__((format(printf, 1, 2), noreturn)) void sim_fail(const char *format, ...);

/* Zeroed. What is not freed goes with the run's process. */
__attribute__((returns_nonnull, malloc)) void *sim_alloc(size_t size);
