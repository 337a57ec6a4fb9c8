/* One line for a person, passed up beside a negative errno. */
#pragma once

#include <errno.h>

struct bb_error {
	char text[512];
};

/*
 * Fills `error`, which may be NULL, and returns `code`. The text names the thing, the cause and the remedy.
 */
#define bb_fail(error, code, ...) (bb_error_set((error), __VA_ARGS__), (code))

__attribute__((format(printf, 2, 3))) void bb_error_set(struct bb_error *error, const char *format, ...);

/* A system call's result as 0 or a negative errno. */
static inline int
bb_status(long result)
{
	return result < 0 ? -errno : 0;
}
