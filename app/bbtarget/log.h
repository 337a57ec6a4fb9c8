/* The target's own lines on standard error. Any thread. */
#pragma once

#include <stdio.h>

#include "util/error.h"

/* Control characters are replaced, so that names from clients stay text. */
#define log_line(...) \
	do { \
		struct bb_error line_; \
		bb_error_set(&line_, __VA_ARGS__); \
		fprintf(stderr, "bbtarget: %s\n", line_.text); \
	} while (0)
