/* Each line of the input goes to the parsers of sizes, times, counts, addresses, policies and rules. */
#include "fairshare/control.h"
#include "fuzz.h"
#include "util/address.h"
#include "util/units.h"
#include "util/util.h"

static struct bb_error error;

/* Every refusal says why, in one line. */
static bool
accepted(int rc)
{
	assert(rc == 0 || (rc < 0 && error.text[0] != '\0' && strchr(error.text, '\n') == NULL));
	error.text[0] = '\0';
	return rc == 0;
}

static void
check_rule(void *unused, const struct fairshare_rule *rule)
{
	(void)unused;
	assert(rule->name[0] != '\0' && strlen(rule->expression) <= FAIRSHARE_RULE_MAX);
}

static void
parse(struct fairshare *fs, const char *text)
{
	struct bb_host_port address;
	uint64_t value;

	if (accepted(bb_parse_size(text, &value, &error))) {
		assert(bb_format_size(value).text[0] != '\0');
	}
	if (accepted(bb_parse_count(text, 3, 1000, &value, &error))) {
		assert(value >= 3 && value <= 1000 && value == strtoull(text, NULL, 10));
	}
	accepted(bb_parse_time(text, BB_NS_PER_SEC, &value, &error));
	accepted(bb_host_port_parse(text, strlen(text), &address, &error));

	bool is_policy = accepted(fairshare_check_policy(text, &error));
	bool was_set = accepted(fairshare_set_policy(fs, text, &error));

	assert(is_policy == was_set);
	accepted(fairshare_set_rule(fs, text, &error));
}

int
LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	const struct fairshare_claim claim = {"dd.500", "alice", "physics", "", 500, 100, 2, 0};
	struct fairshare *fs = fairshare_create();
	struct fairshare_job *job;
	uint64_t now_ns = BB_NS_PER_SEC;

	/* A job, so that the rules are matched against something. */
	if (fairshare_job_join(fs, &claim, now_ns, &job, &error) != 0) {
		abort();
	}
	for (size_t at = 0; at < size;) {
		const uint8_t *end = memchr(input + at, '\n', size - at) ?: input + size;
		char *line = strndup((const char *)input + at, (size_t)(end - input) - at);

		parse(fs, line);
		free(line);
		fairshare_tick(fs, now_ns += 10 * BB_NS_PER_MS);
		at = (size_t)(end - input) + 1;
	}
	fairshare_each_rule(fs, check_rule, NULL);
	fairshare_job_leave(fs, job, now_ns);
	fairshare_destroy(fs);
	return 0;
}
