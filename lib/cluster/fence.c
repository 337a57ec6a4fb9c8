#include "cluster/fence.h"

#include <stdatomic.h>

static _Atomic uint64_t lease_until_ns;

void
fence_set_lease(uint64_t until_ns)
{
	lease_until_ns = until_ns;
}

/* The clock is read now, since the process may have been stopped since its reactor last read it. */
int
fence_check(struct cluster *context_, const struct bb_request *change)
{
	return (change->flags & BB_FLAG_VOUCHED) || fence_now_ns() < lease_until_ns ? 0 : -BB_EUNSURE;
}
