/* The spelling of a device's speed. */
#include "bdev/slow/bdev_slow.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "util/units.h"
#include "util/util.h"

#define SYNTAX "RATE[,write=RATE][,op=TIME][,flush=TIME]"

/* A target cannot start or stop while an I/O is under way, and one at 400 bytes a second takes minutes. */
#define RATE_MIN_BYTES_PER_SEC (64 * BB_KIB)
#define TIME_MAX_NS (10 * BB_NS_PER_SEC)

static int
parse_rate(const char *text, uint64_t *bytes_per_sec, struct bb_error *error)
{
	int rc = bb_parse_size(text, bytes_per_sec, error);

	if (rc == 0 && *bytes_per_sec < RATE_MIN_BYTES_PER_SEC) {
		return bb_fail(error, -EINVAL,
			       "a rate of \"%s\" is below 64 KiB/s; give a unit, as in 400MiB/s", text);
	}
	return rc;
}

static int
parse_time(const char *text, uint64_t *ns, struct bb_error *error)
{
	/* Zero is the one number that needs no unit. */
	int rc = bb_parse_time(text, strcmp(text, "0") == 0, ns, error);

	if (rc == 0 && *ns > TIME_MAX_NS) {
		return bb_fail(error, -EINVAL, "a time of \"%s\" is above 10 s; check its unit, as in 50us",
			       text);
	}
	return rc;
}

static const struct field {
	const char *prefix;
	int (*parse)(const char *text, uint64_t *value, struct bb_error *error);
	size_t offset;
} fields[] = {
	{"write=", parse_rate, offsetof(struct bdev_slow_speed, write_bytes_per_sec)},
	{"op=", parse_time, offsetof(struct bdev_slow_speed, op_ns)},
	{"flush=", parse_time, offsetof(struct bdev_slow_speed, flush_ns)},
};

static int
parse_field(const char *text, struct bdev_slow_speed *speed, unsigned *seen, struct bb_error *error)
{
	text += strspn(text, " ");
	for (size_t i = 0; i < BB_COUNT_OF(fields); i++) {
		size_t length = strlen(fields[i].prefix);

		if (strncmp(text, fields[i].prefix, length) != 0) {
			continue;
		}
		if ((*seen & 1U << i) != 0) {
			return bb_fail(error, -EINVAL, "\"%s\" is the second %s in the speed; give it once",
				       text, fields[i].prefix);
		}
		*seen |= 1U << i;
		return fields[i].parse(text + length, (uint64_t *)((char *)speed + fields[i].offset), error);
	}
	return bb_fail(error, -EINVAL, "\"%s\" is not part of a speed; write " SYNTAX, text);
}

int
bdev_slow_parse_speed(const char *text, struct bdev_slow_speed *speed, struct bb_error *error)
{
	struct bdev_slow_speed parsed = {0};
	char copy[256];
	char *rest = copy;
	unsigned seen = 0;
	int rc;

	if (snprintf(copy, sizeof(copy), "%s", text) >= (int)sizeof(copy)) {
		return bb_fail(error, -EINVAL, "\"%.40s...\" is too long for a speed; write " SYNTAX, text);
	}
	rc = parse_rate(strsep(&rest, ","), &parsed.read_bytes_per_sec, error);
	parsed.write_bytes_per_sec = parsed.read_bytes_per_sec;
	while (rc == 0 && rest != NULL) {
		rc = parse_field(strsep(&rest, ","), &parsed, &seen, error);
	}
	if (rc == 0) {
		*speed = parsed;
	}
	return rc;
}
