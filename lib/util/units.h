/* Sizes, rates and times as people type them. The parsers allocate nothing and ignore the locale. */
#pragma once

#include <stdint.h>

#include "util/error.h"

/*
 * K M G T and KiB MiB GiB TiB are powers of 1024, KB MB GB TB powers of 1000, in any letter case, with an
 * optional space, decimal point and /s. A bare number is bytes. Returns 0, or -EINVAL with the text quoted.
 */
int bb_parse_size(const char *text, uint64_t *bytes, struct bb_error *error);

/* A number with ns, us, ms or s. A bare number counts in `bare_ns`, or is refused if that is 0. */
int bb_parse_time(const char *text, uint64_t bare_ns, uint64_t *ns, struct bb_error *error);

/* A whole number from `min` to `max`. */
int bb_parse_count(const char *text, uint64_t min, uint64_t max, uint64_t *count, struct bb_error *error);

struct bb_size_text {
	char text[24];
};

/* As in "1.5 GiB". */
struct bb_size_text bb_format_size(uint64_t bytes);
