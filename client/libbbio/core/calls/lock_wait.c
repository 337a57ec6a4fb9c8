#include "core/lock_wait.h"

#include "core/sys.h"

#define PAUSE_MIN_NS (200 * BB_NS_PER_US)
#define PAUSE_MAX_NS (20 * BB_NS_PER_MS)

int
lock_wait_try(struct bbio *client, const struct bbio_file *file, const struct bbio_lock *lock,
	      struct lock_wait *wait)
{
	int rc = bbio_setlk(client, file, lock);

	if (rc == -EAGAIN) {
		wait->pause_ns =
			bb_min(bb_max(wait->pause_ns + wait->pause_ns / 2, PAUSE_MIN_NS), PAUSE_MAX_NS);
		wait->retry_ns = sys_now_ns() + wait->pause_ns;
	}
	return rc;
}
