#include <errno.h>

#include "core/request/outage.h"
#include "core/sys.h"
#include "unit/unit.h"

#define TIMEOUT_NS (3600 * BB_NS_PER_SEC)

static struct bbio client = {.options.timeout_ns = TIMEOUT_NS, .first.client = &client};

TEST(an_attempt_that_seems_to_precede_the_first_does_not_end_the_wait)
{
	struct target *target = &client.first;
	struct outage outage = {0};
	uint64_t began_ns = sys_now_ns();

	ASSERT_EQ(outage_note(target, &outage, -EAGAIN, began_ns), 0);
	ASSERT_EQ(outage_note(target, &outage, -EAGAIN, began_ns - 1), 0);
	ASSERT_EQ(outage_note(target, &outage, -EAGAIN, began_ns + TIMEOUT_NS - 1), 0);
	ASSERT_EQ(outage_note(target, &outage, -EAGAIN, began_ns + TIMEOUT_NS), -EIO);
}
