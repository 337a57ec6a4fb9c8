#include "util/units.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "util/util.h"

struct unit {
	const char *name;
	uint64_t scale;
};

/* A decimal number, exactly: digits / divisor. */
struct number {
	unsigned __int128 digits;
	uint64_t divisor;
};

static const struct unit size_units[] = {
	{"", 1},
	{"b", 1},
	{"k", BB_KIB},
	{"kib", BB_KIB},
	{"kb", 1000},
	{"m", BB_MIB},
	{"mib", BB_MIB},
	{"mb", 1000000},
	{"g", BB_GIB},
	{"gib", BB_GIB},
	{"gb", 1000000000},
	{"t", 1024 * BB_GIB},
	{"tib", 1024 * BB_GIB},
	{"tb", 1000000000000},
};

static const char *
skip_blanks(const char *text)
{
	return text + strspn(text, " \t\r\n");
}

/* Returns what follows the lower-case `word`, or NULL if `text` does not start with it. */
static const char *
skip_word(const char *text, const char *word)
{
	for (; *word != '\0'; text++, word++) {
		if ((*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text) != *word) {
			return NULL;
		}
	}
	return text;
}

/* Returns what follows the number, or NULL if there is none. One too large to hold saturates. */
static const char *
read_number(const char *text, struct number *number)
{
	const unsigned __int128 limit = (unsigned __int128)1 << 84;
	bool any = false;
	bool fraction = false;

	*number = (struct number){.divisor = 1};
	for (text = skip_blanks(text); (*text >= '0' && *text <= '9') || (*text == '.' && !fraction);
	     text++) {
		if (*text == '.') {
			fraction = true;
			continue;
		}
		any = true;
		if (number->digits < limit && number->divisor < UINT64_C(1000000000000)) {
			number->digits = number->digits * 10 + (unsigned)(*text - '0');
			number->divisor *= fraction ? 10 : 1;
		}
	}
	return any ? skip_blanks(text) : NULL;
}

static int
parse_quantity(const char *text, const struct unit *units, size_t count, const char *suffix, uint64_t *value)
{
	struct number number;
	const char *unit = read_number(text, &number);

	for (size_t i = 0; unit != NULL && i < count; i++) {
		const char *rest = skip_word(unit, units[i].name);
		unsigned __int128 product;

		if (rest == NULL || units[i].scale == 0) {
			continue;
		}
		if (*skip_blanks(skip_word(rest, suffix) ?: rest) != '\0') {
			continue;
		}
		if (__builtin_mul_overflow(number.digits, units[i].scale, &product) ||
		    product / number.divisor > INT64_MAX) {
			return -ERANGE;
		}
		/* "1.5" bytes is more likely a forgotten unit than a wish to round. */
		if (units[i].scale == 1 && product % number.divisor != 0) {
			return -EINVAL;
		}
		*value = (uint64_t)(product / number.divisor);
		return 0;
	}
	return -EINVAL;
}

static int
explain(int rc, const char *text, const char *expected, struct bb_error *error)
{
	if (rc == -ERANGE) {
		return bb_fail(error, -EINVAL, "\"%s\" is too large", text);
	}
	return rc == 0 ? 0 : bb_fail(error, -EINVAL, "\"%s\" is not %s", text, expected);
}

int
bb_parse_size(const char *text, uint64_t *bytes, struct bb_error *error)
{
	int rc = parse_quantity(text, size_units, BB_COUNT_OF(size_units), "/s", bytes);

	return explain(rc, text, "a size or rate such as 4096, 512M, 1.5GiB or 400MB/s", error);
}

int
bb_parse_time(const char *text, uint64_t bare_ns, uint64_t *ns, struct bb_error *error)
{
	const struct unit units[] = {
		{"", bare_ns}, {"ns", 1}, {"us", BB_NS_PER_US}, {"ms", BB_NS_PER_MS}, {"s", BB_NS_PER_SEC},
	};
	int rc = parse_quantity(text, units, BB_COUNT_OF(units), "", ns);

	return explain(rc, text, "a time such as 20us, 1.5ms or 2s", error);
}

int
bb_parse_count(const char *text, uint64_t min, uint64_t max, uint64_t *count, struct bb_error *error)
{
	struct number number;
	const char *rest = read_number(text, &number);

	if (rest == NULL || *rest != '\0' || strchr(text, '.') != NULL || number.digits < min ||
	    number.digits > max) {
		return bb_fail(error, -EINVAL, "\"%s\" is not a whole number from %" PRIu64 " to %" PRIu64,
			       text, min, max);
	}
	*count = (uint64_t)number.digits;
	return 0;
}

struct bb_size_text
bb_format_size(uint64_t bytes)
{
	static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
	struct bb_size_text result;
	double value = (double)bytes;
	size_t unit = 0;

	for (; value >= 1024; unit++) {
		value /= 1024;
	}
	snprintf(result.text, sizeof(result.text), "%.4g %s", value, names[unit]);
	return result;
}
