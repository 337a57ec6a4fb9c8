#include "cluster/fence.h"

#include "cluster/context.h"

/* The clock is read now, since the process may have been stopped since its reactor last read it. */
int
fence_check(struct cluster *cluster, const struct bb_request *change)
{
	if ((change->flags & BB_FLAG_VOUCHED) || fence_now_ns(cluster->env) < cluster->lease_until_ns) {
		return 0;
	}
	return -BB_EUNSURE;
}
