/* The environment that an exec is given, read with no trust in its pointers and without the C library. */
#pragma once

#include "preload/hook/call.h"

static inline size_t
environment_position(const struct trap *exec)
{
	return exec->number == SYS_execve ? 2 : 3;
}

static inline const char *const *
environment_of(const struct trap *exec)
{
	return (const char *const *)exec->args[environment_position(exec)];
}

/* NULL after the last, and where it cannot be read. */
const char *environment_entry(const char *const *environment, size_t index);

/* Whether an entry starts with `start`, and lists `path` or something below it. */
bool environment_lists(const char *const *environment, const char *start, const char *path);

/* Whether the loader would look for libraries on the mount. */
bool environment_links_to_mount(const struct trap *exec);
