#include <errno.h>
#include <string.h>

#include "unit/unit.h"
#include "util/address.h"
#include "util/util.h"

TEST(an_address_is_written_as_it_was_read)
{
	static const struct {
		const char *typed, *written;
		int loopback;
	} cases[] = {
		{"127.0.0.1:7420", "127.0.0.1:7420", 1},
		{"localhost:0", "127.0.0.1:0", 1},
		{"[::1]:65535", "[::1]:65535", 1},
		{"0.0.0.0:1", "0.0.0.0:1", 0},
		{"[::]:1", "[::]:1", 0},
	};

	for (size_t i = 0; i < BB_COUNT_OF(cases); i++) {
		struct bb_host_port parts;
		union bb_address address;

		ASSERT_EQ(bb_host_port_parse(cases[i].typed, strlen(cases[i].typed), &parts, NULL), 0);
		ASSERT_EQ(bb_address_resolve(&parts, &address, NULL), 0);

		struct bb_address_text text = bb_address_format(&address);

		CU_ASSERT_STRING_EQUAL(text.text, cases[i].written);
		ASSERT_EQ(bb_address_is_loopback(&address), cases[i].loopback);
	}
}

TEST(a_bad_address_is_refused_with_its_text_quoted)
{
	static const char *const cases[] = {"",
					    "7420",
					    "host",
					    "host:",
					    ":1",
					    "host:65536",
					    "host:x",
					    "::1:7420",
					    "a b:1",
					    "tcp://host:1",
					    "host:123456789012"};

	for (size_t i = 0; i < BB_COUNT_OF(cases); i++) {
		struct bb_host_port parts;
		struct bb_error error;

		ASSERT_EQ(bb_host_port_parse(cases[i], strlen(cases[i]), &parts, &error), -EINVAL);
		CU_ASSERT(strncmp(error.text + 1, cases[i], strlen(cases[i])) == 0);
	}
}
