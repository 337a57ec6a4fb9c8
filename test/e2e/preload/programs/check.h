/* For the programs that the tests run under the preload: any surprise ends them with its place and errno. */
#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void
check_at(int holds, const char *what, int line)
{
	if (!holds) {
		fprintf(stderr, "line %d: %s (errno: %s)\n", line, what, strerror(errno));
		_Exit(1);
	}
}

static inline long
ok_at(long result, const char *what, int line)
{
	check_at(result >= 0, what, line);
	return result;
}

#define CHECK(condition) check_at(!!(condition), #condition, __LINE__)
#define OK(call) ok_at((call), #call, __LINE__)
#define FAILS(call, code) \
	check_at((long)(call) == -1 && errno == (code), #call " fails with " #code, __LINE__)
